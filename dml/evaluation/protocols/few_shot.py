"""N-way K-shot episodes, solved by the nearest prototype (Snell et al., 2017), by cosine."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from dml.data.seeds import stream
from dml.errors import InputError, format_list
from dml.evaluation.identities import Identities
from dml.evaluation.intervals import accuracy_interval
from dml.evaluation.protocols.base import Protocol, Result, Scorer, rows_by_identity
from dml.evaluation.similarity import unit

MAX_QUERIES = 15  # of each class in an episode


class Pool(NamedTuple):
    """The rows of one class that may be support, and those that may be queries."""

    support: np.ndarray
    queries: np.ndarray


def draw_episode(
    groups: Sequence[Sequence[Pool]], ways: int, shots: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of support [ways, shots] and of other queries [ways, q], from the classes of a group."""
    group = groups[int(random.integers(len(groups)))]
    support, spare = [], []
    for index in random.choice(len(group), ways, replace=False):
        pool = group[index]
        support.append(random.choice(pool.support, shots, replace=False))
        enough = min(len(pool.queries), MAX_QUERIES + shots)
        drawn = random.choice(pool.queries, enough, replace=False)
        spare.append(drawn[(drawn[:, None] != support[-1]).all(axis=1)])
    count = min(MAX_QUERIES, *map(len, spare))
    return np.stack(support), np.stack([rows[:count] for rows in spare])


def episode_accuracy(support: np.ndarray, queries: np.ndarray) -> float:
    """From embeddings [ways, shots, d] and [ways, q, d]. A tie is a mistake."""
    scores = queries @ unit(support.mean(axis=1)).T
    own = np.einsum("wqw->wq", scores)
    return float(np.mean((scores >= own[..., None]).sum(axis=2) == 1))


logger = logging.getLogger(__name__)


class FewShot(Protocol):
    ways: int = Field(5, ge=2)
    shots: PositiveInt = 1
    episodes: int = Field(1000, ge=2)
    within: re.Pattern[str] | None = None  # classes are a group if it finds the same text in them

    def plan(self, found: Identities) -> Scorer:
        groups = self._groups(self._pools(found))

        def score(embeddings: np.ndarray) -> Result:
            random, accuracies = stream(self.seed, "episodes"), []
            for _ in range(self.episodes):
                support, queries = draw_episode(groups, self.ways, self.shots, random)
                accuracies.append(episode_accuracy(embeddings[support], embeddings[queries]))
            mean, interval = accuracy_interval(accuracies)
            return {"groups": len(groups), "accuracy": mean, "interval": interval}

        return score

    def _pools(self, found: Identities) -> dict[str, Pool]:
        pools, short, kept = {}, [], found.gallery
        for rows in rows_by_identity(found.ids):
            name = str(found.images.names[rows[0]])
            pool = Pool(rows, rows) if kept is None else Pool(rows[kept[rows]], rows[~kept[rows]])
            if len(pool.support) >= self.shots and len(pool.queries) and len(rows) > self.shots:
                pools[name] = pool
            else:
                short.append(name)
        need = f"{self.shots + 1} images" if kept is None else f"{self.shots} templates and a probe"
        if len(pools) < self.ways:
            raise InputError(
                f"{self.ways}-way {self.shots}-shot episodes need {self.ways} identities with "
                f"{need} each, and {found.source} has {len(pools):,}. Ask for fewer ways or shots."
            )
        if short:
            logger.info(
                f"Leaving out {len(short):,} identities with fewer than {need}: "
                f"{format_list(short)}."
            )
        return pools

    def _groups(self, pools: dict[str, Pool]) -> list[list[Pool]]:
        if self.within is None:
            return [list(pools.values())]
        groups, strays = defaultdict(list), []
        for name, pool in pools.items():
            if (match := self.within.search(name)) and match[0]:
                groups[match[0]].append(pool)
            else:
                strays.append(name)
        if strays:
            raise InputError(
                f"'{self.within.pattern}' finds no group in the names of {len(strays):,} of "
                f"{len(pools):,} identities: {format_list(strays)}. "
                "Give a regular expression that does."
            )
        small = [name for name, group in groups.items() if len(group) < self.ways]
        if len(small) == len(groups):
            raise InputError(
                f"None of the {len(groups):,} groups ({format_list(small)}) has {self.ways} "
                "identities: "
                f"the largest has {max(map(len, groups.values()))}. Ask for fewer ways."
            )
        if small:
            logger.info(
                f"Leaving out {len(small):,} of {len(groups):,} groups with fewer than {self.ways} "
                f"identities: {format_list(small)}."
            )
        return [group for group in groups.values() if len(group) >= self.ways]
