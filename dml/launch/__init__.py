"""Start, resume or reopen a run: its folder, its summary, signals and tracking."""

from dml.launch.launcher import Setup, launch
from dml.launch.resend import resend

__all__ = ["Setup", "launch", "resend"]
