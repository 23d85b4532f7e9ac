"""A saved peer: an ordinary `.keras` archive that also holds `dml.json`, its card."""

import json
import tempfile
import warnings
import zipfile
from pathlib import Path

from dml import plugins
from dml.backend import Model, keras
from dml.config import Peer
from dml.errors import InputError
from dml.models.network import build_network, for_serving
from dml.options import Options
from dml.run_folder import check_format

FORMAT = 1
CARD = "dml.json"


class Card(Options):
    """What the Keras graph does not say about itself."""

    format: int = FORMAT
    name: str
    net: str
    classes: list[str]
    shape: tuple[int, int, int]  # of the images that it takes
    image_size: tuple[int, int]  # that the net sees
    seed: int  # of the run, which drew its splits


def model_bytes(model: Model, card: Card) -> bytes:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Keras warns of Lambda layers, which `read_model` handles
        path = Path(folder) / "model.keras"
        model.save(path)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(CARD, card.model_dump_json(indent=2))
        return path.read_bytes()


def read_card(path: Path) -> Card:
    try:
        with zipfile.ZipFile(path) as archive:
            raw = json.loads(archive.read(CARD))
        check_format(raw, FORMAT, path)
    except (OSError, zipfile.BadZipFile, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is not a model saved by dml, or it is damaged.") from error
    return Card.parse(raw, str(path))


def read_model(path: Path, card: Card, allow_code: bool) -> Model:
    """Stock layers load as they are. A net with layers of its own is rebuilt by its function."""
    own_net = plugins.is_reference(card.net)
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        if not own_net:
            raise InputError(f"Keras cannot open {path}: {error!s:.200}") from error
        if not allow_code:
            raise InputError(
                f"{card.name} has layers that only the Python function {card.net} can make. "
                "If you trust it to run, add --allow-code."
            ) from error
    peer = Peer(net=card.net, image_size=card.image_size)
    model = for_serving(build_network(peer, card.shape, len(card.classes), seed=0))
    model.load_weights(path)
    return model
