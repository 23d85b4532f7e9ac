"""The one way in which an image is prepared, for training, evaluation and prediction alike."""

import io
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from dml.errors import InputError

Shape = tuple[int, int, int]  # height, width, channels

# Listed, because some of Pillow's other decoders start outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")


def load_image(source: Path | bytes | np.ndarray, shape: Shape) -> np.ndarray:
    """A file, its bytes or its pixels ([H,W] or [H,W,C], 0..255) as uint8 `shape`."""
    height, width, channels = shape
    if isinstance(source, np.ndarray):
        pixels = as_pixels(source[None], "The image array")[0]
        image = _flatten(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
    else:
        image, _ = decode(source, at_least=2 * max(height, width))
    image = image.convert("L" if channels == 1 else "RGB")
    # Pillow widens the filter when it shrinks, so this is antialiased.
    return np.array(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(shape)


def decode(source: Path | bytes, at_least: int) -> tuple[Image.Image, tuple[int, int]]:
    """The image as a viewer shows it, in mode L or RGB, and its full (height, width).

    A large JPEG is decoded at a fraction of its size, down to sides of `at_least` pixels.
    """
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        with Image.open(file, formats=FORMATS) as image:
            width, height = image.size
            image.draft(None, (at_least, at_least))
            image.load()
            if image.format == "TIFF":  # its decoder has already turned it
                width, height = image.size
            elif image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                width, height = height, width
            return _flatten(ImageOps.exif_transpose(image)), (height, width)
    except Exception as error:  # decoders raise nearly every type on damaged files
        name = "the given bytes" if isinstance(source, bytes) else source
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        if isinstance(error, UnidentifiedImageError):
            reason = "it is not a JPEG, PNG, BMP, GIF, WebP, TIFF or PGM file"
        raise InputError(f"Cannot read {name} as an image: {reason}.") from error


def as_pixels(images: np.ndarray, name: str) -> np.ndarray:
    """Check that `images` is [n,H,W] or [n,H,W,C] in 0..255, and return it as uint8 [n,H,W,C]."""
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[3] not in (1, 3, 4) or 0 in images.shape[1:]:
        raise InputError(
            f"{name} has images of shape {images.shape[1:]}. Reshape or transpose them to "
            "[height, width] or [height, width, channels], with 1, 3 or 4 channels."
        )
    if images.dtype != np.uint8 and not (
        images.dtype.kind in "iu" and images.min(initial=0) >= 0 and images.max(initial=0) <= 255
    ):
        raise InputError(
            f"{name} holds {images.dtype} values. Scale them to 0..255 and convert them to uint8."
        )
    return images.astype(np.uint8, copy=False)


def is_grey(pixels: np.ndarray) -> bool:
    """Whether the colour channels of [..., C] are all equal."""
    return pixels.shape[-1] == 1 or bool((pixels[..., 1:3] == pixels[..., :1]).all())


def _flatten(image: Image.Image) -> Image.Image:
    """Any mode as L or RGB, with white behind what is transparent."""
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 16-bit image white.
        values = np.asarray(image, np.float32)
        top = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        return Image.fromarray(np.rint(values * (255 / top)).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB")
