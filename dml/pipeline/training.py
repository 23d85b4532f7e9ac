"""The stages that train: `train`, `distil` and `prune`. Each makes an ordinary run folder."""

from dataclasses import dataclass
from typing import Any, Self

from dml.config import Config, plugins
from dml.errors import InputError
from dml.launch import Setup, launch, prepare
from dml.models.locate import best_peer, locate
from dml.pipeline.stage import Context, Planned
from dml.plan import resolve as plan
from dml.runs.storage import StoragePath
from dml.serving import formats

STAND_IN = "resnet8"  # for the net of a model to prune, until that model exists


@dataclass(frozen=True)
class Train:
    config: Config

    def uses(self) -> list[str]:
        starts = [peer.init for peer in self.config.peers if peer.init and peer.init != "imagenet"]
        return [*starts, *(teacher.path for teacher in self.config.teachers)]

    def with_test(self) -> Self:
        data = self.config.data
        data = data.model_copy(update={"test": data.test or data.source})
        return type(self)(self.config.model_copy(update={"data": data}))

    def classes(self) -> list[str]:
        """Those that its teachers must know."""
        config, dataset = plan.resolve(self.config)
        return dataset.classes if plan.needs_teachers_classes(config) else []

    def check(self, setup: Setup) -> list[str]:
        config, _ = plan.resolve(self.config)
        setup.check_batch(config)
        peers = [str(peer.name) for peer in config.peers]
        return peers + [plan.TWIN.format(name) for name in peers if config.baseline]

    def plan(self, context: Context) -> Planned:
        config = self._linked(context)
        resolved, dataset, digests = prepare(config, context.pipeline, context.setup)
        inputs = [plan.resume_key(resolved), dataset.fingerprint, digests]

        def work(folder: StoragePath) -> dict[str, Any]:
            summary = launch(config, folder, context.setup, context.listener).summary()
            best = next(peer for peer in summary["peers"] if peer["name"] == best_peer(summary))
            return {"model": best["name"]} | {
                k: best[k] for k in ("validation", "test") if k in best
            }

        return inputs, work

    def _linked(self, context: Context) -> Config:
        config, model = self.config, context.model
        teachers = [t.model_copy(update={"path": model(t.path)}) for t in config.teachers]
        peers = [p.model_copy(update={"init": p.init and model(p.init)}) for p in config.peers]
        return config.model_copy(update={"teachers": teachers, "peers": peers})


class Prune(Train):
    """Trains one peer, which is the model itself with its smallest weights at zero."""

    @staticmethod
    def recipe(block: dict[str, Any]) -> dict[str, Any]:
        rest = dict(block)
        if "peers" in rest or not {"model", "sparsity"} <= set(rest):
            raise InputError("prune takes 'model' and 'sparsity', in place of 'peers'.")
        if str(rest["model"]).endswith(":all"):
            raise InputError("prune takes one peer, and not an ensemble.")
        peer = {"net": STAND_IN, "init": rest.pop("model"), "sparsity": rest.pop("sparsity")}
        return rest | {"peers": [peer | {"name": "pruned"}]}

    def _linked(self, context: Context) -> Config:
        config = super()._linked(context)
        with locate(str(config.peers[0].init))[0].local() as path:
            card = formats.card_of(path)
        if plugins.is_reference(card.net) and not context.setup.allow_code:
            raise InputError(
                f"{card.name} is made by the Python function {card.net}. "
                "If you trust it to run, add --allow-code."
            )
        if card.frame.classifier != "plain" and "loss" not in config.model_fields_set:
            raise InputError(f"{card.name} has no softmax head. Give this stage its loss block.")
        frame = {"embedding": card.frame.embedding, "align": card.frame.align}
        config = config.model_copy(update=frame)
        peer = config.peers[0].model_copy(update={"net": card.net, "image_size": card.image_size})
        data = config.data.model_copy(
            update=card.preprocessing.data_keys() | {"hold_out": card.hold_out}
        )
        return config.model_copy(update={"peers": [peer], "data": data})
