"""`Licence`: a model that another one started from or learned from, with its terms of use."""

from collections.abc import Iterable
from typing import Literal

from dml.runs.entry import Entry


class Licence(Entry):
    """One model that went into a trained one.

    Attributes:
        role: Whether the net started from its weights, or learned from its outputs.
        model: Its name on the hub, or the name of its file without the folder.
        licence: The name of its licence as its publisher gives it, or None if that is not known.
        revision: The commit of its weights, for a model from the hub.
    """

    role: Literal["start", "teacher"]
    model: str
    licence: str | None
    revision: str | None = None


def describe(licences: Iterable[Licence]) -> list[str]:
    """Returns a sentence for each model."""
    verbs = {"start": "started from", "teacher": "learned from"}
    return [
        f"It {verbs[each.role]} {each.model}, whose licence is {each.licence or 'not known'}."
        for each in licences
    ]
