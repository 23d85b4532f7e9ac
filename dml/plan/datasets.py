"""Reads the data set that a run asks for, once however many plans need it."""

import os

from dml import data, logs
from dml.config import Config
from dml.paths import require_utf8
from dml.plan.defaults import is_pretrained


class DatasetCache:
    """The data sets that one command has read. A pipeline's stages and checks share one.

    Args:
        earlier: The index of a run, whose images are to keep their splits.
        is_quiet: Whether the data is of no concern to the user, so that nothing is said of it.
    """

    def __init__(self, earlier: data.ImageIndex | None = None, is_quiet: bool = False) -> None:
        self._earlier, self._is_quiet = earlier, is_quiet
        self._datasets: dict[tuple[object, ...], data.Dataset] = {}
        self._said: set[str] = set()

    def split_as(self, earlier: data.ImageIndex) -> "DatasetCache":
        """Returns a cache that keeps a run's splits, and does not repeat this one's messages."""
        cache = DatasetCache(earlier)
        cache._said = self._said
        return cache

    def read(self, config: Config) -> data.Dataset:
        """Returns the checked and split images of `config`, at the size that its peers need."""
        spec = config.data
        for source in filter(None, (spec.source, spec.test, spec.unlabelled)):
            if os.path.exists(source):  # noqa: PTH110  pathlib's raises for a name that is too long
                require_utf8(os.path.realpath(source))
        own_sizes = [peer.image_size for peer in config.peers if peer.image_size]
        if not spec.image_size and own_sizes and len(own_sizes) == len(config.peers):
            spec = spec.model_copy(update={"image_size": max(own_sizes)})
        photo_side = data.IMAGENET_SIDE if any(map(is_pretrained, config.peers)) else None
        arguments = (config.split_seed, config.has_twins, photo_side)
        key = (spec.model_dump_json(), *arguments)
        if key not in self._datasets:
            # This is the only reading, even if it is for a quiet check.
            voice = logs.quiet if self._is_quiet else logs.aloud
            with voice(), logs.without_repeats(self._said):
                dataset = self._datasets[key] = data.prepare(spec, *arguments, self._earlier)
            # A run that resumes asks for the same images with every default spelled out.
            sources = {name: getattr(spec, name) for name in ("source", "test", "unlabelled")}
            spelled_out = dataset.spec.model_copy(update=sources)
            self._datasets[spelled_out.model_dump_json(), *arguments] = dataset
        return self._datasets[key]
