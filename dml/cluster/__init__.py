"""Ray Train and Ray Jobs.

Ray lives in a process of its own, the driver, which `training.fit` starts. That keeps Ray's signal
handlers, its fatal exits and the private home folder of a private Ray out of the user's process.
"""
