"""The recipe that the old training flags stand for."""

import argparse
import logging
from typing import Any

from dml.compat.flags import record_files
from dml.config import MAX_PEERS
from dml.data.sources.layouts import locate, tfrecords
from dml.errors import InputError

logger = logging.getLogger(__name__)

VALIDATION_FRACTION = 0.01  # the old code had none, and a run needs some


def recipe(flags: argparse.Namespace) -> dict[str, Any]:
    """Returns the recipe that trains as `train_image_classifier.py` would with these flags."""
    if flags.num_networks > MAX_PEERS:
        raise InputError(f"--num_networks is over the limit of {MAX_PEERS} peers.")
    names = [name.strip() for name in flags.model_name.split(",")]
    if len(names) == 1:
        names *= flags.num_networks
    if not 0 < flags.num_networks <= len(names):
        raise InputError(
            f"--num_networks is {flags.num_networks}, and --model_name is {flags.model_name}. "
            "Name one net for all, or one for each."
        )
    if flags.preprocessing_name != "reid":
        logger.info(f"Images are prepared as for 'reid', and not '{flags.preprocessing_name}'.")
    return {
        "data": {
            "source": _source(flags),
            "validation": VALIDATION_FRACTION,
            "balance": False,  # the paper draws every image equally often
            "image_size": 224,
            "resize": "stretch",
            "channels": 3,
            "augment": {"preset": "none", "flip": True},
        },
        "peers": names[: flags.num_networks],
        "init": "random",
        "steps": flags.max_number_of_steps,
        "batch_size": flags.batch_size,
        "optimizer": _optimizer(flags),
        "loss": {"softmax": {"label_smoothing": flags.label_smoothing, "auxiliary_weight": 0.4}},
        "mutual": {"kl": {"temperature": 1, "weight": 1, "ramp_up": 0, "combine": "sum"}},
        "average": flags.moving_average_decay,
        "validate_every": flags.max_number_of_steps,  # so that the last weights are the model
        "checkpoint_every": flags.ckpt_steps,
    }


def _source(flags: argparse.Namespace) -> str:
    files = record_files(flags)
    if len(files) == 1:
        return str(files[0])
    readers = {"train": tfrecords.read, tfrecords.MARKET_TRAIN: tfrecords.read_market}
    layout = locate(flags.dataset_dir).layout
    if layout.read is not readers.get(flags.split_name):
        raise InputError(
            "To train on shards, name them 'train' or 'bounding_box_train', "
            "and keep them in a folder with no other training images."
        )
    return flags.dataset_dir


def _optimizer(flags: argparse.Namespace) -> dict[str, Any]:
    constants = {
        "adam": {"beta_1": flags.adam_beta1, "beta_2": flags.adam_beta2},
        "momentum": {"name": "sgd", "momentum": 0.9},
    }.get(flags.optimizer, {})
    if flags.optimizer in ("adam", "adadelta", "rmsprop"):
        constants["epsilon"] = flags.opt_epsilon
    if flags.optimizer != "adam":
        logger.info(
            f"Using {flags.optimizer}. The original code used Adam, whatever --optimizer said."
        )
    common = {"learning_rate": flags.learning_rate, "weight_decay": flags.weight_decay}
    return {"name": flags.optimizer, "schedule": "constant"} | common | constants
