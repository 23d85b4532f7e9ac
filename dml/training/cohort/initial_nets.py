"""Builds the nets of a cohort and gives each its initial weights.

Peers must start apart, or they get equal gradients and never have anything to teach each other.
A twin must start exactly as its peer does.
"""

import functools
import logging
from collections.abc import Iterable, Mapping

import numpy as np

from dml import losses
from dml.data import Dataset
from dml.errors import InputError, format_list
from dml.inference.locate import locate
from dml.models import formats
from dml.models.formats import keras_file
from dml.models.network import build_network
from dml.models.weights import copy_weights, is_frozen, named_weights
from dml.plan import inits
from dml.plan.plan import MemberPlan, Plan
from dml.runs.storage import storage_path
from dml.system.backend import Variable
from dml.training.cohort.siblings import SiblingNets
from dml.training.cohort.trainable_net import TrainableNet, check_unshared

logger = logging.getLogger(__name__)


def build_peers(plan: Plan, allow_code: bool) -> dict[str, TrainableNet]:
    """Returns the net of each peer by its name, with the weights that it starts from."""
    nets: dict[str, TrainableNet] = {}
    for index, peer in enumerate(plan.peers):
        nets[peer.name] = net = _build(peer, plan, nets.values())
        if peer.init:
            _load_init(peer, net, plan.dataset, allow_code)
        elif peer.has_fresh_classifier:
            _clear_classifier(net)
        copied = _earlier_peer_with_same_weights(peer, plan.peers[:index], nets)
        if copied and (redrawn := _redraw_last_layer(peer, net)):
            logger.info(
                f"{peer.name} would start with the same weights as {copied.name} and stay equal "
                f"to it, so its {redrawn} is drawn again."
            )
    return nets


def build_twins(plan: Plan, peers: Mapping[str, TrainableNet]) -> dict[str, TrainableNet]:
    """Returns the net of each twin by its name, with the present weights of its peer's net."""
    nets: dict[str, TrainableNet] = {}
    for twin in plan.members:
        if twin.twin_of:
            net = _build(twin, plan, [*peers.values(), *nets.values()])
            for name, weight in peers[twin.twin_of].weights.items():
                net.weights[name].assign(weight.numpy())
            nets[twin.name] = net
    return nets


def _build(member: MemberPlan, plan: Plan, earlier: Iterable[TrainableNet]) -> TrainableNet:
    dataset, recipe = plan.dataset, plan.recipe
    build = functools.partial(
        build_network,
        member.net,
        dataset.shape,
        len(dataset.classes),
        member.head,
        image_size=member.image_size,
        pretrained=member.pretrained,
        seed=member.seed,
    )
    if recipe.siblings:
        net: TrainableNet = SiblingNets(build, recipe.precision, recipe.siblings.share, member.net)
    else:
        net = TrainableNet(build, recipe.precision)
    check_unshared(net.networks, [n for other in earlier for n in other.networks], member.net)
    return net


def _clear_classifier(net: TrainableNet) -> None:
    """Starts a plain classifier on pretrained features at zero.

    A short fine-tune never unlearns the noise of a random one, nor that of one which was fitted to
    few images at full size. In 400 steps either cost 4 points on groceries. `first_heads.py` may
    add a small fitted one.
    """
    for name, weight in net.weights.items():
        if name.endswith("logits/kernel"):
            weight.assign(np.zeros(weight.shape))


