"""The errors with which a command ends early, and helpers for their messages.

The command line shows each as a message, without a traceback.
"""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """The user's input is wrong. The message names the cause and the cure."""


class TrainingError(RuntimeError):
    """A run failed after it had started, and trying again unchanged would not help."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. `signal` is its number, from which the exit status follows."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """Returns the error to raise for a name that is not among `choices`.

    Args:
        kind: What the name should have named, such as "sampler".
        name: What the user wrote.
        choices: The valid names. The message suggests the nearest one, or else lists them.
    """
    choices = list(choices)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    cure = (
        f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from {format_list(choices, 30)}."
    )
    return InputError(f"Unknown {kind} '{name}'. {cure}")


def format_list(items: Sequence[object], limit: int = 3) -> str:
    """Lists the first `limit` items for a message, and counts the rest: "a, b, c and 2 more"."""
    text = ", ".join(map(str, items[:limit]))
    return text if len(items) <= limit else f"{text} and {len(items) - limit} more"
