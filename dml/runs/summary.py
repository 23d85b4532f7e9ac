"""The typed models of `summary.json`, for a run and a pipeline. docs/limits.md lists the keys."""

from typing import Any, Literal, Self

from pydantic import model_validator

from dml.runs.entry import Entry
from dml.runs.headline import ACCURACY, BALANCED, CROSS_VALIDATION, MAP, Headline
from dml.runs.licences import Licence

FORMAT = 1

Metrics = dict[str, float]
Status = Literal["running", "finished", "interrupted", "failed"]


class Scores(Entry):
    """The metrics of one model on each split, and its headline, once it has been measured."""

    headline: Headline | None = None
    validation: Metrics = {}
    cross_validation: Metrics = {}
    test: Metrics = {}

    @property
    def metric(self) -> str:
        """The key of the metric that its headline and its gains are in."""
        return self.headline.metric if self.headline else ACCURACY

    def splits(self) -> dict[str, Metrics]:
        """Returns the metrics of the splits that were measured, by name."""
        splits = {name: getattr(self, name) for name in ("validation", CROSS_VALIDATION, "test")}
        return {name: metrics for name, metrics in splits.items() if metrics}

    @property
    def is_by_retrieval(self) -> bool:
        """Whether it was measured by its embeddings, and not by what it said of the classes."""
        return MAP in self.validation and "recall" not in self.validation


class MemberSummary(Scores):
    """A trained network as it was saved: the step of its weights, and what calibrates them."""

    name: str
    best_step: int = 0
    temperature: float | None = None
    task: dict[str, Any] | None = None  # as in its card, if anything of it was fitted


class TwinSummary(MemberSummary):
    """A peer's twin, with the peer's gain over it in the headline's metric, and its interval."""

    gain: float = 0.0
    interval: tuple[float, float] = (0.0, 0.0)


class SameTimeSummary(TwinSummary):
    """A twin that trained alone for as long as the cohort, with a peer's gain over it.

    Attributes:
        steps: The number of its steps.
        seconds: The time that they took.
        cohort_seconds: The time that the steps of the peers and their live teachers took.
    """

    steps: int = 0
    seconds: float = 0.0
    cohort_seconds: float = 0.0


class PruningSummary(Entry):
    """The share of a peer's kernel weights that are zero, and its compressed size."""

    sparsity: float
    compressed_bytes: int
    compressed_bytes_before: int


class Timed(Entry):
    """The median time for one image, and the 10th and 90th percentile, if they were measured."""

    latency_ms: float | None = None
    latency_range_ms: tuple[float, float] | None = None


class Cost(Timed):
    """What it takes to use one model. Unlike its scores, this varies between equal runs."""

    size_bytes: int | None = None


class PeerSummary(MemberSummary):
    """A peer. That of a `teach` stage is frozen, and has the last two attributes.

    Attributes:
        alone: Its scores with a head that was fitted to the labels only.
        agreement: How often it gives the cohort's answer, on images that its head has not seen.
    """

    net: str
    parameters: int
    baseline: TwinSummary | None = None
    baseline_time: SameTimeSummary | None = None
    pruning: PruningSummary | None = None
    licences: list[Licence] = []
    alone: Scores | None = None
    agreement: float | None = None

    def twins(self) -> list[TwinSummary]:
        """Returns its twin with the same steps, and then that with the same time, if any."""
        return [twin for twin in (self.baseline, self.baseline_time) if twin]


class TeacherSummary(Timed, Scores):
    """A frozen model.

    Attributes:
        test_images: The size of the sample that `test` is on, if that is not the whole split.
        weight: How much it counts in a cohort of teachers, from 0 to 1.
        images_seen: How many of the labelled and unlabelled images it had time for there.
        alone: Its scores there from the labels only. Its own are from learning together.
        agreement: How often it then gives the other teachers' answer, on unlabelled images.
        reads_names: Whether its answers are from the names of the classes.
    """

    name: str
    net: str
    parameters: int
    test_images: int | None = None
    weight: float | None = None
    images_seen: int | None = None
    alone: Scores | None = None
    agreement: float | None = None
    reads_names: bool | None = None

    def sample_note(self) -> list[str]:
        """Returns a sentence that says so, if it was tested on a sample."""
        if not self.test_images:
            return []
        return [f"The teacher's test score is on a random sample of {self.test_images:,} images."]


