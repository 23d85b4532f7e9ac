"""The `dml` command. Each subcommand is a function, which parses, calls and prints.

These import the rest of the package inside their bodies, so that `--help` answers at once.
"""

import dataclasses
import inspect
import sys
from collections.abc import Callable
from typing import Any

import typer

from dml.cli.compat import compat
from dml.cli.data import audit, data
from dml.cli.distil import distil
from dml.cli.evaluate import evaluate
from dml.cli.export import export
from dml.cli.label import label
from dml.cli.machine import cache, doctor
from dml.cli.matching import embed, group, identify
from dml.cli.nets import nets
from dml.cli.predict import predict, serve
from dml.cli.run import run, submit
from dml.cli.runs import report, sync, ui
from dml.cli.train import train
from dml.errors import InputError, Interrupted, TrainingError
from dml.system import process
from dml.system.paths import escaped, naming_a_full_disk

app = typer.Typer(
    help="Train networks together, so that each learns from the labels and from the others.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add(command: Callable[..., None], name: str | None = None, **settings: Any) -> None:
    """Makes a function a subcommand, which prints its messages and ends a known error in one line.

    The fields of a parameter that is a dataclass become flags, and are handed over as an instance.
    """
    parameters: list[inspect.Parameter] = []
    flag_groups: dict[str, Any] = {}
    for parameter in inspect.signature(command).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            flag_groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(flag_groups[parameter.name]).parameters.values()
        else:
            parameters.append(parameter)

    def call(**arguments: Any) -> None:
        from dml.report.messages import printed_messages

        for key, kind in flag_groups.items():
            arguments[key] = kind(*(arguments.pop(flag.name) for flag in dataclasses.fields(kind)))
        try:
            with printed_messages(), naming_a_full_disk("."):
                return command(**arguments)
        except InputError as error:
            message, status = f"Error: {error}", 2
        except BrokenPipeError:  # as under `| head`
            raise
        except (TrainingError, OSError) as error:
            message, status = f"Failed: {error}", 1
        except Interrupted as error:
            message, status = str(error), 128 + error.signal
        print(escaped(message), file=sys.stderr)
        raise typer.Exit(status)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    call.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    call.__annotations__ = {}  # Typer would prefer these to the signature's
    app.command(name or command.__name__, help=inspect.getdoc(command), **settings)(call)


_TRAINING = (distil, label, train)
_USING_A_MODEL = (evaluate, predict, embed, serve, identify, group, export)
_OTHERS = (report, run, data, audit, nets, submit, ui, sync, cache, doctor)
for _command in (*_TRAINING, *_USING_A_MODEL, *_OTHERS):
    _add(_command)
_add(distil, "distill", hidden=True)
_add(compat, context_settings={"ignore_unknown_options": True})


def main() -> None:
    """Runs the command that `sys.argv` names."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    is_server = sys.argv[1:2] in (["serve"], ["ui"], ["label"])
    with process.main_block(tidies_up=not is_server):
        app(prog_name="dml")
