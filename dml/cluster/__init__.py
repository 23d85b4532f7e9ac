"""Runs dml on Ray, through Ray Train and Ray Jobs. No other package imports Ray.

Ray lives in a process of its own, the driver, which `training.fit` starts. That keeps Ray's signal
handlers, its fatal exits and the private home folder of a private Ray out of the user's process.
"""
