"""What every kind of stage has in common."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from dml.launch import Setup
from dml.runs.events import Listener
from dml.runs.folder import RunFolder
from dml.runs.storage import StoragePath
from dml.tracking import registry

# A stage's entry in the pipeline's summary: `name`, `kind`, `key`, `folder`, `status` and `result`.
Record = dict[str, Any]


@dataclass
class Context:
    pipeline: RunFolder
    setup: Setup
    listener: Listener
    done: dict[str, Record] = field(default_factory=dict)

    def folder(self, record: Record) -> StoragePath:
        return self.pipeline.root / record["folder"]

    def model(self, reference: str) -> str:
        """`STAGE`, `STAGE:PEER` or any other MODEL, as a path."""
        name, colon, member = reference.partition(":")
        if record := self.done.get(name):
            if record["kind"] == "export":
                return str(self.folder(record) / record["result"]["file"])
            return f"{self.folder(record)}{colon}{member}"
        uri = self.setup.store(self.pipeline)
        return registry.fetch(reference, uri, self.pipeline.root / ".inputs")


# All that a stage's result depends on, as JSON, and the work itself, given a folder for it.
Planned = tuple[Any, Callable[[StoragePath], dict[str, Any]]]


class Stage(Protocol):
    def uses(self) -> list[str]:
        """The models that it reads."""

    def check(self, setup: Setup) -> list[str] | None:
        """Refuse what can be known to be wrong beforehand. Returns its peers, if it trains."""

    def plan(self, context: Context) -> Planned: ...
