"""A peer that dml trained as a teacher, or the peers of one run as an ensemble."""

from pathlib import Path

from dml.config import Teacher
from dml.data import Dataset
from dml.errors import InputError
from dml.evaluation.ensemble import ensemble_embeddings
from dml.inference.locate import locate
from dml.losses import Outputs
from dml.models import formats
from dml.models.card import ENSEMBLE_NET
from dml.models.fast_layers import speed_up
from dml.models.formats import keras_file
from dml.models.network import read_outputs, with_features
from dml.system.backend import Tensor, keras, tf
from dml.teachers.sources.base import Dense, OpenTeacher, TeacherSource, cast_pixels


class TrainedModel(TeacherSource):
    """A run, or a Keras file with a card. An ensemble shows the feature maps of its first peer."""

    kind = "a model from dml"

    @classmethod
    def recognises(cls, block: Teacher) -> bool:
        try:
            with locate(block.path)[0].local() as path:
                return formats.of(path) is keras_file and bool(keras_file.read_card(path))
        except InputError:  # `checked` names the fault
            return False

    def open(self, dataset: Dataset, allow_code: bool, needs_classes: bool) -> OpenTeacher:
        networks = []
        for file in self.files():
            with file.local() as path:
                card = formats.card_of(path)
                network = with_features(keras_file.load(path, card, allow_code), card.stages)
            speed_up(network)
            networks.append(network)

        def forward(images: Tensor) -> Outputs:
            pixels = cast_pixels(images, tf.uint8)
            peers = [read_outputs(network(pixels, training=False)) for network in networks]
            if len(peers) == 1:
                return peers[0]
            unit_embeddings = [tf.nn.l2_normalize(peer.embedding, axis=1) for peer in peers]
            return Outputs(
                logits=card.task.mean_logits([peer.logits for peer in peers], keras.ops),
                embedding=ensemble_embeddings(unit_embeddings, keras.ops),
                stages=peers[0].stages,
            )

        net = card.net if len(networks) == 1 else ENSEMBLE_NET
        parameters = sum(network.count_params() for network in networks)
        return OpenTeacher(net, parameters, card.classes, card.preprocessing, forward)

    def can_be_model(self, dataset: Dataset) -> bool:
        """A peer from other splits may have seen the validation images, and would win unfairly."""
        has_these_splits = self.card is not None and self.card.fingerprint == dataset.fingerprint
        return has_these_splits and len(self.files()) == 1

    def write_model(self, path: Path, dataset: Dataset, seed: int, head: Dense | None) -> None:
        path.write_bytes(self.files()[0].read())
