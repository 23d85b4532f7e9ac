"""A pretrained backbone from the hub as a teacher. It has an embedding, and knows no classes."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self

import numpy as np

from dml import nets, tasks
from dml.config import Teacher
from dml.data import IMAGENET_SIDE, Dataset, Preprocessing
from dml.data.batching.prefetch import pixel_threads
from dml.data.groups import scenes
from dml.errors import InputError
from dml.losses import Outputs
from dml.models.card import Card, HeadSpec
from dml.models.fast_layers import speed_up
from dml.models.formats import keras_file
from dml.models.network import build_network, for_serving, read_outputs
from dml.nets import hub, mobilenet_v3
from dml.nets.hub import int8_transformer, transformer
from dml.runs.licences import Licence
from dml.system import hardware
from dml.system.backend import Model, Tensor, keras, tf
from dml.teachers.sources.base import Dense, OpenTeacher, TeacherSource, cast_pixels

DEFAULT_BACKBONE = "hf://facebook/dinov2-small"
SECOND_BACKBONE = "hf://timm/mobilenetv3_large_100.ra_in1k"  # it reads labels and textures better
TRANSFORMER_SIDES = (140, 182, IMAGENET_SIDE)  # at 112, DINOv2's features of thumbnails are poor
LEAST_SIDE = 140  # of the images from which features are taken for labelling and auditing
CONVNET_SIDES = (128, 160, IMAGENET_SIDE)


class HubBackbone(TeacherSource):
    """A model that is named `hf://OWNER/MODEL`."""

    kind = "a backbone from the hub"
    is_pretrained = True
    card = None

    @classmethod
    def recognises(cls, block: Teacher) -> bool:
        return hub.is_hub_name(block.path) and not block.about

    @property
    def gives(self) -> set[str]:
        return {"embedding"}

    @property
    def sides(self) -> tuple[int, ...]:
        if self.block.image_size:
            return ()
        return TRANSFORMER_SIDES if self._is_transformer else CONVNET_SIDES

    @property
    def scene_cosine(self) -> float:
        return scenes.MIN_COSINE if self._is_transformer else scenes.MIN_CONVNET_COSINE

    @functools.cached_property
    def _is_transformer(self) -> bool:
        return hub.files.read_json(self.block.path).get("model_type") in transformer.MODEL_TYPES

    def digest(self) -> str:
        return hub.digest(self.block.path)

    def licences(self) -> list[Licence]:
        return [hub.provenance(self.block.path)]

    def checked(self, classes: Sequence[str]) -> Self:
        block, net = self.block, _net_of(self.block.path)
        self.refuse_keys(self.kind, "classes", "normalise", "outputs")
        if block.image_size and min(block.image_size) < net.min_size:
            raise InputError(f"{block.path} needs an image_size of at least {net.min_size}.")
        return self

    def with_defaults(self, dataset: Dataset) -> Self:
        size = self._preprocessing(dataset).shape[:2]
        return super().with_defaults(dataset).with_keys(image_size=size)

    def open(self, dataset: Dataset, allow_code: bool, needs_classes: bool) -> OpenTeacher:
        return build(self.block.path, self._preprocessing(dataset))

    def open_for_pass(self, dataset: Dataset, allow_code: bool, needs_classes: bool) -> OpenTeacher:
        is_int8 = self._is_transformer and not (hardware.has_nvidia_driver() and _has_gpu())
        return _for_pass(self.block.path, self.digest(), self._preprocessing(dataset), is_int8)

    def can_be_model(self, dataset: Dataset) -> bool:
        return True

    def write_model(self, path: Path, dataset: Dataset, seed: int, head: Dense | None) -> None:
        assert head
        name, preprocessing = self.block.path, self._preprocessing(dataset)
        network = _network(name, preprocessing, len(dataset.classes))
        network.get_layer("logits").set_weights(head)
        card = Card(
            task=tasks.of_data(dataset),
            name=self.name,
            net=_net_of(name).name,
            classes=dataset.classes,
            **asdict(preprocessing),
            image_size=preprocessing.shape[:2],
            seed=seed,
            licences=self.licences(),
            fingerprint=dataset.fingerprint,
            training_sample=dataset.training_sample,
        )
        keras_file.write(for_serving(network, card.task), card, path)

    def _preprocessing(self, dataset: Dataset) -> Preprocessing:
        """The default size keeps the detail of a typical stored image, within `sides`."""
        size = self.block.image_size or dataset.size_for(
            np.clip(dataset.stored_side(), self.sides[0], self.sides[-1])
        )
        return replace(dataset.preprocessing, shape=(*size, 3))


def download_defaults() -> list[str]:
    """Fetches the default teachers and the built-in nets' weights on the hub, and names them."""
    own = {net.pretrained.source for net in nets.NETS.values() if net.pretrained}
    names = sorted(filter(hub.is_hub_name, own | {DEFAULT_BACKBONE, SECOND_BACKBONE}))
    for name in names:
        for file in (hub.files.WEIGHTS, "config.json"):
            hub.files.fetch(name, file)
    hub.describe(DEFAULT_BACKBONE)  # which reads its preprocessing
    return names


def build(name: str, preprocessing: Preprocessing) -> OpenTeacher:
    """Builds the hub model `name` for such images."""
    return frozen(name, _network(name, preprocessing, 2), preprocessing)


def frozen(name: str, whole: Model, preprocessing: Preprocessing) -> OpenTeacher:
    """Returns a network as a teacher without classes. Its embedding stands in for its logits."""
    network = keras.Model(whole.input, whole.output | {"logits": whole.output["embedding"]})
    speed_up(network)

    def forward(images: Tensor) -> Outputs:
        return read_outputs(network(cast_pixels(images, tf.uint8), training=False))

    return OpenTeacher(name, network.count_params(), [], preprocessing, forward)


def _net_of(name: str) -> nets.Net:
    """timm's MobileNetV3s are built-in nets, which need no keras-hub and open far sooner."""
    built_in = (net.at_width(width) for net in mobilenet_v3.NETS for width in net.weights)
    plain = hub.PREFIX + hub.files.parts_of(name)[0]
    named = (net for net in built_in if net.pretrained and net.pretrained.source == plain)
    return next(named, None) or nets.find(name)


def _network(name: str, preprocessing: Preprocessing, classes: int) -> Model:
    net = _net_of(name)
    weights = None if net.is_always_pretrained else net.weights_from(name)
    return build_network(net.name, preprocessing.shape, classes, HeadSpec(), pretrained=weights)


def _has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


@functools.lru_cache(2)  # `dml distil` times its teachers, groups the photos, and then runs them
def _for_pass(name: str, digest: str, preprocessing: Preprocessing, is_int8: bool) -> OpenTeacher:
    if not is_int8:
        return build(name, preprocessing).traced()
    embed, parameters = int8_transformer.embedder(name, preprocessing.shape[:2])

    def forward(images: np.ndarray) -> Outputs:
        return Outputs(embedding := embed(images), embedding)

    return OpenTeacher(name, parameters, [], preprocessing, forward, threads=pixel_threads())
