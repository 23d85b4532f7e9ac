"""A teacher as the step sees it: from the students' images to logits in the data's class order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dml.backend import Model, Tensor, tf
from dml.config import Teacher
from dml.data import Dataset
from dml.losses import Outputs
from dml.models.card import Card
from dml.models.fast_layers import speed_up
from dml.models.locate import locate
from dml.models.network import read_outputs, with_features
from dml.serving.formats import keras_file
from dml.teachers import foreign
from dml.teachers.spec import own_card
from dml.teachers.view import as_seen_by


@dataclass(frozen=True)
class TeacherModel:
    name: str
    net: str
    parameters: int
    own: bool  # whether dml trained it
    infer: Callable[[Tensor], Outputs]  # from uint8 [b, H, W, C]
    classifies: bool = True  # if not, its logits are not the data's, and only features count


def load(
    teacher: Teacher,
    dataset: Dataset,
    allow_code: bool,
    needs_classes: bool = True,
) -> TeacherModel:
    """From a resolved block."""
    card, files = own_card(teacher), [] if teacher.net else locate(teacher.path)
    if card and not files[0].children():
        networks = []
        for file in files:
            with file.local() as path:
                card = keras_file.read_card(path) or card
                model = keras_file.load(path, card, allow_code)
                networks.append(with_features(model, card.stages))
                speed_up(networks[-1])
        net, known, infer = card.net, card.classes, _ensemble(networks, card)
        net = net if len(files) == 1 else "ensemble"
        parameters = sum(network.count_params() for network in networks)
    else:
        if card:  # our own SavedModel
            described = {"classes": card.classes, "normalise": "none", "outputs": "probabilities"}
            teacher = teacher.model_copy(update=described)
        net, known, parameters, infer = foreign.load(teacher, dataset, allow_code, needs_classes)

    if not set(dataset.classes) <= set(known):
        return TeacherModel(str(teacher.name), net, parameters, bool(card), infer, classifies=False)
    columns = [known.index(name) for name in dataset.classes]

    def by_name(images: Tensor) -> Outputs:
        outputs = infer(images)
        return replace(outputs, logits=tf.gather(outputs.logits, columns, axis=1))

    return TeacherModel(str(teacher.name), net, parameters, bool(card), by_name)


def _ensemble(networks: Sequence[Model], card: Card) -> Callable[[Tensor], Outputs]:
    """Mean probabilities, embeddings side by side, and the stages of the first."""

    def infer(images: Tensor) -> Outputs:
        seen = tf.cast(tf.round(as_seen_by(images, card.shape)), tf.uint8)
        each = [read_outputs(network(seen, training=False)) for network in networks]
        if len(each) == 1:
            return each[0]
        logs = tf.stack([tf.nn.log_softmax(outputs.logits) for outputs in each])
        units = [tf.nn.l2_normalize(outputs.embedding, axis=1) for outputs in each]
        return Outputs(tf.reduce_logsumexp(logs, axis=0), tf.concat(units, axis=1), each[0].stages)

    return infer
