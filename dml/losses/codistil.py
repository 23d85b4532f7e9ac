"""Codistillation: a peer learns from what the cohort last said of each image, and not live.

Anil et al. 2018, "Large Scale Distributed Neural Network Training through Online Distillation".
The peers then need not step together. On unlabelled images it is pseudo-labelling as in FixMatch
(Sohn et al. 2020), since the answers are for the plain image and the peer sees an augmented one.
`dml.training.cohort.exchange` fills in the answers.
"""

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from dml.losses.base import LossBatch, LossContext, Outputs
from dml.losses.embedding import standardised
from dml.losses.kl import kl_divergence
from dml.losses.transfer import TransferLoss
from dml.system.backend import Tensor, tf

WIDTH = 128  # of a stored embedding
MAX_VALUES = 2 * 10**7  # that a peer stores, on its device and in each checkpoint


def most_images(classes: int) -> int:
    """Returns how many images' answers can be stored."""
    return MAX_VALUES // (classes + WIDTH)


class Codistil(TransferLoss):
    """The KL divergence to stored answers, and the regression of stored embeddings.

    Attributes:
        embedding: The weight of the embeddings, for a peer that knows nothing.
        confident: The share of each class's unlabelled images that are taught, the surest first.
        refreshes: How often the answers are computed again. The default suits the run's length.

    Variables:
        logits: The cohort's answer for each unlabelled image, in [images, classes].
        heard: How much that answer counts, [images].
        embeddings: The better peers' first features of each image, [images, WIDTH].
        need: How much those count for this peer, from 0 to 1.
        skill: The peer's own, as last measured.
        kernel: The learned projection of its embedding, [its width, WIDTH].
    """

    needs_logits = True
    is_stored = True

    embedding: NonNegativeFloat = 6.0
    confident: float = Field(0.9, gt=0, le=1)
    refreshes: PositiveInt | None = None

    def set_up(self, context: LossContext, target: Outputs) -> None:
        images = context.images
        shapes = {"logits": (images, context.classes), "embeddings": (images, WIDTH)}
        for name, shape in (shapes | {"heard": (images,), "need": (), "skill": ()}).items():
            self.add_variable(name, np.zeros(shape), trainable=False)
        self.add_variable("kernel", np.zeros((context.embedding_size, WIDTH)))

    def pair_loss(self, student: Outputs, target: Outputs, batch: LossBatch) -> Tensor:
        logits, heard, embeddings = (
            tf.gather(self.variables[name], batch.indices)
            for name in ("logits", "heard", "embeddings")
        )
        answers = (self._context.divergence or kl_divergence)(logits, student.logits, heard)
        projected = standardised(student.embedding) @ self.variables["kernel"]
        features = tf.reduce_mean(tf.square(projected - embeddings))
        return answers + self.embedding * self.variables["need"] * features
