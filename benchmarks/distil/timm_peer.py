"""Fine-tunes the net of `dml distil` in plain PyTorch and timm, and prints its test accuracy.

    python timm_peer.py TRAIN TEST SECONDS

TRAIN and TEST are class folders or .npz files. The learning rate follows the clock or the epochs,
whichever run out first, and the clock counts from the start of the process. The test comes after
that time. The defaults were chosen on tuning images of flowers. It keeps timm's last wide layer,
which dml's student leaves out to fit 1 MB.
"""

import argparse
import math
import os
import time
from pathlib import Path

import numpy as np
import psutil
import timm
import torch
from PIL import Image
from torchvision.transforms import v2

NET = "tf_mobilenetv3_small_minimal_100.in1k"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train", type=Path)
parser.add_argument("test", type=Path)
parser.add_argument("seconds", type=float)
parser.add_argument("--side", type=int, default=224)
parser.add_argument("--rate", type=float, default=1e-3)
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--crop", type=float, default=0.3, help="the least area of a random crop")
parser.add_argument("--trivial-augment", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
deadline = psutil.Process().create_time() + arguments.seconds
torch.manual_seed(arguments.seed)
torch.set_num_threads(len(os.sched_getaffinity(0)))


def read(source: Path, split: str) -> tuple[list[Image.Image], list]:
    if source.is_file():
        pixels, names = (np.load(source)[f"{key}_{split}"] for key in "xy")
        return list(map(Image.fromarray, pixels)), names.ravel().tolist()
    files = sorted(source.glob("*/*"))
    return [Image.open(file).convert("RGB") for file in files], [file.parent.name for file in files]


def forward(images: list[Image.Image], transform: v2.Compose) -> torch.Tensor:
    pixels = torch.stack([v2.functional.pil_to_tensor(transform(image)) for image in images])
    inputs = pixels.contiguous(memory_format=torch.channels_last) / 127.5 - 1
    with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
        return model(inputs).float()


images, names = read(arguments.train, "train")
side, classes = arguments.side, sorted(set(names))
labels = torch.tensor(list(map(classes.index, names)))
changes = [v2.RandomResizedCrop(side, (arguments.crop, 1)), v2.RandomHorizontalFlip()]
augment = v2.Compose(changes + arguments.trivial_augment * [v2.TrivialAugmentWide()])
whole = v2.Compose([v2.Resize(side), v2.CenterCrop(side)])

model = timm.create_model(NET, pretrained=True, num_classes=len(classes))
torch.nn.init.zeros_(model.classifier.weight)
model.to(memory_format=torch.channels_last).train()
optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)

batch_size, began, step = min(32, len(images)), time.time(), 0
steps = arguments.epochs * len(images) / batch_size
while (done := max(step / steps, (time.time() - began) / (deadline - began))) < 1:
    for group in optimizer.param_groups:
        group["lr"] = arguments.rate * min(done / 0.1, (1 + math.cos(math.pi * done)) / 2)
    rows = torch.randperm(len(images))[:batch_size]
    logits = forward([images[row] for row in rows], augment)
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(logits, labels[rows], label_smoothing=0.1).backward()
    optimizer.step()
    step += 1

images, names = read(arguments.test, "test")
labels = torch.tensor(list(map(classes.index, names)))
model.eval()
with torch.no_grad():
    logits = torch.cat([forward(images[n : n + 64], whole) for n in range(0, len(images), 64)])
print(f"{step} steps: {(logits.argmax(1) == labels).float().mean():.4f}")
