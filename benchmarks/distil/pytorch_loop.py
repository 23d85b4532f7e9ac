"""Distils as `settings.py` does, in plain PyTorch, with the teacher run on every batch.

    python pytorch_loop.py DATA UNLABELLED STEPS

The student, its frozen parts, the augmentation, the losses and the optimizer are dml's. It prints
the test accuracy.
"""

import functools
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional
from torchvision.transforms import v2
from transformers import AutoModel

SIDE, TEACHER_SIDE, HALF_BATCH = 128, 140, 32
data, unlabelled, steps = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
classes = sorted(folder.name for folder in (data / "train").iterdir())
torch.manual_seed(0)

normalise = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
as_tensor = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalise]
whole = v2.Compose([v2.Resize(SIDE), v2.CenterCrop(SIDE), *as_tensor])
changes = [v2.RandomHorizontalFlip(), v2.ColorJitter(0.2, 0.2, 0.2), v2.TrivialAugmentWide()]
augment = v2.Compose([v2.RandomResizedCrop(SIDE, (0.2, 1), (1, 1)), *changes, *as_tensor])


@functools.cache
def decoded(file: Path) -> Image.Image:
    return Image.open(file).convert("RGB")


def images_of(files: list[Path], transform: v2.Compose) -> torch.Tensor:
    images = torch.stack([transform(decoded(file)) for file in files])
    return images.contiguous(memory_format=torch.channels_last)


def labels_of(files: list[Path]) -> torch.Tensor:
    return torch.tensor([classes.index(file.parent.name) for file in files])


def in_batches(files: list[Path]) -> list[list[Path]]:
    return [files[start : start + 64] for start in range(0, len(files), 64)]


@torch.no_grad()
def embed(images: torch.Tensor) -> torch.Tensor:
    smaller = functional.interpolate(images, TEACHER_SIDE, mode="bilinear", antialias=True)
    tokens = teacher(smaller).last_hidden_state
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


def standardised(rows: torch.Tensor) -> torch.Tensor:
    rows = rows - rows.mean(0)
    return rows / rows.square().mean().sqrt()


train, test = (sorted(data.glob(f"{split}/*/*")) for split in ("train", "test"))
train = [file for index, file in enumerate(train) if index % 10]  # dml validates on a tenth
more = sorted(file for file in unlabelled.rglob("*") if file.is_file())
teacher = AutoModel.from_pretrained("facebook/dinov2-small").eval()
features = torch.cat([embed(images_of(files, whole)) for files in in_batches(train)])
head = LogisticRegression(C=0.1, max_iter=500).fit(features, labels_of(train))
kernel, bias = torch.tensor(head.coef_).float(), torch.tensor(head.intercept_).float()

model = timm.create_model("mobilenetv3_small_075.lamb_in1k", pretrained=True)
frozen = nn.Sequential(model.conv_stem, model.bn1, *model.blocks[:2], model.blocks[2][0])
trained = nn.Sequential(model.blocks[2][1:], *model.blocks[3:], model.global_pool, nn.Flatten())
model.to(memory_format=torch.channels_last)
frozen.eval().requires_grad_(False)
for name, weight in trained.named_parameters():
    weight.requires_grad_("conv_dw" not in name)
classifier = nn.Linear(model.num_features, len(classes))
projection = nn.Linear(model.num_features, features.shape[1], bias=False)
nn.init.zeros_(projection.weight)
weights = [w for part in (trained, classifier, projection) for w in part.parameters()]
kernels, others = [w for w in weights if w.ndim > 1], [w for w in weights if w.ndim == 1]
groups = [{"params": kernels, "weight_decay": 0.05}, {"params": others, "weight_decay": 0}]
optimizer = torch.optim.AdamW(groups, fused=True)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, steps, pct_start=0.1)

for _ in range(steps):
    drawn = [[files[i] for i in torch.randperm(len(files))[:HALF_BATCH]] for files in (train, more)]
    images = images_of(drawn[0] + drawn[1], augment)
    target, embedding = embed(images), trained(frozen(images))
    logits, soft = classifier(embedding), (functional.linear(target, kernel, bias) / 2).softmax(1)
    loss = functional.cross_entropy(logits[:HALF_BATCH], labels_of(drawn[0]), label_smoothing=0.1)
    loss += 2 * 2**2 * functional.kl_div((logits / 2).log_softmax(1), soft, reduction="batchmean")
    loss += 4 * functional.mse_loss(projection(standardised(embedding)), standardised(target))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()

student = nn.Sequential(frozen, trained, classifier).eval()
with torch.no_grad():
    logits = torch.cat([student(images_of(files, whole)) for files in in_batches(test)])
print((logits.argmax(1) == labels_of(test)).float().mean().item())
