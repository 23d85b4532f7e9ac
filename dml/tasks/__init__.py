"""The tasks that a run can learn, and their registry.

A new task is a subclass of `Task`, and a line in `TASKS`.
"""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from dml.config.options import choose
from dml.data import Dataset, Split
from dml.tasks.base import Task
from dml.tasks.classification import Classification
from dml.tasks.matching import Matching
from dml.tasks.multilabel import MultiLabel

TASKS: dict[str, type[Task]] = {
    "classify": Classification,
    "match": Matching,
    "multilabel": MultiLabel,
}


def named(name: str) -> Task:
    """Returns the task that a summary names."""
    return choose(TASKS, name, {}, "task")


def of_data(dataset: Dataset) -> Task:
    """Returns the task that a data set poses."""
    if dataset.train.is_multilabel:
        return MultiLabel()
    return Matching() if dataset.holds_out_identities else Classification()


def on_split(task: Task, split: Split) -> Task:
    """Returns the task by which a model is measured on a split, which may hold new identities."""
    if split.unseen:
        return Matching()
    return Classification() if isinstance(task, Matching) else task


def _parse(value: Any) -> Any:
    return choose(TASKS, value.get("name", ""), value, "task") if isinstance(value, dict) else value


# The type of a field that holds any task, which is stored under its name with what it has fitted.
StoredTask = Annotated[SerializeAsAny[Task], BeforeValidator(_parse)]
