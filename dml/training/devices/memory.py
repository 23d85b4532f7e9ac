"""Keeps a run within memory: estimates what a step needs, and splits the batch until it fits.

The estimate is for the host's memory, which Linux takes back by killing the process. A GPU that
runs out raises an error instead, and `explained` turns that into a message.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from dml.errors import InputError, TrainingError
from dml.plan import Plan
from dml.system import host_memory
from dml.system.backend import Tensor, tf
from dml.teachers import TeacherModel
from dml.training.cohort.cohort import Cohort
from dml.training.devices.towers import Towers, batch_unit

logger = logging.getLogger(__name__)

CURE = "Lower --batch-size or --image-size, or choose smaller nets"
# The peak of a step over the activations that its backward pass keeps. See benchmarks/memory.py.
ACTIVATION_FACTOR = 1.5
LIVE_TEACHER_TENSORS = 3  # a forward pass alone frees each activation soon after it is made
LOGIT_COPIES = 10  # the labels, the softened logits and their gradients, for each member
WEIGHT_COPIES = 4  # the gradients, and what validating and saving copy
RESERVE_BYTES = 10**9  # for the graph, the decoded images and the MLflow sender
LOW_BYTES = 200 * 10**6
BYTES_FILLED_A_SECOND = 4 * 10**9  # at most, by a step that is taking new memory

# These ops give a view of their input, or write over it.
_IN_PLACE = {"Identity", "Reshape", "Squeeze", "ExpandDims", "Relu", "Relu6", "AddV2", "BiasAdd"}
_TRACED_IMAGES = 2


@dataclass(frozen=True)
class StepMemory:
    """The bytes that a step needs beyond what the built cohort already holds.

    Attributes:
        per_image: For each labelled image in the part of the batch that is computed at once.
        fixed: Whatever the batch size.
    """

    per_image: float
    fixed: float

    def at(self, images: int) -> float:
        return self.fixed + self.per_image * images


def estimate(plan: Plan, cohort: Cohort) -> StepMemory:
    """Returns what a step needs, from the sizes of the tensors in each net's forward pass."""
    shape = plan.dataset.shape
    rows = plan.images_in_a_batch // plan.batch_size  # a peer also sees the unlabelled images
    by_net: dict[tuple[str, tuple[int, int]], float] = {}
    per_image = weight_bytes = 0.0
    for member, member_plan in zip(cohort.members, plan.members, strict=True):
        net = member_plan.net, member_plan.image_size
        if net not in by_net:
            by_net[net] = ACTIVATION_FACTOR * sum(_activation_bytes(member.networks[0], shape))
        own_bytes = by_net[net] + LOGIT_COPIES * 4 * len(plan.dataset.classes)
        per_image += own_bytes if member_plan.twin_of else rows * own_bytes
        weight_bytes += 4 * member.parameters
    for teacher in cohort.live_teachers:
        per_image += rows * LIVE_TEACHER_TENSORS * _largest_activation(teacher, shape)
    return StepMemory(per_image, WEIGHT_COPIES * weight_bytes)


def choose_micro_batches(plan: Plan, cohort: Cohort, towers: Towers, earlier: int | None) -> int:
    """Returns the fewest micro-batches that fit in memory, and says so if that is more than asked.

    Args:
        towers: The devices. All workers must call this together, and all get the same answer.
        earlier: The number that the run had before it resumed. It is kept if it still fits,
            since batch norm would make another number learn other weights.

    Raises:
        InputError: Even the smallest micro-batch does not fit.
    """
    asked = plan.micro_batch_counts[0]
    counts = [
        count
        for count in plan.micro_batch_counts
        if plan.batch_size % batch_unit(plan, towers.count, count) == 0
    ]
    if earlier in counts:
        counts = counts[counts.index(earlier) :]
    if tf.config.get_visible_devices("GPU"):
        return counts[0]
    step = estimate(plan, cohort)
    free = towers.least_over_workers(host_memory.available_bytes() / towers.workers_on_this_machine)
    budget = max(free - RESERVE_BYTES, free / 2)
    images = plan.batch_size // towers.workers
    count = next((count for count in counts if step.at(images // count) <= budget), None)
    if count is None:
        raise InputError(
            f"A step of {images // counts[-1]} images at a time needs about "
            f"{_gigabytes(step.at(images // counts[-1]))} of memory, and {_gigabytes(budget)} "
            f"can be spared. {CURE}."
        )
    if count != counts[0]:
        logger.info(
            f"A whole step needs about {_gigabytes(step.at(images))} of memory, and "
            f"{_gigabytes(budget)} can be spared."
        )
    if count != asked:
        size = plan.batch_size // count
        logger.info(f"Each batch is split into {count} micro-batches of {size} images.")
    return count


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns running out of memory into a message, and warns before the system kills the process."""
    finished = threading.Event()
    threading.Thread(target=_warn_when_low, args=[finished], daemon=True).start()
    try:
        yield
    except (MemoryError, tf.errors.ResourceExhaustedError) as error:
        raise TrainingError(
            f"The run ran out of memory. {CURE}, or split each batch with --set accumulate=N, "
            "in a new run."
        ) from error
    finally:
        finished.set()


def _warn_when_low(finished: threading.Event) -> None:
    """Looks more often as memory gets short, since a killed process can say nothing."""
    while (free := host_memory.available_bytes()) > LOW_BYTES:
        if finished.wait(min(free / BYTES_FILLED_A_SECOND, 5)):
            return
    logger.warning(
        "Memory has nearly run out. If this process is killed, that is why. "
        f"Free some memory and resume, or start a new run. {CURE} for that."
    )


def _largest_activation(teacher: TeacherModel, shape: tuple[int, ...]) -> float:
    return max(_activation_bytes(lambda images: teacher.infer(images).logits, shape), default=0)


def _activation_bytes(forward: Callable[[Tensor], Any], shape: tuple[int, ...]) -> list[float]:
    """Returns the bytes, for one image, of each new tensor that `forward` computes from images."""
    spec = tf.TensorSpec((_TRACED_IMAGES, *shape), tf.uint8)
    graph = tf.function(forward, autograph=False).get_concrete_function(spec).graph
    from_images, sizes = {graph.inputs[0].op}, []
    for op in graph.get_operations():
        if any(tensor.op in from_images for tensor in op.inputs):
            from_images.add(op)
            if op.outputs and op.type not in _IN_PLACE:
                output = op.outputs[0]
                sizes.append((output.shape.num_elements() or 0) * output.dtype.size)
    return [size / _TRACED_IMAGES for size in sizes]


def _gigabytes(count: float) -> str:
    return f"{max(count, 0) / 1e9:.1f} GB"