class Tracking(Entry):
    """Where in MLflow the run is. `run_id` is None until the store has answered."""

    tracking_uri: str
    run_id: str | None


class FolderSummary(Entry):
    """What the summaries of runs and pipelines have in common."""

    format: int
    id: str
    status: Status
    mlflow: Tracking | None
    error: str | None = None
    started: float | None = None  # in seconds since 1970
    ended: float | None = None


class Summary(FolderSummary):
    """The state and the results of one run. It has `peers` once its networks have been built."""

    steps: int
    resumed_from: int
    images_per_second: float | None
    classes: list[str]
    images: dict[str, int]
    fingerprint: str
    inputs: dict[str, str]
    warnings: list[str] = []
    request: dict[str, Any] | None = None
    devices: str | None = None
    input_wait: float | None = None
    micro_batches: int | None = None
    imbalanced: bool | None = None
    task: str = "classify"
    selected_by: str = ACCURACY
    peers: list[PeerSummary] = []
    teachers: list[TeacherSummary] = []
    ensemble: Scores | None = None
    cohort: TeacherSummary | None = None  # the teachers of a `teach` stage together
    costs: dict[str, Cost] = {}

    @model_validator(mode="after")
    def _of_an_earlier_release(self) -> Self:
        """Releases 1 and 2 stored no task, which for matching shows in the peers' metrics."""
        if "task" not in self.model_fields_set and any(p.is_by_retrieval for p in self.peers):
            vars(self).update(task="match", selected_by=MAP)
        return self

    @property
    def members(self) -> list[MemberSummary]:
        """The peers, their twins, and then the same-time twins, which peers may share."""
        twins = [peer.baseline for peer in self.peers] + [p.baseline_time for p in self.peers]
        return [*self.peers, *{twin.name: twin for twin in twins if twin}.values()]

    @property
    def final_split(self) -> str:
        """The split that results are given on, which is empty if no image was held out."""
        if "test" not in self.images and any(peer.cross_validation for peer in self.peers):
            return CROSS_VALIDATION
        return next((name for name in ("test", "validation") if name in self.images), "")

    @property
    def is_teaching(self) -> bool:
        """Whether it is a `teach` stage, in which only heads are fitted."""
        return any(peer.alone for peer in self.peers)

    @property
    def best_peer(self) -> PeerSummary:
        """The peer of a finished run that did best on validation data, or else the first."""
        return max(self.peers, key=lambda peer: selection_key(peer.validation, self.selected_by))


class Results(Entry):
    """The entries of a `Summary` that a trainer returns when it has finished."""

    steps: int
    images_per_second: float | None
    input_wait: float | None = None
    peers: list[PeerSummary]
    teachers: list[TeacherSummary]
    ensemble: Scores | None = None
    costs: dict[str, Cost]


class StageRecord(Entry):
    """One attempt at a pipeline's stage. `key` stands for its inputs, and `result` is by `kind`."""

    name: str
    kind: str
    key: str
    folder: str
    status: Status
    result: dict[str, Any] = {}
    started: float | None = None
    ended: float | None = None
    error: str | None = None


class SeedMean(Entry):
    """A mean over seeds with its 95% interval. One seed gives no interval, and no twin no gain."""

    accuracy: float
    accuracy_interval: tuple[float, float] | None
    balanced_accuracy: float | None = None  # where that is the metric of the runs' headlines
    balanced_accuracy_interval: tuple[float, float] | None = None
    map: float | None = None  # likewise
    map_interval: tuple[float, float] | None = None
    name: str | None = None

    @property
    def metric(self) -> str:
        """The key of the metric that the runs' headlines and gains are in."""
        return next(key for key in (MAP, BALANCED, ACCURACY) if getattr(self, key) is not None)


class MeanGain(Entry):
    """The gains of several seeds, with their mean and its 95% interval."""

    gain: float
    interval: tuple[float, float] | None
    gains: list[float]


class SeedGain(MeanGain, SeedMean):
    """A mean over seeds, with its gain over the twins and perhaps over the same-time twins."""

    baseline_time: MeanGain | None = None


class Repeats(Entry):
    """The results of one run over several seeds, for each peer and for the mean of the peers."""

    count: int
    split: str
    peers: list[SeedGain | SeedMean]
    all: SeedGain | SeedMean
    warnings: list[str]


