"""The schema of a recipe: one typed description of a run, which flags, YAML and Python produce.

Losses, optimizers, schedules and augmentations own the types of their options, so here they are
only names with raw options. `None` means "chosen from the data", which `dml.plan` does.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    model_validator,
)

from dml.config.options import Options
from dml.config.plugins import is_reference
from dml.config.quantities import Seconds

MAX_EMBEDDING = 16384
MAX_PEERS = 64
MAX_SIDE = 4096
MAX_VIEWS = 256
HUB_PREFIX = "hf://"
RANDOM = "random"  # the `init` that asks for no weights
LENGTH_KEYS = ("epochs", "steps", "time")  # a run has one of them


def _parse_size(value: Any) -> Any:
    """Turns `28` or `128x64` into a height and a width."""
    if isinstance(value, int | str):
        match = re.fullmatch(r"\s*(\d+)\s*(?:[x×,]\s*(\d+)\s*)?", str(value).lower())
        if not match:
            raise ValueError(f"'{value}' is no size. Write 28, or 128x64 for height x width.")
        return match[1], match[2] or match[1]
    return value


def _check_range(value: tuple[float, float]) -> tuple[float, float]:
    if value[0] >= value[1]:
        raise ValueError("give the value of black, and then a greater one for white.")
    return value


def _check_name(value: str) -> str:
    """Refuses a name that is unfit for a file, or that already means something in a MODEL."""
    if not re.fullmatch(r"\w[\w.-]{0,79}", value) or re.fullmatch(r"all|.*\.template", value):
        raise ValueError(
            f"'{value}' cannot be a name. Use letters, digits, '_', '.' and '-', "
            "and neither 'all' nor the ending '.template'."
        )
    return value


def split_commas(value: Any) -> Any:
    """Turns `a,b` into `[a, b]`, and returns anything but text as it is."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def with_options(value: Any) -> Any:
    """Writes a block of losses out: `kl,dkd` and `[kl, dkd]` become `{kl: {}, dkd: {}}`."""
    value = split_commas(value)
    if isinstance(value, list):
        return {str(name): {} for name in value}
    if isinstance(value, dict):
        return {name: {} if options is None else options for name, options in value.items()}
    return value


