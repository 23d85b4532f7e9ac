"""All the losses of one member: its task losses, and its transfer losses towards other models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from dml import losses
from dml.errors import InputError
from dml.losses import EdgeLoss, Loss, LossBatch, LossContext, Outputs, Rows, TaskLoss
from dml.losses.class_weights import ClassWeightLoss
from dml.losses.codistil import Codistil
from dml.losses.ops import unit
from dml.losses.softmax import cross_entropy
from dml.plan.plan import MemberPlan, Plan
from dml.system.backend import Model, Tensor, Variable, tf

Records = dict[str, Rows]  # what each of a member's losses recorded


@dataclass(frozen=True)
class TowerBatch:
    """One tower's part of a batch, without the images.

    Attributes:
        labelled: The labelled rows, which task losses see.
        all_rows: The labelled rows and then the unlabelled ones, which transfer losses see.
    """

    labelled: LossBatch
    all_rows: LossBatch

    def labelled_part(self, outputs: Outputs) -> Outputs:
        """Returns a model's outputs without those for unlabelled images."""
        count = self.labelled.labels.shape[0]
        return outputs if outputs.logits.shape[0] == count else outputs.map(lambda x: x[:count])


class Objective:
    """Builds one member's losses, computes their terms, and updates their state.

    The net's `logits` layer is what a saved model predicts with, so it always gives the leading
    task loss's logits:

    - If the leader is a plain loss such as `softmax`, the layer is simply trained.
    - If the leader has class weights of its own, as `am` does, they are copied into the layer after
      each step. Plain losses beside it then share a second classifier, which is not saved.
    - If no loss has logits, as with `triplet`, the layer is fitted to the embedding without
      changing the embedding.

    Args:
        classifier: That layer.
        shapes: Sample or symbolic outputs of every model of the cohort, by name.

    Attributes:
        epochs: The length of the run. It is a variable, since a time budget sets it after tracing.
        stored: Its `codistil` loss, if it has one.
        variables: The variables of all losses. A task loss's have names such as `loss/am/weights`,
            and a transfer loss's such as `transfer/distill_hint/teacher-0/kernel`.
    """

    def __init__(
        self, member: MemberPlan, plan: Plan, classifier: Model, shapes: Mapping[str, Outputs]
    ) -> None:
        self._name, self._classifier = member.name, classifier
        self._class_weights = plan.class_weights
        self.epochs = tf.Variable(float(plan.schedule.epochs), trainable=False)
        context = LossContext(
            outputs=shapes[member.name],
            images=len(plan.dataset.train) + len(plan.dataset.unlabelled or ()),
            epochs=self.epochs,
            random=np.random.default_rng(member.seed),
            divergence=plan.task.divergence,
        )
        self._heads = {name: loss.build(context) for name, loss in member.task_losses.items()}
        self._by_prefix: dict[str, Loss] = {
            f"loss/{name}": head for name, head in self._heads.items()
        }
        leader_name = losses.leader(self._heads)
        self._leader = self._heads[leader_name] if leader_name else None
        self._second_classifier = None
        if isinstance(self._leader, ClassWeightLoss):
            self._leader.class_weights.assign(unit(classifier.kernel.numpy().T))  # may be an init's
            self._update_classifier(tf.constant(0))
            if any(head.classifier == "plain" for head in self._heads.values()):
                self._second_classifier = _LinearClassifier().build(context)
                self._by_prefix["loss/plain"] = self._second_classifier

        self._edges: dict[str, EdgeLoss] = {}
        for edge in member.edges:
            targets = {name: shapes[name] for name in edge.targets}
            try:
                self._edges[edge.term] = EdgeLoss(edge.loss, context, targets)
            except InputError as error:
                raise InputError(f"{member.name} {error}") from None
            for target, loss in self._edges[edge.term].pairs.items():
                self._by_prefix[f"transfer/{edge.term}/{target}"] = loss
        codistilling = (x for x in self._by_prefix.values() if isinstance(x, Codistil))
        self.stored = next(codistilling, None)
        self.variables: dict[str, Variable] = {
            f"{prefix}/{name}": variable
            for prefix, loss in self._by_prefix.items()
            for name, variable in loss.variables.items()
        }

    def with_logits(self, outputs: Outputs, step: Tensor) -> Outputs:
        """Returns the net's outputs with equal logits, whose gradient goes to the right weights."""
        if isinstance(self._leader, ClassWeightLoss):
            return replace(outputs, logits=self._leader.logits(outputs.embedding, step))
        if self._leader is None:
            return replace(outputs, logits=self._classifier(tf.stop_gradient(outputs.embedding)))
        return outputs

    def task_terms(self, outputs: Outputs, batch: LossBatch) -> dict[str, Tensor]:
        """Returns the weighted terms of all task losses, by name."""
        if self._second_classifier:
            outputs = replace(outputs, logits=self._second_classifier.logits(outputs.embedding))
        weighted = batch
        if self._class_weights:
            weighted = replace(batch, labels=batch.labels * np.array(self._class_weights, "f4"))
        terms: dict[str, Tensor] = {}
        for head in self._heads.values():
            unscaled = head(outputs, weighted if head.takes_class_weights else batch)
            terms |= {term: head.weight * value for term, value in unscaled.items()}
        return terms

    def other_terms(self, outputs: Mapping[str, Outputs], batch: TowerBatch) -> dict[str, Tensor]:
        """Returns the transfer losses' weighted terms, and any that only fits the classifier."""
        student, terms = outputs[self._name], {}
        if self._leader is None:
            logits = batch.labelled_part(student).logits
            terms["classifier"] = cross_entropy(logits, batch.labelled.labels)
        for term, edge in self._edges.items():
            terms[term] = edge(student, outputs, batch.all_rows)
        return terms

    def metrics(self, outputs: Outputs, batch: LossBatch) -> dict[str, Tensor]:
        """Returns the task losses' metrics, each named after its loss, as in `am_scale`."""
        return {
            f"{name}_{metric}": value
            for name, head in self._heads.items()
            for metric, value in head.metrics(outputs, batch).items()
        }

    def record(self, outputs: Mapping[str, Outputs], batch: TowerBatch) -> Records:
        """Returns the rows of this tower that the losses want for `after_step`."""
        student = outputs[self._name]
        labelled = batch.labelled_part(student)
        records = {
            f"loss/{name}": head.record(labelled, batch.labelled)
            for name, head in self._heads.items()
        }
        for term, edge in self._edges.items():
            for target, rows in edge.record(student, outputs, batch.all_rows).items():
                records[f"transfer/{term}/{target}"] = rows
        return records

    def after_step(self, records: Records, step: Tensor) -> None:
        """Lets each loss update its state from what it recorded over the whole batch."""
        for prefix, rows in records.items():
            self._by_prefix[prefix].after_step(rows, step)
        self._update_classifier(step + 1)

    def _update_classifier(self, step: Tensor) -> None:
        """Copies the leader's class weights, if it has any, into the net for use at `step`."""
        if isinstance(self._leader, ClassWeightLoss):
            self._classifier.kernel.value.assign(self._leader.kernel(step))


class _LinearClassifier(TaskLoss):
    """The classifier of the plain losses, where the net's own belongs to another loss."""

    def set_up(self, context: LossContext) -> None:
        size, classes = context.embedding_size, context.classes
        self.add_variable("kernel", context.random.normal(0, size**-0.5, (size, classes)))
        self.add_variable("bias", np.zeros(classes))

    def logits(self, embedding: Tensor) -> Tensor:
        return embedding @ self.variables["kernel"] + self.variables["bias"]
