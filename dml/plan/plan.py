"""The `Plan`: all that is decided about a run, typed, frozen and ready to send to a worker."""

from collections.abc import Mapping
from dataclasses import dataclass

from dml import tasks
from dml.config import Config
from dml.data import Dataset, Sampler
from dml.evaluation.headline import measure_headline
from dml.evaluation.predictions import Predictions
from dml.losses import TaskLoss, TransferLoss
from dml.models import weights
from dml.models.card import HeadSpec
from dml.nets import Pretrained, find
from dml.optim import Rule
from dml.plan.schedule import StepSchedule
from dml.runs.headline import Headline
from dml.runs.licences import Licence
from dml.tasks import Task
from dml.teachers import TeacherSource


@dataclass(frozen=True)
class Edge:
    """One transfer loss of a member, and the peers or teachers that it learns from by it.

    Attributes:
        term: The name of this term of the loss in the curves, such as `mutual_kl`.
        targets: The names of the peers or teachers. Only a stored loss may have none.
    """

    term: str
    loss: TransferLoss
    targets: tuple[str, ...]


@dataclass(frozen=True)
class MemberPlan:
    """One trainable network: a peer, or the twin that trains alone as a peer's baseline.

    Attributes:
        net: The name of its net. It is never a family's.
        image_size: The height and width that its net sees.
        seed: Draws its initial weights and its dropout. A twin has its peer's.
        pretrained: The published weights that its `init` names, if any.
        init: The earlier model that it starts from, if any.
        init_only: Patterns over the weights that are taken from `init`. Empty means all.
        sparsity: The share of its kernel weights that are pruned, if any.
        optimizer: Its update rule, with the rate and the schedule.
        task_losses: Its losses against the labels, by name and in order.
        edges: Its transfer losses. A twin has none.
        twin_of: The name of its peer, if it is a twin.
        licences: The models from elsewhere that it starts from or learns from.
    """

    name: str
    net: str
    image_size: tuple[int, int]
    head: HeadSpec
    seed: int
    pretrained: Pretrained | None
    init: str | None
    init_only: tuple[str, ...]
    sparsity: float | None
    optimizer: Rule
    task_losses: Mapping[str, TaskLoss]
    edges: tuple[Edge, ...]
    twin_of: str | None = None
    licences: tuple[Licence, ...] = ()

    @property
    def has_start(self) -> bool:
        """Whether it knows anything before its first step."""
        return bool(self.init or self.pretrained or find(self.net).is_always_pretrained)

    @property
    def has_fresh_classifier(self) -> bool:
        """Whether a plain classifier is all that is new about a pretrained net."""
        is_whole = self.pretrained.is_whole if self.pretrained else self.has_start and not self.init
        is_plain = self.head.classifier == "plain" and not self.head.embedding
        is_frozen = weights.is_frozen("logits/kernel", self.optimizer.multipliers)
        return is_whole and is_plain and not (self.sparsity or is_frozen)


@dataclass(frozen=True)
class SameTimeTwin:
    """A net that trains alone after the cohort, for as long as the cohort took.

    Attributes:
        member: The net, which starts as the first of `peers` does.
        peers: The names of the peers that are compared with it. They differ only in their seeds.
        timed_by: The name of the ordinary twin whose steps tell how long its own will take.
    """

    member: MemberPlan
    peers: tuple[str, ...]
    timed_by: str


@dataclass(frozen=True)
class Pace:
    """Makes a run end on time although the machine's speed changes, by changing its length.

    Attributes:
        reserve: The seconds before the deadline that the work after the run needs.
        image_seconds: The time to train on an image for which that holds. A slower machine needs
            more.
        stops_when_flat: Whether the run ends early once its loss has stopped falling.
    """

    reserve: float
    image_seconds: float
    stops_when_flat: bool = False


@dataclass(frozen=True)
class Plan:
    """A run with nothing left to decide. `dml.plan.resolve` makes it, once, from a `Config`.

    Attributes:
        schedule: How many steps there are, and after which the run validates and saves. With a
            `time`, it is provisional until the trainer has timed some steps.
        time: The run's budget in seconds, if it has one and has not yet turned it into steps.
        deadline: The reading of `clock.now` at which that budget ends. The launcher sets it.
        may_overrun: Whether the run goes on even if its teachers' pass would use up the budget.
        class_weights: The factor of each class's loss, if the classes are weighted.
        batch_size: The labelled images in a step, over all towers.
        micro_batch_counts: The numbers of micro-batches that a batch may be split into. The first
            is the one that was asked for, and the others are for when memory is short.
        members: The peers in order, and then their twins.
        same_time_twins: The nets that train after them.
        shared_stages: The number of early stages that run once for all peers.
        teachers: The frozen models, each with its name and an absolute path.
        teachers_need_classes: Whether any peer compares its logits with the teachers'.
        inputs: A digest of each thing besides the labelled images that the result depends on.
        warnings: Reasons why the test results may be too good.
        recipe: The same decisions as a recipe that names every value. It is stored and compared,
            and the keys that need no resolving, such as `seed` and `precision`, are read from it.
        pace: Whether the steps that its `time` became are revised as it runs, and how.
    """

    dataset: Dataset
    schedule: StepSchedule
    time: float | None
    deadline: float | None
    may_overrun: bool
    class_weights: tuple[float, ...] | None
    batch_size: int
    micro_batch_counts: tuple[int, ...]
    sampler: Sampler
    members: tuple[MemberPlan, ...]
    same_time_twins: tuple[SameTimeTwin, ...]
    shared_stages: int
    teachers: tuple[TeacherSource, ...]
    teachers_need_classes: bool
    inputs: Mapping[str, str]
    warnings: tuple[str, ...]
    recipe: Config
    pace: Pace | None = None

    @property
    def task(self) -> Task:
        """What the members learn."""
        return tasks.of_data(self.dataset)

    @property
    def selected_by(self) -> str:
        """The validation metric that chooses the best step and peer."""
        return self.task.selection_metric(bool(self.class_weights or self.dataset.spec.balance))

    @property
    def headline_metric(self) -> str:
        """The metric of the members' headlines and gains."""
        return self.task.headline_metric(self.dataset, self.selected_by)

    def headline(self, by_split: Mapping[str, Predictions]) -> Headline | None:
        """Returns the headline of a model, from its predictions for each held-out split."""
        if not by_split:
            return None
        provenance = self.dataset.provenance("test" if self.dataset.test else "validation")
        return measure_headline(by_split, self.headline_metric, provenance)

    @property
    def images_in_a_batch(self) -> int:
        """The number of images in a step, labelled and unlabelled."""
        return self.batch_size * (1 + bool(self.dataset.unlabelled) * self.recipe.unlabelled_ratio)

    @property
    def fits_heads(self) -> bool:
        """Whether any peer's classifier is fitted before the first step."""
        return self.recipe.init == "pretrained" and any(p.has_fresh_classifier for p in self.peers)

    @property
    def codistils(self) -> bool:
        """Whether the peers learn from stored answers."""
        return any(edge.loss.is_stored for edge in self.members[0].edges)

    @property
    def peers(self) -> tuple[MemberPlan, ...]:
        return tuple(member for member in self.members if not member.twin_of)
