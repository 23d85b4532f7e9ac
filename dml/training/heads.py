"""One member's task losses, with their variables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dml import losses
from dml.backend import Model, Tensor, Variable, tf
from dml.losses import Outputs
from dml.losses.base import new_variable, unit
from dml.losses.cosine import ClassWeights
from dml.losses.softmax import cross_entropy

Sums = dict[str, tuple[Tensor, Tensor]]  # by head: each class's sum of rows, and their number


class Heads:
    """The net's classifier always gives the logits of the leading head, so that it can be saved.

    With `softmax` leading, it is simply trained. A margin head copies its class weights into it.
    With no head that has logits, it is fitted to the embedding without changing that.
    """

    def __init__(self, block: Mapping[str, Any], network: Model, random: np.random.Generator):
        self._heads = heads = losses.task_losses(block)
        size, classes = (network.output[name].shape[-1] for name in ("embedding", "logits"))
        self._states = {name: head.start(classes, size, random) for name, head in heads.items()}
        self._classifier, self._leader = network.get_layer("logits"), losses.leader(heads)
        self._margin: tuple[ClassWeights, Any] | None = None
        if self._leader and isinstance(head := heads[self._leader], ClassWeights):
            self._margin = head, self._states[self._leader]
            # From the classifier, which may be an earlier run's.
            self._margin[1]["weights"].assign(unit(self._classifier.kernel.numpy().T))
            self._publish(tf.constant(0))
            if any(other.classifier == "plain" for other in heads.values()):
                kernel = new_variable(random.normal(0, size**-0.5, (size, classes)))
                self._states["plain"] = {"kernel": kernel, "bias": new_variable(np.zeros(classes))}

    def variables(self) -> dict[str, Variable]:
        states = self._states.items()
        return {f"loss/{head}/{name}": v for head, state in states for name, v in state.items()}

    def with_logits(self, outputs: Outputs, step: Tensor) -> Outputs:
        """The same logits, with their gradient going to the right place."""
        if self._margin:
            head, state = self._margin
            return replace(outputs, logits=head.logits(outputs.embedding, state, step))
        if not self._leader:
            return replace(outputs, logits=self._classifier(tf.stop_gradient(outputs.embedding)))
        return outputs

    def terms(self, outputs: Outputs, labels: Tensor, step: Tensor) -> dict[str, Tensor]:
        if plain := self._states.get("plain"):
            outputs = replace(outputs, logits=outputs.embedding @ plain["kernel"] + plain["bias"])
        terms = {
            term: head.weight * value
            for name, head in self._heads.items()
            for term, value in head.terms(outputs, labels, self._states[name], step).items()
        }
        if not self._leader:
            terms["classifier"] = cross_entropy(outputs.logits, labels, 0)
        return terms

    def watch(self, x: Tensor, labels: Tensor, step: Tensor) -> dict[str, Tensor]:
        return {
            f"{name}_{key}": value
            for name, head in self._heads.items()
            for key, value in head.watch(x, labels, self._states[name], step).items()
        }

    def sums(self, x: Tensor, labels: Tensor, shares: int) -> Sums:
        """From one of `shares` of the batch. Their mean is then the total over all of it."""
        tracked = {name: head.tracked(x) for name, head in self._heads.items()}
        by_class = shares * tf.transpose(labels)
        counts = tf.reduce_sum(by_class, axis=1, keepdims=True)
        return {k: (by_class @ rows, counts) for k, rows in tracked.items() if rows is not None}

    def update(self, sums: Sums, step: Tensor) -> None:
        """After the optimizer."""
        for name, (total, counts) in sums.items():
            self._heads[name].update(self._states[name], total, tf.round(counts))
        self._publish(step + 1)

    def _publish(self, step: Tensor) -> None:
        if self._margin:
            head, state = self._margin
            self._classifier.kernel.value.assign(head.kernel(state, step))
