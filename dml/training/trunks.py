"""A member's net and, with siblings (Shi and Jain 2018), a second one for template images."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from dml.backend import Model, Tensor, Variable, keras, tf
from dml.config import Config, Siblings
from dml.errors import InputError
from dml.losses import Outputs
from dml.models.fast_layers import speed_up
from dml.models.network import read_outputs
from dml.models.weights import matching, named_weights
from dml.private_api import all_layers


class Trunks:
    """`networks` train, and `plain` are their float32 forms, which are saved. Probes come first."""

    def __init__(self, build: Callable[[], Model], config: Config) -> None:
        self.networks = self.plain = _sides(build, config.siblings)
        if config.precision == "bfloat16":
            with _policy("mixed_bfloat16"):
                self.networks = _sides(build, config.siblings)
        self.named = named_weights(self.networks[0])
        known = {id(weight) for weight in self.named.values()}
        for sibling in self.networks[1:]:
            own = named_weights(sibling).items()
            self.named |= {f"template/{name}": w for name, w in own if id(w) not in known}
        self.weights = _weights(self.networks)

    def layers(self) -> list[Model]:
        return list({id(one): one for net in self.networks for one in all_layers(net)}.values())

    def ready(self, factors: Mapping[str, float]) -> None:
        """Batch norm whose weights are frozen keeps its statistics too."""
        frozen = {id(self.named[name]) for name in self.named if factors.get(name) == 0}
        for layer in self.layers():
            weights = {id(weight) for weight in layer.trainable_weights}
            if isinstance(layer, keras.layers.BatchNormalization) and weights and weights <= frozen:
                layer.trainable = False
        for network in self.networks:
            speed_up(network)

    def train(self, images: Tensor) -> Outputs:
        """With siblings, the even rows are templates."""
        if len(self.networks) == 1:
            return read_outputs(self.networks[0](images, training=True))
        probes = self.networks[0](images[1::2], training=True)
        templates = self.networks[1](images[0::2], training=True)

        def weave(even: Tensor, odd: Tensor) -> Tensor:
            return tf.reshape(tf.stack([even, odd], axis=1), (images.shape[0], *even.shape[1:]))

        return read_outputs(tf.nest.map_structure(weave, templates, probes))

    def infer(self, images: Tensor, template: Tensor) -> Outputs:
        """Without stages. `template` is a mask [b]."""
        first, *others = (read_outputs(net(images, training=False)) for net in self.networks)
        for other in others:
            first = Outputs(
                tf.where(template[:, None], other.logits, first.logits),
                tf.where(template[:, None], other.embedding, first.embedding),
            )
        return first

    def for_saving(self) -> list[Model]:
        if self.plain is not self.networks:
            for saved, trained in zip(_weights(self.plain), self.weights, strict=True):
                saved.assign(trained.numpy())
        return self.plain


def _weights(networks: Sequence[Model]) -> list[Variable]:
    """The TensorFlow variables inside Keras's, each once."""
    return list({id(w): w.value for network in networks for w in network.weights}.values())


def _sides(build: Callable[[], Model], siblings: Siblings | None) -> list[Model]:
    probe = build()
    if not siblings:
        return [probe]
    named = named_weights(probe)
    names = [name for one in siblings.share for name in matching(named, one, "siblings.share")]
    wanted = {id(named[name]) for name in names}
    second, shared = build(), {}  # the same seed gives the same weights
    for layer, its_twin in zip(probe.layers, second.layers, strict=True):
        asked = [id(weight) in wanted for weight in layer.weights]
        if any(asked) and not all(asked):
            raise InputError(
                f"siblings.share matches only some weights of {layer.name}, "
                "which is shared whole or not at all."
            )
        if any(asked) or layer.name == "logits" or layer.name.startswith("aux_"):
            shared[id(its_twin)] = layer
    return [probe, keras.models.clone_model(second, clone_function=lambda x: shared.get(id(x), x))]


@contextlib.contextmanager
def _policy(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
