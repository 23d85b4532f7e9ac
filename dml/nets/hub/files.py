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
from dml.system import clock, logs

logger = logging.getLogger(__name__)

PREFIX = HUB_PREFIX
WEIGHTS = "model.safetensors"  # the hub's other weight files for PyTorch are pickles

BUILT_IN_VARIABLE = "DML_WEIGHTS"
MODEL_CARD = "README.md"
# As their model cards give them, for a cache that holds only the weights.
_LICENCES = dict.fromkeys(("facebook/dinov2-small", "timm/resnet18.a1_in1k"), "Apache-2.0")

Tensors = dict[str, np.ndarray]  # a model's weights, by their names in PyTorch


class Unavailable(InputError):
    """A model's file is not in the cache, and the hub cannot be reached or does not give it."""


def is_hub_name(name: str | None) -> bool:
    """Returns whether a net, a teacher or an init names a model on the hub."""
    return name is not None and name.startswith(PREFIX)


def fetch(name: str, file: str) -> Path:
    """Returns a file of the model `hf://OWNER/MODEL`. One that is cached needs no network.

    Raises:
        InputError: The name is malformed, or the model has no such file.
        Unavailable: The file cannot be downloaded.
    """
    import huggingface_hub
    from huggingface_hub import errors

    repository = name.removeprefix(PREFIX)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise InputError(f"'{name}' is no hub model. Write hf://OWNER/MODEL.")
    if cached := _cached(name, file):
        return cached
    logger.log(logs.PROGRESS, f"Downloading {file} of {name}.")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it warns of every retry
    try:
        with clock.paused():
            path = Path(huggingface_hub.hf_hub_download(repository, file))
            if file == WEIGHTS:
                with contextlib.suppress(Exception):  # its licence is then not known
                    huggingface_hub.hf_hub_download(repository, MODEL_CARD)
            return path
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(f"{name} cannot be used, since it has no {file}.") from error
    except errors.RepositoryNotFoundError as error:
        raise Unavailable(
            f"The hub has no public model {repository}. Check the name, or for a private or gated "
            "model set HF_TOKEN."
        ) from error
    except Exception as error:  # the errors of its HTTP clients share no other base
        raise Unavailable(
            f"{name} is not on this machine, and the hub cannot be reached or does not give it. "
            f"Run `hf download {repository}` where there is a network, and copy its folder from "
            f"~/.cache/huggingface/hub to {huggingface_hub.constants.HF_HUB_CACHE}."
        ) from error


def _cached(name: str, file: str) -> Path | None:
    """Looks in the hub's cache, and then in the read-only one that an image is built with."""
    from huggingface_hub import try_to_load_from_cache

    for cache in (None, os.environ.get(BUILT_IN_VARIABLE)):
        if isinstance(found := try_to_load_from_cache(name.removeprefix(PREFIX), file, cache), str):
            return Path(found)
    return None


def licence(name: str) -> str | None:
    """Returns the licence in a model's card, which is downloaded with its weights."""
    if (repository := name.removeprefix(PREFIX)) in _LICENCES:
        return _LICENCES[repository]
    if not (card := _cached(name, MODEL_CARD)):
        return None
    text = card.read_text("utf-8", errors="replace")
    fields = dict(re.findall(r"""(?m)^(license|license_name):\s*(?:- )?["']?([\w.+-]+)""", text))
    return fields.get("license_name") or fields.get("license")


def read_json(name: str, file: str = "config.json") -> dict[str, Any]:
    """Returns the content of one of a model's JSON files."""
    content = fetch(name, file).read_bytes()
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError) as error:
        raise InputError(f"The {file} of {name} is damaged.") from error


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
