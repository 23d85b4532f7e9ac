"""Start, resume or reopen a run: its folder, its summary, signals and tracking."""

from dml.launch.launcher import launch, prepare
from dml.launch.resend import resend
from dml.launch.setup import Setup

__all__ = ["Setup", "launch", "prepare", "resend"]
