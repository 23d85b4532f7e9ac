"""Magnitude pruning: zero the smallest weights of all kernels, and keep them zero."""

from collections.abc import Sequence

import numpy as np

from dml.backend import Variable, tf


class Pruning:
    def __init__(self, share: float, kernels: Sequence[Variable]) -> None:
        """Prunes at once."""
        self._kernels = list(kernels)
        sizes = np.concatenate([np.abs(kernel.numpy()).ravel() for kernel in self._kernels])
        kept = np.ones(len(sizes), np.float32)
        kept[np.argsort(sizes, kind="stable")[: round(share * len(sizes))]] = 0
        ends = np.cumsum([kernel.shape.num_elements() for kernel in self._kernels])
        self.state = []
        for kernel, mask in zip(self._kernels, np.split(kept, ends[:-1]), strict=True):
            self.state.append(tf.Variable(mask.reshape(kernel.shape), trainable=False))
            kernel.assign(np.where(mask.reshape(kernel.shape), kernel.numpy(), 0))

    def apply(self) -> None:
        """On one tower, after an update."""
        for kernel, mask in zip(self._kernels, self.state, strict=True):
            kernel.assign(tf.where(mask > 0, kernel, 0.0))  # a product would leave −0.0

    def sparsity(self) -> float:
        return float(np.mean(np.concatenate([k.numpy().ravel() for k in self._kernels]) == 0))
