"""The checks on a teacher's block and files that need no TensorFlow."""

import hashlib
import logging
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dml.config import Teacher
from dml.errors import InputError, format_list, unknown
from dml.models.card import Card
from dml.models.locate import absolute, locate
from dml.runs.storage import StoragePath
from dml.serving import formats
from dml.teachers import slim

logger = logging.getLogger(__name__)

FOREIGN_KEYS = ("classes", "image_size", "normalise", "outputs")  # a card says all of these


def resolve(teacher: Teacher, classes: Sequence[str]) -> Teacher:
    """Checks a teacher's block, and completes it.

    Args:
        teacher: The block as the user gave it.
        classes: The classes that the teacher must know. It is empty if no student uses its logits.

    Returns:
        The block with an absolute path, a TF-Slim net's defaults, and a file of class names read.
    """
    if teacher.net:
        if teacher.net not in slim.NETS:
            raise unknown("TF-Slim net", teacher.net, slim.NETS)
        keys = slim.defaults(teacher.net) | teacher.model_dump(exclude_none=True)
        teacher = Teacher.parse(keys | {"path": slim.checkpoint_prefix(teacher.path)})
    elif slim.looks_like_checkpoint(teacher.path):
        raise InputError(
            f"{teacher.path} is a checkpoint, which does not say what net it is for. For TF-Slim, "
            "give its block in the recipe a net, such as 'net: slim/resnet_v1_50'."
        )
    else:
        teacher = teacher.model_copy(update={"path": absolute(teacher.path)})

    if card := read_card(teacher):
        if needless_keys := [key for key in FOREIGN_KEYS if getattr(teacher, key)]:
            raise InputError(
                f"{teacher.path} is from dml and knows its {needless_keys[0]}. Remove that key."
            )
        teacher_classes = card.classes
    elif isinstance(teacher.classes, str):
        teacher_classes = _read_classes(teacher.classes)
        teacher = teacher.model_copy(update={"classes": teacher_classes})
    elif teacher.classes:
        teacher_classes = teacher.classes
    else:
        return teacher
    _check_classes(teacher.path, teacher_classes, classes)
    return teacher


def read_card(teacher: Teacher) -> Card | None:
    """Returns the card of a teacher that dml trained, or None for a model from elsewhere."""
    if teacher.net:
        return None
    with locate(teacher.path)[0].local() as path:
        if formats.of(path) not in (formats.keras_file, formats.saved_model):
            raise InputError(f"{teacher.path} cannot teach. Name its run folder or Keras file.")
        return formats.of(path).read_card(path)


def digest(model: str, is_checkpoint: bool = False) -> str:
    """Returns a hash of the content of a MODEL's files, or of a TF-Slim checkpoint."""
    files: list[StoragePath] = slim.files_to_hash(model) if is_checkpoint else locate(model)
    hasher = hashlib.sha256()
    for file in files:
        with file.local() as path:
            for member in sorted(p for p in [path, *path.rglob("*")] if p.is_file()):
                with member.open("rb") as content:
                    hasher.update(hashlib.file_digest(content, "sha256").digest())
    return hasher.hexdigest()[:32]


def _read_classes(file: str) -> list[str]:
    """Reads class names from a file with one name a line, or with TF-Slim's `0:name` lines."""
    try:
        text = Path(file).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the class names in {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not text in UTF-8. Save it as that.") from error
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    if not (lines := [line.strip() for line in text.splitlines() if line.strip()]):
        raise InputError(f"{file} is empty. Write a class name on each line, one for each output.")
    numbered = [line.partition(":") for line in lines]
    if not all(number.strip().isdecimal() and colon for number, colon, _ in numbered):
        return lines
    names = {int(number): name.strip() for number, _, name in numbered}
    outputs = range(min(names), min(names) + len(lines))
    if missing := [number for number in outputs if number not in names]:
        raise InputError(f"{file} has no class {missing[0]}. Use each number once, with no gaps.")
    return [names[number] for number in outputs]


def _check_classes(path: str, teacher_classes: Sequence[str], data_classes: Sequence[str]) -> None:
    counts = Counter(teacher_classes)
    if missing := [name for name in data_classes if name not in counts]:
        raise InputError(
            f"The teacher {path} has other classes: it knows {format_list(teacher_classes)}, but "
            f"not {format_list(missing)}. Classes are matched by name. Rename them, fine-tune it "
            "first, or use --transfer rkd, which needs no classes and so suits held-out identities."
        )
    if duplicates := [name for name in data_classes if counts[name] > 1]:
        raise InputError(
            f"The teacher {path} has two classes called '{duplicates[0]}'. Rename one."
        )
    if 0 < len(data_classes) < len(teacher_classes):
        logger.info(
            f"The teacher {path} knows {len(teacher_classes)} classes, of which "
            f"{len(data_classes)} are used."
        )
