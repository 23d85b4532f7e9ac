"""Everything that is decided before TensorFlow loads: from a `Config` to a `Plan`."""

from dml.plan.datasets import DatasetCache
from dml.plan.plan import Edge, MemberPlan, Pace, Plan
from dml.plan.resolution import resolve
from dml.plan.schedule import StepSchedule

__all__ = ["DatasetCache", "Edge", "MemberPlan", "Pace", "Plan", "StepSchedule", "resolve"]
