"""A net's weights by name: to start from another net's, or to pick some by pattern."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from dml.backend import Model, Variable
from dml.errors import InputError, format_list
from dml.models.network import all_layers


def named_weights(model: Model) -> dict[str, Variable]:
    """Such as `stage1_block1_conv1/kernel`. Every copy of a net has the same names."""
    named: dict[str, Variable] = {}
    seen: Counter[str] = Counter()
    for layer in _in_order(model):
        # Keras numbers unnamed layers across the whole process, as in `dense_17`.
        stem = re.sub(r"_\d+$", "", layer.name)
        automatic = stem.replace("_", "") == type(layer).__name__.lower()
        name = stem if automatic else layer.name
        label = f"{name}_{seen[name]}" if seen[name] else name
        seen[name] += 1
        for weight in [*layer._trainable_variables, *layer._non_trainable_variables]:
            named[f"{label}/{weight.name}"] = weight
    return named


def matching(names: Iterable[str], pattern: str, where: str) -> list[str]:
    names = list(names)
    if found := [name for name in names if fnmatchcase(name, pattern)]:
        return found
    raise InputError(f"{where}: '{pattern}' matches no weight. They are {format_list(names, 4)}.")


def rate_factors(names: Iterable[str], patterns: Mapping[str, float]) -> dict[str, float]:
    """The multiplier of each weight that a pattern matches."""
    names, owners = list(names), dict[str, str]()
    for pattern in patterns:
        for name in matching(names, pattern, "optimizer.multipliers"):
            if owners.setdefault(name, pattern) != pattern:
                raise InputError(
                    f"optimizer.multipliers: both '{owners[name]}' and '{pattern}' match {name}. "
                    "Narrow one of them."
                )
    return {name: patterns[pattern] for name, pattern in owners.items()}


def copy_weights(
    source: Model, target: Model, patterns: Sequence[str], same_classes: bool, where: str
) -> tuple[int, int]:
    """Copy those of equal name and shape. Returns how many were, and how many `target` has."""
    theirs, ours = named_weights(source), named_weights(target)
    wanted = {name for pattern in patterns or ["*"] for name in matching(ours, pattern, where)}
    if not same_classes:  # a classifier of the right shape may still mean other things
        classifier = {id(weight) for weight in _classifier(target).weights}
        wanted = {name for name in wanted if id(ours[name]) not in classifier}
    fitting = [name for name in wanted & set(theirs) if theirs[name].shape == ours[name].shape]
    if not fitting:
        raise InputError(
            f"{where}: no weight there fits this net. Start from the same kind of net."
        )
    for name in fitting:
        ours[name].assign(theirs[name].numpy())
    return len(fitting), len(ours)


def _in_order(model: Model) -> list[Model]:
    order = {id(weight): index for index, weight in enumerate(model.weights)}
    owners = [
        (order[id(own[0])], layer)
        for layer in all_layers(model)
        if (own := [*layer._trainable_variables, *layer._non_trainable_variables])
    ]
    return [layer for _, layer in sorted(owners, key=lambda owner: owner[0])]


def _classifier(model: Model) -> Model:
    logits = model.get_layer("logits")
    return logits if logits.weights else _in_order(model)[-1]
