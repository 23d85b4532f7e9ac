"""What a `deliver` stage shipped, in the words that the terminal and the HTML page share."""

from typing import NamedTuple

from dml.config.quantities import size_text
from dml.report import headline, model_labels
from dml.report.cohort import SPLIT_TITLES, weights_text
from dml.report.numbers import finding, percent
from dml.report.progress import console
from dml.report.tables import device_sentences, new_table, print_places
from dml.runs import licences
from dml.runs.folder import RunFolder
from dml.runs.headline import ACCURACY
from dml.runs.summary import Baseline, Delivery, Scores, TeacherSummary, score_of


class Table(NamedTuple):
    """The titles of the columns, and a row for each model, with every cell as text."""

    titles: list[str]
    rows: list[list[str]]


def table(delivery: Delivery) -> Table:
    """Returns the delivered file and then the models that competed, in the headline's metric."""
    baseline, teacher = delivery.baseline, delivery.teacher
    by_role = {
        "student": delivery.student,
        "frozen, taught" if delivery.cohort else "frozen": delivery.frozen,
        "frozen, alone" if baseline and baseline.is_frozen else "trained alone": baseline,
        "teachers" if teacher and " + " in teacher.net else "teacher": teacher,
    }
    models = {role: model for role, model in by_role.items() if model}
    splits = [s for s in SPLIT_TITLES if any(s in m.splits() for m in [delivery, *models.values()])]
    if "validation" in splits:  # which says more, and both would not fit 80 columns
        splits = [split for split in splits if split != "cross_validation"]

    def row(label: str, parameters: int, model: Scores, *costs: str) -> list[str]:
        measured = (model.splits().get(split) for split in splits)
        scores = (percent(score_of(each, delivery.metric)) if each else "" for each in measured)
        return [label, f"{parameters:,}" if parameters else "", *scores, *costs]

    costs = size_text(delivery.size_bytes), f"{delivery.latency_ms:.2f} ms"
    rows = [row(f"{delivery.file} (int8)", delivery.shipped_parameters, delivery, *costs)]
    for role, model in models.items():
        ms = model.latency_ms if isinstance(model, TeacherSummary) else None
        rows.append(
            row(role, model.parameters, model, "", f"{ms:.0f} ms" if ms and ms >= 1 else "")
        )
    return Table(
        ["model", "parameters", *map(SPLIT_TITLES.__getitem__, splits), "size", "latency"], rows
    )


def sentences(delivery: Delivery) -> list[str]:
    """Returns what was shipped and why, and its gain."""
    won = "won on validation data" if delivery.validation else "did best"
    choice = {
        "student": "The file is the student.",
        "baseline": f"The net trained alone {won}, so the file is that net.",
        "frozen": "The file is the frozen net with a fitted head. No fine-tuned one was better.",
        "teacher": f"The teacher fits and {won}, so the file is the teacher.",
    }
    shipped = getattr(delivery, delivery.shipped)
    net, size = shipped.net.rpartition("/")[2], "{}x{}".format(*delivery.image_size)
    lines = [f"{choice[delivery.shipped]} It is a {net}, and takes {size} images."]
    if delivery.learned_from == "peers":
        lines.append("The student had no teacher, and learned from its peers.")
    elif delivery.learned_from == "nothing" and delivery.student:
        reason = "The teacher was no better than the net alone. " if delivery.teacher else ""
        lines.append(f"{reason}The student had only the labels, and more training.")
    if len(delivery.cohort) > 1:
        lines.append(f"The teachers' weights were {weights_text(delivery.cohort)}.")
    lines += model_labels.sentences(delivery)
    if delivery.baseline:
        lines += _gain_sentences(delivery, delivery.baseline)
    if delivery.metric != ACCURACY:
        title = headline.title_of(delivery, delivery.metric)
        lines.append(f"The table and the gain are in {title}.")
    elif delivery.imbalanced and delivery.test and delivery.baseline:
        file, alone = (
            percent(s["balanced_accuracy"]) for s in (delivery.test, delivery.baseline.test)
        )
        lines.append(
            f"Its balanced accuracy is {file}, and that of the net alone {alone}. Always answering "
            f"the largest class scores {percent(delivery.test['majority_rate'])}."
        )
    if delivery.teacher:
        lines += delivery.teacher.sample_note()
    lines += device_sentences(delivery.model_dump())
    if delivery.known is not None:
        lines.append(f"It calls {percent(delivery.known)} of the test images known.")
    lines += licences.describe(delivery.licences)
    warnings = [*model_labels.warnings(delivery), *delivery.warnings]
    return lines + [f"Warning: {warning}" for warning in warnings]


def _gain_sentences(delivery: Delivery, baseline: Baseline) -> list[str]:
    gain, low, high = (100 * x for x in (baseline.gain, *baseline.interval))
    result, interval = (
        f"{gain:+.1f} points, which is {finding(baseline)}.",
        f"{low:+.1f} to {high:+.1f}",
    )
    if delivery.shipped == "baseline" and not baseline.is_frozen:
        return [f"So there is no gain. As int8, that net's test score moves by {gain:+.1f} points."]
    if not delivery.test:
        return [
            f"In cross-validation, learning from others gives the frozen net {result}",
            f"The paired 95% interval is {interval}. A fine-tune needs --test-data to compare.",
        ]
    alone = (
        "the frozen net with the labels alone" if baseline.is_frozen else "the net trained alone"
    )
    lines = [
        f"Against {alone} it has {result}",
        f"The paired 95% interval over {delivery.test_images:,} test images is {interval}.",
    ]
    return lines + baseline.is_frozen * [
        "There was no time to fine-tune that net alone, which may do better."
    ]


def print_delivery(delivery: Delivery, pipeline: RunFolder | None = None) -> None:
    """Prints the headline, where a finished `pipeline` has its files, the table and the rest."""
    titles, rows = table(delivery)
    models = new_table(*titles)
    for row in rows:
        models.add_row(*row)
    out = console()
    out.print(*headline.of_delivery(delivery), sep="\n")
    if pipeline:
        print_places(pipeline)
    out.print()
    out.print(models, soft_wrap=False)
    out.print("", *sentences(delivery), sep="\n")
    if step := model_labels.next_step(delivery):
        out.print("", step, sep="\n")
