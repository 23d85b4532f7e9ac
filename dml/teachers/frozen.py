"""A teacher as training uses it: from the students' images to logits in the data's class order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dml.backend import Tensor, keras, tf
from dml.config import Teacher
from dml.data import Dataset
from dml.evaluation.ensemble import ensemble_embeddings, ensemble_log_probabilities
from dml.losses import Outputs
from dml.models.card import ENSEMBLE_NET
from dml.models.fast_layers import speed_up
from dml.models.locate import locate
from dml.models.network import read_outputs, with_features
from dml.runs.storage import StoragePath
from dml.serving import formats
from dml.serving.formats import keras_file
from dml.teachers import foreign
from dml.teachers.base import Forward, LoadedTeacher
from dml.teachers.spec import read_card
from dml.teachers.view import cast_pixels, resize_for_teacher, visible_window


@dataclass(frozen=True)
class TeacherModel:
    """A frozen model that students learn from.

    Attributes:
        name: The teacher's name in the run.
        net: The name of its net, or else the kind of its file.
        parameters: The number of its weights.
        from_dml: Whether dml trained it.
        infer: The model, on the students' uint8 images [batch, height, width, channels].
        classifies: Whether its logits are those of the data's classes. If they are not, only its
            features can be used.
    """

    name: str
    net: str
    parameters: int
    from_dml: bool
    infer: Forward
    classifies: bool = True


def load(
    teacher: Teacher, dataset: Dataset, allow_code: bool, needs_classes: bool = True
) -> TeacherModel:
    """Opens a teacher of any kind, and fits it to the students' data.

    Args:
        teacher: Its block in the recipe, after `resolve`.
        dataset: The students' data.
        allow_code: Whether a file that would run code may be opened.
        needs_classes: Whether any student uses the teacher's logits.
    """
    card = read_card(teacher)
    if card is None:
        model = foreign.load(teacher, dataset, allow_code, needs_classes)
    elif (files := locate(teacher.path))[0].children():  # an exported SavedModel
        description = {"classes": card.classes, "normalise": "none", "outputs": "probabilities"}
        block = teacher.model_copy(update=description)
        model = foreign.load(block, dataset, allow_code, needs_classes)
    else:
        model = _load_peers(files, allow_code)

    window = visible_window(card.preprocessing, dataset) if card else None
    classifies = set(dataset.classes) <= set(model.classes)
    class_columns = [model.classes.index(name) for name in dataset.classes] if classifies else None

    def infer(images: Tensor) -> Outputs:
        outputs = model.forward(images[:, *window] if window else images)
        if class_columns is None:
            return outputs
        return replace(outputs, logits=tf.gather(outputs.logits, class_columns, axis=1))

    return TeacherModel(
        name=str(teacher.name),
        net=model.net,
        parameters=model.parameters,
        from_dml=card is not None,
        infer=infer,
        classifies=classifies,
    )


def _load_peers(files: Sequence[StoragePath], allow_code: bool) -> LoadedTeacher:
    """Opens one saved peer, or the peers of one run as an ensemble with the first one's stages."""
    networks = []
    for file in files:
        with file.local() as path:
            card = formats.card_of(path)
            network = with_features(keras_file.load(path, card, allow_code), card.stages)
        speed_up(network)
        networks.append(network)

    def forward(images: Tensor) -> Outputs:
        images = cast_pixels(resize_for_teacher(images, card.shape), tf.uint8)
        peers = [read_outputs(network(images, training=False)) for network in networks]
        if len(peers) == 1:
            return peers[0]
        log_probabilities = [tf.nn.log_softmax(peer.logits) for peer in peers]
        unit_embeddings = [tf.nn.l2_normalize(peer.embedding, axis=1) for peer in peers]
        return Outputs(
            logits=ensemble_log_probabilities(log_probabilities, keras.ops),
            embedding=ensemble_embeddings(unit_embeddings, keras.ops),
            stages=peers[0].stages,
        )

    return LoadedTeacher(
        net=card.net if len(files) == 1 else ENSEMBLE_NET,
        parameters=sum(network.count_params() for network in networks),
        classes=card.classes,
        forward=forward,
    )
