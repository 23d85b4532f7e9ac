"""Decides whether a command asks for the run that a folder holds, and if not, what differs.

Defaults improve and options are added between releases, and neither may strand a run. So what the
user left to a default keeps its stored value, and both recipes are parsed through today's schemas
before they are compared.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from dml import data, losses, nets
from dml.config import Config
from dml.config.schema import LENGTH_KEYS
from dml.errors import InputError, format_list
from dml.plan.blocks import Blocks
from dml.plan.code_digest import are_comparable
from dml.plan.datasets import DatasetCache
from dml.plan.inputs import UNLABELLED, Fetch
from dml.plan.plan import Plan
from dml.plan.resolution import resolve
from dml.runs.folder import DamagedConfig, RunFolder
from dml.system import logs

Raw = dict[str, Any]

# These may change when a run resumes. Data and models are compared by their content instead.
_FREE_KEYS = {
    "": {"checkpoint_every", "deterministic", "keep_checkpoints", "tensorboard"},
    "data": {"source", "test", "unlabelled"},
    "peers": {"init"},
    "teachers": {"path"},
}
# Leaving one of these out is a choice, such as "no teacher", and not a default that may improve.
_CHOICES = {
    "": {
        "data",
        "peers",
        "teachers",
        "baseline",
        "baseline_time",
        "siblings",
        "align",
        "seed",
        "class_weights",
    },
    "data": {"seed", "group", "hold_out", "template", "orientations", "max_unlabelled"},
    "teachers": {"name", "max_test_images", "net", "classes", "normalise", "outputs"}
    | {"about", "descriptions"},
    "peers": {"net", "name", "seed", "init_only", "sparsity"},
}
_LOSS_BLOCKS = ("loss", "mutual", "distill")


@dataclass(frozen=True)
class StoredRun:
    """What a run folder says about the run that was begun in it.

    Attributes:
        recipe: Every value of the run.
        request: The keys that the user gave then. It is empty where no record of them was kept.
        fingerprint: The digest of its images, labels and splits.
        inputs: The digests of its other inputs.
        folder: Where it is, if it may have an index of its images there.
    """

    recipe: Config
    request: Raw
    fingerprint: str
    inputs: Mapping[str, str]
    classes: list[str]
    folder: RunFolder | None

    def index(self) -> data.ImageIndex | None:
        """Returns the list of its images, if it has one."""
        return data.ImageIndex.read(self.folder) if self.folder else None

    @classmethod
    def read(
        cls, run: RunFolder, config: Config, resolver: Callable[[Config], Plan]
    ) -> "StoredRun | None":
        """Returns None if no run was begun in the folder.

        Args:
            config: What is asked of it now. If that is what was asked then, and the run's own
                recipe is damaged, the same defaults are chosen again.
        """
        if not run.summary_file.exists():
            return None
        summary = run.run_summary()
        if not summary.peers and not run.config_file.exists():  # killed between the two files
            return None
        try:
            recipe = run.config()
        except DamagedConfig:
            if summary.request != request_of(config):
                raise DamagedConfig(
                    f"{run.config_file} is missing, empty or cut short. Restore it, or give "
                    "exactly the settings that the run began with, or choose another --out."
                ) from None
            recipe = resolver(config).recipe
        return cls(
            recipe, summary.request or {}, summary.fingerprint, summary.inputs, summary.classes, run
        )


@dataclass(frozen=True)
class Resumption:
    """How a command differs from a stored run. With no differences, `plan` continues that run.

    Attributes:
        plan: The command's plan. Where only the data differs, its images keep their splits.
        differences: A phrase for each setting, model or piece of code that differs.
        data_changes: Phrases that say which images differ. A run can go on in spite of these.
    """

    plan: Plan
    differences: list[str]
    data_changes: list[str]


def request_of(config: Config) -> Raw:
    """Returns the keys that the user gave, as JSON."""
    return config.model_dump(mode="json", exclude_unset=True, exclude_none=True)


def compare(stored: StoredRun, config: Config, datasets: DatasetCache, fetch: Fetch) -> Resumption:
    """Makes the plan of `config`, with the stored run's defaults, and compares it with that run."""
    try:
        plan = resolve(inherited := with_stored_defaults(config, stored), datasets, fetch)
    except InputError:  # a stored default may not suit a changed setting, which is not its fault
        plan = resolve(inherited := config, datasets, fetch)
    is_same_data = stored.fingerprint == plan.dataset.fingerprint
    index = None if is_same_data else stored.index()
    if index and not _setting_differences(stored, plan, config):
        with logs.quiet():
            plan = resolve(inherited, datasets.split_as(index), fetch)
        is_same_data = stored.fingerprint == plan.dataset.fingerprint

    changed_inputs = list(_changed_inputs(stored.inputs, plan.inputs))
    differences = _setting_differences(stored, plan, config)
    before, after = stored.classes, plan.dataset.classes
    if not differences and (classes := sorted(set(before) ^ set(after))):
        differences = [
            f"the images have changed, and so have the classes ({format_list(classes)}), "
            f"for which a new run can start from this one with init={stored.folder}"
        ]
    if UNLABELLED in changed_inputs and UNLABELLED in stored.inputs and UNLABELLED in plan.inputs:
        changed_inputs.remove(UNLABELLED)
        is_same_data, index = False, index or stored.index()
    differences += [f"{name} has changed" for name in changed_inputs]
    if is_same_data or differences:
        return Resumption(plan, differences, [])
    changes = index.changes_to(plan.dataset.index()) if index else []
    return Resumption(plan, [], changes or ["they differ in content, labels or order"])


