"""Every net by name, and the families that pick one to suit the images."""

from dataclasses import dataclass

from dml.config import plugins
from dml.errors import unknown
from dml.nets import applications, hub
from dml.nets.base import Net
from dml.nets.inception import inception_v1, inception_v1_small
from dml.nets.mobilenet import mobilenet_v1, mobilenet_v1_small
from dml.nets.own import own
from dml.nets.resnet import resnet, wide_resnet
from dml.nets.sphereface import sphereface20

NETS: dict[str, Net] = {
    net.name: net
    for net in (
        *(resnet(depth) for depth in (8, 20, 32, 56, 110)),
        resnet(8, widen=4),
        resnet(32, widen=4),
        wide_resnet(16, 2),
        wide_resnet(40, 1),
        wide_resnet(40, 2),
        wide_resnet(28, 10),
        sphereface20(),
        inception_v1_small(),
        inception_v1(),
        mobilenet_v1_small(),
        mobilenet_v1(),
        applications.resnet50(),
        applications.inception_v3(),
        applications.mobilenet_v2(),
        applications.mobilenet_v3("Small"),
        applications.mobilenet_v3("Large"),
        *(applications.efficientnet(b) for b in range(4)),
    )
}


@dataclass(frozen=True)
class Family:
    """Nets of one kind, chosen by the images' longer side. `str` describes the choice."""

    up_to: dict[int, str]  # in rising order
    above: str

    def pick(self, size: tuple[int, int]) -> str:
        return next((net for side, net in self.up_to.items() if max(size) <= side), self.above)

    def __str__(self) -> str:
        steps = (f"{net} up to {side} pixels" for side, net in self.up_to.items())
        return f"{', '.join(steps)}, {self.above} above"


FAMILIES: dict[str, Family] = {
    "resnet": Family({16: "resnet8", 64: "resnet20"}, "resnet50"),
    "inception": Family({64: "inception_v1_small"}, "inception_v1"),
    "mobilenet": Family({64: "mobilenet_v1_small"}, "mobilenet_v1"),
}


def find(name: str, size: tuple[int, int]) -> Net:
    """The net for a name, a family or `module:function`, given the images' (height, width)."""
    if plugins.is_reference(name):
        return own(name)
    if name.startswith(hub.PREFIX):
        return hub.hub(name)
    key = name.lower()
    if key in FAMILIES:
        return NETS[FAMILIES[key].pick(size)]
    if key in NETS:
        return NETS[key]
    raise unknown("net", name, [*FAMILIES, *NETS])
