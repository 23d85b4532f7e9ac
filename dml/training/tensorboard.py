"""Writes histograms of weights and gradients, and a profile of some steps, for TensorBoard."""

from collections.abc import Sequence

from dml.backend import Tensor, tf
from dml.config import TensorBoard
from dml.errors import InputError
from dml.runs.folder import RunFolder
from dml.runs.storage import LocalPath
from dml.training.member import Member


class TensorBoardWriter:
    def __init__(self, asked: TensorBoard, run: RunFolder) -> None:
        if asked != TensorBoard() and not isinstance(run.root, LocalPath):
            raise InputError("tensorboard needs a run folder on a file system, not in S3.")
        self._asked, self._folder, self._profiling = asked, str(run.root / "tensorboard"), False
        if asked.histograms_every:
            self._writer = tf.summary.create_file_writer(self._folder)

    def before(self, step: int) -> None:
        """`step` counts from 1 here, as it does in the curves."""
        first, last = self._asked.profile or (0, 0)
        if first <= step <= last and not self._profiling:
            tf.profiler.experimental.start(self._folder)
            self._profiling = True

    def after(self, step: int, members: Sequence[Member], gradients: list[list[Tensor]]) -> None:
        if self._asked.profile and step == self._asked.profile[1]:
            self.close()
        if self._asked.histograms_every and step % self._asked.histograms_every == 0:
            with self._writer.as_default(step):
                for member, own in zip(members, gradients, strict=True):
                    trained = member.optimizer
                    for name, weight, slope in zip(
                        trained.names, trained.variables, own, strict=True
                    ):
                        tf.summary.histogram(f"{member.name}/weights/{name}", weight.numpy())
                        tf.summary.histogram(f"{member.name}/gradients/{name}", slope.numpy())
            self._writer.flush()

    def close(self) -> None:
        if self._profiling:
            tf.profiler.experimental.stop()
        self._profiling = False
