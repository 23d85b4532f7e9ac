"""The pass that runs a teacher once over the images, and stores its outputs in the cache."""

import functools
import logging
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
from pydantic import TypeAdapter

from dml import data, tasks
from dml.data import Dataset, Split, Views
from dml.data.batching.pool import Pool
from dml.data.cache.folder import atomic_write
from dml.data.subset import join
from dml.errors import InputError
from dml.inference import latency
from dml.losses import Outputs
from dml.system import hardware, logs
from dml.tasks.base import Head
from dml.teachers import store
from dml.teachers.classes import ClassColumns, check_classes
from dml.teachers.features import Features
from dml.teachers.sources.base import Description, OpenTeacher, TeacherSource
from dml.teachers.stored import SplitOutputs, StoredTeacher

logger = logging.getLogger(__name__)

IMAGES_AT_ONCE = 16
TIMED_IMAGES = 8  # for each thread
SECONDS_TO_TIME = 0.2  # for its latency


class TeacherPass:
    """The work of storing a teacher's outputs. The teacher is opened only if some are missing.

    `source` has been through `resolve` and `with_defaults`. If it has no views, it runs on every
    batch, and only the embeddings for its head are stored. `seed` draws the views, a `pool` runs it
    in place of this process, and the other arguments are those of `TeacherSource.open`.
    """

    def __init__(
        self,
        source: TeacherSource,
        dataset: Dataset,
        seed: int,
        allow_code: bool,
        needs_classes: bool,
        pool: Pool | None = None,
    ) -> None:
        block, preprocessing = source.block, dataset.preprocessing
        if dataset.test and block.max_test_images:
            dataset = replace(dataset, test=dataset.test.sample(block.max_test_images))
        self.source, self._dataset, self._pool = source, dataset, pool
        self._allow_code, self._needs_classes = allow_code, needs_classes
        self._key: list[object] = [source.digest(), block.image_size]
        self._key += [preprocessing.resize, preprocessing.pixel_range, preprocessing.background]
        if source.is_pretrained:  # the same weights may come with another normalisation
            self._key += [each.revision for each in source.licences()]
        else:  # the data may decide how it is read
            keys = block.model_dump(
                mode="json", exclude={"path", "name", "views", "max_test_images"}
            )
            self._key += [keys, needs_classes, dataset.fingerprint, dataset.shape]
        self.description = description = self._describe()
        self._columns = ClassColumns.of(description.classes, dataset.classes, needs_classes)
        if description.classes and needs_classes and not block.classes:  # else `resolve` did it
            with logs.quiet():
                check_classes(block.path, description.classes, dataset.classes)

        counts = {dataset.train: 1}
        if block.views:
            counts |= dict.fromkeys(dataset.splits().values(), 1)
            counts |= dict.fromkeys(filter(None, [dataset.train, dataset.unlabelled]), block.views)
        min_area = dict(dataset.augmentation.values).get("crop", 1)
        self._views = {
            split: Views(split, description.preprocessing, count, min_area, seed)
            for split, count in counts.items()
        }

    def __getstate__(self) -> dict[str, object]:
        """A worker opens the teacher anew."""
        kept = {key: value for key, value in vars(self).items() if key not in ("_model", "head")}
        return kept | {"_pool": None}

    def images_left(self) -> int:
        """Returns the number of views of images that the teacher has still to run on."""
        return sum(
            missing
            for split, views in self._views.items()
            for view in range(views.count)
            if (missing := self._array(split, view).missing())
            if view or not self.features(split).is_known.all()
        )

    def seconds_per_image(self) -> float:
        """Times the teacher on a few training images, as the pass will run it."""
        split = self._dataset.train
        threads = self._model.threads
        count = IMAGES_AT_ONCE if hardware.has_nvidia_driver() else TIMED_IMAGES
        rows = np.arange(count * threads).reshape(threads, -1) % len(split)
        hardware.warm_up(lambda: self._outputs(split, rows[0], 0))
        began = time.perf_counter()
        batches = data.prefetched(
            lambda i: self._outputs(split, rows[i], 0), range(threads), threads
        )
        with closing(batches):
            list(batches)
        return (time.perf_counter() - began) / rows.size

    def run(self) -> StoredTeacher:
        """Computes whatever the cache lacks, and returns the teacher's outputs."""
        description, by_split = self.description, {}
        for split, views in self._views.items():
            logits = records = [self._completed(split, view) for view in range(views.count)]
            if not description.classes:
                logits = [self._head_logits(split, view) for view in range(views.count)]
            by_split[split.digest] = SplitOutputs(views, records, logits)
        return StoredTeacher(
            name=self.source.name,
            task=tasks.of_data(self._dataset),
            net=description.net,
            parameters=description.parameters,
            may_be_misread=bool(description.classes) and not self.source.card,
            classifies=self._columns is not None or not description.classes,
            known_classes=self._columns.known_classes if self._columns else None,
            classes=len(self._dataset.classes),
            width=records[0]["embedding"].shape[1],
            latency_ms=description.latency_ms,
            latency_range_ms=description.latency_range_ms,
            test=self._dataset.test,
            by_split=by_split,
        )

    def embeddings(self, split: Split) -> np.ndarray:
        """Returns those of a split's whole images, float16 [n, d], and computes any missing."""
        return self._completed(split, 0)["embedding"]

    def embeddings_of_all(self, splits: Sequence[Split]) -> np.ndarray:
        """Returns those of several splits. A backbone runs only on images that are new to it."""
        if not self.source.is_pretrained:
            return np.concatenate(list(map(self.embeddings, splits)))
        features = self.features(replace(splits[0], images=join([x.images for x in splits])))
        rows = np.arange(len(features.values))
        features.compute(self.opened, rows, f"Running {self.source.block.path}")
        return features.values

    def features(self, images: Split) -> Features:
        """Returns the embeddings of any images, as far as the cache has them for a backbone."""
        preprocessing = self.description.preprocessing
        key = [self._key, preprocessing.data_keys()] if self.source.is_pretrained else None
        return Features(key, images.prepared_as(preprocessing, cached=False), self._pool)

    def opened(self) -> OpenTeacher:
        """Returns the teacher, ready to run."""
        return self._model

    @functools.cached_property
    def head(self) -> Head:
        """The classifier that is fitted to the embeddings of the whole training images."""
        train, balanced = self._dataset.train, bool(self._dataset.spec.balance)
        return tasks.of_data(self._dataset).fit_head(self.embeddings(train), train, balanced)

    def _array(self, split: Split, view: int, *more_keys: object) -> store.StoredArray:
        return store.StoredArray([self._key, self._views[split].key(view), *more_keys], len(split))

    def _completed(self, split: Split, view: int) -> np.ndarray:
        """Returns the records of one view of a split, and computes any missing."""
        array = self._array(split, view)
        if not view and array.missing() and (known := self.features(split)).is_known.all():
            return array.completed(lambda indices: store.to_records(known.values[indices], None))

        def compute(indices: np.ndarray) -> np.ndarray:
            batches = np.split(indices, range(IMAGES_AT_ONCE, len(indices), IMAGES_AT_ONCE))
            return np.concatenate([self._records(split, batch, view) for batch in batches])

        names = {split: name for name, split in reversed(self._dataset.splits().items())}
        images = f"the {names.get(split, 'unlabelled')} images"
        which = f"view {view + 1} of {images}" if self._views[split].count > 1 else images
        activity = f"Running {self.source.name} on {which}"
        if self._pool:
            array.fill_on(self._pool, compute, activity)
        threads = self._model.threads if array.missing() else 1  # which opens it, on this thread
        return array.completed(compute, activity, threads)

    def _records(self, split: Split, indices: np.ndarray, view: int) -> np.ndarray:
        outputs = self._outputs(split, indices, view)
        if not (np.isfinite(outputs.logits).all() and np.isfinite(outputs.embedding).all()):
            raise InputError(f"The teacher {self.source.name} gives NaN or infinite outputs.")
        logits = None if self._columns is None else self._columns(outputs.logits)
        return store.to_records(outputs.embedding, logits)

    def _outputs(self, split: Split, indices: np.ndarray, view: int) -> Outputs:
        if rows_of := self._model.rows_of:
            return self._model.forward(rows_of(split, indices))
        return self._model.forward(self._views[split].read(indices, view).astype(np.float32))

    def _head_logits(self, split: Split, view: int) -> np.ndarray:
        """A training image's logits come from the head that was fitted without it."""
        kind = "balanced head" if self._dataset.spec.balance else "head"
        array = self._array(split, view, kind, self._dataset.fingerprint)
        embeddings = self._completed(split, view)["embedding"]
        head = self.head if array.missing() else None

        def compute(indices: np.ndarray) -> np.ndarray:
            left_out = indices if split is self._dataset.train else None
            return store.to_records(None, (head or self.head).logits(embeddings[indices], left_out))

        return array.completed(compute)

    def _describe(self) -> Description:
        file, as_json = store.folder_of(self._key) / "teacher.json", TypeAdapter(Description)
        if not file.exists():
            model = self._model
            if not model.rows_of:
                image = np.zeros((1, *model.preprocessing.shape), np.float32)
                timing = latency.measure(lambda: self._model.forward(image), SECONDS_TO_TIME)
                model = replace(model, **timing._asdict())
            with atomic_write(file) as content:
                content.write(as_json.dump_json(model))
        return as_json.validate_json(file.read_bytes())

    @functools.cached_property
    def _model(self) -> OpenTeacher:
        logger.log(logs.PROGRESS, f"Opening the teacher {self.source.block.path}.")
        return self.source.open_for_pass(self._dataset, self._allow_code, self._needs_classes)


def head_for(
    source: TeacherSource, dataset: Dataset, allow_code: bool = False, needs_classes: bool = True
) -> Head | None:
    """Returns the fitted head of a teacher that gives no logits, and None for any other."""
    if "logits" in source.gives:
        return None
    return TeacherPass(source, dataset, 0, allow_code, needs_classes).head
