"""Which training images make batch t. Each draw depends only on the seed and t."""

import logging
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from dml.config.options import Options
from dml.data.identities import matches
from dml.data.seeds import stream
from dml.data.split import Split
from dml.errors import InputError, unknown

logger = logging.getLogger(__name__)

Draw = Callable[[int], np.ndarray]  # from the step to indices [batch size]


class Sampler(Options):
    name: str

    def build(self, split: Split, size: int, seed: int) -> Draw:
        raise NotImplementedError


class Shuffled(Sampler):
    """Each epoch is a permutation. Images that do not fill a last batch sit it out."""

    def build(self, split: Split, size: int, seed: int) -> Draw:
        return in_epochs(len(split), size, seed, "order")


def in_epochs(count: int, size: int, seed: int, purpose: str) -> Draw:
    @lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        return stream(seed, purpose, epoch).permutation(count)

    def draw(step: int) -> np.ndarray:
        epoch, place = divmod(step, max(count // size, 1))
        return order(epoch)[(place * size + np.arange(size)) % count]

    return draw


class Balanced(Sampler):
    """A class's chance is its number of images to the `power`."""

    power: float = Field(0.0, ge=-1, le=2)

    def build(self, split: Split, size: int, seed: int) -> Draw:
        return _by_weight(np.bincount(split.labels)[split.labels] ** (self.power - 1), size, seed)


class Weighted(Sampler):
    """An image's chance is the product of the `weights` whose pattern fits its path."""

    weights: dict[str, NonNegativeFloat] = Field(min_length=1)

    def build(self, split: Split, size: int, seed: int) -> Draw:
        names, weights = [split.name(index) for index in range(len(split))], np.ones(len(split))
        for pattern, weight in self.weights.items():
            if not (mask := np.array([matches(name, pattern) for name in names])).any():
                raise InputError(
                    f"sampler.weights: '{pattern}' matches no training image, such as {names[0]}."
                )
            weights[mask] *= weight
        if not weights.any():
            raise InputError("sampler.weights gives every image a weight of 0.")
        return _by_weight(weights, size, seed)


def _by_weight(weights: np.ndarray, size: int, seed: int) -> Draw:
    ends = np.cumsum(weights)
    return lambda step: np.searchsorted(
        ends, stream(seed, "sampler", step).random(size) * ends[-1], side="right"
    )


class Identities(Sampler):
    """P classes with `images` each. A smaller class repeats some of its own."""

    images: int = Field(4, ge=2)

    def build(self, split: Split, size: int, seed: int) -> Draw:
        _check_room(self.name, size, 2 * self.images)
        pools = _usable(self.name, _pools(split), lambda pool: len(pool) > 1, "two images", 2)
        return _in_groups(pools, self.images, size, seed, lambda p, r: _some(p, self.images, r))


class Triplets(Sampler):
    """An anchor, a positive and a negative. The loss then looks for harder ones in the batch."""

    def build(self, split: Split, size: int, seed: int) -> Draw:
        _check_room(self.name, size, 3)
        pools = _usable(self.name, _pools(split), lambda pool: len(pool) > 1, "two images", 1)
        by_class = np.argsort(split.labels, kind="stable")
        starts = np.searchsorted(split.labels[by_class], np.arange(split.labels.max() + 1))

        def triplet(pool: np.ndarray, random: np.random.Generator) -> np.ndarray:
            place = random.integers(len(split) - len(pool))  # among the other classes' images
            place += len(pool) * (place >= starts[split.labels[pool[0]]])
            return np.append(_some(pool, 2, random), by_class[place])

        return _in_groups(pools, 3, size, seed, triplet)


class Pairs(Sampler):
    """A template, and then a probe of the same class. Without templates, any two of its images."""

    def build(self, split: Split, size: int, seed: int) -> Draw:
        _check_room(self.name, size, 4)
        if (template := split.template) is None:
            return Identities(name=self.name, images=2).build(split, size, seed)
        both = "a template and a probe"
        pools = _usable(self.name, _pools(split), lambda p: len(set(template[p])) > 1, both, 2)

        def pair(pool: np.ndarray, random: np.random.Generator) -> np.ndarray:
            return np.array([random.choice(pool[template[pool] == side]) for side in (True, False)])

        return _in_groups(pools, 2, size, seed, pair)


class Episodes(Sampler):
    """One episode a batch: distinct classes, each with `shots` supports and then other queries."""

    shots: PositiveInt = 1
    queries: PositiveInt = 3

    def build(self, split: Split, size: int, seed: int) -> Draw:
        each = self.shots + self.queries
        _check_room(self.name, size, 2 * each)
        if size % each:
            raise InputError(
                f"An episode has {each} images of each class, so a batch of {size} does not fit. "
                f"Use --batch-size {size - size % each}."
            )
        need, ways = f"{each} images", size // each
        pools = _usable(self.name, _pools(split), lambda pool: len(pool) >= each, need, ways)
        return _in_groups(pools, each, size, seed, lambda pool, random: _some(pool, each, random))


SAMPLERS: dict[str, type[Sampler]] = {
    "shuffled": Shuffled,
    "balanced": Balanced,
    "weighted": Weighted,
    "identities": Identities,
    "triplets": Triplets,
    "pairs": Pairs,
    "episodes": Episodes,
}


def sampler(raw: Mapping[str, Any]) -> Sampler:
    name = str(raw.get("name", "shuffled")).lower()
    if name not in SAMPLERS:
        raise unknown("sampler", name, SAMPLERS)
    return SAMPLERS[name].parse({**raw, "name": name}, "sampler")


def _pools(split: Split) -> list[np.ndarray]:
    """The indices of each class."""
    return np.split(
        np.argsort(split.labels, kind="stable"), np.bincount(split.labels).cumsum()[:-1]
    )


def _usable(
    name: str,
    pools: list[np.ndarray],
    enough: Callable[[np.ndarray], bool],
    need: str,
    least: int,
) -> list[np.ndarray]:
    kept = [pool for pool in pools if enough(pool)]
    if len(kept) < least:
        raise InputError(
            f"The {name} sampler needs {least} training classes with {need}, and {len(kept):,} of "
            f"{len(pools):,} have that. Add images, or change the batch size, loss or sampler."
        )
    if lacking := len(pools) - len(kept):
        logger.info(
            f"The {name} sampler passes over {lacking:,} of {len(pools):,} classes without {need}."
        )
    return kept


def _check_room(name: str, size: int, least: int) -> None:
    if size < least:
        raise InputError(f"The {name} sampler needs a batch of at least {least}, not {size}.")


def _some(pool: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Without repeats, as far as the pool goes."""
    return np.resize(random.choice(pool, min(count, len(pool)), replace=False), count)


def _in_groups(
    pools: list[np.ndarray],
    each: int,
    size: int,
    seed: int,
    group: Callable[[np.ndarray, np.random.Generator], np.ndarray],
) -> Draw:
    """A group of `each` rows for class after class. The last one may be cut short."""

    def draw(step: int) -> np.ndarray:
        random = stream(seed, "sampler", step)
        classes = _some(np.arange(len(pools)), -(-size // each), random)
        return np.concatenate([group(pools[index], random) for index in classes])[:size]

    return draw
