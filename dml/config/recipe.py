"""Make a `Config` from its sources: defaults < recipe file < flags < `--set`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from dml.config import plugins
from dml.config.schema import Config, split_commas, with_options
from dml.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 100_000

# Flags that are short for a nested key.
_FLAGS = {
    "nets": "peers",
    "teacher": "teachers",
    "unlabelled": "data.unlabelled",
    "test_data": "data.test",
    "image_size": "data.image_size",
    "augment": "data.augment",
}
# The key that a bare name stands for, as in `data: photos/` or `schedule: cosine`.
_SHORT_FOR = {"data": "source", "peers": "net", "teachers": "path", "augment": "preset"}
_LOSS_BLOCKS = ("loss", "mutual", "distill")
_STAGE_KINDS = ("train", "distil", "prune")  # a stage may be called `distill` or `mutual`
_EXCLUDES = {"epochs": "steps", "steps": "epochs"}


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and stops at the limits before any alias is expanded.

    `1e-3` is a number. `no`, `010` and `2024-01-02` stay text, as they may name a class or a
    folder, and a key that takes a number or a boolean converts them.
    """

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self.values = 0
        self.sizes: dict[yaml.Node | None, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        before, is_alias = self.values, self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if is_alias and node not in self.sizes:  # it is inside the block that it stands for
            raise RecursionError
        self.values += self.sizes[node] if is_alias else 1
        self.sizes[node] = self.values - before
        if self.values > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"it expands to more than {MAX_VALUES:,} values")
        return node

    def construct_plain(self, node: yaml.ScalarNode) -> Any:
        text = self.construct_scalar(node)
        if re.fullmatch(r"[-+]?(0|[1-9]\d*(_\d{3})*)", text):
            return int(text)
        return {"true": True, "false": False}.get(text.lower(), text)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"the key '{key.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# Pydantic would take bytes for text and a set for a list, and `_without_code` would miss them.
for _tag in ("binary", "set", "omap", "pairs"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_undefined)  # type: ignore[type-var]
for _tag in ("bool", "int", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_plain)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]*\d[eE][-+]?\d+$"), list("-+.0123456789")
)


def read(path: str | Path, allow_code: bool) -> dict[str, Any]:
    """The raw keys of a recipe file."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the recipe {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than a recipe can be ({MAX_BYTES >> 20} MiB).")
    raw = _parse(content, str(path))
    if not isinstance(raw, dict):
        raise InputError(f"{path} is empty or not a recipe: it must hold keys such as 'peers:'.")
    return raw if allow_code else _without_code(raw, path)


def make_config(
    recipe: Mapping[str, Any], flags: Mapping[str, Any], settings: Sequence[str] = ()
) -> Config:
    """Lay `flags` (None means not given), then `key=value` settings, over a raw recipe."""
    if "stages" in recipe:
        raise InputError("This file has 'stages', so it is a pipeline. Use dml run.")
    raw = dict(recipe)
    for flag, value in sorted(flags.items(), key=lambda item: item[0] in _FLAGS):
        if value is None:
            continue
        if flag in _EXCLUDES and flags.get(_EXCLUDES[flag]) is not None:
            raise InputError("Give epochs or steps, not both.")
        if flag in ("transfer", "loss") and isinstance(value, str):
            taught = flags.get("teacher") or flags.get("teachers") or raw.get("teachers")
            taught = taught or any(text.strip().startswith("teachers") for text in settings)
            flag = flag if flag == "loss" else "distill" if taught else "mutual"
            given = with_options(raw.get(flag, {}))
            kept = given if isinstance(given, dict) else {}
            value = {name: kept.get(name, {}) for name in split_commas(value)}
        if flag == "data" and isinstance(value, str):
            flag = "data.source"
        raw = assign(raw, _FLAGS.get(flag, flag), value)
    return Config.parse(with_settings(raw, settings))


def overlay(under: dict[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`data` and `optimizer` merge key by key. Any other key of `over` replaces its namesake."""
    for key, value in over.items():
        if key == "data" and isinstance(value, str):
            value = {"source": value}
        if key in ("data", "optimizer") and isinstance(value, dict):
            for inner, item in value.items():
                under = assign(under, f"{key}.{inner}", item)
        elif str(key).isidentifier():
            under = assign(under, key, value)
        else:  # as a path, `peers.0` would get a function past `_without_code`
            raise InputError(f"Unknown key '{key}'. In a file, nest keys: dots are for --set.")
    return under


