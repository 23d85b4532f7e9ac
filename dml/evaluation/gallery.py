"""Look images up among known identities."""

from typing import Any

import numpy as np

from dml.data.layouts import locate
from dml.data.subset import Subset
from dml.evaluation import search
from dml.evaluation.identities import join
from dml.evaluation.protocols.identification import enrol


def read(source: str) -> Subset:
    """Every image of a labelled source, whatever its split."""
    source, layout = locate(source)
    return join(list(layout.read(source).values()))


def identify(
    probes: np.ndarray,
    templates: np.ndarray,
    ids: np.ndarray,
    top: int,
    threshold: float | None,
    approximate: bool,
) -> list[dict[str, Any]]:
    """For each probe, its `nearest` identities, and as `identity` the first, if near enough."""
    means, names = enrol(templates, ids)
    find = search.roughly_nearest if approximate else search.nearest
    answers = []
    for scores, rows in zip(*find(probes, means, top), strict=True):
        near = list(zip(names[rows[rows >= 0]].tolist(), scores[rows >= 0].tolist(), strict=True))
        known = near and (threshold is None or near[0][1] >= threshold)
        nearest = [{"identity": name, "similarity": score} for name, score in near]
        answers.append({"identity": near[0][0] if known else None, "nearest": nearest})
    return answers
