"""The ways in which a command ends early. Each is shown as a message, without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """The user's input is wrong. The message names the cause and the cure."""


class TrainingError(RuntimeError):
    """A run failed after it had started, and trying again unchanged would not help."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    choices = list(choices)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    cure = (
        f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from {format_list(choices, 30)}."
    )
    return InputError(f"Unknown {kind} '{name}'. {cure}")


def format_list(names: Sequence[object], most: int = 3) -> str:
    """List the first few names, and count the rest."""
    listed = ", ".join(map(str, names[:most]))
    return listed if len(names) <= most else f"{listed} and {len(names) - most} more"
