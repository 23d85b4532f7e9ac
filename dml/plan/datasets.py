"""Reads the data set that a run asks for, once however many plans need it."""

import contextlib
import copy
import functools
import os
from collections.abc import Callable, Collection, Iterator, Sequence

from dml import data
from dml.config import Config, Teacher
from dml.data.groups.scenes import SceneFeatures
from dml.errors import InputError
from dml.plan.inputs import Fetch
from dml.plan.starts import photo_side
from dml.system import logs
from dml.system.paths import require_utf8
from dml.teachers import TeacherSource, pretrained, source_of

# Runs teachers on a data set's training images, and may refuse if that outlasts a time budget.
Features = Callable[[Sequence[TeacherSource], float | None, data.Dataset], list[SceneFeatures]]


class DatasetCache:
    """The data sets that one command has read. A pipeline's stages and checks share one.

    Args:
        features: Lets pretrained teachers help to group the images. A dry run has none.
        is_quiet: Whether the data is of no concern to the user, so that nothing is said of it.
    """

    def __init__(self, features: Features | None = None, is_quiet: bool = False) -> None:
        self._features, self._is_quiet = features, is_quiet
        self._earlier: data.ImageIndex | None = None
        self._stages: Sequence[Config] = ()
        self._stage_names: Collection[str] = ()
        self._datasets: dict[tuple[object, ...], dict[object, data.Dataset]] = {}
        self._said: set[str] = set()

    def share_between(self, stages: Sequence[Config], names: Collection[str]) -> None:
        """Makes the stages of a pipeline split a source alike, whichever has an init or a teacher.

        Args:
            stages: The config of each stage that trains.
            names: The names of all stages, which stand for models that do not exist yet.
        """
        self._stages, self._stage_names = stages, names

    def split_as(self, earlier: data.ImageIndex) -> "DatasetCache":
        """Returns a cache that keeps a run's splits, and does not repeat this one's work."""
        cache = copy.copy(self)
        cache._earlier = earlier
        return cache

    def read(self, config: Config, fetch: Fetch | None = None) -> data.Dataset:
        """Returns the checked and split images of `config`, at the size that its peers need.

        `fetch` downloads a teacher or an init that lies elsewhere than in a folder.
        """
        spec = config.data
        for source in filter(None, (spec.source, spec.test, spec.unlabelled)):
            if os.path.exists(source):  # noqa: PTH110  pathlib's raises for a name that is too long
                require_utf8(os.path.realpath(source))
        own_sizes = [peer.image_size for peer in config.peers if peer.image_size]
        if not spec.image_size and own_sizes and len(own_sizes) == len(config.peers):
            spec = spec.model_copy(update={"image_size": max(own_sizes)})
        arguments = (config.split_seed, config.has_twins, photo_side(config))
        alike = [stage for stage in self._stages if stage.data.source == spec.source]
        inputs = [] if self._earlier else list(self._input_indices([*alike, config], fetch or str))

        known = self._datasets.setdefault((spec.model_dump_json(), *arguments), {})
        wanted = frozenset(i.fingerprint for i in ([self._earlier] if self._earlier else inputs))
        for dataset in known.values():
            if wanted == {dataset.fingerprint}:  # as that of the stage before
                return dataset
        key = (bool(self._earlier), wanted)
        if key not in known:
            embed = self._embedder(alike or [config])
            # This is the only reading, even if it is for a quiet check.
            voice = logs.quiet if self._is_quiet else logs.aloud
            with voice(), logs.without_repeats(self._said):
                known[key] = data.prepare(spec, *arguments, self._earlier, inputs, embed)
            # A run that resumes asks for the same images with every default spelled out.
            sources = {name: getattr(spec, name) for name in ("source", "test", "unlabelled")}
            spelled_out = known[key].spec.model_copy(update=sources).model_dump_json()
            self._datasets.setdefault((spelled_out, *arguments), {})[key] = known[key]
        return known[key]

    def _input_indices(self, configs: list[Config], fetch: Fetch) -> Iterator[data.ImageIndex]:
        """Yields the list of images of each init and teacher that dml has trained."""
        models = {t.path: t for config in configs for t in config.teachers}
        for peer in (peer for config in configs for peer in config.peers if peer.init_model):
            models[str(peer.init_model)] = Teacher(path=str(peer.init_model))
        for path, model in models.items():
            if path.partition(":")[0] in self._stage_names:
                continue
            with contextlib.suppress(InputError), logs.quiet():  # a later check names the fault
                source = source_of(model.model_copy(update={"path": fetch(path)}))
                if index := source.training_images():
                    yield index

    def _embedder(self, configs: list[Config]) -> data.Embed | None:
        blocks = {block.path: block for config in configs[::-1] for block in config.teachers}
        sources = pretrained(block for block in blocks.values() if block.groups is not False)
        if not self._features or not sources:
            return None
        time = None if self._stages else configs[0].time  # a stage's time starts with the stage
        return functools.partial(self._features, sources, time)
