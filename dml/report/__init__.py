"""One self-contained HTML page on finished runs."""

from dml.report.page import render

__all__ = ["render"]
