"""Find a teacher's files and check its block, before TensorFlow is loaded."""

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

FOREIGN_KEYS = ("classes", "image_size", "normalise", "outputs")


def resolve(teacher: Teacher, classes: Sequence[str]) -> Teacher:
    """With an absolute path and, for a foreign model, its class names where they were given.

    It must know `classes`, which is empty if no student uses its logits.
    """
    if teacher.net:
        if teacher.net not in slim.NETS:
            raise unknown("TF-Slim net", teacher.net, slim.NETS)
        filled = slim.defaults(teacher.net) | teacher.model_dump(exclude_none=True)
        teacher = Teacher.parse(filled | {"path": slim.checkpoint(teacher.path)})
    elif slim.looks_like_checkpoint(teacher.path):
        raise InputError(
            f"{teacher.path} is a checkpoint, which does not say what net it is for. For TF-Slim, "
            "give its block in the recipe a net, such as 'net: slim/resnet_v1_50'."
        )
    else:
        teacher = teacher.model_copy(update={"path": absolute(teacher.path)})

    if card := own_card(teacher):
        if given := [key for key in FOREIGN_KEYS if getattr(teacher, key)]:
            raise InputError(
                f"{teacher.path} is from dml and knows its {given[0]}. Remove that key."
            )
        known = card.classes
    elif isinstance(teacher.classes, str):
        known = _read_classes(teacher.classes)
        teacher = teacher.model_copy(update={"classes": known})
    elif teacher.classes:
        known = teacher.classes
    else:
        return teacher
    _check_classes(teacher.path, known, classes)
    return teacher


def own_card(teacher: Teacher) -> Card | None:
    """None for a model from elsewhere."""
    if teacher.net:
        return None
    with locate(teacher.path)[0].local() as path:
        if formats.of(path) not in (formats.keras_file, formats.saved_model):
            raise InputError(f"{teacher.path} cannot teach. Name its run folder or Keras file.")
        return formats.of(path).read_card(path)


def digest(model: str, is_checkpoint: bool = False) -> str:
    """Follows the content of a model's files."""
    files: list[StoragePath] = slim.files(model) if is_checkpoint else locate(model)
    total = hashlib.sha256()
    for file in files:
        with file.local() as path:
            for part in sorted(p for p in [path, *path.rglob("*")] if p.is_file()):
                with part.open("rb") as content:
                    total.update(hashlib.file_digest(content, "sha256").digest())
    return total.hexdigest()[:32]


def _read_classes(file: str) -> list[str]:
    """One name a line, or TF-Slim's `0:name` lines."""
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


def _check_classes(path: str, known: Sequence[str], wanted: Sequence[str]) -> None:
    counts = Counter(known)
    if missing := [name for name in wanted if name not in counts]:
        raise InputError(
            f"The teacher {path} has other classes: it knows {format_list(known)}, but not "
            f"{format_list(missing)}. Classes are matched by name. "
            "Rename them, fine-tune it first, or "
            "use --transfer rkd, which needs no classes and so suits held-out identities."
        )
    if twice := [name for name in wanted if counts[name] > 1]:
        raise InputError(f"The teacher {path} has two classes called '{twice[0]}'. Rename one.")
    if 0 < len(wanted) < len(known):
        logger.info(
            f"The teacher {path} knows {len(known)} classes, of which {len(wanted)} are used."
        )
