"""What the protocols share. Each checks its data before the first image is embedded."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import NonNegativeInt

from dml import logs
from dml.config.options import Options
from dml.data.identities import templates
from dml.data.seeds import stream
from dml.data.subset import Subset
from dml.errors import InputError, format_list
from dml.evaluation import identities, lfw, market
from dml.evaluation.identities import Identities

logger = logging.getLogger(__name__)

PROBE_SHARE = 4  # one image in this many is drawn as a probe

Result = dict[str, Any]
Scorer = Callable[[np.ndarray], Result]  # from the unit embeddings [images, d]
Embed = Callable[[Subset, bool], np.ndarray]  # from images, and whether they are templates


class Protocol(Options):
    template: str | None = None
    seed: NonNegativeInt = 0

    @abstractmethod
    def plan(self, found: Identities) -> Scorer:
        """Refuse data that cannot give a score, and say what is left out."""

    def read(self, source: str) -> Identities:
        found = self._read(source, Path(source).expanduser().resolve())
        if len(names := np.unique(found.images.names)) < 2:
            raise InputError(
                f"{found.source} has only one identity, '{names[0]}', and matching needs two or "
                "more. Give a folder that holds one folder per identity."
            )
        if self.template is None:
            return found
        if found.gallery is not None or found.pairs:
            raise InputError(f"{found.source} says what to compare, so it takes no template.")
        return replace(found, gallery=templates(found.images, self.template))

    def run(self, source: str, embed: Embed, trained_on: Collection[str]) -> Result:
        notes: list[str] = []
        with logs.listening(notes.append):
            found = self.read(source)
            score, names = self.plan(found), set(found.images.names.tolist())
            if seen := names.intersection(trained_on):
                logger.info(
                    f"{len(seen):,} of {len(names):,} identities have the name of a training "
                    "class. If they are the same, expect lower scores on new identities."
                )
        if self.template is not None and found.gallery is not None:
            sides = [
                embed(found.images.where(found.gallery == side), side) for side in (False, True)
            ]
            embeddings = np.empty((len(found.images), sides[0].shape[1]), np.float32)
            embeddings[~found.gallery], embeddings[found.gallery] = sides
        else:
            embeddings = embed(found.images, False)
        facts: Result = {"data": found.source, "options": self.model_dump(mode="json")}
        facts |= {"images": len(found.images), "identities": len(names), "notes": notes}
        return facts | score(embeddings)

    def _read(self, source: str, path: Path) -> Identities:
        if lfw.recognises(path):
            raise InputError(f"{path} is read as a list of pairs, which only verification takes.")
        if market.recognises(path):
            return market.people(path)
        return identities.labelled(source)

    def _sides(self, found: Identities) -> np.ndarray:
        """Whether each image is in the gallery: as the data says, or else by a seeded draw."""
        if found.gallery is not None:
            if self.template is not None:
                _note_unprobed(found.images.names, found.gallery)
            return found.gallery
        note_lone(found, "they are never probes")
        random, gallery = stream(self.seed, "probes"), np.ones(len(found.images), bool)
        for rows in rows_by_identity(found.ids):
            if len(rows) > 1:
                gallery[random.choice(rows, max(1, len(rows) // PROBE_SHARE), replace=False)] = (
                    False
                )
        return gallery


def rows_by_identity(ids: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(ids, kind="stable"), np.bincount(ids).cumsum()[:-1])


def note_lone(found: Identities, consequence: str) -> None:
    names, counts = np.unique(found.images.names, return_counts=True)
    lone = names[counts == 1].tolist()
    if len(lone) == len(names):
        raise InputError(
            f"All {len(names):,} identities in {found.source} have only one image, so nothing "
            "can be matched. Add a second image to some."
        )
    if lone:
        logger.info(
            f"{len(lone):,} of {len(names):,} identities have only one image, so {consequence}: "
            f"{format_list(lone)}."
        )


def note_unmatched(names: np.ndarray, matched: np.ndarray, what: str, fate: str) -> None:
    """`what` completes "3 of 10 ...", for the probes of identities `names` that lack a match."""
    if not matched.all():
        count = f"{np.sum(~matched):,} of {len(names):,} {what}"
        listed = format_list(np.unique(names[~matched]).tolist())
        if not matched.any():
            raise InputError(f"{count}, so there is nothing to score. Check identities {listed}.")
        logger.info(f"{count}, so {fate}. Their identities: {listed}.")


def _note_unprobed(names: np.ndarray, mask: np.ndarray) -> None:
    if unprobed := np.setdiff1d(names[mask], names[~mask]).tolist():
        logger.info(
            f"{len(unprobed):,} identities have templates but no probe: {format_list(unprobed)}."
        )
