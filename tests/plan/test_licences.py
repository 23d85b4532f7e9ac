"""The models that went into a trained one, and their licences."""

import pytest

from dml.nets import hub
from tests import fake_hub
from tests.helpers import LINEAR, planned


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("tags:\n- vision\nlicense: cc-by-nc-4.0", "cc-by-nc-4.0"),
        ("license:\n- 'mit'", "mit"),
        ("license: other\nlicense_name: own-terms", "own-terms"),
        ("tags: []", None),
    ],
)
def test_a_hub_models_licence_is_the_one_in_its_card(header, expected):
    name = fake_hub.publish(f"licensed-{expected}", {})
    assert hub.files.licence(name) is None
    hub.files.fetch(name, "config.json").with_name("README.md").write_text(f"---\n{header}\n---\n")
    assert hub.files.licence(name) == expected


def test_a_peer_names_its_start_and_all_that_taught_it_and_its_twin_only_its_start(shapes):
    settings = {"mean": [0.5] * 3, "std": [0.25] * 3, "license": "mit"}
    start = fake_hub.publish("mit", {"architecture": "resnet34", "pretrained_cfg": settings})
    teacher, peers = fake_hub.transformer("vit"), [{"net": "resnet10_025", "init": start}, LINEAR]

    plan = planned(peers=peers, teacher=teacher, data=str(shapes), baseline=True)

    named = [[(x.role, x.model, x.licence) for x in each.licences] for each in plan.members]
    assert named == [
        [("start", start, "mit"), ("teacher", teacher, None)],
        [("teacher", start, "mit"), ("teacher", teacher, None)],
        [("start", start, "mit")],
        [],
    ]
