"""LFW's `pairs.txt`: "folds n", then for each fold n lines "name i j" and n "name i other j"."""

import unicodedata
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from dml.data.files import subfolders, walk
from dml.data.scan import scan
from dml.errors import InputError, format_list
from dml.evaluation.identities import Identities, Pairs

FILE = "pairs.txt"

Photo = tuple[str, int]  # a name, and the number in Name/Name_0001.jpg


def recognises(path: Path) -> bool:
    """By its name, since other text files are lists of paths and labels."""
    return fnmatchcase(path.name.lower(), "*pairs*.txt") and path.is_file()


def read(file: Path) -> Identities:
    pairs, folds = _parse(file)
    photos = sorted({photo for pair in pairs for photo in pair})
    names = [name for name, _ in photos]
    root, folders = _folders(file, set(names))
    files = {
        (name, _composed(Path(path).stem)): path
        for name, folder in folders.items()
        for path in walk(folder)
    }
    paths = [files.get((name, f"{name}_{number:04}"), "") for name, number in photos]
    if missing := [photo for photo, path in zip(photos, paths, strict=True) if not path]:
        broken = len(pairs) - sum(map(set(missing).isdisjoint, pairs))
        listed = format_list([f"{name}/{name}_{number:04}" for name, number in missing])
        raise InputError(
            f"{broken:,} of {len(pairs):,} pairs in {file} name images that are not in {root}: "
            f"{listed}. Add them, since a score without those pairs is not comparable."
        )
    images = scan(root, paths, names)
    if lost := len(paths) - len(images):
        raise InputError(f"{lost:,} of the images that {file} names cannot be read. Replace them.")
    row = {photo: index for index, photo in enumerate(photos)}
    rows = np.array([[row[photo] for photo in pair] for pair in pairs])
    return Identities(str(file), images, pairs=Pairs(rows, folds))


def _parse(file: Path) -> tuple[list[tuple[Photo, Photo]], np.ndarray]:
    try:
        text = _composed(file.read_text("utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {file} as UTF-8 text: {error}.") from error
    lines = [(n, line.split()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
    header = lines.pop(0)[1] if lines else []
    if len(header) not in (1, 2) or not all(word.isdecimal() and int(word) for word in header):
        raise InputError(
            f"{file} must start with the number of folds and of genuine pairs in each, such as "
            f"'10 300', not {' '.join(header)!r:.60}."
        )
    folds, half = [1, *map(int, header)][-2:]  # pairsDevTest.txt has one fold, and does not say so
    if len(lines) != 2 * folds * half:
        raise InputError(
            f"{file} has {len(lines):,} pairs, but its first line promises {2 * folds * half:,}: "
            f"{folds} folds of {half} genuine and {half} impostor pairs."
        )
    pairs = []
    for index, (number, words) in enumerate(lines):
        genuine = index // half % 2 == 0
        full = [*words[:2], words[0], *words[2:]] if genuine else words
        if len(full) != 4 or not (full[1] + full[3]).isdecimal() or (full[0] == full[2]) != genuine:
            form = "a genuine pair, 'name i j'" if genuine else "two people, 'name i other j'"
            raise InputError(
                f"Line {number} of {file} must be {form}, not {' '.join(words)!r:.80}."
            )
        pairs.append(((full[0], int(full[1])), (full[2], int(full[3]))))
    return pairs, np.repeat(np.arange(folds), 2 * half)


def _folders(file: Path, names: set[str]) -> tuple[Path, dict[str, Path]]:
    """Where the people's folders are: beside the file, or in one folder that is, such as lfw/."""

    def people(root: Path) -> dict[str, Path]:
        return {name: f for f in subfolders(root) if (name := _composed(f.name)) in names}

    if beside := people(file.parent):
        return file.parent, beside
    below = {root: found for root in subfolders(file.parent) if (found := people(root))}
    if len(below) > 1:
        raise InputError(
            f"The images of {file} could be those in {format_list(list(below))}. "
            "Copy the file into the folder that you mean, and name the copy."
        )
    return next(iter(below.items()), (file.parent, {}))


def _composed(text: str) -> str:
    """macOS and Linux spell accents differently."""
    return unicodedata.normalize("NFC", text)
