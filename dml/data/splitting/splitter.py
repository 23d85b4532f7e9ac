"""Gives each image of a source its side: training, validation, test or none."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dml import config
from dml.data import identities
from dml.data.classes import classes_of, is_of, lacking, strata_of
from dml.data.groups import NONE, Groups
from dml.data.groups.linkage import joined, pairs_of
from dml.data.groups.scenes import SceneFeatures
from dml.data.images.preprocessing import Preprocessing
from dml.data.splitting import holdout
from dml.data.splitting.index import LEFT_OUT, ImageIndex, Sides, listed_by_any, source_digest
from dml.data.subset import SPLITS, Subsets, in_order, join
from dml.errors import InputError, format_list
from dml.system.paths import escaped

logger = logging.getLogger(__name__)

MIN_TO_PART = 10  # images of a class, from which one that is a single clip is cut to be measured
MIN_QUOTA_SHARE = 0.25  # of a class's quota; with less, a split does not measure the class

Features = Callable[[], list[SceneFeatures]]  # each teacher's, of the stored training images


class Splitter:
    """Splits one source. Making one finds the groups, and leaves out the images that would leak.

    Args:
        stored: The images, in the splits that the source comes with.
        seed: Decides which groups are held out.
        inputs: The index of each init and teacher. What those trained on is never held out, and
            what they held out stays so.
    """

    def __init__(
        self,
        stored: Subsets,
        spec: config.Data,
        preprocessing: Preprocessing,
        seed: int,
        inputs: Sequence[ImageIndex] = (),
    ) -> None:
        self._source, self._spec, self._seed = source_digest(stored), spec, seed
        self._inputs, stored = inputs, _with_usable_column(in_order(stored), spec)
        self._images = join(list(stored.values()))
        self._origins = np.repeat(list(stored), list(map(len, stored.values()))).astype("U10")
        self._groups = Groups.of(list(stored.values()), preprocessing, spec.group == NONE)
        self._labels = self._groups.labels
        self._is_seen = self._listed("train", "unlabelled")
        self._is_barred = self._is_seen | self._images.is_model_labelled  # from being held out
        self._splits = self._origins.copy()
        self._leave_out_leaks()

    def drawn(self, needs_test: bool, features: Features | None = None) -> Sides:
        """Draws the validation split if it is missing, and the test split if it `needs_test`.

        `features` is called only if a teacher's features would help to find the groups.
        """
        names = ["validation"] * self._lacks_validation() + ["test"] * needs_test
        by_images = self._spec.hold_out == "images"
        # A group column says what a scene is, and does so better.
        may_help = names and by_images and self._spec.group != NONE and not self._groups.has_column
        if may_help and features:
            self._groups = self._groups.with_scenes(features())
        is_source = self._splits == "train"
        if names:
            (self._draw_images if by_images else self._draw_identities)(names)
            self._report(names, is_source)
        return Sides(self._source, self._splits, self._groups.ids)

    def as_before(self, earlier: ImageIndex, root: str) -> Sides:
        """Puts each image back where a run had it. A new one follows its group, or else trains."""
        self._lacks_validation()
        before = earlier.splits_of(ImageIndex.of({"": self._images}, root))
        is_source = self._splits == "train"
        ids = self._groups.ids if self._spec.hold_out == "images" else self._labels
        is_new = is_source & (before == "") & ~np.isin(ids, ids[is_source & (before == "train")])
        for name in SPLITS[1:]:
            if name in earlier.splits and name not in self._splits:
                mask = is_source & (before == name)
                if not mask.any():
                    raise holdout.none_left_error(name)
                self._splits[mask | (is_new & np.isin(ids, ids[mask]))] = name
        return Sides(self._source, self._splits, self._groups.ids)

    def _leave_out_leaks(self) -> None:
        """Leaves images out where the splits that the source comes with give each other away.

        The test split stays whole, unless an input model has trained on it or a class would lose
        all its training images. Between training and validation, the validation image goes.
        """
        images, splits, groups = self._images, self._splits, self._groups

        def leave_out(split: str, mask: np.ndarray, reason: str) -> None:
            if (mask := mask & (splits == split)).any():
                example = escaped(images.where(mask).path(0))
                kind = "training" if split == "train" else split
                logger.info(
                    f"Leaving out {mask.sum():,} of the {np.sum(splits == split):,} {kind} "
                    f"images, such as {example}, since {reason}."
                )
                splits[mask] = LEFT_OUT

        tests, is_train = np.sum(splits == "test"), splits == "train"
        relative = "copies or group mates" if groups.has_column else "copies"
        for split in ("validation", "test"):
            leave_out(
                split, groups.give_away(self._is_seen), "an init or a teacher has trained on them"
            )
        if tests and not (splits == "test").any():
            raise InputError(
                "An init or a teacher has trained on all the test images. "
                "Give others as --test-data."
            )
        in_test = groups.give_away(splits == "test")
        lost = lacking(images.names[is_train & ~in_test], classes_of(images.names[is_train]))
        if lost:  # a class must not vanish, so here it is the test images that go
            in_lost = groups.give_away(is_train & is_of(images.names, lost))
            if 2 * np.sum(in_lost & (splits == "test")) >= tests:
                raise InputError(
                    f"Every training image of {format_list(lost)} is also a test image, or the "
                    f"test split has {relative} of it, so a test would show nothing. Give other "
                    "test images, or none, so that dml draws them. If the images only look alike, "
                    "give --group none."
                )
            leave_out(
                "test", in_lost, f"all training images of their classes are {relative} of them"
            )
            in_test = groups.give_away(splits == "test")
        for split in ("train", "validation"):
            leave_out(split, in_test, f"the test split has {relative} of them")
        in_training = groups.give_away(splits == "train")
        leave_out("validation", in_training, f"the training split has {relative} of them")

    def _lacks_validation(self) -> bool:
        """Settles the given validation images, if leaks have taken whole classes out of them."""
        given, left = self._origins == "validation", self._splits == "validation"
        if set(self._labels[given]) == set(self._labels[left]):
            can_measure = not self._images.is_model_labelled[self._origins == "train"].all()
            return bool(self._spec.validation) and can_measure and not given.any()
        is_source = self._splits == "train"
        can_draw = np.bincount(self._labels[is_source & ~self._is_barred], minlength=1).max() > 1
        self._splits[given] = LEFT_OUT if can_draw else "validation"
        return bool(can_draw and self._spec.validation)

    def _listed(self, *splits: str) -> np.ndarray:
        """Returns a mask [n] of the images that any input model had in one of `splits`."""
        return listed_by_any(self._inputs, self._images, *splits)

    def _lots(self, names: list[str], ids: np.ndarray, keys: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the lots [n] of the groups `ids` in the draw of each split."""

        def whole(mask: np.ndarray) -> np.ndarray:
            return np.isin(ids, ids[mask])

        lots = holdout.draw_lots(self._images.digests(), keys, ids, self._seed)
        copies_in_group = self._groups.exact * len(ids) + self._groups.ids
        is_disputed = self._labels != self._labels[pairs_of(copies_in_group)[:, 1]]
        is_given = np.isin(self._splits, SPLITS[1:]) & (self._origins != "train")
        is_barred = whole(self._is_barred | is_disputed | is_given)
        was_validation, was_test = (whole(self._listed(name)) & ~is_barred for name in SPLITS[1:])
        if "test" not in names:
            was_test[:] = False
        elif not was_test.any():  # only these are unseen, so they must make both splits
            was_test = was_validation & np.isin(lots, np.unique(lots[was_validation])[1::2])
        by_split = {
            "validation": np.select([was_test, was_validation], [np.inf, lots - 1], lots),
            "test": np.where(was_test, lots - 1, 1 - lots),
        }
        return {name: np.where(is_barred, np.inf, by_split[name]) for name in names}

    def _fraction(self, name: str) -> float:
        return holdout.TEST_FRACTION if name == "test" else self._spec.validation

    def _draw_images(self, names: list[str]) -> None:
        groups, labels, splits = self._groups, self._labels, self._splits
        is_source = splits == "train"
        sizes = np.bincount(labels[is_source], minlength=labels.max() + 1)
        column = self._images.group_names
        keys = column if column is not None and groups.has_column else np.full(len(labels), "")

        def draw(name: str, ids: np.ndarray, keys: np.ndarray) -> None:
            rows, lots = np.flatnonzero(splits == "train"), self._lots(names, ids, keys)[name]
            fraction = self._fraction(name)
            mask = holdout.held_out(labels[rows], ids[rows], lots[rows], fraction, sizes)
            names_left = self._images.names[rows]
            # A stratum keeps an image, but a class may lie wholly in the strata of rarer ones.
            while lost := lacking(names_left[~mask], classes_of(names_left[mask])):
                mask &= ids[rows] != ids[rows][is_of(names_left, lost[:1])][0]
            splits[rows[mask]] = name

        def unmeasured(name: str) -> set[int]:
            """The classes that are mostly one group, and have too few images in a split."""
            if groups.has_column and name in splits:
                return set()
            (classes, _), counts = np.unique(
                [labels[is_source], groups.ids[is_source]], axis=1, return_counts=True
            )
            counted = np.bincount(labels[splits == name], minlength=len(sizes))
            is_short = counted < MIN_QUOTA_SHARE * self._fraction(name) * sizes
            is_one = (2 * counts >= sizes[classes]) & (sizes[classes] >= MIN_TO_PART)
            return set(classes[is_one & is_short[classes]].tolist())

        for name in names:
            draw(name, groups.ids, keys)
        if len(names) == 2:  # where a class can spare only one group, the test has the better claim
            classes = list(unmeasured("test") - unmeasured("validation"))
            ceded = groups.ids[(splits == "validation") & np.isin(labels, classes)]
            splits[(splits == "validation") & np.isin(groups.ids, ceded)] = "test"
        for name in reversed(names):
            for label in unmeasured(name):
                self._cut_off_end(label, name, round(self._fraction(name) * sizes[label]))
            for finer in (groups.copies, groups.exact, np.arange(len(labels))):
                if name not in splits:
                    draw(name, finer, np.full(len(labels), ""))
            if name not in splits:
                raise self._nothing_to_draw_error(name, holdout.nothing_to_spare_error(name))

    def _cut_off_end(self, label: int, name: str, count: int) -> None:
        """Holds out the last images of a class, which in a clip are least like the others."""
        exact, is_left = self._groups.exact, (self._splits == "train") & (self._labels == label)
        last = np.flatnonzero(is_left & ~self._is_barred)[-max(count, 1) :]
        mask = is_left & np.isin(exact, exact[last])
        if mask.sum() <= 2 * count and (is_left & ~mask).any():
            self._splits[mask] = name

    def _draw_identities(self, names: list[str]) -> None:
        labels, splits, pattern = self._labels, self._splits, self._spec.template
        together = joined(labels, np.r_[pairs_of(self._groups.named), pairs_of(self._groups.exact)])
        for name in names:
            rows = np.flatnonzero(splits == "train")
            train = self._images.where(splits == "train")
            candidates = identities.matchable(train.names, identities.templates(train, pattern))
            for ids in (together, labels):  # if they can, identities that share a group stay so
                lots = self._lots(names, ids, self._images.names)[name][rows]
                can_match = np.isin(ids[rows], ids[rows][np.isin(train.names, candidates)])
                lots, fraction = np.where(can_match, lots, np.inf), self._fraction(name)
                mask = holdout.held_out_identities(labels[rows], ids[rows], lots, fraction)
                if mask.any():
                    splits[rows[mask]] = name
                    break
            else:
                total = len(np.unique(train.names))
                error = identities.too_few_error(name, total, len(candidates), pattern)
                raise self._nothing_to_draw_error(name, error)

    def _nothing_to_draw_error(self, name: str, otherwise: InputError) -> InputError:
        if self._images.is_model_labelled.any():
            return InputError(
                f"Model-labelled images cannot be a {name} split, and too few others are left. "
                "Label some with dml label, or give --test-data."
            )
        if not self._is_seen.any():
            return otherwise
        return InputError(
            f"An init or a teacher has trained on {self._is_seen.sum():,} of these images, and too "
            f"few others are left for a {name} split. Add new images, or a {name} split."
        )

    def _report(self, names: list[str], is_source: np.ndarray) -> None:
        sizes = np.bincount(self._groups.ids[is_source])
        if (sizes > 1).any():
            logger.info(
                f"{sizes[sizes > 1].sum():,} of the {is_source.sum():,} images belong together in "
                f"{np.sum(sizes > 1):,} groups of up to {sizes.max():,}, such as copies, frames or "
                "photos of one scene. Splits are drawn over the groups."
            )
        if self._is_seen.any():
            logger.info(
                f"{np.sum(self._is_seen & is_source):,} images stay in training, since an init or "
                "a teacher has trained on them."
            )
        for name in names:
            mask = self._splits == name
            count = f"{mask.sum():,} of {is_source.sum():,} training images"
            if self._spec.hold_out == "identities":
                held, total = (len(np.unique(self._labels[m])) for m in (mask, is_source))
                count = f"{held:,} of {total:,} identities ({mask.sum():,} images)"
            logger.info(
                f"The data has no {name} split, so {count} are held out for it (seed {self._seed})."
            )


