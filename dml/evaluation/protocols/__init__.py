"""Read sets of identities, and measure embeddings on them.

A new protocol is a file with a subclass of `Protocol`, and a line here.
"""

from collections.abc import Mapping
from typing import Any

from dml.errors import InputError, unknown
from dml.evaluation.protocols.base import Protocol
from dml.evaluation.protocols.few_shot import FewShot
from dml.evaluation.protocols.identification import Identification
from dml.evaluation.protocols.retrieval import Retrieval
from dml.evaluation.protocols.verification import Verification

CLASSIFY = "classify"  # needs no embedding, so `Model` does it alone
PROTOCOLS: dict[str, type[Protocol]] = {
    "retrieval": Retrieval,
    "verification": Verification,
    "identification": Identification,
    "few-shot": FewShot,
}


def choose(name: str, options: Mapping[str, Any]) -> Protocol | None:
    """The protocol with its options checked, or None for classification."""
    if name != CLASSIFY and name not in PROTOCOLS:
        raise unknown("protocol", name, [CLASSIFY, *PROTOCOLS])
    for key in options:
        takers = [other for other, kind in PROTOCOLS.items() if key in kind.model_fields]
        if name not in takers:
            cure = f"It is for {', '.join(takers)}." if takers else "Leave it out."
            raise InputError(f"The protocol {name} has no option '{key}'. {cure}")
    return None if name == CLASSIFY else PROTOCOLS[name].parse(options)
