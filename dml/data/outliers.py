"""Synthetic images that are of no class, which show a model what is unfamiliar.

A user has no photos of everything else. Dead leaves, which are random shapes that hide each other,
have many of the statistics of such photos (Baradad et al. 2021, "Learning to See by Looking at
Noise"). Training images that have lost their shapes or their detail are nearer misses.
"""

import cv2
import numpy as np

Generator = np.random.Generator
MILD_IMAGES = 8


def synthesise(images: np.ndarray, count: int) -> np.ndarray:
    """Returns `count` outliers of every kind in turn, given uint8 training images [n, h, w, c]."""
    random, kinds = np.random.default_rng(0), (_dead_leaves, _heap, _warped, _smoothed)
    sources = images[random.integers(len(images), size=count)]
    return np.stack([kinds[n % len(kinds)](image, random) for n, image in enumerate(sources)])


def mild(images: np.ndarray) -> np.ndarray:
    """Returns a few outliers that have less contrast than the images, and so no extremes."""
    random = np.random.default_rng(0)
    return np.stack([_smoothed(image, random) for image in random.choice(images, MILD_IMAGES)])


def _smoothed(image: np.ndarray, random: Generator) -> np.ndarray:
    """Returns an image without its detail, and now and then a blank one."""
    if random.random() < 0.1:
        return _photographed(np.full(image.shape, _colour(image, random)), random)
    side = max(round(_side(image) * random.uniform(0.05, 0.15)), 2)
    shape = cv2.getStructuringElement(int(random.integers(3)), (side, side))
    operation = int(random.choice([cv2.MORPH_OPEN, cv2.MORPH_CLOSE, cv2.MORPH_DILATE]))
    flat = cv2.morphologyEx(cv2.medianBlur(image, side | 1), operation, shape)
    return _photographed(flat.reshape(image.shape), random)


def _warped(image: np.ndarray, random: Generator) -> np.ndarray:
    """Keeps an image's colours, and folds its shapes."""
    knots = random.integers(3, 10)
    places = (random.random((knots, knots, 2)) * image.shape[1::-1]).astype(np.float32)
    field = cv2.resize(places, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    warped = cv2.remap(image, field, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return warped.reshape(image.shape)


def _dead_leaves(image: np.ndarray, random: Generator) -> np.ndarray:
    """Draws ellipses, boxes, lines and letters from a small palette, the largest first."""
    canvas = np.full(image.shape, _colour(image, random), np.uint8)
    palette = np.array([_colour(image, random) for _ in range(random.integers(2, 12))])
    shares, tilt = random.dirichlet([0.5] * 4), random.uniform(-30, 30)
    least, count = _side(image) * random.uniform(0.02, 0.15), random.integers(10, 120)
    radii = least * np.sort(random.uniform(0.01, 1, count)) ** -0.45
    colours = (random.choice(palette, count) * random.uniform(0.6, 1.2, (count, 1))).clip(0, 255)
    places = (random.random((count, 2, 2)) * image.shape[1::-1]).astype(int)
    leaves = (random.choice(4, count, p=shares), radii, colours, places)
    for kind, radius, colour, (start, end) in zip(*(x.tolist() for x in leaves), strict=True):
        sides, thickness = (2 * radius, radius * random.uniform(0.5, 2.5)), int(radius / 8) + 1
        match kind:
            case 0:
                cv2.ellipse(canvas, (start, sides, random.uniform(0, 180)), colour, -1, cv2.LINE_AA)
            case 1:
                corners = cv2.boxPoints((start, sides, tilt)).astype(np.int32)
                cv2.fillConvexPoly(canvas, corners, colour, cv2.LINE_AA)
            case 2:
                cv2.line(canvas, start, end, colour, thickness, cv2.LINE_AA)
            case _:
                text, font = "".join(map(chr, random.integers(48, 123, 5))), int(random.integers(5))
                cv2.putText(canvas, text, start, font, radius / 25, colour, thickness, cv2.LINE_AA)
    return _photographed(canvas, random)


def _heap(image: np.ndarray, random: Generator) -> np.ndarray:
    """Lays shaded solids of one size over dead leaves, which alone are all flat."""
    canvas = _dead_leaves(image, random).astype(np.float32)
    palette = [_colour(image, random) for _ in range(random.integers(1, 4))]
    size, roundness = random.uniform(0.06, 0.3), random.uniform(0.3, 1)
    radius = size * _side(image)
    for _ in range(int(random.uniform(0.05, 0.6) / size**2) + 1):
        y, x = (int(random.integers(side)) for side in image.shape[:2])
        top, left = max(y - int(radius), 0), max(x - int(radius), 0)
        box = canvas[top : y + int(radius) + 1, left : x + int(radius) + 1]
        rows, columns = (np.arange(side, dtype=np.float32) for side in box.shape[:2])
        turn = complex(np.exp(1j * random.uniform(0, np.pi)))
        offsets = (columns + left - x + 1j * (rows[:, None] + top - y)) * (turn / radius)
        depth = 1 - offsets.real**2 - (offsets.imag / roundness) ** 2
        inside, colour = depth[depth > 0, None], palette[random.integers(len(palette))]
        box[depth > 0] = colour * (0.35 + 0.8 * inside**0.5) + 60 * inside**12
    return _photographed(canvas, random)


def _photographed(canvas: np.ndarray, random: Generator) -> np.ndarray:
    """Adds a camera's blur and noise, and uneven light."""
    corners = random.uniform(0.6, 1.2, (4, 4)).astype(np.float32)
    light = cv2.resize(corners, canvas.shape[1::-1], interpolation=cv2.INTER_CUBIC)[..., None]
    blurred = cv2.GaussianBlur(canvas.astype(np.float32), (0, 0), random.uniform(0.3, 1.2))
    noise = random.uniform(0, 6) * random.standard_normal(canvas.shape, np.float32)
    return (blurred.reshape(canvas.shape) * light + noise).clip(0, 255).astype(np.uint8)


def _colour(image: np.ndarray, random: Generator) -> np.ndarray:
    """Returns a value for each channel, anywhere between a grey and a full colour."""
    saturation, grey = random.random(2)
    return 255 * (saturation * random.random(size=image.shape[2:]) + (1 - saturation) * grey)


def _side(image: np.ndarray) -> float:
    return (image.shape[0] * image.shape[1]) ** 0.5
