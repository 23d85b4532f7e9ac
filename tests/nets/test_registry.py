"""Names and families."""

import subprocess
import sys

import pytest

from dml.errors import InputError
from dml.nets import FAMILIES, NETS, find


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        ("resnet", (16, 16), "resnet8"),
        ("resnet", (8, 17), "resnet20"),
        ("resnet", (64, 64), "resnet20"),
        ("resnet", (128, 64), "resnet50"),
        ("Inception", (8, 8), "inception_v1_small"),
        ("inception", (65, 65), "inception_v1"),
        ("mobilenet", (32, 32), "mobilenet_v1_small"),
        ("mobilenet", (224, 224), "mobilenet_v1"),
        ("ResNet110", (224, 224), "resnet110"),
    ],
)
def test_find(name, size, expected):
    assert find(name, size) is NETS[expected]


def test_a_family_describes_its_choice():
    assert str(FAMILIES["resnet"]) == (
        "resnet8 up to 16 pixels, resnet20 up to 64 pixels, resnet50 above"
    )


@pytest.mark.parametrize(("typo", "meant"), [("resnet_20", "resnet20"), ("incepton", "inception")])
def test_an_unknown_net_suggests_the_nearest(typo, meant):
    with pytest.raises(InputError, match=f"Unknown net '{typo}'. Did you mean '{meant}'"):
        find(typo, (32, 32))


def test_finding_a_net_imports_neither_tensorflow_nor_the_users_module():
    script = (
        "import sys; from dml.nets import find\n"
        "print(find('resnet', (224, 224)).name, find('wave:Open', (8, 8)).name)\n"
        "print({'tensorflow', 'keras', 'wave'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.splitlines() == ["resnet50 wave:Open", "set()"]
