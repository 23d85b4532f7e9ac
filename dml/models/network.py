"""Assemble a peer from stock Keras layers: uint8 images, preprocessing, backbone, classifier."""

from dml import nets
from dml.backend import Model, Tensor, keras, tf
from dml.config import Peer
from dml.data import Shape
from dml.losses import Outputs
from dml.models.card import HeadSpec
from dml.nets.resize import INPUT_RESIZE, resize


def build_network(peer: Peer, shape: Shape, classes: int, seed: int, frame: HeadSpec) -> Model:
    """A model from uint8 [b, *shape] to a dict of everything that `read_outputs` needs."""
    size = peer.image_size or shape[:2]
    net = nets.find(peer.net, size)
    layers = keras.layers
    keras.utils.set_random_seed(seed)

    images = keras.Input(shape, dtype="uint8", name="images")
    x = layers.Rescaling(1.0, name="input_float")(images)
    if size != shape[:2]:
        x = resize(x, size, INPUT_RESIZE, frame.antialias)
    if net.rgb and shape[2] == 1:
        x = layers.Concatenate(name="input_rgb")([x, x, x])
    x = layers.Rescaling(net.scale, net.offset, name="input_normalise")(x)
    if frame.align:
        from dml.nets.align import aligned

        x = aligned(x, frame.antialias)
    features = net.build(x, classes, peer.init == "imagenet")

    def mark(name: str, tensor: Tensor) -> Tensor:
        return layers.Activation("linear", name=name, dtype="float32")(tensor)

    def classify(name: str, tensor: Tensor) -> Tensor:
        return layers.Dense(classes, name=name, dtype="float32")(tensor)

    x = features.embedding
    if frame.embedding:
        x = layers.Dense(frame.embedding, name="bottleneck", dtype="float32")(x)
    outputs = {"embedding": (x := mark("embedding", x))}
    if frame.classifier in (
        "cosine",
        "angular",
    ):  # a head copies its class weights here
        if frame.classifier == "cosine":
            x = layers.UnitNormalization(name="embedding_unit", dtype="float32")(x)
        fixed = {"use_bias": False, "trainable": False, "dtype": "float32"}
        outputs["logits"] = layers.Dense(classes, name="logits", **fixed)(x)
    elif features.logits is None or frame.embedding or frame.classifier == "fitted":
        outputs["logits"] = classify("logits", x)
    else:
        outputs["logits"] = mark("logits", features.logits)
    for i, stage in enumerate(features.stages):
        outputs[f"stage_{i}"] = stage
    for i, auxiliary in enumerate(features.auxiliary):
        outputs[f"aux_{i}"] = classify(f"aux_{i}", auxiliary)
    return keras.Model(images, outputs, name="network")


def read_outputs(outputs: dict[str, Tensor]) -> Outputs:
    return as_outputs(outputs).map(lambda tensor: tf.cast(tensor, tf.float32))


def as_outputs(outputs: dict[str, Tensor]) -> Outputs:
    def series(prefix: str) -> tuple[Tensor, ...]:
        count = sum(name.startswith(prefix) for name in outputs)
        return tuple(outputs[f"{prefix}{i}"] for i in range(count))

    return Outputs(outputs["logits"], outputs["embedding"], series("stage_"), series("aux_"))


def for_serving(network: Model) -> Model:
    """The same layers without the auxiliary heads, giving `probabilities` and `embedding`."""
    softmax = keras.layers.Softmax(name="probabilities", dtype="float32")
    outputs = {
        "probabilities": softmax(network.output["logits"]),
        "embedding": network.output["embedding"],
    }
    return keras.Model(network.input, outputs, name="peer")


def all_layers(model: Model) -> list[Model]:
    """The layers of a model and of the models inside it."""
    return list(model._flatten_layers())  # `model.layers` does not look inside custom layers


def stage_ends(network: Model) -> list[tuple[str, int]]:
    """Where `with_features` finds the stages again, once the network is saved without them."""
    ends = [stage._keras_history for stage in as_outputs(network.output).stages]
    return [(end.operation.name, end.tensor_index) for end in ends]


def node_named(model: Model, name: str) -> Model:
    """The call of a layer in this model. `layer.output` may be that of a call in another."""
    nodes = (node for row in model._nodes_by_depth.values() for node in row)
    return next(node for node in nodes if node.operation.name == name)


def with_features(served: Model, ends: list[tuple[str, int]]) -> Model:
    """From a saved peer, a model that gives what `read_outputs` needs."""
    outputs = {name: served.get_layer(name).output for name in ("logits", "embedding")}
    outputs |= {
        f"stage_{i}": node_named(served, name).outputs[at] for i, (name, at) in enumerate(ends)
    }
    return keras.Model(served.input, outputs)
