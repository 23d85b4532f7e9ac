"""The headline: the one figure that a model's summary, its card and all its reports lead with."""

from typing import Literal

from dml.runs.entry import Entry

CROSS_VALIDATION = "cross_validation"  # in place of a split: each training image, held out in turn
ACCURACY, BALANCED, MAP = "accuracy", "balanced_accuracy", "map"  # keys of metrics


class Headline(Entry):
    """How well a model does on held-out images, how sure that is, and which images those are.

    `dml.evaluation.headline` measures it, and `dml.report.headline` puts it into words.

    Attributes:
        metric: The key of what `score` is. On held-out identities, `accuracy` is rank-1.
        split: The images that it is measured on: the test images, if there are any. A figure
            from cross-validation is that of the net before it was fine-tuned.
        score: The figure.
        interval: Its 95% interval, which allows for the groups.
        images: The number of images.
        groups: The number of groups of those images that belong together.
        provenance: Where they are from, as a phrase that follows "1,000 test images".
        chance: The best score that a constant answer gets.
        validation: The same figure on the validation images, if `score` is on the test images.
        disagrees: Whether those two differ by more than chance.
        teachers: The cross-validated figure of its teachers, to whose interval its own reaches.
    """

    metric: str
    split: Literal["validation", "cross_validation", "test"]
    score: float
    interval: tuple[float, float]
    images: int
    groups: int
    provenance: str
    chance: float
    validation: float | None = None
    disagrees: bool = False
    teachers: float | None = None

    def numbers(self) -> dict[str, float]:
        """Returns the figure and its interval as MLflow's metrics."""
        low, high = self.interval
        return {"headline/score": self.score, "headline/low": low, "headline/high": high}
