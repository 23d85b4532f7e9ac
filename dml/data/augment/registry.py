"""Every augmentation operation by its recipe key, and the presets that combine them."""

from dml.data.augment.affine import Rotate, Scale, Shear
from dml.data.augment.base import Operation
from dml.data.augment.crop import RandomResizedCrop
from dml.data.augment.cutmix import CutMix
from dml.data.augment.erase import Erase
from dml.data.augment.flip import Flip
from dml.data.augment.jitter import ColourJitter
from dml.data.augment.mixup import Mixup
from dml.data.augment.shift import Shift
from dml.data.augment.trivial import TrivialAugment

# Operations are applied in this order. The crop is always first, and mixing is always last.
OPERATIONS: dict[str, type[Operation]] = {
    "crop": RandomResizedCrop,
    "shift": Shift,
    "flip": Flip,
    "rotate": Rotate,
    "scale": Scale,
    "shear": Shear,
    "jitter": ColourJitter,
    "trivial_augment": TrivialAugment,
    "erase": Erase,
    "mixup": Mixup,
    "cutmix": CutMix,
}

PRESETS: dict[str, dict[str, float]] = {
    "none": {},
    "shift": {"shift": 0.07},
    "photo": {"shift": 0.125, "flip": True},
    "natural": {"crop": 0.35, "flip": True, "jitter": 0.2},
    "strong": {
        "shift": 0.125,
        "flip": True,
        "rotate": 15,
        "scale": 0.15,
        "shear": 10,
        "erase": 0.25,
        "mixup": 0.2,
    },
}
