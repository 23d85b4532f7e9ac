"""Few-shot classification, in N-way K-shot episodes.

A query takes the class of the nearest prototype (Snell et al., 2017), here by cosine.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from dml.data.seeds import stream
from dml.errors import InputError, format_list
from dml.evaluation.identities import Identities
from dml.evaluation.intervals import accuracy_interval
from dml.evaluation.protocols.base import Protocol, Result, Scorer
from dml.evaluation.similarity import l2_normalise

logger = logging.getLogger(__name__)

MAX_QUERIES = 15  # of each class in an episode


class Pool(NamedTuple):
    """The rows of one class that an episode may draw as its support, and as its queries."""

    support: np.ndarray
    queries: np.ndarray


class FewShot(Protocol):
    """Averages the accuracy over episodes, in each of which a few classes are known by few images.

    Attributes:
        ways: The number of classes in an episode.
        shots: The number of support images of each class.
        episodes: The number of episodes.
        within: A pattern that groups the classes by the text that it finds in their names. An
            episode draws all its classes from one group.
    """

    METRICS: ClassVar = {"accuracy": "accuracy"}

    ways: int = Field(5, ge=2)
    shots: PositiveInt = 1
    episodes: int = Field(1000, ge=2)
    within: re.Pattern[str] | None = None

    def plan(self, identities: Identities) -> Scorer:
        groups = self._group_pools(self._pools(identities))

        def score(embeddings: np.ndarray) -> Result:
            random, accuracies = stream(self.seed, "episodes"), []
            for _ in range(self.episodes):
                support, queries = draw_episode(groups, self.ways, self.shots, random)
                accuracies.append(episode_accuracy(embeddings[support], embeddings[queries]))
            mean, interval = accuracy_interval(accuracies)
            return {"groups": len(groups), "accuracy": mean, "interval": interval}

        return score

    @classmethod
    def describe(cls, result: Result) -> str:
        text = "{episodes:,} episodes, {ways}-way {shots}-shot".format_map(result["options"])
        if result["options"].get("within"):
            text += f", each within one of {result['groups']:,} groups"
        return text

    def _pools(self, identities: Identities) -> dict[str, Pool]:
        """Returns the pool of each class that has enough images for an episode, by its name."""
        pools, too_small, is_template = {}, [], identities.in_gallery
        for rows in identities.rows_by_identity():
            name = str(identities.images.names[rows[0]])
            if is_template is None:
                pool = Pool(support=rows, queries=rows)
            else:
                pool = Pool(support=rows[is_template[rows]], queries=rows[~is_template[rows]])
            if len(pool.support) >= self.shots and len(pool.queries) and len(rows) > self.shots:
                pools[name] = pool
            else:
                too_small.append(name)
        if is_template is None:
            minimum = f"{self.shots + 1} images"
        else:
            minimum = f"{self.shots} templates and a probe"
        if len(pools) < self.ways:
            raise InputError(
                f"{self.ways}-way {self.shots}-shot episodes need {self.ways} identities with "
                f"{minimum} each, and {identities.source} has {len(pools):,}. "
                "Ask for fewer ways or shots."
            )
        if too_small:
            logger.info(
                f"Leaving out {len(too_small):,} identities with fewer than {minimum}: "
                f"{format_list(too_small)}."
            )
        return pools

    def _group_pools(self, pools: dict[str, Pool]) -> list[list[Pool]]:
        """Returns the groups that have enough classes for an episode."""
        if self.within is None:
            return [list(pools.values())]
        groups, ungrouped = defaultdict(list), []
        for name, pool in pools.items():
            if (match := self.within.search(name)) and match.group():
                groups[match.group()].append(pool)
            else:
                ungrouped.append(name)
        if ungrouped:
            raise InputError(
                f"'{self.within.pattern}' finds no group in the names of {len(ungrouped):,} of "
                f"{len(pools):,} identities: {format_list(ungrouped)}. "
                "Give a regular expression that does."
            )
        too_small = [name for name, group in groups.items() if len(group) < self.ways]
        if len(too_small) == len(groups):
            raise InputError(
                f"None of the {len(groups):,} groups ({format_list(too_small)}) has {self.ways} "
                f"identities: the largest has {max(map(len, groups.values()))}. Ask for fewer ways."
            )
        if too_small:
            logger.info(
                f"Leaving out {len(too_small):,} of {len(groups):,} groups with fewer than "
                f"{self.ways} identities: {format_list(too_small)}."
            )
        return [group for group in groups.values() if len(group) >= self.ways]


def draw_episode(
    groups: Sequence[Sequence[Pool]], ways: int, shots: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws one group, some of its classes, and their images.

    Returns:
        The rows of the support [ways, shots] and of the queries [ways, q]. No row is in both.
    """
    group = groups[int(random.integers(len(groups)))]
    support, queries = [], []
    for index in random.choice(len(group), ways, replace=False):
        pool = group[index]
        class_support = random.choice(pool.support, shots, replace=False)
        draws = min(len(pool.queries), MAX_QUERIES + shots)  # some of these may be support
        candidates = random.choice(pool.queries, draws, replace=False)
        support.append(class_support)
        queries.append(candidates[(candidates[:, None] != class_support).all(axis=1)])
    count = min(MAX_QUERIES, *map(len, queries))
    return np.stack(support), np.stack([rows[:count] for rows in queries])


def episode_accuracy(support: np.ndarray, queries: np.ndarray) -> float:
    """Returns the fraction of queries whose own prototype is the nearest. A tie is a mistake.

    Args:
        support: The embeddings of the support, [ways, shots, d].
        queries: The embeddings of the queries, [ways, q, d].
    """
    prototypes = l2_normalise(support.mean(axis=1))
    scores = queries @ prototypes.T  # [ways, q, ways]
    true_class_scores = np.einsum("wqw->wq", scores)
    return float(np.mean((scores >= true_class_scores[..., None]).sum(axis=2) == 1))
