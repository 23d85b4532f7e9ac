"""The one way in which an image is prepared, for training, evaluation and prediction alike."""

import functools
import io
import threading
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from dml.config import Resize
from dml.errors import InputError

Shape = tuple[int, int, int]  # height, width, channels

# Listed, because some of Pillow's other decoders start outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
CHANNELS = (1, 3, 4)
MAX_PIXELS = 150_000_000
LARGE_PIXELS = 30_000_000  # larger images are decoded one at a time, whatever the threads
_large_image = threading.Lock()
_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns of sizes that MAX_PIXELS allows.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class Preprocessing:
    """How an image of any size becomes a model's input. A saved model's card stores it.

    Attributes:
        shape: The height, width and channels of the input.
        resize: `stretch` scales each side by itself. `crop` keeps the aspect ratio, and takes the
            largest centred part of the image that has the input's proportions.
    """

    shape: Shape
    resize: Resize = "stretch"

    def data_keys(self) -> dict[str, object]:
        """Returns the keys of a recipe's `data` block that prepare images in this way."""
        return {"image_size": self.shape[:2], "channels": self.shape[2], "resize": self.resize}

    def load(self, source: Path | bytes | np.ndarray) -> np.ndarray:
        """Returns a file, its bytes or its pixels as uint8 `shape`."""
        return load_image(source, self.shape, self.resize)


def load_image(
    source: Path | bytes | np.ndarray, shape: Shape, resize: Resize = "stretch"
) -> np.ndarray:
    """Prepares one image as a net's input.

    Args:
        source: A file, its bytes, or pixels [h, w] or [h, w, c] in 0..255.
        shape: The height, width and channels to return.
        resize: How to reach that size. `Preprocessing` describes the choices.

    Returns:
        The pixels, uint8 `shape`.
    """
    height, width, channels = shape
    image = open_image(source, at_least=2 * max(height, width))
    image = image.convert("L" if channels == 1 else "RGB")
    # Pillow widens the filter when it shrinks, so this is antialiased.
    scale = ImageOps.fit if resize == "crop" else Image.Image.resize
    return np.array(scale(image, (width, height), Image.Resampling.BILINEAR)).reshape(shape)


def open_image(source: Path | bytes | np.ndarray, at_least: int) -> Image.Image:
    """Returns a file, its bytes or its pixels in mode L or RGB. `decode` describes `at_least`."""
    if isinstance(source, np.ndarray):
        pixels = as_pixels(source[None], "The image array")[0]
        return _flatten(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
    image, _ = decode(source, at_least)
    return image


def decode(source: Path | bytes, at_least: int) -> tuple[Image.Image, tuple[int, int]]:
    """Decodes an image file as a viewer shows it: upright, in sRGB and without transparency.

    Args:
        source: The file, or its bytes.
        at_least: A large JPEG is decoded at a fraction of its size, with no side shorter than this.

    Returns:
        The image in mode L or RGB, and the height and width that it has at full size.

    Raises:
        InputError: The file is no image, is damaged or is too large.
    """
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        with Image.open(file, formats=FORMATS) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (at_least, at_least))
            with _large_image if image.width * image.height > LARGE_PIXELS else nullcontext():
                image.load()
                flat = _flatten(_in_srgb(image))
                if image.format == "TIFF":  # its decoder has already turned it
                    return flat, (image.height, image.width)
                if turn := _orientation(image):
                    flat = flat.transpose(_UPRIGHT[turn])
                return flat, (width, height) if turn > 4 else (height, width)
    except Exception as error:  # decoders raise nearly every type on damaged files
        name = "the given bytes" if isinstance(source, bytes) else source
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        if isinstance(error, UnidentifiedImageError):
            reason = "it is empty, or not a JPEG, PNG, BMP, GIF, WebP, TIFF or PGM file"
        if isinstance(error, Image.DecompressionBombError):
            reason = f"it is over the limit of {MAX_PIXELS:,} pixels, so scale it down"
        raise InputError(f"Cannot read {name} as an image: {reason}.") from error


def as_pixels(images: np.ndarray, name: str) -> np.ndarray:
    """Checks that `images` is [n, h, w] or [n, h, w, c] in 0..255. Returns uint8 [n, h, w, c]."""
    images = with_channels(images, name)
    if images.dtype != np.uint8 and not (
        images.dtype.kind in "iu" and images.min(initial=0) >= 0 and images.max(initial=0) <= 255
    ):
        raise InputError(
            f"{name} holds {images.dtype} values. Scale them to 0..255 and convert them to uint8."
        )
    return images.astype(np.uint8, copy=False)


def with_channels(images: np.ndarray, name: str) -> np.ndarray:
    """Checks that `images` is [n, h, w] or [n, h, w, c], and returns a view [n, h, w, c]."""
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[3] not in CHANNELS or 0 in images.shape[1:]:
        raise InputError(
            f"{name} has images of shape {images.shape[1:]}. Reshape or transpose them to "
            "[height, width] or [height, width, channels], with 1, 3 or 4 channels."
        )
    if images.shape[1] * images.shape[2] > MAX_PIXELS:
        raise InputError(f"{name} is over the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    return images


def is_grey(pixels: np.ndarray) -> bool:
    """Returns whether the colour channels of [..., c] are all equal."""
    return pixels.shape[-1] == 1 or bool((pixels[..., 1:3] == pixels[..., :1]).all())


def _orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation, or 0 if the image is upright or its EXIF is damaged."""
    with suppress(Exception):
        if (value := image.getexif()[ExifTags.Base.Orientation]) in _UPRIGHT:
            return value
    return 0


def _in_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if profile and image.mode in ("RGB", "RGBA", "CMYK"):
        transform = _transform(profile, image.mode)
        return transform.apply(image) if transform else image
    return image


@functools.lru_cache(16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Returns the conversion from a colour profile to sRGB, or None if it is sRGB or broken."""
    try:
        embedded = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(embedded).startswith("sRGB"):
            return None
        target = "RGB" if mode == "CMYK" else mode
        return ImageCms.buildTransform(embedded, ImageCms.createProfile("sRGB"), mode, target)
    except (OSError, ImageCms.PyCMSError):
        return None


def _flatten(image: Image.Image) -> Image.Image:
    """Converts any mode to L or RGB, with white behind what is transparent."""
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 16-bit image white.
        values = np.asarray(image, np.float32)
        top = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        return Image.fromarray(np.rint(values * (255 / top)).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB")