def _load_init(member: MemberPlan, net: TrainableNet, dataset: Dataset, allow_code: bool) -> None:
    """Copies in an earlier model's weights. A template network prefers the earlier template's."""
    main_file = locate(str(member.init))[0]
    for network, suffix in zip(net.networks, net.file_suffixes, strict=True):
        file = storage_path(f"{str(main_file).removesuffix('.keras')}{suffix}.keras")
        with (file if file.exists() else main_file).local() as path:
            card = formats.card_of(path)
            source = keras_file.load(path, card, allow_code)
        numbers = {name: number for number, name in enumerate(card.classes)}
        rows = {row: numbers[name] for row, name in enumerate(dataset.classes) if name in numbers}
        where = f"The init of {member.name}"
        copied = copy_weights(source, network, member.init_only, rows, where)
        if copied.unfit and inits.is_strict(dataset.spec):
            raise InputError(
                f"{member.name} cannot start from {member.init}, whose {card.net} has other "
                f"weights: {format_list(copied.unfit, 2)}. Train the same net on images of that "
                "size and kind, or name only the weights that fit in init_only."
            )
    total = len(network.weights)
    logger.info(
        f"{member.name} starts with {copied.tensors} of its {total} weight tensors from "
        f"{member.init}."
    )
    is_same_net = not member.init_only and not copied.unfit
    if not (copied.has_classifier and card.head.embedding == member.head.embedding):
        logger.info("Its classifier starts anew.")
    elif is_same_net and (new := [name for name in dataset.classes if name not in numbers]):
        logger.info(f"It keeps what it knew of {len(rows):,} classes, and adds {format_list(new)}.")


def _earlier_peer_with_same_weights(
    peer: MemberPlan, earlier_peers: tuple[MemberPlan, ...], nets: dict[str, TrainableNet]
) -> MemberPlan | None:
    """Returns a peer that this one should differ from, by its seed, and does not."""
    weights = _deciding_weights(peer, nets[peer.name])
    for other in earlier_peers:
        if other.seed == peer.seed or other.sparsity != peer.sparsity:  # pruning sets those apart
            continue
        others = _deciding_weights(other, nets[other.name])
        if weights.keys() == others.keys() and all(
            np.array_equal(weights[name].numpy(), others[name].numpy()) for name in weights
        ):
            return other
    return None


def _deciding_weights(peer: MemberPlan, net: TrainableNet) -> dict[str, Variable]:
    """Returns the served weights, without a classifier that is only fitted to the embedding."""
    if peer.head.classifier != "fitted":
        return net.served_weights
    served = net.served_weights.items()
    return {name: weight for name, weight in served if not name.startswith("logits/")}


def _redraw_last_layer(peer: MemberPlan, net: TrainableNet) -> str | None:
    """Draws one weight again from the peer's seed, and returns its name.

    It is the last kernel that trains and that the peer's output depends on. That is the
    classifier's, unless the classifier is frozen and so could not recover, or the peer's losses use
    only its embedding. A net with no such kernel gets another of its weights drawn again.
    """
    random = np.random.default_rng([peer.seed, 1])  # the losses draw from the seed alone
    network = net.networks[0]
    images = random.integers(0, 256, (2, *network.input.shape[1:]), np.uint8)
    output_name = "embedding" if peer.head.classifier == "fitted" else "logits"
    output_before = network(images, training=False)[output_name].numpy()

    weights = named_weights(network)
    deciding = _deciding_weights(peer, net)
    names = [name for name in weights if name in deciding and _trains(peer, name, weights[name])]
    kernels = [name for name in reversed(names) if weights[name].ndim > 1]
    vectors = [name for name in reversed(names) if weights[name].ndim <= 1]
    for name in kernels + vectors:
        original = weights[name].numpy()
        redrawn = _redrawn(original, random)
        weights[name].assign(redrawn)
        output = network(images, training=False)[output_name].numpy()
        if not np.allclose(output, output_before, rtol=1e-4, atol=0):
            for sibling in net.networks[1:]:
                named_weights(sibling)[name].assign(redrawn)
            return name
        weights[name].assign(original)
    return None


def _trains(peer: MemberPlan, name: str, weight: Variable) -> bool:
    multipliers = peer.optimizer.multipliers
    if name == "logits/kernel" and peer.head.classifier in ("cosine", "angular"):
        # The leading task loss starts from this layer, and trains its own copy of it.
        return not is_frozen(f"loss/{losses.leader(peer.task_losses)}/weights", multipliers)
    return weight.trainable and not is_frozen(name, multipliers)


def _redrawn(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Returns the same values in a random order, or with noise added if they are all equal.

    That keeps their magnitudes. Smaller ones, as from an initializer, could all be pruned away.
    """
    if values.min() < values.max():
        return random.permutation(values.ravel()).reshape(values.shape)
    return values + random.normal(0, values.size**-0.5, values.shape).astype(values.dtype)