def _setting_differences(stored: StoredRun, plan: Plan, config: Config) -> list[str]:
    if plan.recipe.time and (budget := stored.request.get("time")) and stored.recipe.steps:
        return [f"time was {budget} and is now {request_of(config)['time']}"]
    # A batch that had all the training images shrinks with them.
    batch_size = min(stored.recipe.batch_size, len(plan.dataset.train))
    before = resume_key(stored.recipe) | {"batch_size": batch_size}
    return list(_differences(before, resume_key(plan.recipe), ""))


def resume_key(recipe: Config) -> Raw:
    """Returns the typed values of a resolved recipe that affect what is learned."""
    blocks = Blocks.parse(recipe)
    augment = data.Augmentation.resolve(recipe.data.augment, "none").to_recipe()
    peers = [
        _fields(peer, "peers")
        | {"optimizer": own_blocks.optimizer, "pretrained": peer.init == "imagenet"}
        | {"distill": None if peer.distill is None else own_blocks.distill}
        for peer, own_blocks in zip(recipe.peers, blocks.peers, strict=True)
    ]
    return _fields(recipe, "") | {
        "data": _fields(recipe.data, "data") | {"seed": recipe.split_seed, "augment": augment},
        "peers": dict(enumerate(peers)),
        "teachers": dict(enumerate(_fields(teacher, "teachers") for teacher in recipe.teachers)),
        "sampler": blocks.sampler,
        "optimizer": blocks.optimizer,
        "loss": blocks.loss,
        "mutual": blocks.mutual,
        "distill": blocks.distill,
        "the leading loss": losses.leader(blocks.loss),
    }


def _fields(block: BaseModel, kind: str) -> Raw:
    return {key: value for key, value in block if key not in _FREE_KEYS[kind]}


def _differences(before: Any, after: Any, key: str) -> Iterator[str]:
    """Yields a phrase for each dotted key below `key` whose value differs."""
    before, after = (dict(v) if isinstance(v, BaseModel) else v for v in (before, after))
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            inner_key = f"{key}.{name}" if key else name
            yield from _differences(before.get(name), after.get(name), inner_key)
    elif before != after:
        yield f"{key} was {_text(before)} and is now {_text(after)}"


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return str(value.get("net") or "set")
    return "not set" if value is None else str(list(value) if isinstance(value, tuple) else value)


def _changed_inputs(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    for name in {**before, **after}:
        old, new = before.get(name, ""), after.get(name, "")
        if old != new and are_comparable(old, new):
            yield name


def with_stored_defaults(config: Config, stored: StoredRun) -> Config:
    """Returns `config` with the stored value of each key that the user left to a default."""
    now, then = request_of(config), stored.request
    values = stored.recipe.model_dump(mode="json")
    merged = _inherit(now, then, values, "")
    if set(LENGTH_KEYS) & {*now, *then}:  # any one stands for all
        is_same_budget = config.time and now["time"] == then.get("time")
        lengths = values if is_same_budget else now  # a budget has become a number of steps
        merged |= {key: lengths.get(key) for key in LENGTH_KEYS}
    for index, teacher in enumerate(now.get("teachers", [])[: len(values["teachers"])]):
        if then.get("teachers", [])[index:] and then["teachers"][index]["path"] == teacher["path"]:
            merged["teachers"][index] = _inherit(
                teacher, then["teachers"][index], values["teachers"][index], "teachers"
            )
    merged["data"] = _inherit(now.get("data", {}), then.get("data", {}), values["data"], "data")
    for index, peer in enumerate(now.get("peers", [])[: len(values["peers"])]):
        peer_then = then["peers"][index] if then else {}
        stored_net = values["peers"][index]["net"]
        merged["peers"][index] = _inherit(peer, peer_then, values["peers"][index], "peers")
        if peer_then.get("net", peer["net"]) == peer["net"] and _may_be(peer["net"], stored_net):
            merged["peers"][index]["net"] = stored_net
    inherited = Config.parse(merged)
    # A run folder may be someone else's, so it must not choose the code that is imported.
    return inherited if set(inherited.functions()) <= set(config.functions()) else config


def _inherit(now: Raw, then: Raw, stored: Raw, kind: str) -> Raw:
    """Takes each stored value of a block that is still what the user asks for.

    That is so if they give what they gave then, or add only values that the run has anyway.
    """
    merged = copy.deepcopy(now)
    for key, value in stored.items():
        if key in _FREE_KEYS[kind] | _CHOICES[kind] or value is None:
            continue
        asked = _meaning(key, now.get(key))
        if key in _LOSS_BLOCKS and key in now and list(asked) != list(value):
            continue  # other losses, or in another order
        same_request = bool(then) and now.get(key) == then.get(key)
        if same_request or (_is_within(then.get(key), asked) and _is_within(asked, value)):
            merged[key] = value
    return merged


def _meaning(key: str, value: Any) -> Any:
    """Spells out the two requests whose meaning is fixed, whatever the defaults of a release."""
    if key == "loss" and value is None:
        return {"softmax": {}}
    if key == "mutual" and value and "kl" in value:  # what it leaves out is the paper's
        return value | {"kl": losses.transfers(value, "mutual")["kl"].model_dump(mode="json")}
    return value


def _is_within(part: Any, whole: Any) -> bool:
    """Returns whether `whole` has every value that `part` gives."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and _is_within(value, whole[key]) for key, value in part.items())
    return part is None or part == whole


def _may_be(asked: str, net: str) -> bool:
    """Returns whether `asked` is a family that picks `net`, or once did."""
    family = nets.FAMILIES.get(asked.lower())
    return family is not None and net in family.members
