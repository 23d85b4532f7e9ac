"""Episodes of a few classes, each known from a few images."""

import logging
import re
from collections import defaultdict

import numpy as np
from pydantic import Field, PositiveInt

from dml.data.seeds import stream
from dml.errors import InputError, some
from dml.evaluation.few_shot import Pool, draw_episode, episode_accuracy, mean_and_interval
from dml.matching.identities import Identities
from dml.matching.protocol import Protocol, Result, Scorer, rows_by_identity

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
            mean, interval = mean_and_interval(accuracies)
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
                f"Leaving out {len(short):,} identities with fewer than {need}: {some(short)}."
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
                f"{len(pools):,} identities: {some(strays)}. Give a regular expression that does."
            )
        small = [name for name, group in groups.items() if len(group) < self.ways]
        if len(small) == len(groups):
            raise InputError(
                f"None of the {len(groups):,} groups ({some(small)}) has {self.ways} identities: "
                f"the largest has {max(map(len, groups.values()))}. Ask for fewer ways."
            )
        if small:
            logger.info(
                f"Leaving out {len(small):,} of {len(groups):,} groups with fewer than {self.ways} "
                f"identities: {some(small)}."
            )
        return [group for group in groups.values() if len(group) >= self.ways]
