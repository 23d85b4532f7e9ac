"""Finds how a model scores held-out images: in its card, or else on its run's validation split."""

import logging

from dml import data
from dml.errors import InputError
from dml.evaluation import match_scores
from dml.evaluation.match_scores import MatchScores
from dml.inference.model import Model
from dml.runs.folder import RunFolder

logger = logging.getLogger(__name__)


def find_match_scores(model: Model, run: RunFolder | None) -> list[MatchScores]:
    """Returns the scores of a model that `run` made. They are empty if neither has any."""
    recorded = match_scores.of_ensemble([card.match_scores for card in model.cards])
    if recorded or not run:
        return recorded
    try:
        validation = data.of_run(run).validation
    except InputError as error:
        logger.info(f"The validation images of {run} cannot help to set the threshold. {error}")
        return []
    return measure_match_scores(model, validation) if validation else []


def measure_match_scores(model: Model, validation: data.Split) -> list[MatchScores]:
    """Embeds a sample of a validation split, and scores its pairs."""
    sample = validation.sample(match_scores.MAX_IMAGES)
    return match_scores.measure(model.embed_split(sample), sample.labels, sample.template)