def _with_usable_column(stored: Subsets, spec: config.Data) -> Subsets:
    """Drops a group column that holds whole classes, as one of broader categories does."""
    train = stored["train"]
    if train.group_names is None or spec.hold_out == "identities":
        return stored
    cells = np.where(train.group_names == "", np.arange(len(train)).astype(str), train.group_names)
    labels, named = strata_of(train.names), np.unique(cells, return_inverse=True)[1]
    _, groups_by_class = np.unique(np.unique([labels, named], axis=1)[0], return_counts=True)
    _, sizes = np.unique(labels, return_counts=True)
    # Many rare classes of one patient each must not cost the common ones their groups.
    if np.median(groups_by_class) > 1 or 2 * sizes[groups_by_class > 1].sum() > len(train):
        return stored
    others = [each.group_names for name, each in stored.items() if name != "train"]
    is_shared = any(names is not None and np.isin(names, cells).any() for names in others)
    lies_within_classes = groups_by_class.sum() == named.max() + 1
    draws = spec.test == spec.source or (spec.validation and "validation" not in stored)
    if not (draws or is_shared) and (spec.group or lies_within_classes):
        return stored  # it still keeps cross-validation fair
    problem = "most classes lie in a single one of its groups, so that none could be held out"
    if spec.group:
        raise InputError(f"The column {spec.group!r} cannot group the images: {problem}.")
    logger.info(f"The group column is ignored, since {problem}.")
    return {name: replace(subset, group_names=None) for name, subset in stored.items()}
