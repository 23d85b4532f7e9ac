"""The base of every typed block of a recipe, and its errors in the user's terms."""

from collections.abc import Mapping
from typing import Any, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from dml.errors import InputError, unknown


class Options(BaseModel):
    """Immutable, and strict about keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, raw: Any, where: str = "") -> Self:
        """Validate `raw`, which stands at the dotted key `where` of a recipe."""
        try:
            return cls.model_validate(raw)
        except ValidationError as error:
            problem = error.errors()[0]
        path = [str(part) for part in problem["loc"]]
        prefix = [where] if where else []
        key = ".".join(prefix + path)
        if problem["type"] == "extra_forbidden":
            siblings = [".".join([*prefix, *path[:-1], name]) for name in _keys_at(cls, path[:-1])]
            raise unknown("key", key, siblings)
        if problem["type"] == "missing":
            raise InputError(f"{key} is missing.")
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "model_type":
            reason = "Input should be a block of keys and values"
        if problem["type"] != "value_error":
            reason += f", not {problem['input']!r:.60}."
        raise InputError(f"{key}: {reason}" if key else reason)


Entry = TypeVar("Entry", bound=Options)


def choose(registry: Mapping[str, type[Entry]], name: str, raw: Any, where: str) -> Entry:
    """The registry entry `name`, made from its raw options."""
    if name not in registry:
        raise unknown(where, name, registry)
    return registry[name].parse(raw or {}, f"{where}.{name}")


def _keys_at(block: type[BaseModel], path: list[str]) -> list[str]:
    for part in path:
        if part in block.model_fields:
            block = _block_in(block.model_fields[part].annotation) or block
    return list(block.model_fields)


def _block_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_block_in, get_args(annotation))), None)
