"""Lays flags, `--set` settings and a pipeline stage's keys over a raw recipe.

A raw recipe is the dict that its YAML gives, before any check. No function here changes its input.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dml.config import safe_yaml
from dml.config.schema import LENGTH_KEYS, Config, split_commas, with_options
from dml.errors import InputError

LOSS_BLOCKS = ("loss", "mutual", "distill")

# The recipe's key for each flag that has another name.
_KEY_OF_FLAG = {
    "nets": "peers",
    "teacher": "teachers",
    "unlabelled": "data.unlabelled",
    "test_data": "data.test",
    "group": "data.group",
    "task": "data.task",
    "balance": "data.balance",
    "image_size": "data.image_size",
    "augment": "data.augment",
}
# The key that a bare name stands for, as in `data: photos/`. Elsewhere it is `name`.
_SHORT_FOR = {"data": "source", "peers": "net", "teachers": "path", "augment": "preset"}
_OTHER_DEFAULTS = ("codistil", "distances")  # which take the place of the tuned `kl`
_STAGE_KINDS = ("teach", "train", "distil", "prune")  # a stage may be called `distill` or `mutual`


def with_flags(
    raw: dict[str, Any], flags: Mapping[str, Any], settings: Sequence[str] = ()
) -> dict[str, Any]:
    """Returns a raw recipe with flags laid over it.

    `flags` has values by the name of a flag or of a recipe's key, and None for those not given.
    The `settings` that will follow are only searched for teachers, since `--transfer` names the
    losses towards teachers if there are any, and else towards peers.
    """
    lengths = [key for key in LENGTH_KEYS if flags.get(key) is not None]
    if len(lengths) > 1:
        raise InputError("Give {} or {}, not both.".format(*lengths))
    # Flags that set part of a block come last, so that one for the whole block cannot undo them.
    for flag in sorted(flags, key=lambda flag: flag in _KEY_OF_FLAG):
        key, value = _KEY_OF_FLAG.get(flag, flag), flags[flag]
        if value is None or flag == "teacher_views":
            continue
        if flag in ("transfer", "loss") and isinstance(value, str):
            if flag == "transfer":
                key = "distill" if _has_teachers(raw, flags, settings) else "mutual"
            value = _losses_with_options(value, raw.get(key, {}))
        if flag == "data" and isinstance(value, str):
            key = "data.source"
        raw = assign(raw, key, value)
    if (views := flags.get("teacher_views")) is not None:
        raw = _with_teacher_views(raw, views)
    return raw


def _with_teacher_views(raw: dict[str, Any], views: Any) -> dict[str, Any]:
    teachers = raw.get("teachers")
    if not teachers:
        raise InputError("--teacher-views needs a --teacher.")
    raw = raw | {"teachers": teachers if isinstance(teachers, list | tuple) else [teachers]}
    for index in range(len(raw["teachers"])):
        raw = assign(raw, f"teachers.{index}.views", views)
    return raw


def _has_teachers(raw: dict[str, Any], flags: Mapping[str, Any], settings: Sequence[str]) -> bool:
    if flags.get("teacher") or flags.get("teachers") or raw.get("teachers"):
        return True
    return any(setting.strip().startswith("teachers") for setting in settings)


def _losses_with_options(names: str, block: Any) -> dict[str, Any]:
    """Returns a block of the losses in `names`, each with the options that `block` gave it."""
    block = with_options(block)
    options = block if isinstance(block, dict) else {}
    return {name: options.get(name, {}) for name in split_commas(names)}


def with_settings(raw: dict[str, Any], settings: Iterable[str]) -> dict[str, Any]:
    """Returns a raw recipe with `key=value` settings laid over it."""
    for key, value in map(parse_setting, settings):
        raw = assign(raw, key, value)
    return raw


def parse_setting(setting: str) -> tuple[str, Any]:
    """Returns the dotted key of a `key=value` text, and its value, which is read as YAML."""
    key, equals, value = setting.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set takes key=value, as in --set seed=1, not '{setting}'.")
    return key.strip(), safe_yaml.parse(value, f"--set {key}")


def with_stage_keys(raw: dict[str, Any], stage_keys: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a pipeline's shared recipe with the keys of one stage laid over it.

    `data` and `optimizer` are merged key by key. Any other key replaces its namesake.
    """
    for key, value in stage_keys.items():
        if key == "data" and isinstance(value, str):
            value = {"source": value}
        if key in ("data", "optimizer") and isinstance(value, dict):
            for inner_key, inner_value in value.items():
                raw = assign(raw, f"{key}.{inner_key}", inner_value)
        elif str(key).isidentifier():
            raw = assign(raw, key, value)
        else:  # as a path, `peers.0` would get a Python function past the check in `recipe.read`
            raise InputError(f"Unknown key '{key}'. In a file, nest keys: dots are for --set.")
    return raw


def assign(raw: dict[str, Any], dotted_key: str, value: Any) -> dict[str, Any]:
    """Returns a raw recipe with one key set. Short forms on the way to it are written out.

    Both `peers.0.net` and `peers[0].net` index a list.
    """

    def replaced(node: Any, node_key: str, path: list[str]) -> Any:
        """Returns `node`, which stands under `node_key`, with `value` at `path` inside it."""
        if not path:
            return value
        key, *rest = path
        if node_key == "peers" and isinstance(node, str) and key.isdecimal():
            node = split_commas(node)
        if node_key in LOSS_BLOCKS and key not in _STAGE_KINDS:
            default = {} if key in _OTHER_DEFAULTS else Config.model_fields[node_key].default
            node = with_options(default if node is None else node)
        if node_key == "teachers" and isinstance(node, str) and key.isdecimal():
            node = [node]
        if isinstance(node, list):
            if not key.isdecimal() or int(key) >= len(node):
                raise InputError(
                    f"{dotted_key}: '{key}' must be a position from 0 to {len(node) - 1}."
                )
            items = list(node)
            items[int(key)] = replaced(node[int(key)], node_key, rest)
            return items
        if isinstance(node, str):
            node = {_SHORT_FOR.get(node_key, "name"): node}
        block = dict(node) if isinstance(node, dict) else {}
        if key in LENGTH_KEYS and not rest and value is not None:
            block = {other: entry for other, entry in block.items() if other not in LENGTH_KEYS}
        return block | {key: replaced(block.get(key), key, rest)}

    path = re.findall(r"[^.\[\]]+", dotted_key)
    if len(path) > safe_yaml.MAX_DEPTH:
        raise InputError(f"A key can have at most {safe_yaml.MAX_DEPTH} parts.")
    return replaced(raw, "", path)
