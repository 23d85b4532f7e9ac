"""The Keras model that an export converts: one peer or an ensemble, at the size that was asked."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dml.data import Split, outliers
from dml.data.splitting.folds import folds_of
from dml.errors import InputError, format_list
from dml.evaluation import match_scores
from dml.evaluation.ensemble import ensemble_embeddings
from dml.export.check import sample_rows
from dml.inference.inputs import map_batches
from dml.inference.model import Model
from dml.inference.model_file import TEMPLATE_SUFFIX, sibling_of
from dml.models import familiarity, formats
from dml.models.card import ENSEMBLE_NET, Card
from dml.models.formats import keras_file
from dml.models.network import final_logits, with_views
from dml.nets.resize import INPUT_RESIZE
from dml.runs.storage import LocalPath, StoragePath
from dml.system.backend import Model as KerasModel
from dml.system.backend import Tensor, keras
from dml.system.scratch import scratch_folder

logger = logging.getLogger(__name__)

FITTED_IMAGES = 400  # of each kind, that the familiarity is fitted on
SCORED_IMAGES = 600  # of each split that sets its threshold


class Graph(NamedTuple):
    """A Keras model from uint8 `images` to `probabilities` and `embedding`, with its card."""

    model: KerasModel
    card: Card

    def with_card(self, **update: Any) -> "Graph":
        """Returns the same model, with some keys of its card changed."""
        return Graph(self.model, self.card.model_copy(update=update))


@dataclass(frozen=True)
class Source:
    """A model that is to be exported.

    Attributes:
        model: The model as dml runs it, which an export is checked against.
        peers: The graph of each of its files.
        graph: The one graph that joins them.
        is_one_sibling: Whether it is only the net for probes, or only that for templates.
    """

    model: Model
    peers: list[Graph]
    graph: Graph
    is_one_sibling: bool
    allow_code: bool

    @classmethod
    def open(cls, files: Sequence[StoragePath], allow_code: bool) -> "Source":
        """Opens the Keras file of a peer, or those of an ensemble."""
        model, peers = Model(files, allow_code), [_load(file, allow_code) for file in files]
        if siblings := [sibling for sibling in map(sibling_of, files) if sibling]:
            names = format_list(siblings)
            logger.info(f"This is the net for probes. Templates need {names}, so export that too.")
            peers = [peer.with_card(has_sibling=True) for peer in peers]
        is_one_sibling = peers[0].card.has_sibling or files[0].name.endswith(TEMPLATE_SUFFIX)
        return cls(model, peers, _joined(peers), is_one_sibling, allow_code)

    def at_native_size(self) -> "Source":
        """Returns the model without its resizing layer, so that it takes what its backbone sees.

        Raises:
            InputError: No single prepared image can stand for what the peers see.
        """
        cards = [peer.card for peer in self.peers]
        if len({card.image_size for card in cards}) > 1:
            sizes = format_list([f"{c.name} sees {_size_text(c.image_size)}" for c in cards])
            raise InputError(
                f"An ensemble has one input, and its peers have different native sizes: {sizes}. "
                "Export one peer, as RUN_DIR:PEER, or leave out --native-size."
            )
        with scratch_folder() as folder:
            paths = [folder / f"{index}.keras" for index in range(len(cards))]
            for peer, path in zip(self.peers, paths, strict=True):
                keras_file.write(*with_views(*_without_resize(peer)), path)
            return Source.open([LocalPath(path) for path in paths], self.allow_code)

    def with_familiarity(
        self, splits: Mapping[str, Split], path: Path, unlabelled: Split | None = None
    ) -> "Source":
        """Returns a classifier with that output, fitted on `train` and set on other images.

        It is written to the Keras file `path`. One that has the output keeps it as it is, and a
        model with several views or a sibling net gets none.
        """
        graph, card = self.graph, self.graph.card
        if not (card.has_familiarity or card.embedding_views > 1 or self.is_one_sibling):
            model = familiarity.added(graph.model)
            threshold = _fit_familiarity(
                model, splits["train"], splits.get("validation"), unlabelled
            )
            graph = Graph(model, card).with_card(familiarity_threshold=threshold)
        keras_file.write(*with_views(*graph), path)
        return replace(self, model=Model([LocalPath(path)], self.allow_code), graph=graph)


def _fit_familiarity(
    model: KerasModel, train: Split, validation: Split | None, unlabelled: Split | None
) -> float:
    """Fits the output, and returns its threshold, from images that it was not fitted on.

    Unlabelled images fill up a few training images. Without validation images, each fold of the
    training images is scored by a fit to the others.
    """
    features_of = familiarity.reader(model)

    def features(split: Split | None) -> np.ndarray:
        batches = map_batches(features_of, split.sample(SCORED_IMAGES)) if split else []
        return np.vstack([own[:0], *batches])

    rows = sample_rows(train, FITTED_IMAGES)
    images = train.read(rows)
    own, other = features_of(images), features_of(outliers.synthesise(images, FITTED_IMAGES))
    filling, rest = np.split(
        more := features(unlabelled), [min(FITTED_IMAGES - len(own), len(more) // 2)]
    )
    held_out = []
    for fitted, new in (
        [] if validation else folds_of(np.zeros(len(rows), int), train.groups[rows], 0)
    ):
        held_out.append(familiarity.fit(model, np.vstack([own[fitted], filling]), other)(own[new]))
    score = familiarity.fit(model, np.vstack([own, filling]), other)
    scores = np.concatenate(held_out) if held_out else score(features(validation or train))
    return familiarity.threshold(scores, score(rest))


def _load(file: StoragePath, allow_code: bool) -> Graph:
    """Opens a Keras file. The other formats cannot be converted again."""
    with file.local() as path:
        if formats.of(path) is not keras_file:
            raise InputError(f"{file} is itself an export. Export from the run folder.")
        card = formats.card_of(path)
        return Graph(keras_file.load(path, card, allow_code), card)


def _joined(peers: Sequence[Graph]) -> Graph:
    """Joins peers into one graph that answers as `dml.Model` does. A lone peer stays as it is."""
    if len(peers) == 1:
        return peers[0]
    layers, card = keras.layers, peers[0].card
    images = keras.Input(card.shape, dtype="uint8", name="images")
    task = card.task.of_ensemble([peer.card.task for peer in peers])
    all_logits, unit_embeddings = [], []
    for index, peer in enumerate(peers):
        ends = [final_logits(peer.model), peer.model.get_layer("embedding").output]
        logits, embedding = keras.Model(peer.model.input, ends, name=f"peer{index}")(images)
        all_logits.append(logits)
        unit_embeddings.append(layers.UnitNormalization()(embedding))
    logits = task.mean_logits(all_logits, keras.ops)
    embedding = ensemble_embeddings(unit_embeddings, keras.ops)
    outputs = {
        "probabilities": task.activation()(layers.Identity(name="logits")(logits)),
        "embedding": layers.Identity(name="embedding")(embedding),
    }
    image_sizes = {peer.card.image_size for peer in peers}
    description = {
        "name": "+".join(peer.card.name for peer in peers),
        "net": ENSEMBLE_NET,
        "image_size": image_sizes.pop() if len(image_sizes) == 1 else card.shape[:2],
        "task": task,
        "stages": [],
        "licences": list({each.model: each for p in peers for each in p.card.licences}.values()),
        "match_scores": match_scores.of_ensemble([peer.card.match_scores for peer in peers]),
        "temperature": 1.0,  # each peer has its own
    }
    return Graph(keras.Model(images, outputs), card.model_copy(update=description))


def _without_resize(peer: Graph) -> Graph:
    card = peer.card
    height, width, channels = card.shape
    if card.net == ENSEMBLE_NET:
        raise InputError(
            f"{card.name} is an ensemble that was exported before, and its input is fixed. "
            "Export from the run folder, or leave out --native-size."
        )
    if card.image_size == (height, width):
        return peer
    if card.resize == "crop" and not _same_proportions(card.image_size, (height, width)):
        raise InputError(
            f"{card.name} was trained on images that were cropped to {height}x{width} and then "
            f"stretched to {_size_text(card.image_size)}, and cropping straight to that size would "
            "show it something else. Leave out --native-size, or train it with an image_size in "
            "the proportions of the data's."
        )

    def call_all_but_resize(layer: Any, *arguments: Any, **keywords: Any) -> Tensor:
        return arguments[0] if layer.name == INPUT_RESIZE else layer(*arguments, **keywords)

    shape = (*card.image_size, channels)
    model = keras.models.clone_model(
        peer.model,
        input_tensors=keras.Input(shape, dtype="uint8", name="images"),
        clone_function=lambda layer: layer,  # the same layers, and so the same weights
        call_function=call_all_but_resize,
    )
    return Graph(model, card.model_copy(update={"shape": shape}))


def _same_proportions(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Whether the smaller size is a scaled copy of the larger, to within a pixel."""
    (height, width), (large_height, large_width) = sorted([first, second])
    return abs(height * large_width - width * large_height) < max(large_height, large_width)


def _size_text(size: tuple[int, int]) -> str:
    return "{}x{}".format(*size)
