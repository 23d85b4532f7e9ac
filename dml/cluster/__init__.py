"""Runs dml on Ray, through Ray Train, Ray Data and Ray Jobs. No other package imports Ray.

Ray lives in a process of its own, the driver, which `connection.py` starts. That keeps Ray's signal
handlers, its fatal exits and the private home folder of a private Ray out of the user's process.
"""
