"""MobileNetV3 with timm's names and weights: Howard et al. 2019, "Searching for MobileNetV3"."""

from dataclasses import replace

from dml.nets import applications
from dml.nets.base import FineTuning, Net
from dml.nets.hub.files import Tensors
from dml.nets.hub.timm import Layers, TimmWeights, kernel_of, norm_of

# The frozen stages take half of a step's time on a CPU. In a short run they also forget more than
# they learn.
FINE_TUNING = FineTuning(
    learning_rate=3e-3,
    short_run_rate=1.5e-3,
    frozen_stages={
        "stem": ("conv/*", "conv_bn/*"),
        "first four blocks": ("expanded_conv_[a-z]*", "expanded_conv_[1-3]_*"),
        "depthwise kernels": ("expanded_conv_[4-9]_depthwise/*", "expanded_conv_1?_depthwise/*"),
    },
)


def _copy(layers: Layers, tensors: Tensors) -> None:
    def copy(name: str, conv: str, norm: str) -> None:
        kernel = kernel_of(tensors, conv)
        layers[name].set_weights([kernel.swapaxes(2, 3) if "depthwise" in name else kernel])
        layers[f"{name}_bn"].set_weights(norm_of(tensors, norm))

    copy("conv", "conv_stem", "bn1")
    *blocks, last = sorted({key[: len("blocks.0.0")] for key in tensors if "blocks" in key})
    for index, block in enumerate(blocks):
        name = f"expanded_conv_{index}" if index else "expanded_conv"
        parts = {"expand": "conv_pw", "depthwise": "conv_dw", "project": "conv_pwl"}
        if not index:
            parts = {"depthwise": "conv_dw", "project": "conv_pw"}
        for number, (part, conv) in enumerate(parts.items(), 1):
            copy(f"{name}_{part}", f"{block}.{conv}", f"{block}.bn{number}")
        for part, conv in (("conv", "se.conv_reduce"), ("conv_1", "se.conv_expand")):
            if layer := layers.get(f"{name}_squeeze_excite_{part}"):
                conv = f"{block}.{conv}"
                layer.set_weights([kernel_of(tensors, conv), tensors[f"{conv}.bias"]])
    copy("conv_1", f"{last}.conv", f"{last}.bn1")


def _for_timm(net: Net, name: str, tag: str, widths: tuple[int, ...]) -> Net:
    """Returns Keras's net, laid out for the weights `timm/NAME_WIDTH.TAG`."""
    assert isinstance(net.builder, applications.Application)
    models = {width: f"{name}_{width:03}" for width in widths}
    weights = {
        width: TimmWeights(
            source=f"hf://timm/{model}.{tag}", architectures=(model,), stem="conv_stem", copy=_copy
        )
        for width, model in models.items()
    }
    return replace(
        net,
        base_name=name,
        summary=f"{net.builder.function}, for timm's weights",
        builder=replace(net.builder, as_pytorch=True),
        weights=weights,
        fine_tuning=FINE_TUNING,
        int8="ruined",
    )


SMALL = _for_timm(applications.MOBILENET_V3_SMALL, "mobilenetv3_small", "lamb_in1k", (50, 75, 100))
LARGE = _for_timm(applications.MOBILENET_V3_LARGE, "mobilenetv3_large", "ra_in1k", (100,))
# Only the large one is enough better than the minimalistic net to be worth a hybrid file.
NETS = (SMALL, replace(LARGE, student_for="photos"))
