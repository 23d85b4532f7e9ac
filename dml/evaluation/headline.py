"""Measures a model's `Headline` on held-out images."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dml.evaluation.comparison import Comparison
from dml.evaluation.predictions import Predictions
from dml.runs.headline import CROSS_VALIDATION, Headline


def measure_headline(by_split: Mapping[str, Predictions], metric: str, provenance: str) -> Headline:
    """Returns a model's headline, which is on the test images if there are any.

    Args:
        by_split: Its predictions for each held-out split, or from cross-validation.
        metric: The key of the metric.
        provenance: Where the images are from.
    """
    split: Any = next(name for name in ("test", CROSS_VALIDATION, "validation") if name in by_split)
    final = by_split[split]
    estimate = final.estimate(metric)
    headline = Headline(
        metric=metric,
        split=split,
        score=estimate.value,
        interval=estimate.interval,
        images=len(final.groups),
        groups=len(np.unique(final.groups)),
        provenance="" if split == CROSS_VALIDATION else provenance,
        chance=final.chance(metric),
    )
    if split != "test" or "validation" not in by_split:
        return headline
    validation = by_split["validation"].estimate(metric)
    disagrees = Comparison.of_estimates(validation, estimate).is_clear
    return headline.model_copy(update={"validation": validation.value, "disagrees": disagrees})
