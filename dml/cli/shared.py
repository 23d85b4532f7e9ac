"""The arguments that several commands take."""

from typing import Annotated, Any

import typer


def option(help: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    """Returns a Typer option that leaves it to `help` to state the default.

    Args:
        help: The text in `--help`.
        metavar: What stands for its value there, such as `DIR`.
        names: Its flags, where they differ from what Typer makes of the parameter's name.
        settings: Further arguments of `typer.Option`.
    """
    return typer.Option(*names, help=help, metavar=metavar, show_default=False, **settings)


ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="RUN_DIR (its best peer), RUN_DIR:PEER, RUN_DIR:all, a model file or models:/NAME/1.",
    ),
]
Paths = Annotated[list[str], typer.Argument(metavar="PATH...", help="Images or folders.")]
AllowCode = Annotated[
    bool, option("Run the Python functions that a recipe or a model names.", None, "--allow-code")
]
AcceptChangedData = Annotated[
    bool,
    option(
        "Resume with the images as they now are. Each keeps its split.",
        None,
        "--accept-changed-data",
    ),
]
Json = Annotated[bool, option("Print JSON.", None, "--json")]
TrackingUri = Annotated[
    str | None,
    option("The MLflow store. Default: $MLFLOW_TRACKING_URI, or else runs/mlflow.db.", "URI"),
]
Settings = Annotated[
    list[str] | None, option("Set any recipe key. May be repeated.", "KEY=VALUE", "--set")
]
Workers = Annotated[int | None, option("Ray Train workers that share each batch.", "N")]
GpusPerWorker = Annotated[
    int | None, option("Default: all local GPUs, or on Ray one if it has any.", "K")
]
Address = Annotated[
    str | None,
    option("The Ray head for --workers. Default: $RAY_ADDRESS, or a private Ray.", "HOST:PORT"),
]
