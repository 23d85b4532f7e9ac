"""The arguments that several commands take.

A dataclass among a command's parameters stands for its fields, each of which is a flag.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from dml.data.batching.pool import Pool
    from dml.launch import Setup

Text = str | None
Count = int | None


def option(help: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    """Returns a Typer option that leaves it to `help` to state the default.

    Args:
        help: The text in `--help`.
        metavar: What stands for its value there, such as `DIR`.
        names: Its flags, where they differ from what Typer makes of the parameter's name.
        settings: Further arguments of `typer.Option`.
    """
    return typer.Option(*names, help=help, metavar=metavar, show_default=False, **settings)


def switch(help: str, name: str) -> Any:
    """Returns a Typer option that takes no value, and has no `--no-` form unless `name` has."""
    return option(help, None, name)


ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="RUN_DIR (its best peer), RUN_DIR:PEER, RUN_DIR:all, a model file or models:/NAME/1.",
    ),
]
Paths = Annotated[list[str], typer.Argument(metavar="PATH...", help="Images or folders.")]
AllowCode = Annotated[
    bool, switch("Run the Python functions that a recipe or a model names.", "--allow-code")
]
Json = Annotated[bool, switch("Print JSON.", "--json")]
TrackingUri = Annotated[
    Text, option("The MLflow store. Default: $MLFLOW_TRACKING_URI, or else runs/mlflow.db.", "URI")
]
Settings = Annotated[
    list[str] | None, option("Set any recipe key. May be repeated.", "KEY=VALUE", "--set")
]
Task = Annotated[Text, option("classify or multilabel. Default: what the labels show.", "NAME")]
MaxRam = Annotated[Text, option("Of the tensor arena. It implies --target micro.", "256kB")]
DryRun = Annotated[bool, switch("Print the plan, and stop.", "--dry-run")]
Out = Annotated[Text, option("The folder. The same one resumes. Default: new, in runs/.", "DIR")]


@dataclass
class DataFlags:
    """The flags that `train` and `distil` both take. A recipe and a `Request` know each by name."""

    unlabelled: Annotated[Text, option("More images, without labels.", "SRC")] = None
    test_data: Annotated[Text, option("Test images. Default: those of --data.", "SRC")] = None
    group: Annotated[
        Text,
        option(
            "The column that says which images belong together, or none. Default: one headed "
            "group, patient, video or the like.",
            "COLUMN",
        ),
    ] = None
    task: Task = None
    seed: Annotated[Count, option("For weights, splits and batches. Default: 0.", "S")] = None


@dataclass
class PoolFlags:
    """The flags that spread a pass over images across Ray workers."""

    workers: Annotated[Count, option("In a pass over images: the Ray workers.", "N", min=1)] = None
    gpus_per_worker: Annotated[
        Count, option("In a pass over images, each gets an actor. Default: one.", "K", min=0)
    ] = None
    address: Annotated[
        Text,
        option("The Ray head for --workers. Default: $RAY_ADDRESS, or a private Ray.", "HOST:PORT"),
    ] = None

    def pool(self) -> "AbstractContextManager[Pool | None]":
        """Returns a context with the pool, or with None for a pass in this process."""
        if not (self.workers or self.gpus_per_worker or self.address):
            return nullcontext()
        from dml.cluster import guard
        from dml.cluster.messages import Workers
        from dml.cluster.pool import pool_of

        workers = Workers.asked_for(self.workers, self.gpus_per_worker, self.address)
        if workers.address:
            guard.check_address(workers.address)
        return pool_of(workers)


@dataclass
class SetupFlags:
    """The flags that say where a run executes and is recorded, and what it may do."""

    workers: Annotated[Count, option("In training: Ray workers that share each batch.", "N")] = None
    gpus_per_worker: Annotated[
        Count, option("Default: all local GPUs, or on Ray one if it has any.", "K")
    ] = None
    address: Annotated[
        Text,
        option("The Ray head for --workers. Default: $RAY_ADDRESS, or a private Ray.", "HOST:PORT"),
    ] = None
    tracking_uri: TrackingUri = None
    allow_code: AllowCode = False
    accept_changed_data: Annotated[
        bool, switch("Resume on changed images. Each keeps its split.", "--accept-changed-data")
    ] = False

    def setup(self) -> "Setup":
        """Checks the flags, and returns them as the launcher takes them."""
        from dml.launch import Setup

        return Setup.parse(vars(self))
