"""Chooses the model to ship. Test images have no part in that."""

import numpy as np

from dml import teachers
from dml.evaluation.comparison import Comparison, is_better_by_a_margin
from dml.evaluation.intervals import Estimate, wilson
from dml.export.limits import Limits
from dml.inference.inputs import map_batches
from dml.inference.locate import locate
from dml.inference.model import Model
from dml.pipeline.compared_runs import MIN_STEPS, Candidate, ComparedRuns
from dml.runs.summary import TeacherSummary, score_of
from dml.teachers import TeacherSource
from dml.teachers.sources.cohort import Targets

COMPARED_IMAGES = 300
AGREEMENT_MARGIN = 0.02  # by which a model must lead the one that is expected to win


def best_trained(runs: ComparedRuns) -> Candidate:
    """Returns the first candidate, unless a later one is better by a margin.

    Validation images decide. Without any, the better one gives the cohort's answers more often,
    which catches a student that had too few steps to catch up with its frozen form. Where there
    are no unlabelled images to show that, the steps themselves decide.
    """
    best, *others = runs.candidates
    if runs.dataset.validation:
        said = [runs.predictions(c.run, c.peer.name, "validation") for c in runs.candidates]
        of_best = said[0]
        for candidate, of_other in zip(others, said[1:], strict=True):
            if is_better_by_a_margin(of_other, of_best, runs.metric):
                best, of_best = candidate, of_other
        return best
    if not (others and (frozen := runs.of_role("frozen"))):
        return best
    if frozen.peer.agreement is None or not runs.unlabelled(runs.dataset.preprocessing):
        trained = (c for c in runs.candidates if c.run.run_summary().steps >= MIN_STEPS / 2)
        return next(trained, frozen)
    targets = Targets.read(frozen.run.targets_file)
    most = _agreement(best, runs, targets)
    # A net that was trained alone is no match for a student, unless that falls short itself.
    is_short = most + AGREEMENT_MARGIN < frozen.peer.agreement
    for candidate in (each for each in others if is_short or each.role == "student"):
        if (own := _agreement(candidate, runs, targets)) > most + AGREEMENT_MARGIN:
            best, most = candidate, own
    return best


def _agreement(model: Candidate, runs: ComparedRuns, targets: Targets) -> float:
    """Returns how often a model gives the cohort's answer on unlabelled images."""
    if model.role == "frozen":  # its head was fitted to those, so it was measured on others
        return model.peer.agreement or 0
    opened = Model(locate(model.path), runs.allow_code)
    unlabelled = runs.unlabelled(opened.preprocessing)
    assert unlabelled
    images = unlabelled.sample(COMPARED_IMAGES)
    rows, said = targets.rows_of(images), np.vstack(list(map_batches(opened.run_prepared, images)))
    wanted = runs.task.log_probabilities(targets.logits[rows[rows >= 0]].astype(np.float32))
    return runs.task.agreement(np.exp(said[rows >= 0]), np.exp(wanted))


def teacher_that_may_win(
    runs: ComparedRuns, best: Candidate, limits: Limits
) -> tuple[TeacherSource, TeacherSummary] | None:
    """Returns the weightiest teacher, if it may fit the limits and scores above the best model.

    Without validation images, it must be clearly better than the frozen student in
    cross-validation.
    """
    frozen = runs.of_role("frozen")
    run = frozen.run if frozen and frozen.run.config().teachers else runs.candidates[0].run
    pairs = list(zip(run.config().teachers, run.run_summary().teachers, strict=True))
    if not pairs or (pairs[1:] and pairs[0][1].weight is None):
        return None
    block, teacher = max(pairs, key=lambda pair: pair[1].weight or 0)
    if not limits.may_allow(teacher.parameters, teacher.latency_ms):
        return None
    own = teacher.alone or teacher  # its head is fitted again, to the labels
    if runs.dataset.validation:
        is_ahead = score_of(own.validation, runs.metric) > best.peer.validation[runs.metric]
    elif frozen and own.cross_validation and teacher.alone:
        count = frozen.run.run_summary().images["train"]
        scores = (score_of(each.cross_validation, runs.metric) for each in (own, frozen.peer))
        estimates = (Estimate(score, wilson(score, count)) for score in scores)
        is_ahead = Comparison.of_estimates(*estimates).verdict == "gain"
    else:
        is_ahead = False
    source = teachers.source_of(block)
    return (source, teacher) if is_ahead and source.can_be_model(runs.dataset) else None