def _short_for(key: str) -> BeforeValidator:
    """Returns a validator that takes bare text for a block with that text as its `key`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_parse_size)]
PixelRange = Annotated[
    tuple[FiniteFloat, FiniteFloat], BeforeValidator(split_commas), AfterValidator(_check_range)
]
Resize = Literal["stretch", "crop"]
Background = Literal["white", "black", "grey"]
Name = Annotated[str, AfterValidator(_check_name)]
ClassName = Annotated[str, Field(coerce_numbers_to_str=True)]
ClassWeights = Literal["balanced"] | dict[ClassName, NonNegativeFloat]
Losses = Annotated[dict[str, dict[str, Any]], BeforeValidator(with_options)]
Named = Annotated[dict[str, Any], _short_for("name")]


class Data(Options):
    """The `data` block: where the images are, and how the nets see them."""

    source: str = "digits"
    test: str | None = None
    unlabelled: str | None = None
    max_unlabelled: PositiveInt | None = None
    validation: float = Field(0.1, ge=0, lt=1)  # with 0, none is drawn
    seed: NonNegativeInt | None = None  # of the splits that are made, if not the run's
    group: str | None = None  # the column of a manifest that says which images belong together
    task: Literal["classify", "multilabel"] | None = None  # one class an image, or any number
    balance: bool | None = None  # whether every class counts equally, however few its images
    hold_out: Literal["images", "identities"] = "images"
    template: str | None = None
    orientations: Literal[1, 4, 8] = 1
    image_size: Size | None = None
    resize: Resize | None = None
    channels: Literal[1, 3] | None = None
    pixel_range: PixelRange | None = None
    background: Background | None = None  # what transparent pixels are laid over
    version: Literal[1, 2, 3] | None = None  # of the rules by which the source is read and split
    augment: Annotated[dict[str, Any], _short_for("preset")] = {}


class Peer(Options):
    """One entry of `peers`: a net to train, and what sets it apart from the others."""

    net: str
    name: Name | None = None
    init: str | None = None
    init_only: Annotated[list[str], BeforeValidator(split_commas)] = []
    sparsity: float | None = Field(None, gt=0, lt=1)
    image_size: Size | None = None
    optimizer: Named = {}
    distill: Losses | None = None  # in place of the run's
    seed: NonNegativeInt | None = None
    every: PositiveInt | None = None  # with codistil, it steps on one batch in so many

    @property
    def init_weights(self) -> str | None:
        """The published weights that `init` names, if it names any."""
        return self.init if self.init == "imagenet" or self.init_from_hub else None

    @property
    def init_model(self) -> str | None:
        """The earlier model that `init` names, if it names one and not published weights."""
        return None if self.init_weights or self.init == RANDOM else self.init

    @property
    def init_from_hub(self) -> str | None:
        """The model on the Hugging Face hub that `init` names, if it names one."""
        return self.init if self.init and self.init.startswith(HUB_PREFIX) else None


class Teacher(Options):
    """One entry of `teachers`: a frozen model that the peers learn from.

    The keys from `net` on describe a model that dml did not make.
    """

    path: str
    name: Name | None = None
    views: int | None = Field(None, ge=0, le=MAX_VIEWS)  # stored for each image; 0 stores none
    max_test_images: PositiveInt | None = None
    groups: bool | None = None  # false keeps a backbone's features from grouping the photos
    about: str | None = None  # what the pictures are, for an image-text model: "satellite photos"
    descriptions: dict[ClassName, str] | None = None  # of some classes, for the same
    net: str | None = None
    classes: str | list[ClassName] | None = None
    image_size: Size | None = None
    normalise: Literal["none", "unit", "inception", "vgg", "caffe", "imagenet"] | None = None
    outputs: Literal["logits", "probabilities", "embedding"] | None = None


class Siblings(Options):
    """The `siblings` block, which gives each peer a second net for template images."""

    share: Annotated[list[str], BeforeValidator(split_commas)] = []


class TensorBoard(Options):
    """The `tensorboard` block: when to write histograms and a profile for TensorBoard."""

    histograms_every: PositiveInt | None = None
    profile: tuple[PositiveInt, PositiveInt] | None = None  # the first and last step


def _parse_switch(value: Any) -> Any:
    """Turns `true` into a block with its defaults, and `false` into no block."""
    if isinstance(value, bool | str):
        return {} if TypeAdapter(bool).validate_python(value) else None
    return value


class Config(Options):
    """A whole run, as the user described it. docs/train.md describes each key."""

    data: Annotated[Data, _short_for("source")] = Data()
    peers: Annotated[
        list[Annotated[Peer, _short_for("net")]],
        BeforeValidator(split_commas),
        Field(max_length=MAX_PEERS),
    ] = []
    init: Literal["pretrained", "random"] | None = None  # of the peers that name none
    epochs: PositiveInt | None = None
    steps: PositiveInt | None = None
    time: Seconds | None = None
    batch_size: PositiveInt = 64
    unlabelled_ratio: PositiveInt = 1  # the unlabelled images of a batch, for each labelled one
    accumulate: PositiveInt = 1
    sampler: Named = {}
    seed: NonNegativeInt = 0
    embedding: int | None = Field(None, ge=0, le=MAX_EMBEDDING)  # 0 is the net's own features
    embedding_views: Literal[1, 4, 8] = 1
    siblings: Annotated[Siblings | None, BeforeValidator(_parse_switch)] = None
    align: bool = False
    shared_stages: NonNegativeInt = 0
    optimizer: Named = {}
    loss: Losses = Field({"softmax": {}}, min_length=1)
    class_weights: ClassWeights | None = None
    # Peers first learn apart, so that they have something to tell. A bare kl is the paper's.
    mutual: Losses = {"kl": {"temperature": 3, "weight": 2, "ramp_up": "all"}}
    teachers: Annotated[
        list[Annotated[Teacher, _short_for("path")]],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
        Field(max_length=MAX_PEERS),
    ] = []
    distill: Losses = {"kl": {}}
    average: float = Field(0.99, ge=0, lt=1)  # 0 is off
    keep_start: float = Field(0, ge=0, lt=1)  # the share of the first weights in the saved ones
    precision: Literal["float32", "bfloat16", "auto"] = "float32"
    deterministic: bool = False
    baseline: bool = False
    baseline_time: bool = False  # `dml.plan` then sets `baseline` too
    select: Literal["auto", "best", "last"] = "auto"
    validate_every: PositiveInt | None = None
    checkpoint_every: PositiveInt | None = None
    keep_checkpoints: int = Field(3, ge=2)
    tensorboard: TensorBoard = TensorBoard()

    @model_validator(mode="after")
    def _check_one_length(self) -> Self:
        lengths = [key for key in LENGTH_KEYS if getattr(self, key)]
        if len(lengths) > 1:
            raise ValueError("Give {} or {}, not both.".format(*lengths))
        return self

    @property
    def split_seed(self) -> int:
        """The seed that draws the splits which the data lacks."""
        return self.seed if self.data.seed is None else self.data.seed

    @property
    def has_twins(self) -> bool:
        """Whether nets also train alone, which needs test images to compare them on."""
        return self.baseline or self.baseline_time

    def functions(self) -> list[str]:
        """Returns the user's own nets and losses that the run names, as `module:function`."""
        names = [peer.net for peer in self.peers]
        for block in (self.loss, self.mutual, self.distill, *(p.distill for p in self.peers)):
            names += block or ()
        return list(dict.fromkeys(filter(is_reference, names)))


def flatten(node: Any, prefix: str = "") -> dict[str, Any]:
    """Returns the values in nested dicts by their dotted keys, without those that are not set."""
    if isinstance(node, list) and node and isinstance(node[0], dict):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        return {} if node in (None, []) else {prefix[:-1]: node}
    return {
        key: value
        for name, child in node.items()
        for key, value in flatten(child, f"{prefix}{name}.").items()
    }
