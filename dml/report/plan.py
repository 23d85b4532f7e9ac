"""A run's plan as a few lines of text, which the user reads before the wait begins."""

from collections.abc import Callable, Iterator

from dml.config import Teacher
from dml.config.quantities import seconds_text
from dml.errors import format_list
from dml.plan import MemberPlan, Plan

LISTED_CLASSES = 8


def plan_lines(plan: Plan, describe_devices: Callable[[], str]) -> Iterator[str]:
    """Yields the lines. The devices come last, since TensorFlow must load to name them."""
    dataset = plan.dataset
    counts = [f"{len(split):,} {name}" for name, split in dataset.splits().items()]
    if dataset.unlabelled:
        counts.append(f"{len(dataset.unlabelled):,} unlabelled")
    height, width, channels = dataset.shape
    colour = "grey" if channels == 1 else "colour"
    cropped = ", cropped to these proportions" if dataset.preprocessing.resize == "crop" else ""
    rows = {
        "Classes": f"{len(dataset.classes):,}: {format_list(dataset.classes, LISTED_CLASSES)}",
        "Images": ", ".join(counts),
        "Image size": f"{height}x{width}, {colour}{cropped}",
        "Augmentation": dataset.augmentation.describe(),
        "Nets": ", ".join(_net(peer, (height, width)) for peer in plan.peers),
        "Teachers": ", ".join(map(_teacher, plan.teachers)),
        "Losses": _losses(plan),
        "Length": _length(plan),
    }
    yield "Plan"
    yield from (_line(label, text) for label, text in rows.items() if text)
    yield _line("Device", describe_devices())


def _line(label: str, text: str) -> str:
    return f"  {label:<14}{text}"


def _net(peer: MemberPlan, data_size: tuple[int, int]) -> str:
    details = []
    if peer.image_size != data_size:
        details.append("at {}x{}".format(*peer.image_size))
    if peer.pretrained or peer.init or peer.init_from_hub:
        details.append(f"from {peer.init or peer.init_from_hub or 'ImageNet weights'}")
    return " ".join([peer.net, *details])


def _teacher(teacher: Teacher) -> str:
    size = " at {}x{}".format(*teacher.image_size) if teacher.image_size else ""
    if not teacher.views:
        return f"{teacher.path}{size} (run on every batch)"
    views = "each image" if teacher.views == 1 else f"{teacher.views} views of each image"
    return f"{teacher.path}{size} (run once on {views})"


def _length(plan: Plan) -> str:
    schedule, batches = plan.schedule, f"of {plan.batch_size:,} images"
    if plan.time:
        return f"as many steps {batches} as fit in {seconds_text(plan.time)}"
    return f"{round(schedule.epochs, 1):g} epochs, which is {schedule.steps:,} steps {batches}"


def _losses(plan: Plan) -> str:
    terms = [*plan.members[0].task_losses]
    terms += dict.fromkeys(edge.term for peer in plan.peers for edge in peer.edges)
    twins = ". Each net also trains alone, as a baseline" if plan.members != plan.peers else ""
    return ", ".join(terms) + twins