def with_settings(raw: dict[str, Any], settings: Iterable[str]) -> dict[str, Any]:
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set takes key=value, as in --set seed=1, not '{setting}'.")
        raw = assign(raw, key.strip(), _parse(value, f"--set {key}"))
    return raw


def assign(raw: dict[str, Any], dotted: str, value: Any) -> dict[str, Any]:
    """A copy of `raw` with the dotted key set. `peers.0.net` and `peers[0].net` index a list."""

    def into(node: Any, parent: str, path: list[str]) -> Any:
        if not path:
            return value
        key, rest = path[0], path[1:]
        if parent == "peers" and isinstance(node, str) and key.isdecimal():
            node = split_commas(node)
        if parent in _LOSS_BLOCKS and key not in _STAGE_KINDS:
            node = with_options(Config.model_fields[parent].default if node is None else node)
        if isinstance(node, list):
            if not key.isdecimal() or int(key) >= len(node):
                raise InputError(f"{dotted}: '{key}' must be a position from 0 to {len(node) - 1}.")
            return [into(v, parent, rest) if i == int(key) else v for i, v in enumerate(node)]
        if isinstance(node, str):
            node = {_SHORT_FOR.get(parent, "name"): node}
        node = dict(node) if isinstance(node, dict) else {}
        if not rest and value is not None:
            node.pop(_EXCLUDES.get(key), None)
        return node | {key: into(node.get(key), key, rest)}

    path = re.findall(r"[^.\[\]]+", dotted)
    if len(path) > MAX_DEPTH:
        raise InputError(f"A key can have at most {MAX_DEPTH} parts.")
    return into(raw, "", path)


def _parse(text: str | bytes, where: str) -> Any:
    too_deep = InputError(f"{where} is nested more than {MAX_DEPTH} deep.")
    try:
        raw = yaml.load(text, _Loader)
    except RecursionError:
        raise too_deep from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = str(error.problem)
        if "'\\t'" in problem:
            problem = "YAML allows no tab here. Indent with spaces"
        elif "\xa0" in str(error.problem_mark and error.problem_mark.buffer):
            problem += ". Replace the no-break spaces with ordinary ones"
        raise InputError(f"{where}{line}: {problem}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{where} is not text in UTF-8. Save it as that.") from error
    except ValueError as error:
        raise InputError(f"{where} has a value that cannot be read: {error}.") from error
    if any(depth > MAX_DEPTH for depth, _ in _walk(raw)):
        raise too_deep
    return raw


def _walk(node: Any, depth: int = 0) -> Iterator[tuple[int, Any]]:
    yield depth, node
    if isinstance(node, dict):
        node = [*node, *node.values()]
    if isinstance(node, list):
        for child in node:
            yield from _walk(child, depth + 1)


def _without_code(raw: dict[str, Any], path: str | Path) -> dict[str, Any]:
    """Refuse a file that would make us import a module of its choosing."""
    for _, block in _walk(raw):
        if not isinstance(block, dict):
            continue
        peers = block.get("peers")
        if isinstance(peers, list):  # `init: stage:peer` looks like a function, and is none
            peers = [peer.get("net") if isinstance(peer, dict) else peer for peer in peers]
        for _, value in _walk([peers, *map(block.get, _LOSS_BLOCKS)]):
            for name in split_commas(value) if isinstance(value, str) else []:
                if plugins.is_reference(name):
                    raise InputError(
                        f"{path} names the Python function {name}. "
                        "If you trust it to run, add --allow-code."
                    )
    return raw
