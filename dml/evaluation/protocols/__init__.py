"""The registry of matching protocols, which measure embeddings on sets of identities.

A new protocol is a file with a subclass of `Protocol`, and a line in `PROTOCOLS`.
"""

from collections.abc import Mapping
from typing import Any

from dml.errors import InputError, unknown
from dml.evaluation.protocols.base import Protocol
from dml.evaluation.protocols.few_shot import FewShot
from dml.evaluation.protocols.identification import Identification
from dml.evaluation.protocols.retrieval import Retrieval
from dml.evaluation.protocols.verification import Verification

CLASSIFY = "classify"  # uses probabilities and not embeddings, so it is no `Protocol`
PROTOCOLS: dict[str, type[Protocol]] = {
    "retrieval": Retrieval,
    "verification": Verification,
    "identification": Identification,
    "few-shot": FewShot,
}


def choose(name: str, options: Mapping[str, Any]) -> Protocol | None:
    """Returns the protocol `name` with its options checked, or None for classification."""
    if name != CLASSIFY and name not in PROTOCOLS:
        raise unknown("protocol", name, [CLASSIFY, *PROTOCOLS])
    for option in options:
        owners = [owner for owner, protocol in PROTOCOLS.items() if option in protocol.model_fields]
        if name not in owners:
            cure = f"It is for {', '.join(owners)}." if owners else "Leave it out."
            raise InputError(f"The protocol {name} has no option '{option}'. {cure}")
    return None if name == CLASSIFY else PROTOCOLS[name].parse(options)
