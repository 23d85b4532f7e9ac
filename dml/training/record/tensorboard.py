"""Writes histograms of weights and gradients, and a profile of some steps, for TensorBoard."""

from collections.abc import Sequence

from dml.config import TensorBoard
from dml.errors import InputError
from dml.runs.folder import RunFolder
from dml.runs.storage import LocalPath
from dml.system.backend import Tensor, tf
from dml.training.cohort.member import Member


class TensorBoardWriter:
    """Writes what the `tensorboard` block asks for. Its steps count from 1, as the curves do."""

    def __init__(self, options: TensorBoard, run: RunFolder) -> None:
        if options != TensorBoard() and not isinstance(run.root, LocalPath):
            raise InputError("tensorboard needs a run folder on a file system, not in S3.")
        self._options, self._folder, self._profiling = options, str(run.root / "tensorboard"), False
        if options.histograms_every:
            self._writer = tf.summary.create_file_writer(self._folder)

    def before(self, step: int) -> None:
        """Starts the profiler, if the step that is about to run is to be profiled."""
        first, last = self._options.profile or (0, 0)
        if first <= step <= last and not self._profiling:
            tf.profiler.experimental.start(self._folder)
            self._profiling = True

    def after(self, step: int, members: Sequence[Member], gradients: list[list[Tensor]]) -> None:
        """Writes the histograms that are due, and stops the profiler after its last step."""
        if self._options.profile and step == self._options.profile[1]:
            self.close()
        if self._options.histograms_every and step % self._options.histograms_every == 0:
            with self._writer.as_default(step):
                for member, member_gradients in zip(members, gradients, strict=True):
                    if not member_gradients:  # a slow peer has not stepped since the run resumed
                        continue
                    optimizer = member.optimizer
                    for name, weight, gradient in zip(
                        optimizer.names, optimizer.variables, member_gradients, strict=True
                    ):
                        tf.summary.histogram(f"{member.name}/weights/{name}", weight.numpy())
                        tf.summary.histogram(f"{member.name}/gradients/{name}", gradient.numpy())
            self._writer.flush()

    def close(self) -> None:
        if self._profiling:
            tf.profiler.experimental.stop()
        self._profiling = False