class DeliveredModel(Scores):
    """A trained model that competed for delivery, as a Keras model with float weights."""

    name: str
    net: str
    parameters: int


class Baseline(DeliveredModel):
    """The net trained alone, with the delivered file's gain over it and that gain's interval.

    Attributes:
        is_frozen: Whether only its head was fitted, since no fine-tune was made or can be measured.
    """

    gain: float
    interval: tuple[float, float]
    is_frozen: bool = False


class NamedClass(Entry):
    """How many unlabelled images the teachers took for a class, and the paths of some of them."""

    name: str
    images: int
    examples: list[str]


class ModelLabels(Entry):
    """The labels that teachers who had the classes' names gave to the unlabelled images.

    Attributes:
        file: The name of their table in the pipeline's folder.
        source: Where those images are.
        had_labels: Whether any training image had a label that no model gave.
    """

    file: str
    source: str
    images: int
    classes: list[NamedClass]
    had_labels: bool


class Delivery(Scores):
    """What a `deliver` stage shipped. Its own scores, size and latency are the int8 file's.

    Attributes:
        file: The name of that file in the pipeline's folder.
        target: The kind of device that it is for.
        integer_only: Whether it computes nothing in float. Earlier releases did not say.
        arena_bytes: Its RAM in TensorFlow Lite Micro. It and `operators` are for that target only.
        on_device: How far that runtime is from LiteRT, if it is installed.
        known: The share of the test images that reach its threshold of familiarity.
        licences: As in its card.
        companions: The names of the further files that go with it.
        shipped: Which of the models the file was made from.
        model: That model as a MODEL, relative to the pipeline's folder.
        keras_file: The same with its `familiarity`, which earlier releases did not write.
        image_size: The height and width of the file's input.
        test_images: The number of images that `test` is measured on.
        learned_from: What the student had, and the baseline did not.
        student: The fine-tuned student, unless there was no time for it.
        baseline: What the gain is measured against, unless nothing can be measured.
        frozen: The student's net with a closed-form head, before any fine-tuning.
        cohort: Each of the teachers that `teacher` stands for, if it is a cohort.
        parameters: Those of the model that shipped, which earlier releases did not say.
        selected_by: The validation metric that chose among them.
    """

    file: str
    size_bytes: int
    latency_ms: float
    latency_range_ms: tuple[float, float] | None = None
    target: str = "phone"
    integer_only: bool | None = None
    arena_bytes: int | None = None
    operators: list[str] | None = None
    on_device: dict[str, float] | None = None
    companions: list[str] = []
    known: float | None = None
    licences: list[Licence] = []
    shipped: Literal["student", "baseline", "frozen", "teacher"]
    model: str
    keras_file: str | None = None
    image_size: tuple[int, int]
    test_images: int
    learned_from: Literal["teacher", "peers", "nothing"]
    student: DeliveredModel | None
    baseline: Baseline | None
    teacher: TeacherSummary | None
    frozen: DeliveredModel | None = None
    cohort: list[TeacherSummary] = []
    model_labels: ModelLabels | None = None
    parameters: int | None = None
    imbalanced: bool | None = None
    task: str = "classify"
    selected_by: str = ACCURACY
    warnings: list[str] = []

    @property
    def shipped_parameters(self) -> int:
        return self.parameters or getattr(self, self.shipped).parameters


class PipelineSummary(FolderSummary):
    """Every attempt at each stage of a pipeline. `current` has the folders of its last pass.

    `request` has the options of the `dml distil` that generated the pipeline, if one did.
    """

    stages: list[StageRecord]
    current: list[str]
    repeats: Repeats | None = None
    request: dict[str, Any] | None = None
    result: Delivery | None = None


def score_of(metrics: Metrics, metric: str) -> float:
    """Returns a metric, or the accuracy of a model that lacks it, such as a teacher's rank-1."""
    return metrics.get(metric, metrics[ACCURACY])


def loss_of(metrics: Metrics, metric: str) -> float:
    """Returns the loss that goes with a metric: for a balanced one, the classes count equally."""
    return metrics.get("balanced_loss", metrics["loss"]) if metric == BALANCED else metrics["loss"]


def selection_key(validation: Metrics, metric: str) -> tuple[float, float]:
    """Returns a key that ranks validation results from worst to best. The loss breaks a tie."""
    if ACCURACY not in validation:  # there are no such images
        return 0, 0
    return score_of(validation, metric), -loss_of(validation, metric)
