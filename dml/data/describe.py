"""What a source holds, for people to check before they train on it."""

import hashlib
import textwrap
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dml.data.images import load_image
from dml.data.layouts import locate, market
from dml.data.subset import Subset, Subsets
from dml.errors import InputError

SHEET_CLASSES, SHEET_IMAGES, TILE, CAPTION = 50, 12, 64, 140


def describe_dataset(source: str, sheet: Path | None = None) -> dict[str, Any]:
    """The splits as they are stored, before any are held out."""
    if sheet and not (sheet.suffix.lower() in (".png", ".jpg", ".jpeg") and sheet.parent.is_dir()):
        raise InputError(f"Cannot write {sheet}. Name a .png or .jpg file in a folder that exists.")
    source, layout = locate(source)
    found = layout.read(source)
    parts: Subsets = {s: found[s] for s in ("train", "validation", "test") if s in found}
    for split in (market.QUERY, market.GALLERY):
        if market.has(Path(source), market.TRAIN) and market.has(Path(source), split):
            parts[split] = market.stored(Path(source), split)
    if sheet:
        _draw(next(iter(parts.values()))).save(sheet)
    return {
        "source": source,
        "layout": layout.name,
        "splits": {split: _describe(part) for split, part in parts.items()},
        "identical": _identical(parts),
    }


def _describe(part: Subset) -> dict[str, Any]:
    sizes = part.reader.sizes()[part.rows]
    by_area = sizes[np.argsort(sizes.prod(axis=1), kind="stable")].tolist()
    return {
        "images": len(part),
        "classes": _counts(part),
        "sizes": {
            "smallest": by_area[0],
            "median": by_area[len(part) // 2],
            "largest": by_area[-1],
        },
        "grey": part.reader.grey(),
        "unreadable": [
            {"name": name, "reason": why.rpartition(" as an image: ")[2]}
            for name, why in part.skipped.items()
        ],
    }


def _counts(part: Subset) -> dict[str, int]:
    counts = Counter(part.names.tolist())
    numbers = all(name.removeprefix("-").isdecimal() for name in counts)
    return {name: counts[name] for name in sorted(counts, key=int if numbers else str)}


def _identical(parts: Subsets) -> list[dict[str, str]]:
    """The images of other splits that have the pixels of a training image."""
    if "train" not in parts or len(parts) == 1:
        return []
    train, others = parts["train"], {name: part for name, part in parts.items() if name != "train"}
    twins = {digest: row for row, digest in _hashes(train, others.values()).items()}
    return [
        {"split": split, "name": part.reader.name(row), "train": train.reader.name(twins[digest])}
        for split, part in others.items()
        for row, digest in _hashes(part, [train]).items()
        if digest in twins
    ]


def _hashes(part: Subset, others: Iterable[Subset]) -> dict[int, bytes]:
    """By row, of the full pixels of those images whose size is also found among `others`."""
    wanted = {tuple(size) for other in others for size in other.reader.sizes().tolist()}
    sizes = part.reader.sizes().tolist()
    rows = [row for row in part.rows.tolist() if tuple(sizes[row]) in wanted]

    def digest(row: int) -> bytes:
        height, width = sizes[row]
        pixels = load_image(part.reader.raw(row), (height, width, 3))
        return hashlib.sha256(repr(sizes[row]).encode() + pixels.tobytes()).digest()

    return {row: digest(row) for row in rows}


def _draw(part: Subset) -> Image.Image:
    """A contact sheet, with a row per class. Classes and images are taken from all through."""
    from matplotlib import get_data_path  # for its font: Pillow's own lacks accents

    font = ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 11)
    classes = _spread(list(_counts(part)), SHEET_CLASSES)
    pitch = TILE + 2
    sheet = Image.new("RGB", (CAPTION + SHEET_IMAGES * pitch, len(classes) * pitch), "#ddd")
    for y, name in enumerate(classes):
        caption = textwrap.fill(name, 18, max_lines=4, placeholder="…")
        ImageDraw.Draw(sheet).text((4, y * pitch + 4), caption, "black", font)
        for x, row in enumerate(_spread(part.rows[part.names == name].tolist(), SHEET_IMAGES)):
            tile = Image.fromarray(load_image(part.reader.raw(row), (TILE, TILE, 3)))
            sheet.paste(tile, (CAPTION + x * pitch, y * pitch))
    return sheet


def _spread(items: list[Any], most: int) -> list[Any]:
    count = min(most, len(items))
    return [items[n * len(items) // count] for n in range(count)]
