"""The finished runs that a delivery chooses between, and the evidence that their data gives."""

import contextlib
import functools
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from dml import data, tasks
from dml.errors import InputError
from dml.evaluation import stored_predictions
from dml.evaluation.comparison import Comparison
from dml.evaluation.headline import measure_headline
from dml.evaluation.intervals import image_weights
from dml.evaluation.predictions import Predictions
from dml.export.check import MAX_ACCURACY_LOSS
from dml.inference.inputs import map_batches
from dml.inference.locate import locate
from dml.inference.model import Model
from dml.launch import Setup
from dml.models import formats
from dml.models.card import Card, replace_in_zip
from dml.runs.folder import RunFolder
from dml.runs.headline import BALANCED, CROSS_VALIDATION, Headline
from dml.runs.storage import LocalPath
from dml.runs.summary import Baseline, DeliveredModel, PeerSummary, TeacherSummary
from dml.teachers.sources.cohort import MEMBER
from dml.training.teaching.results import ALONE

MIN_BASELINE_EPOCHS, MIN_STEPS = 15, 100  # below which a net has probably not converged
KNOWN_IMAGES = 1000

Role = Literal["student", "baseline", "frozen"]


class Candidate(NamedTuple):
    """A run's best peer, which may be shipped."""

    role: Role
    run: RunFolder
    peer: PeerSummary

    @property
    def path(self) -> str:
        return f"{self.run}:{self.peer.name}"

    @property
    def relative_path(self) -> str:
        """Its MODEL, from the pipeline's folder."""
        return f"{self.run.root.name}:{self.peer.name}"

    def described(self) -> DeliveredModel:
        return DeliveredModel(**self.peer.model_dump(include=set(DeliveredModel.model_fields)))


