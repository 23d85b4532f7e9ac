"""The models that a run starts from or listens to."""

import logging

from dml import teachers
from dml.config import Config, Peer, Teacher, plugins
from dml.data import Dataset
from dml.errors import InputError
from dml.models.locate import absolute, locate
from dml.plan.resolve import needs_teachers_classes
from dml.serving import formats

logger = logging.getLogger(__name__)


def resolve(config: Config, dataset: Dataset) -> tuple[Config, dict[str, str]]:
    """The config with these found and checked, and a digest of each input besides the data."""
    classes = dataset.classes if needs_teachers_classes(config) else []
    found = [teachers.resolve(teacher, classes) for teacher in config.teachers]
    peers = [_with_init(peer) for peer in config.peers]
    digests = {f"the teacher {t.name}": teachers.digest(t.path, bool(t.net)) for t in found}
    starts = {p.name: teachers.digest(p.init) for p in peers if p.init and p.init != "imagenet"}
    digests |= {f"the init of {name}": digest for name, digest in starts.items()}
    made = {p.name: getattr(plugins.given.get(p.net), "digest", None) for p in peers}
    digests |= {f"the net of {name}": digest for name, digest in made.items() if digest}
    if dataset.unlabelled_digest:
        digests["the unlabelled data"] = dataset.unlabelled_digest
    whole = [(starts[p.name], p.net) for p in peers if p.name in starts and not p.init_only]
    if len(set(whole)) < len(whole) and config.mutual:
        logger.info(
            "Peers that start from the same weights have little to teach each other. See init_only."
        )
    return config.model_copy(update={"teachers": found, "peers": peers}), digests


def warnings(config: Config, dataset: Dataset) -> list[str]:
    """Why the test results of a resolved config may be too good. They stay with the results."""
    models = {f"The teacher {t.name}": t for t in config.teachers}
    starts = [p for p in config.peers if p.init and p.init != "imagenet"]
    models |= {f"The init of {p.name}": Teacher(path=str(p.init)) for p in starts}
    return [
        f"{name} was not trained on these same splits. If it has seen the images that are held "
        "out for testing here, test results and gains are flattered. Use --test-data."
        for name, model in (models.items() if dataset.drew_test else ())
        if not (card := teachers.own_card(model)) or card.fingerprint != dataset.fingerprint
    ]


def _with_init(peer: Peer) -> Peer:
    if not peer.init or peer.init == "imagenet":
        return peer
    files = locate(peer.init)
    with files[0].local() as path:
        if len(files) > 1 or formats.of(path) is not formats.keras_file:
            raise InputError(f"The init of {peer.name} must be one peer, or its .keras file.")
        formats.card_of(path)
    return peer.model_copy(update={"init": absolute(peer.init)})
