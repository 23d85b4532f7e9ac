"""Renders the HTML pages. Each is one file, with its pictures inside."""

import base64
import io
import re
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from dml.config import Background
from dml.config.quantities import size_text
from dml.data.cache.folder import cache_root
from dml.data.images.pixel_range import PixelRange
from dml.data.images.preprocessing import ImageSource, open_image
from dml.report.numbers import gain_text, percent, verdict
from dml.system.paths import escaped

PICTURE_SIDE = 200


def render(template: str, **values: Any) -> bytes:
    """Returns a page. Every value is escaped, so users' names stay text."""
    loader = jinja2.PackageLoader("dml.report", ".")
    templates = jinja2.Environment(loader=loader, autoescape=True)
    templates.filters |= {"percent": percent, "gain": gain_text, "verdict": verdict}
    templates.filters |= {"size": size_text, "commas": "{:,}".format, "relative": _relative}
    return escaped(templates.get_template(template).render(**values)).encode()


def picture(
    source: ImageSource,
    pixel_range: PixelRange | None,
    background: Background = "white",
    side: int = PICTURE_SIDE,
) -> str:
    """Returns a small copy of a whole, upright image as a data URI. Tiny ones stay exact."""
    image = open_image(source, side, pixel_range, background)
    kind = "png" if max(image.size) <= PICTURE_SIDE / 3 else "jpeg"
    image.thumbnail((side, side))
    return as_data_uri(image, kind)


def as_data_uri(image: Image.Image, kind: str) -> str:
    """Returns an image as a `png` or `jpeg` file in a data URI."""
    image.save(buffer := io.BytesIO(), kind)
    return data_uri(buffer.getvalue(), f"image/{kind}")


def data_uri(content: bytes, media_type: str) -> str:
    """Returns a file as text that can be the `src` of an image in a page."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _relative(text: str) -> str:
    """Shortens the path in a text to one from the current folder, or from its archive."""
    text = re.sub(rf"(^| ){re.escape(str(cache_root()))}/\w+[^/]*/[0-9a-f]{{32}}/", r"\1", text)
    return re.sub(f"(^| ){re.escape(str(Path.cwd()))}/", r"\1", text)
