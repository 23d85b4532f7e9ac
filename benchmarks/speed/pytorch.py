"""Times a plain PyTorch loop on the same nets: each forward and backward once, with fused Adam."""

import torch
from torch import nn
from torch.nn import functional

from benchmarks.speed import turns


def conv_norm(
    inputs: int, width: int, kernel: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, width, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(width)]


class Block(nn.Module):
    """A basic residual block, which halves the resolution where it doubles the width."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.path = nn.Sequential(*conv_norm(inputs, width, 3, stride), nn.ReLU(True))
        self.path.extend(conv_norm(width, width, 3))
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.extend(conv_norm(inputs, width, 1, stride))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.path(x).add_(self.shortcut(x)).relu_()


def resnet20() -> tuple[list[nn.Module], int]:
    widths = [16] * 3 + [32] * 3 + [64] * 3
    return [*conv_norm(3, 16, 3), nn.ReLU(True), *map(Block, [16, *widths], widths)], 64


def mobilenet_v1_small() -> tuple[list[nn.Module], int]:
    layers, inputs = [*conv_norm(3, 32, 3), nn.ReLU6(True)], 32
    for width in [64, *[128] * 2, *[256] * 2, *[512] * 6, *[1024] * 2]:
        stride = 2 if width > max(inputs, 64) else 1
        layers += [*conv_norm(inputs, inputs, 3, stride, groups=inputs), nn.ReLU6(True)]
        layers += [*conv_norm(inputs, width, 1), nn.ReLU6(True)]
        inputs = width
    return layers, inputs


def build(name: str) -> nn.Module:
    layers, width = {"resnet20": resnet20, "mobilenet_v1_small": mobilenet_v1_small}[name]()
    top = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, turns.CLASSES)]
    return nn.Sequential(*layers, *top)


def stepper(layout: torch.memory_format):
    """Returns a function that gives every peer one update, with tensors in this memory layout."""
    pixels, labels = map(torch.from_numpy, turns.batch())
    images = (pixels.permute(0, 3, 1, 2) / 127.5 - 1).contiguous(memory_format=layout)
    models = [build(name).to(memory_format=layout) for name in turns.nets()]
    optimizers = [torch.optim.Adam(m.parameters(), weight_decay=4e-5, fused=True) for m in models]

    def step() -> None:
        logits = [model(images) for model in models]
        targets = [peer_logits.detach().softmax(1) for peer_logits in logits]
        for index, (student, optimizer) in enumerate(zip(logits, optimizers, strict=True)):
            logs, others = student.log_softmax(1), targets[:index] + targets[index + 1 :]
            mutual = sum(functional.kl_div(logs, other, reduction="batchmean") for other in others)
            loss = functional.cross_entropy(student, labels, label_smoothing=0.1)
            loss = loss + mutual / len(others)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    return step


turns.serve(stepper(torch.contiguous_format), stepper(torch.channels_last))
