"""Pretrained models from the Hugging Face hub, which are named `hf://OWNER/MODEL`.

One can be a net as it is, or give its weights to a built-in net, as `timm.py` describes.
"""

from dml.errors import InputError
from dml.nets.base import Net
from dml.nets.hub import convnet, files, transformer
from dml.nets.hub.files import PREFIX, Unavailable, digest, is_hub_name, provenance

__all__ = ["PREFIX", "Unavailable", "describe", "digest", "is_hub_name", "provenance"]

FROM_TIMM = '  net = timm.create_model("hf-hub:{0}@{1}", pretrained=True, num_classes=0)\n'
FROM_TRANSFORMERS = """\
  model = transformers.AutoModel.from_pretrained("{0}", revision="{1}")
  net = torch.nn.Sequential(getattr(model, "vision_model", model))
  net.forward = lambda images: net[0](images).pooler_output
"""
EXPORT = """\
  images = torch.zeros(2, 3, 224, 224)
  options = {"dynamic_shapes": [{0: "n"}], "external_data": False}
  torch.onnx.export(net.eval(), (images,), "teacher.onnx", **options)
Then give --teacher teacher.onnx --set teachers.0.outputs=embedding."""


def describe(name: str) -> Net:
    """Describes a backbone that always starts from the hub's weights. Only its config is read.

    Raises:
        InputError: The model cannot be had, or it is of a kind that cannot be built.
    """
    config = files.read_json(name)
    if config.get("model_type") in transformer.MODEL_TYPES:
        return transformer.describe(name)
    if "class_name" in config or config.get("architecture") in convnet.ARCHITECTURES:
        return convnet.describe(name)  # a preset of Keras, or one of timm's models
    kind = config.get("architecture") or config.get("model_type", "unknown")
    loading = FROM_TIMM if "architecture" in config else FROM_TRANSFORMERS
    repository, revision = files.parts_of(name)
    raise InputError(
        f"{name} is a '{kind}' model, which dml cannot build as it was trained. Name a DINOv2, a "
        "ViT or one of timm's ResNets, such as hf://facebook/dinov2-small. Or make it a teacher as "
        f"ONNX:\n{loading.format(repository, revision or 'main')}{EXPORT}"
    )
