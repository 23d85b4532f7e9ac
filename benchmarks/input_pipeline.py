"""Measures the host's CPU time for training batches, beside tf.data and PyTorch's DataLoader.

    python -m benchmarks.input_pipeline PHOTOS [--side 224] [--rounds 3] [--only NAME,...]

PHOTOS has a folder of JPEG files for each class. Every measurement is a new process, and the
contenders take turns. The time is that of all threads, and leaves out imports. A first epoch of
dml starts from an empty cache. It is timed by itself, and with all that comes before it: checking
the files, searching for copies and trying the augmentations. The last table repeats the
default preset on ten times the files, which are copies that differ in a trailing byte.
"""

import argparse
import importlib.util
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from dml import config, data
from dml.system import hardware
from dml.system.backend import tf
from dml.training import devices

BATCH_SIZE = 64
PRESETS = ("none", "shift", "photo", "natural", "strong")
OTHERS = ("tf.data", "tf.data antialiased", "DataLoader")

Epoch = Callable[[], Iterable[Any]]  # yields the images of each batch of one more epoch


def dml_epochs(photos: Path, side: int, preset: str) -> Epoch:
    spec = config.Data(source=str(photos), image_size=side, augment=preset, validation=0.01)
    batches = data.Batches(data.prepare(spec, 0, False), BATCH_SIZE, 0)
    firsts = itertools.count(step=batches.steps_per_epoch)

    def epoch() -> Iterable[Any]:
        steps = range(first := next(firsts), first + batches.steps_per_epoch)
        return (batch.images for batch in data.prefetched(batches.at, steps, hardware.cores()))

    return epoch


def tf_data_epochs(photos: Path, side: int, antialias: bool) -> Epoch:
    """Decodes only a random crop of each file, scales it and flips it."""

    def load(path: Any) -> Any:
        content = tf.io.read_file(path)
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(content),
            tf.zeros((1, 0, 4)),
            area_range=(0.35, 1),
            use_image_if_no_bounding_boxes=True,
        )
        crop = tf.io.decode_and_crop_jpeg(content, tf.concat([start[:2], size[:2]], 0), 3)
        image = tf.image.resize(crop, (side, side), antialias=antialias)
        return tf.cast(tf.image.random_flip_left_right(image), tf.uint8)

    paths = tf.data.Dataset.from_tensor_slices([str(path) for path in photos.glob("*/*.jpg")])
    images = paths.shuffle(len(paths)).map(load, tf.data.AUTOTUNE).batch(BATCH_SIZE)
    return lambda: images.prefetch(tf.data.AUTOTUNE)


def data_loader_epochs(photos: Path, side: int) -> Epoch:
    """The same with Pillow, as torchvision does it. One process is its least CPU time."""
    import numpy as np
    from PIL import Image
    from torch.utils.data import DataLoader, Dataset

    paths, random = list(photos.glob("*/*.jpg")), np.random.default_rng(0)

    class Crops(Dataset):
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, index: int) -> np.ndarray:
            image = Image.open(paths[index]).convert("RGB")
            length = min(image.size) * random.uniform(0.35, 1) ** 0.5
            left, top = random.random(2) * (np.array(image.size) - length)
            box = left, top, left + length, top + length
            image = image.resize((side, side), Image.Resampling.BILINEAR, box)
            if random.random() < 0.5:
                image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            return np.array(image)

    return lambda: DataLoader(Crops(), BATCH_SIZE, shuffle=True)


def measure(name: str, photos: Path, side: int) -> dict[str, float]:
    """Returns this process's speeds in images a second, and its peak memory."""
    checks = 0.0
    if name in PRESETS:
        devices.tune_cpu(hardware.cores())  # the allocator's settings, as in training
        began = time.process_time()
        epoch = dml_epochs(photos, side, name)
        checks = time.process_time() - began
    elif name == "DataLoader":
        epoch = data_loader_epochs(photos, side)
    else:
        epoch = tf_data_epochs(photos, side, "antialiased" in name)
    speeds = []
    for _ in range(3 if name in PRESETS else 2):  # an epoch leaves out a few images
        cpu, wall = time.process_time(), time.perf_counter()
        count = sum(len(images) for images in epoch())
        speeds.append((count / (time.process_time() - cpu), count / (time.perf_counter() - wall)))
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    (first, _), (later, wall) = speeds[0], speeds[-1]
    with_checks = count / (count / first + checks)
    return {"first": first, "with checks": with_checks, "later": later, "wall": wall, "peak": peak}


def in_new_process(name: str, photos: Path, side: int) -> dict[str, float]:
    command = [sys.executable, "-m", __spec__.name, str(photos), f"--side={side}", f"--one={name}"]
    with tempfile.TemporaryDirectory() as cache:
        output = subprocess.check_output(command, env=os.environ | {"DML_CACHE": cache})
    return json.loads(output)


def print_table(results: dict[str, list[dict[str, float]]]) -> None:
    print("\n| | First epoch, images/CPU-s | With checks | Later | Later, images/s | Peak MB |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, rounds in results.items():
        medians = (statistics.median(result[key] for result in rounds) for key in rounds[0])
        print(f"| {name} | {' | '.join(f'{median:,.0f}' for median in medians)} |")


def ten_times(photos: Path, folder: Path) -> Path:
    for path in photos.glob("*/*.jpg"):
        (folder / path.parent.name).mkdir(exist_ok=True)
        for copy in range(10):
            target = folder / path.parent.name / f"{copy}-{path.name}"
            target.write_bytes(path.read_bytes() + bytes([copy]))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", help="Some contenders, without the last table.")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps(measure(options.one, options.photos, options.side)))
        return
    names = options.only.split(",") if options.only else [*PRESETS, *OTHERS]
    if "DataLoader" in names and not importlib.util.find_spec("torch"):
        print("PyTorch is not installed, so the DataLoader is left out.")
        names.remove("DataLoader")
    results: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    for _ in range(options.rounds):
        for name in names:
            results[name].append(in_new_process(name, options.photos, options.side))
    print_table(results)
    if not options.only:
        with tempfile.TemporaryDirectory() as folder:
            larger = in_new_process(
                "natural", ten_times(options.photos, Path(folder)), options.side
            )
        print_table({"natural": results["natural"], "ten times the files": [larger]})


if __name__ == "__main__":
    main()
