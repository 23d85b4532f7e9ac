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
LARGE = 30_000_000  # pixels; such images are decoded one at a time, whatever the threads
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
    """Returns a file, its bytes or its pixels ([H,W] or [H,W,C], 0..255) as uint8 `shape`."""
    height, width, channels = shape
    if isinstance(source, np.ndarray):
        pixels = as_pixels(source[None], "The image array")[0]
        image = _flatten(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
    else:
        image, _ = decode(source, at_least=2 * max(height, width))
    image = image.convert("L" if channels == 1 else "RGB")
    # Pillow widens the filter when it shrinks, so this is antialiased.
    scale = ImageOps.fit if resize == "crop" else Image.Image.resize
    return np.array(scale(image, (width, height), Image.Resampling.BILINEAR)).reshape(shape)


def decode(source: Path | bytes, at_least: int) -> tuple[Image.Image, tuple[int, int]]:
    """The image as a viewer shows it, in mode L or RGB, and its full (height, width).

    A large JPEG is decoded at a fraction of its size, down to sides of `at_least` pixels.
    """
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        with Image.open(file, formats=FORMATS) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (at_least, at_least))
            with _large_image if image.width * image.height > LARGE else nullcontext():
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
    """Check that `images` is [n,H,W] or [n,H,W,C] in 0..255, and return it as uint8 [n,H,W,C]."""
    images = with_channels(images, name)
    if images.dtype != np.uint8 and not (
        images.dtype.kind in "iu" and images.min(initial=0) >= 0 and images.max(initial=0) <= 255
    ):
        raise InputError(
            f"{name} holds {images.dtype} values. Scale them to 0..255 and convert them to uint8."
        )
    return images.astype(np.uint8, copy=False)


def with_channels(images: np.ndarray, name: str) -> np.ndarray:
    """Check the shape of `images`, [n,H,W] or [n,H,W,C], and return a view [n,H,W,C]."""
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
    """Whether the colour channels of [..., C] are all equal."""
    return pixels.shape[-1] == 1 or bool((pixels[..., 1:3] == pixels[..., :1]).all())


def _orientation(image: Image.Image) -> int:
    """0 if it is upright, or if its EXIF is damaged, which viewers pass over too."""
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
    """None if the profile is sRGB already, or is broken, which viewers pass over too."""
    try:
        embedded = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(embedded).startswith("sRGB"):
            return None
        target = "RGB" if mode == "CMYK" else mode
        return ImageCms.buildTransform(embedded, ImageCms.createProfile("sRGB"), mode, target)
    except (OSError, ImageCms.PyCMSError):
        return None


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
