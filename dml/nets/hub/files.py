"""The files of a model on the Hugging Face hub, which are downloaded once into the hub's cache."""

import contextlib
import functools
import hashlib
import json
import logging
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from dml.config.schema import HUB_PREFIX
from dml.errors import InputError
from dml.nets.base import Normalisation
from dml.runs.licences import Licence
from dml.system import clock, logs

logger = logging.getLogger(__name__)

PREFIX = HUB_PREFIX
CONFIG = "config.json"
WEIGHTS = "model.safetensors"  # the hub's other weight files for PyTorch are pickles

BUILT_IN_VARIABLE = "DML_WEIGHTS"
_PART = r"\w[\w.-]*"
_NAME = re.compile(rf"({_PART}/{_PART})(?:@({_PART}(?:/{_PART})*))?")
MODEL_CARD = "README.md"
# As their model cards give them, for a cache that holds only the weights.
_LICENCES = dict.fromkeys(("facebook/dinov2-small", "timm/resnet18.a1_in1k"), "Apache-2.0")

# The commit of each name that this process has read, and those that a worker must read likewise.
commits_read: dict[str, str] = {}
commits_to_read: dict[str, str] = {}

Tensors = dict[str, np.ndarray]  # a model's weights, by their names in PyTorch


class Unavailable(InputError):
    """A model's file is not in the cache, and the hub cannot be reached or does not give it."""


def is_hub_name(name: str | None) -> bool:
    """Returns whether a net, a teacher or an init names a model on the hub."""
    return name is not None and name.startswith(PREFIX)


def parts_of(name: str) -> tuple[str, str | None]:
    """Returns the repository in a model's name, and the branch, tag or commit if it has one."""
    if not (found := _NAME.fullmatch(name.removeprefix(PREFIX))):
        raise InputError(f"'{name}' is no hub model. Write hf://OWNER/MODEL, or add @REVISION.")
    return found[1], found[2]


def commit(name: str) -> str:
    """Returns the commit that a model's weights are from. The hub's cache names a folder by it."""
    is_preset = _cached(name, CONFIG) and "class_name" in read_json(name)  # with other weights
    return fetch(name, CONFIG if is_preset else WEIGHTS).parent.name


def fetch(name: str, file: str) -> Path:
    """Returns a file of the model `hf://OWNER/MODEL[@REVISION]`. A cached one needs no network.

    Raises:
        InputError: The name is malformed, or the model has no such file.
        Unavailable: The file cannot be downloaded.
    """
    path = _cached(name, file) or _download(name, file)
    commits_read[name] = path.parent.name
    return path


def _address(name: str) -> tuple[str, str | None]:
    repository, revision = parts_of(name)
    return repository, commits_to_read.get(name, revision)


def _download(name: str, file: str) -> Path:
    import huggingface_hub
    from huggingface_hub import errors

    repository, revision = _address(name)
    logger.log(logs.PROGRESS, f"Downloading {file} of {name}.")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it warns of every retry
    try:
        with clock.paused():
            path = Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))
            if file == WEIGHTS:
                with contextlib.suppress(Exception):  # its licence is then not known
                    huggingface_hub.hf_hub_download(repository, MODEL_CARD, revision=revision)
            return path
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(f"{name} cannot be used, since it has no {file}.") from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{repository} has no branch, tag or commit {revision}.") from error
    except errors.RepositoryNotFoundError as error:
        raise Unavailable(
            f"The hub has no public model {repository}. Check the name, or for a private or gated "
            "model set HF_TOKEN."
        ) from error
    except Exception as error:  # the errors of its HTTP clients share no other base
        which = f"{repository} --revision {revision}" if revision else repository
        raise Unavailable(
            f"{name} is not on this machine, and the hub cannot be reached or does not give it. "
            f"Run `hf download {which}` where there is a network, and copy its folder from "
            f"~/.cache/huggingface/hub to {huggingface_hub.constants.HF_HUB_CACHE}."
        ) from error


def _cached(name: str, file: str) -> Path | None:
    """Looks in the hub's cache, and then in the read-only one that an image is built with."""
    from huggingface_hub import try_to_load_from_cache

    repository, revision = _address(name)
    for cache in (None, os.environ.get(BUILT_IN_VARIABLE)):
        if isinstance(found := try_to_load_from_cache(repository, file, cache, revision), str):
            return Path(found)
    return None


def licence(name: str) -> str | None:
    """Returns the licence in a model's card, which is downloaded with its weights."""
    if (repository := parts_of(name)[0]) in _LICENCES:
        return _LICENCES[repository]
    if not (card := _cached(name, MODEL_CARD)):
        return None
    text = card.read_text("utf-8", errors="replace")
    fields = dict(re.findall(r"""(?m)^(license|license_name):\s*(?:- )?["']?([\w.+-]+)""", text))
    return fields.get("license_name") or fields.get("license")


def read_json(name: str, file: str = CONFIG) -> dict[str, Any]:
    """Returns the content of one of a model's JSON files."""
    content = fetch(name, file).read_bytes()
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError) as error:
        raise InputError(f"The {file} of {name} is damaged.") from error


def normalisation(name: str) -> Normalisation:
    """Returns the input that a model of the `transformers` library takes."""
    keys = read_json(name, "preprocessor_config.json")
    mean, deviation = keys.get("image_mean", 0.5), keys.get("image_std", 0.5)
    if not keys.get("do_normalize", True):
        mean, deviation = 0, 1
    per_level = keys.get("rescale_factor", 1 / 255) if keys.get("do_rescale", True) else 1
    return Normalisation.standardising(*(np.divide(x, 255 * per_level) for x in (mean, deviation)))


def provenance(name: str, known_licence: str | None = None) -> Licence:
    """Returns the record of a model that a net starts from."""
    found = known_licence or licence(name)
    return Licence(role="start", model=name, licence=found, revision=commit(name))


def read_weights(name: str, prefix: str = "") -> Tensors:
    """Returns the weights whose names start with `prefix`, without it, in float32."""
    import ml_dtypes  # noqa: F401  teaches NumPy bfloat16
    import safetensors

    path = fetch(name, WEIGHTS)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            keys = [key for key in list(file.keys()) if key.startswith(prefix)]
            tensors = {key.removeprefix(prefix): file.get_tensor(key) for key in keys}
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged. Delete it, to download {name} again.") from error
    return {key: tensor.astype(np.float32, copy=False) for key, tensor in tensors.items()}


def digest(name: str) -> str:
    """Returns a hash of a model's weights."""
    return _file_digest(fetch(name, WEIGHTS).resolve())


@functools.cache  # the hub's cache names a file by its content
def _file_digest(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:32]
