"""The errors with which a command ends early, and helpers for their messages.

The command line shows each as a message, without a traceback.
"""

import difflib
import re
from collections.abc import Iterable, Sequence

MAX_CAUSE_LENGTH = 2000


class InputError(ValueError):
    """The user's input is wrong. The message names the cause and the cure."""


class DataChanged(InputError):
    """An image is gone, or is no longer what it was when the data was checked."""


class TrainingError(RuntimeError):
    """A run failed after it had started, and trying again unchanged would not help."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. `signal` is its number, from which the exit status follows."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


class DeliveredEarly(Interrupted):
    """Ctrl-C stopped a pipeline, which has delivered its best model so far into `folder`."""

    def __init__(self, message: str, signal: int, folder: str) -> None:
        super().__init__(message, signal)
        self.folder = folder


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


def causes(error: BaseException) -> list[BaseException]:
    """Returns an error and those that led to it, the first cause last."""
    chain = [error]
    while True:
        last = chain[-1]
        cause = last.__cause__ if last.__suppress_context__ else last.__context__
        if cause is None or cause in chain:
            return chain
        chain.append(cause)


def cause_text(error: BaseException) -> str:
    """Returns a library's error as one line without a full stop, which ends in its first cause.

    Libraries put the cause at either end of a long dump, so only the middle is ever left out.
    """

    def one_line(error: BaseException) -> str:
        text = " ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split()) or type(error).__name__
        return re.sub(r"\{.{300,}\}", "{…}", text).rstrip(". ")  # Keras quotes a whole config

    text, first_cause = one_line(error), one_line(causes(error)[-1])
    if first_cause not in text:
        text += f". The cause is: {first_cause}"
    half = MAX_CAUSE_LENGTH // 2
    return text if len(text) <= MAX_CAUSE_LENGTH else f"{text[:half]} […] {text[-half:]}"
