"""A model's headline, in the words that the terminal, the HTML page and MLflow share."""

from dml import tasks
from dml.evaluation import intervals
from dml.report.numbers import percent
from dml.runs.headline import ACCURACY, BALANCED, CROSS_VALIDATION, Headline
from dml.runs.summary import Delivery, Scores, Summary


def of_run(summary: Summary, stage: str | None = None, peer: str | None = None) -> list[str]:
    """Returns the headline of a finished run's best peer, and then what qualifies it.

    It is named by its `stage` too, if that is given. Another `peer` may be described in its place.
    """
    model = next((each for each in summary.peers if each.name == peer), summary.best_peer)
    name = f"{stage}:{model.name}" if stage else model.name
    if not model.splits():
        return [f"{name} has trained on every labelled image, so none was left to measure it on."]
    headline = headline_of(model, summary.images.get(summary.final_split, 0))
    return _sentences(name, model, headline, tasks.named(summary.task))


def of_delivery(delivery: Delivery) -> list[str]:
    """Returns the headline of a delivered file, and then what qualifies it."""
    if not (delivery.headline or delivery.splits()):
        if delivery.model_labels and not delivery.model_labels.had_labels:
            return [
                f"{delivery.file} has learned from the names of its classes. No image has a label "
                "to measure it by, so its accuracy is not known."
            ]
        return [
            f"{delivery.file} could not be measured. No class has two labelled images that are "
            "independent of each other. Add labels, or give --test-data."
        ]
    headline = headline_of(delivery, delivery.test_images)
    return _sentences(delivery.file, delivery, headline, tasks.named(delivery.task))


def headline_of(model: Scores, images: int) -> Headline:
    """Returns a model's headline. An earlier release stored none, so that is made from its scores.

    `images` is the size of the last split that it was measured on.
    """
    if model.headline:
        return model.headline
    scores = model.test or model.validation
    return Headline(
        metric=ACCURACY,
        split="test" if model.test else "validation",
        score=scores[ACCURACY],
        interval=intervals.wilson(scores[ACCURACY], images),
        images=images,
        groups=images,
        provenance="",
        chance=scores.get("majority_rate", 0),
    )


def title_of(result: Summary | Delivery, metric: str) -> str:
    """Returns the name that a metric has in the task of a run or a delivery."""
    return tasks.named(result.task).TITLES[metric]


def _sentences(name: str, model: Scores, headline: Headline, task: tasks.Task) -> list[str]:
    score, low, high = map(percent, (headline.score, *headline.interval))
    title, scores = task.TITLES[headline.metric], model.splits().get(headline.split)
    images = f"{headline.images:,} {headline.split} images {headline.provenance}".strip()
    if is_estimate := headline.split == CROSS_VALIDATION:
        score, images = (
            f"about {score}",
            f"{headline.images:,} labelled images, by cross-validation",
        )
    lines = [f"{name} has {score} {title} (95% interval {low} to {high}) on {images}."]
    if headline.groups < headline.images:
        lines.append(
            f"They are from {headline.groups:,} {task.GROUPS}, and the interval allows for that."
        )
    if headline.metric == BALANCED:
        lines.append(
            f"Balanced accuracy is the mean recall of the classes, in which a constant answer gets "
            f"{percent(headline.chance)}."
            + (f" Its plain accuracy is {percent(scores[ACCURACY])}." if scores else "")
        )
    if headline.interval[0] <= headline.chance:
        lines.append(
            ("So few labels cannot show that it is" if is_estimate else "It is not clearly")
            + f" better than always giving the same answer, which gets {percent(headline.chance)}."
        )
    if is_estimate:
        lines.append(_about_cross_validation(headline, is_own=bool(scores)))
    elif headline.split == "validation":
        lines.append(
            "There was no test data. The validation images chose this model, so the figure is no "
            "promise for new images. Give --test-data, to measure one that is."
        )
    elif headline.disagrees and headline.validation is not None:
        lines.append(
            f"On the validation images it has {percent(headline.validation)}, which differs by "
            "more than chance. The two splits are not alike, so go by the test figure, and only "
            "for images like those."
        )
    return lines


def _about_cross_validation(headline: Headline, is_own: bool) -> str:
    """`is_own` says whether the model is the very one that was cross-validated."""
    text = "The labels are too few to keep a test split back, so all of them were learned from."
    if not is_own:
        text += " The figure is that of the net with a fitted head, before any fine-tuning or int8."
    if headline.teachers is not None:
        text += f" Its teachers have {percent(headline.teachers)}, and the interval reaches theirs."
    return f"{text} Give --test-data, to measure the model itself."