class ComparedRuns:
    """The runs of a student, its baseline and its frozen form, any two of which may be absent.

    It refuses runs that cannot be compared fairly.

    Attributes:
        candidates: Their best peers, with the one that is expected to win first.
        summary: The summary of that one's run. `config` and `dataset` are that run's too.
        metric: The validation figure that every choice goes by.
        headline_metric: The figure of the headline and the gain.
    """

    def __init__(self, runs: list[tuple[Role, RunFolder]], setup: Setup) -> None:
        self.candidates = [Candidate(role, run, run.run_summary().best_peer) for role, run in runs]
        main, self.allow_code = self.candidates[0].run, setup.allow_code
        self.summary, self.config, self.dataset = (
            main.run_summary(),
            main.config(),
            data.of_run(main),
        )
        for _, run in runs:
            if not self._has_same_data(run):
                index = setup.accept_changed_data and data.ImageIndex.read(run)
                held_out = (self.dataset.subsets.get(name) for name in ("validation", "test"))
                if not index or any(map(index.count_in_training, filter(None, held_out))):
                    raise InputError(
                        f"'{main.root.name}' and '{run.root.name}' have other images or splits."
                    )
        if self.dataset.holds_out_identities:
            raise InputError("deliver ships classifiers. For held-out identities, use export.")
        self.task, self.metric = tasks.of_data(self.dataset), self.summary.selected_by
        self.headline_metric = self.task.headline_metric(self.dataset, self.metric)

    def of_role(self, role: Role) -> Candidate | None:
        return next((each for each in self.candidates if each.role == role), None)

    def predictions(self, run: RunFolder, member: str, split: str) -> Predictions:
        """Returns a member's predictions. It runs only if they are not stored for this data."""
        is_final = self._has_same_data(run) or split == CROSS_VALIDATION or member == ALONE
        if is_final and (stored := stored_predictions.read(run, self.task.PREDICTIONS)):
            return stored[split].by_member[member]
        model = Model(locate(f"{run}:{member}"), self.allow_code)
        return model.predictions(self.splits(model.preprocessing)[split])

    def baseline(self, best: Candidate, of_file: Predictions | None) -> Baseline | None:
        """Returns what a file's gain is measured against, given its test predictions.

        That is the net trained alone or, for want of one, the frozen net with the labels only.
        Without test images, the frozen net's two heads are compared in cross-validation.
        """
        described, alone = set(DeliveredModel.model_fields), self.of_role("baseline")
        if alone and of_file:  # of several nets, the one that is compared is the student's own
            namesakes = (p for p in alone.run.run_summary().peers if p.name == best.peer.name)
            peer = next(namesakes, alone.peer)
            of_alone = self.predictions(alone.run, peer.name, "test")
            gain = Comparison.of(of_file, of_alone, self.headline_metric)
            return Baseline(**peer.model_dump(include=described), **vars(gain))
        frozen, split = self.of_role("frozen"), "test" if of_file else CROSS_VALIDATION
        if not (frozen and frozen.peer.alone and split in frozen.peer.splits()):
            return None
        if not self._has_same_data(frozen.run):
            return None
        own = of_file or self.predictions(frozen.run, frozen.peer.name, split)
        gain = Comparison.of(own, self.predictions(frozen.run, ALONE, split), self.headline_metric)
        entries = frozen.peer.model_dump(include=described) | dict(frozen.peer.alone)
        return Baseline(**entries, **vars(gain), is_frozen=True)

    def teachers(
        self, last_round: RunFolder | None
    ) -> tuple[TeacherSummary | None, list[TeacherSummary]]:
        """Returns the student's first teacher, and the cohort of the last `teach` stage, if any."""
        if last_round and (teaching := last_round.run_summary()).cohort:
            return teaching.cohort, teaching.teachers
        student = self.of_role("student")
        own = student.run.run_summary().teachers if student else []
        return next((each for each in own if self._is_teacher(each.name)), None), []

    def _is_teacher(self, name: str | None) -> bool:
        """A cohort without backbones is only the frozen student, which is a peer."""
        frozen = self.of_role("frozen")
        return name != MEMBER or not frozen or bool(frozen.run.run_summary().cohort)

    def complete(self, path: Path) -> None:
        """Writes what a teacher needs in order to answer, such as thresholds, into its card."""

        def validate() -> Predictions:
            model = Model([LocalPath(path)], self.allow_code)
            return model.predictions(self.splits(model.preprocessing)["validation"])

        if self.dataset.validation:
            card = formats.card_of(path)
            replace_in_zip(path, card.model_copy(update={"task": card.task.completed(validate)}))

    def share_known(self, path: Path) -> float | None:
        """Returns the share of a sample of the test images that a model file calls known."""
        model = Model([LocalPath(path)], self.allow_code)
        if not (model.cards[0].has_familiarity and self.dataset.test):
            return None
        test = self.splits(model.preprocessing)["test"].sample(KNOWN_IMAGES)
        by_batch = [np.asarray(known) for _, known in map_batches(model.classify_prepared, test)]
        return float(np.concatenate(by_batch).mean())

    def measure(
        self, path: Path, without_test: Headline | None
    ) -> tuple[Card, dict[str, Predictions]]:
        """Runs a model file on the held-out splits, and writes its headline into its card.

        `without_test` is its headline if there are no test images.
        """
        model, headline = Model([LocalPath(path)], self.allow_code), without_test
        splits = self.splits(model.preprocessing)
        by_split = {name: model.predictions(splits[name]) for name in splits if name != "train"}
        if "test" in by_split or (by_split and not headline):
            provenance = self.dataset.provenance("test" if "test" in by_split else "validation")
            headline = measure_headline(by_split, self.headline_metric, provenance)
        card = formats.card_of(path).model_copy(update={"headline": headline})
        replace_in_zip(path, card)
        return card, by_split

    def cross_validated(self, best: Candidate) -> Headline | None:
        """Returns the headline of a model that has trained on every label.

        It cannot be measured itself. It is no worse than its frozen form, whose figure this is, and
        is seldom better than its teachers, to whose interval this one's reaches.
        """
        frozen = self.of_role("frozen")
        headline = frozen.peer.headline if frozen else None
        if not (frozen and headline and headline.split == CROSS_VALIDATION):
            return None
        cohort = frozen.run.run_summary().cohort
        if best is frozen or not (cohort and cohort.headline):
            return headline
        low, high = headline.interval
        interval = low, max(high, cohort.headline.interval[1])
        return headline.model_copy(update={"interval": interval, "teachers": cohort.headline.score})

    def warnings(self, exported: dict[str, Any]) -> list[str]:
        """Returns the runs' own warnings, and any on harm by int8 or on training cut short."""
        frozen, student = self.of_role("frozen"), self.of_role("student")
        of_teaching = frozen.run.run_summary().warnings if frozen else []
        warnings = list(dict.fromkeys([*self.summary.warnings, *of_teaching]))
        if frozen and student and (steps := student.run.run_summary().steps) < MIN_STEPS:
            warnings.append(
                f"The student trained for only {steps:,} steps. The same command with more --time "
                "goes on from there."
            )
        if validation := self.dataset.validation:
            labels = validation.labels if self.metric == BALANCED else None
            one_image = image_weights(len(validation), labels).max()  # which may flip by chance
            before, after = (x["validation"][self.metric] for x in (exported["source"], exported))
            if before - after > max(MAX_ACCURACY_LOSS, 1.5 * one_image):
                title = self.task.TITLES[self.metric]
                warnings.append(
                    f"int8 lost {100 * (before - after):.1f} points of validation {title}."
                )
        if (alone := self.of_role("baseline")) and self.dataset.test:
            steps = alone.run.run_summary().steps
            epochs = steps * alone.run.config().batch_size / len(self.dataset.train)
            if epochs < MIN_BASELINE_EPOCHS or steps < MIN_STEPS:
                warnings.append(
                    f"The net alone trained for only {steps:,} steps, which is {epochs:.1f} "
                    "epochs. With more time it may close some of the gap."
                )
        return warnings

    def learned_from(self) -> Literal["teacher", "peers", "nothing"]:
        """Returns what the student had to learn from, besides the labels."""
        if any(self._is_teacher(each.name) for each in self.config.teachers):
            return "teacher"
        has_peers = self.config.teachers or (self.config.mutual and len(self.config.peers) > 1)
        return "peers" if has_peers else "nothing"

    def unlabelled(self, preprocessing: data.Preprocessing) -> data.Split | None:
        """Returns the unlabelled images as a model takes them, unless they are gone."""
        split = self._unlabelled
        return split.prepared_as(preprocessing, cached=False) if split else None

    @property
    def unlabelled_source(self) -> str | None:
        """Where the unlabelled images are, if any run had some."""
        return next(filter(None, (c.run.config().data.unlabelled for c in self.candidates)), None)

    @functools.cached_property
    def _unlabelled(self) -> data.Split | None:
        for candidate in self.candidates:
            if candidate.run.config().data.unlabelled:
                with contextlib.suppress(InputError):
                    return data.of_run(candidate.run, with_unlabelled=True).unlabelled
        return None

    def splits(self, preprocessing: data.Preprocessing) -> dict[str, data.Split]:
        """Returns the splits as a model takes them, which for a teacher may be at another size."""
        splits = self.dataset.splits()
        if preprocessing == self.dataset.preprocessing:
            return splits
        return {
            name: split.prepared_as(preprocessing, cached=False) for name, split in splits.items()
        }

    def _has_same_data(self, run: RunFolder) -> bool:
        return run.run_summary().fingerprint == self.summary.fingerprint
