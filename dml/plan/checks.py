"""Refuses settings that are each valid alone and cannot work together, or not on this data."""

from dml import data, losses, tasks
from dml.config import Config, plugins
from dml.errors import InputError
from dml.losses.codistil import most_images
from dml.plan.blocks import Blocks
from dml.plan.defaults import sampler_needs
from dml.system import extras, logs


def check_settings(config: Config, blocks: Blocks) -> None:
    """Makes the checks that need no data, so that a mistake does not wait for a long scan."""
    if set(blocks.loss) <= {"center", "island", "norm"}:
        raise InputError(
            f"{' and '.join(blocks.loss)} alone would draw all embeddings to one point. "
            f"Add a head that separates the classes, as in --loss softmax,{','.join(blocks.loss)}."
        )
    _check_sampler(config, blocks)
    _check_transfer_losses(config, blocks)
    if config.shared_stages:
        _check_sharing(config)
    if config.siblings and (not config.data.template or config.data.unlabelled):
        raise InputError(
            "siblings must know each image's side. Give data.template a pattern such as 'id*', "
            "and no unlabelled images."
        )
    if config.tensorboard.histograms_every:
        extras.require("tensorboard", "tensorboard", "tensorboard.histograms_every")


def check_against_data(config: Config, blocks: Blocks, dataset: data.Dataset) -> None:
    """Checks that the losses suit the task, and that there are enough classes and images."""
    in_use = _transfer_losses_in_use(config, blocks)
    if dataset.unlabelled and not in_use:
        raise InputError(
            "One net cannot learn from these unlabelled images. Add a second net or a teacher, or "
            "drop them."
        )
    if any(loss.is_stored for _, loss in in_use):
        _check_codistil(dataset)
    for name, options in [*blocks.loss.items(), *in_use]:
        tasks.of_data(dataset).check_loss(
            name.removeprefix("mutual.").removeprefix("distill."), options
        )
    for name, loss in in_use:
        if len(dataset.classes) == 2 < loss.min_classes():
            raise InputError(
                f"With two classes, {name} as set here gives no gradient. Use plain kl."
            )
    blocks.sampler.build(dataset.train, config.batch_size, config.seed)
    comparing = [name for name, loss in blocks.loss.items() if loss.samplers()]
    if comparing and config.accumulate > 1:
        size = config.batch_size // config.accumulate
        try:
            with logs.quiet():
                blocks.sampler.build(dataset.train, size, config.seed)
        except InputError as error:
            raise InputError(
                f"With accumulate, the {comparing[0]} loss sees {size} images at a time. {error} "
                "Lower accumulate, or raise the batch size."
            ) from None


def _check_codistil(dataset: data.Dataset) -> None:
    if dataset.holds_out_identities:
        raise InputError("codistil is for classifiers. With held-out identities, use distances.")
    images = len(dataset.train) + len(dataset.unlabelled or ())
    if images > (most := most_images(len(dataset.classes))):
        raise InputError(
            f"codistil can store the answers for {most:,} images with these classes, and there are "
            f"{images:,}. Use kl, or set data.max_unlabelled."
        )


def _check_sharing(config: Config) -> None:
    """Refuses peers that need different early stages. Their layers are compared once built."""
    if config.siblings:
        raise InputError("shared_stages cannot go with siblings, which have siblings.share.")
    keys = ["init", "init_only", "sparsity", "image_size"]
    if any(plugins.is_reference(peer.net) for peer in config.peers):
        keys.append("net")  # two functions may use equal weights in different ways
    for key in keys:
        if any(getattr(peer, key) != getattr(config.peers[0], key) for peer in config.peers):
            raise InputError(
                f"Peers that share stages need the same {key}. Give them that, or set "
                "shared_stages=0."
            )


def _check_sampler(config: Config, blocks: Blocks) -> None:
    sampler = blocks.sampler.model_dump()
    for part, choices in sampler_needs(config, blocks.loss).items():
        if not any(choice.items() <= sampler.items() for choice in choices):
            listed = " or ".join(
                ", ".join(f"{key}: {value}" for key, value in choice.items()) for choice in choices
            )
            raise InputError(
                f"{part} cannot use the {blocks.sampler.name} sampler as it is set here. "
                f"It needs {listed.replace('name: ', '')}."
            )
    if blocks.sampler.name == "episodes" and config.accumulate > 1:
        raise InputError("An episode is one whole batch, so it cannot go with accumulate.")


def _check_transfer_losses(config: Config, blocks: Blocks) -> None:
    if not losses.leader(blocks.loss):
        written = [("mutual", blocks.mutual), *(("distill", p.distill) for p in blocks.peers)]
        for block, transfer_losses in written:
            for name, loss in transfer_losses.items():
                if loss.needs_logits:
                    raise InputError(
                        f"{block}.{name} compares class logits, and no head here has any. "
                        "Use rkd, hint or attention, or add a head such as cosine."
                    )
    if not config.teachers and any(peer.distill for peer in config.peers):
        raise InputError("A peer has a 'distill' block, and there is no teacher. Add --teacher.")
    if any(loss.is_stored for peer in blocks.peers for loss in peer.distill.values()):
        raise InputError("codistil is between peers. From a teacher, use kl or embedding.")
    teaches_itself = config.data.unlabelled and "mutual" not in config.model_fields_set
    for asked, what in ((config.baseline, "--baseline"), (config.data.unlabelled, "unlabelled")):
        if asked and not (teaches_itself or _transfer_losses_in_use(config, blocks)):
            raise InputError(
                f"{what} is of use only where a peer learns from another model, and here none "
                "does. Add a second net or a teacher, or drop it."
            )


def _transfer_losses_in_use(
    config: Config, blocks: Blocks
) -> list[tuple[str, losses.TransferLoss]]:
    """Returns the dotted key and the options of each one that has a model to learn from."""
    in_use = []
    for name, loss in blocks.mutual.items():
        if len(config.peers) > 1 or (loss.is_stored and config.data.unlabelled):
            in_use.append((f"mutual.{name}", loss))
    if config.teachers:
        for peer in blocks.peers:
            in_use += [(f"distill.{name}", loss) for name, loss in peer.distill.items()]
    return in_use
