"""Starts, resumes or reopens a run: its folder, its summary, signals and tracking."""

from dml.launch.launcher import dry_run, launch
from dml.launch.resend import resend
from dml.launch.setup import Setup

__all__ = ["Setup", "dry_run", "launch", "resend"]
