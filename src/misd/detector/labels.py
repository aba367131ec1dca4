"""The labelled images of a fit: how each was drawn, which labels are wrong, and what is kept."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from math import isnan
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from misd.arrays import Flags, Floats, Ints, log_odds, sigmoid, systematic_sample, unit
from misd.classifier import Images, joined_images
from misd.datasets.classes import NO_CLASS_LABEL
from misd.datasets.duplicates import ImageIndex
from misd.datasets.sampling import folds, ranks_within_class
from misd.datasets.table import ImageRow
from misd.detector.model import Model
from misd.errors import MisdError, warn
from misd.inputs.archives import member_name
from misd.inputs.merging import Merged, directions
from misd.learning.near_copies import connected, near_copies
from misd.learning.shot_mixture import ShotMixture
from misd.method import Task
from misd.runtime.hardware import require_memory
from misd.storage.checksums import sha256_of
from misd.views import INNER

Label = str | int
_ROWS_TO_SUSPECT_TRAINING = 100
_BYTES_PER_NUMBER = 56
"""The memory that a fit takes at its peak, for each number in the vectors and held-out logits."""
_LOGIT_FACTORS = np.geomspace(0.7, 4, 9)
_WRONG_SHARES = np.r_[0, np.geomspace(0.005, 0.45, 24)]
_EVIDENCE_FOR_NOISE = 4.0
"""The gain in log-likelihood that it takes to believe in wrong labels."""
_LEAST_EVIDENCE, _ROWS_PER_EVIDENCE = 1.2, 40
"""Few labels cannot give that much, so less makes them suspect. It excuses no error, though."""
_ROWS_TO_CHECK_WITH, _SHOTS_TO_CHECK_WITH = 10_000, 16
"""A class with more shots than both allow is checked by a sample, or time would be quadratic."""
_ROUNDS, _SUSPECTS_FOR_ANOTHER_ROUND, _KEPT_PER_CLASS = 2, 0.01, 2
_OVERCONFIDENT_SHARE = 0.3
_FIRST_DIMENSIONS, _NEAR, _ROWS_PER_BLOCK = 32, 1e-3, 256
"""One image has nearly the same first dimensions each time that it is embedded: their squared
distance is within `_NEAR`."""


class Role(IntEnum):
    """How an image came to be labelled. If it has several roles, the highest holds."""

    CHOSEN = 0
    """It was picked for being doubtful or useful, so it is no fair sample."""
    PLAIN = 1
    """It is assumed to be like future images of its class, which gives estimates but no guarantee.
    """
    AUDIT = 2
    """It was drawn at random from the images to predict."""
    CALIBRATION = 3
    """It was drawn at random too, and is never trained on."""
    SKIPPED = 4
    """It was drawn at random, and left without a label. It counts as an error."""


_ROLES = {False: Role.CHOSEN, None: Role.PLAIN, True: Role.AUDIT}
"""The role for each value of a table's `audit` column."""


@dataclass(frozen=True, eq=False)
class LabelledSet:
    """Labelled images, with what is known of how each was drawn."""

    images: Images
    labels: Ints
    """Each image's class number, or -1 if it is of no known class."""
    groups: Ints
    """Each image's group number. Images of one group are not independent."""
    roles: Ints
    confirmed: Flags
    """Whether the image was labelled a second time, so that its label is never suspected."""
    in_batch: Flags
    """Whether the image is also among the unlabelled ones that the fit was given."""

    @classmethod
    def of(
        cls, model: Model, merged: Merged, calibration: Merged, unlabelled: list[ImageRow]
    ) -> tuple["LabelledSet", list[ImageRow]]:
        """Return the images to fit on and then those to test on, with each one's table row.

        `unlabelled` has every row that came without a label, even if another row gave it one.
        """
        extra = _random_sample_of(calibration.labelled)
        skipped = [row for row in merged.unlabelled + calibration.unlabelled if row.audit]
        rows, firsts = merged.labelled + extra + skipped, dict[str, int]()
        groups = [firsts.setdefault(r.group, at) if r.group else at for at, r in enumerate(rows)]
        images = model.see(*model.stacked(rows))
        tested = [Role.CALIBRATION] * len(extra) + [Role.SKIPPED] * len(skipped)
        roles = np.array([_ROLES[row.audit] for row in merged.labelled] + tested, int)

        def are_among(others: list[ImageRow]) -> Flags:
            if not others:
                return np.zeros(len(rows), bool)
            features = np.array([row.features for row in others])
            return ImageIndex(directions(features)).find(directions(images.features)) >= 0

        # An audit image that was skipped at first stays one, however it got its label.
        roles[are_among([row for row in unlabelled if row.audit]) & (roles < Role.AUDIT)] = (
            Role.AUDIT
        )
        in_batch = are_among([row for row in unlabelled if not row.audit])
        if in_batch.any():  # The audit of an earlier batch is no sample of this one.
            roles[~in_batch & (roles == Role.AUDIT)] = Role.PLAIN
        confirmed = np.array(merged.confirmed + [False] * len(extra + skipped), bool)
        labels = model.identity.numbers_of(rows)
        given = cls(images, labels, np.array(groups, np.int64), roles, confirmed, in_batch)
        _check_usable(given, model.inputs.takes_logits)
        return given, rows

    @classmethod
    def plain(cls, images: Images, labels: Ints) -> "LabelledSet":
        count, none = len(labels), np.zeros(len(labels), bool)
        return cls(images, labels, np.arange(count), np.full(count, Role.PLAIN), none, none)

    def followed_by(self, other: "LabelledSet") -> "LabelledSet":
        """Return the rows of both sets, which must share no group."""
        if not len(other):
            return self
        other = replace(other, groups=other.groups + self.groups.max(initial=0) + 1)
        _, *columns = zip(vars(self).values(), vars(other).values(), strict=True)
        images = joined_images([self.images, other.images], [INNER])
        return LabelledSet(images, *map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Flags | Ints | slice) -> "LabelledSet":
        return LabelledSet(*(column[rows] for column in vars(self).values()))

    def in_order_of_content(self) -> "LabelledSet":
        """Sort the rows, so that the folds do not depend on the order in which they were given."""
        keys = [
            (label, row.tobytes())
            for label, row in zip(self.labels, self.images.features, strict=True)
        ]
        return self[np.array(sorted(range(len(self)), key=keys.__getitem__), int)]

    def as_shots(self, task: Task) -> Task:
        """Return the task with these images as its shots, less those of no class."""
        known = self.labels >= 0
        return replace(task, shots=self.images[known], labels=self.labels[known])

    @property
    def classes(self) -> Ints:
        """Return the numbers of the classes that have a row."""
        return np.unique(self.labels[self.labels >= 0])

    @property
    def has_chosen(self) -> bool:
        return bool((self.roles == Role.CHOSEN).any())

    @property
    def independent_share(self) -> float:
        """Return groups over rows, which is what one row counts for in an interval."""
        return len(np.unique(self.groups)) / max(len(self), 1)

    def one_per_group(self, seed: int) -> Flags:
        """Choose one row of each group at random."""
        order = np.random.default_rng(seed).permutation(len(self))
        firsts = order[np.unique(self.groups[order], return_index=True)[1]]
        return np.isin(np.arange(len(self)), firsts)

    def folds(self, count: int, seed: int) -> Ints:
        """Return each row's fold, with groups kept whole and each class spread evenly.

        The fold is -1 if no other fold has the row's class.
        """
        _, firsts, group = np.unique(self.groups, return_index=True, return_inverse=True)
        fold = folds(self.labels[firsts], count, seed)[group]
        labels = np.unique(np.c_[self.labels, fold], axis=0)[:, 0]
        spread = np.bincount(labels + 1)[self.labels + 1] > 1
        return np.where(spread | (self.labels < 0), fold, -1)

    def without_copies(self) -> tuple["LabelledSet", Ints]:
        """Keep one row of each set of near-copies, and return which kept row stands for each."""
        every, features = np.arange(len(self)), self.images.features
        sets, kept_rows, related = near_copies(features, self.labels, self.groups)
        # One image under two labels is no copy to drop, but it must stay in one fold.
        contents = np.array([hash(row.tobytes()) for row in features])
        firsts = [_first_of(numbers) for numbers in (self.groups, related, contents)]
        groups = connected(len(self), np.tile(every, len(firsts)), np.concatenate(firsts))
        representative = np.argsort(sets[kept_rows])[sets]
        roles, confirmed = self.roles[kept_rows], self.confirmed[kept_rows]
        np.maximum.at(roles, representative, self.roles)
        np.maximum.at(confirmed, representative, self.confirmed)
        kept = replace(self[kept_rows], groups=groups[kept_rows], roles=roles, confirmed=confirmed)
        return kept, representative


def _first_of(numbers: Ints) -> Ints:
    """Return, for each number, the place where it first occurs."""
    _, firsts, place = np.unique(numbers, return_index=True, return_inverse=True)
    return np.asarray(firsts[place])


def _random_sample_of(calibration: list[ImageRow]) -> list[ImageRow]:
    """Return the audit rows, or all the rows if the table does not mark an audit."""
    audit = [row for row in calibration if row.audit]
    if not audit and any(row.audit is False for row in calibration):
        raise MisdError(
            "no calibration image has audit set to true, so they are not a random sample"
        )
    return audit or calibration


def _check_usable(rows: LabelledSet, has_own_logits: bool) -> None:
    counts, classes = np.bincount(rows.labels + 1), rows.images.classifier.class_count
    numbers = rows.images.features.size + int(counts[counts > 1].sum()) * classes
    work = f"a fit on {len(rows):,} labelled images of {classes:,} classes"
    require_memory(_BYTES_PER_NUMBER * numbers, work, "give it fewer images a class")
    held_out = rows.roles == Role.CALIBRATION
    if held_out.any():
        vectors = directions(rows.images.features)
        if (ImageIndex(vectors[rows.roles < Role.CALIBRATION]).find(vectors[held_out]) >= 0).any():
            raise MisdError("some calibration images are also among those to fit on; remove them")
    count = (rows.labels >= 0).sum() if has_own_logits else 0
    if (
        count >= _ROWS_TO_SUSPECT_TRAINING
        and (rows.images.prediction == rows.labels).sum() == count
    ):
        warn(
            f"the network is right on all {count} labelled rows; if it was trained on them, "
            "every estimate is too good, so fit on a validation split"
        )


@dataclass(frozen=True, eq=False)
class LabelCheck:
    """How far each row's label can be believed."""

    label_log_odds: Floats
    """The log-odds of each row's label. It is NaN for a class's only row, and a row of no class."""
    suggested: Ints
    suspect: Flags
    """Whether the label is more likely wrong than right, so that it is not trained on."""
    likely_mislabelled: Flags
    """The error estimate leaves these rows out. There are as many as we expect wrong labels.

    Leaving out every suspect would also drop the hard images, and flatter the estimate.
    """

    def __getitem__(self, rows: Flags | Ints) -> "LabelCheck":
        return LabelCheck(*(column[rows] for column in vars(self).values()))

    def trusting(self, rows: Flags) -> "LabelCheck":
        suspect, mislabelled = self.suspect & ~rows, self.likely_mislabelled & ~rows
        return replace(self, suspect=suspect, likely_mislabelled=mislabelled)


def check_labels(rows: LabelledSet, task: Task) -> LabelCheck:
    """Find the labels that are likely wrong.

    Each shot is scored by a `ShotMixture` that has not seen it. A label either follows that
    mixture, or with some chance is any other class. The chance is fitted, and taken as zero unless
    the labels clearly call for it, so that the hard rows of clean data are not explained away.
    """
    label_log_odds, suggested = np.full(len(rows), np.nan), rows.labels.copy()
    wrong, chance_wrong, rounds = np.zeros(len(rows)), np.zeros(len(rows)), list[Floats]()
    known = (rows.labels >= 0) & (rows.roles < Role.CALIBRATION)
    checked = known & (np.bincount(rows.labels + 1, known)[rows.labels + 1] > 1)
    labels, evidence = rows.labels[checked], 0.0
    needed = np.clip(len(labels) / _ROWS_PER_EVIDENCE, _LEAST_EVIDENCE, _EVIDENCE_FOR_NOISE)
    for _ in range(_ROUNDS if len(np.unique(labels)) > 1 else 0):
        logits = _left_out_logits(rows, checked, known & (wrong <= 0.5), task)
        odds, chance, found = _fit_noise(logits, labels, 0)
        if rounds and found <= needed:  # The first round's few suspects stand.
            break
        evidence = found
        # A round without the suspects is cleaner, but repeats the first one's mistakes.
        rounds.append(odds)
        label_log_odds[checked], suggested[checked] = np.mean(rounds, 0), logits.argmax(1)
        wrong[checked] = chance * (evidence > needed)
        wrong[rows.confirmed | _best_of_class(rows.labels, label_log_odds)] = 0
        if (wrong > 0.5).mean() < _SUSPECTS_FOR_ANOTHER_ROUND:
            break
    if wrong.any() and (evidence > _EVIDENCE_FOR_NOISE):
        chance_wrong[checked] = _fit_noise(logits, labels, _OVERCONFIDENT_SHARE)[1] * (
            wrong[checked] > 0
        )
    return LabelCheck(
        label_log_odds, suggested, wrong > 0.5, systematic_sample(chance_wrong, chance_wrong)
    )


def _left_out_logits(rows: LabelledSet, checked: Flags, kept: Flags, task: Task) -> Floats:
    """Return each checked row's logits, from a mixture of the `kept` rows other than itself."""
    order = np.lexsort((*rows.images.features.T[:2], rows.labels))  # The mixture has this order.
    order = order[kept[order]]
    most = max(_ROWS_TO_CHECK_WITH // len(rows.classes), _SHOTS_TO_CHECK_WITH)
    if len(order) > _ROWS_TO_CHECK_WITH:
        order = order[ranks_within_class(rows.labels[order], task.seed) < most]
    mixture = ShotMixture.fit(rows[order].as_shots(task))
    logits = np.zeros((len(rows), task.classifier.class_count))
    places = np.flatnonzero(checked[order])
    logits[order[places]] = mixture.logits(rows.images[order[places]], left_out=places)
    dropped = checked & ~np.isin(np.arange(len(rows)), order)
    if dropped.any():
        logits[dropped] = mixture.logits(rows.images[dropped])
    return logits[checked]


def _fit_noise(
    logits: Floats, labels: Ints, overconfident_share: float
) -> tuple[Floats, Floats, float]:
    """Return each label's log-odds and chance of being wrong, and the evidence that any is wrong.

    Wrong labels flatten the mixture, so a factor on its logits is fitted together with their share.
    On `overconfident_share` of the images, the logits are taken to be twice too large.
    """
    odds = np.array([log_odds(factor * logits, labels) for factor in _LOGIT_FACTORS])
    p, share = sigmoid(odds)[:, None], _WRONG_SHARES[:, None]
    if overconfident_share:
        halved = np.array([log_odds(factor / 2 * logits, labels) for factor in _LOGIT_FACTORS])
        p += overconfident_share * (sigmoid(halved)[:, None] - p)
    by_mistake = share * (1 - p) / (logits.shape[1] - 1)
    either = (1 - share) * p + by_mistake + 1e-300
    fit = np.log(either).sum(2)
    best = np.unravel_index(fit.argmax(), fit.shape)
    return odds[best[0]], by_mistake[best] / either[best], float(fit.max() - fit[:, 0].max())


def _best_of_class(labels: Ints, label_log_odds: Floats) -> Flags:
    """Mark the most believable rows of each class, so that no class loses all its shots."""
    order = np.lexsort((-label_log_odds, labels))
    place = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return np.isin(np.arange(len(order)), order[place < _KEPT_PER_CLASS])


class Suspect(NamedTuple):
    path: str
    label: Label
    suggested: Label
    """The likeliest class, judging by the other labelled images."""
    suspect: bool
    """Whether the fit left it out."""
    label_probability: float | None
    """The label's probability, judging by the other labelled images. It is None for the only image
    of a class, and for an image of no class.
    """


class LabelReport(NamedTuple):
    """What a fit has to say of its input. None of it is saved."""

    suspects: list[Suspect]
    """Every labelled image, the most suspect first."""
    rows: list[ImageRow]
    """The table row of each of the `suspects`."""
    merged: Merged

    @classmethod
    def of(
        cls, classes: Sequence[Label], merged: Merged, shots: LabelledSet, check: LabelCheck
    ) -> "LabelReport":
        names, chances = [*classes, NO_CLASS_LABEL], expit(check.label_log_odds).tolist()
        order = np.lexsort((check.label_log_odds, ~check.suspect, shots.confirmed))
        suspects = [
            Suspect(
                member_name(merged.labelled[at].path),
                names[shots.labels[at]],
                names[check.suggested[at]],
                bool(check.suspect[at]),
                None if isnan(chances[at]) else chances[at],
            )
            for at in order
        ]
        return cls(suspects, [merged.labelled[at] for at in order], merged)


def file_checksum(path: str | Path) -> str:
    """Return the start of the file's SHA-256, or "" if it cannot be read."""
    with suppress(OSError):
        if os.path.isfile(path):
            return sha256_of(Path(path))[:32]
    return ""


@dataclass(frozen=True, eq=False)
class RememberedImages:
    """What a detector keeps of its labelled images, to know them again. It holds no pixels."""

    directions: Floats
    labels: Ints
    roles: Ints
    paths: list[str]
    """Each image has its path on this machine, or "" if unknown. Saving a detector drops them."""
    checksums: list[str]
    """Each file's checksum, or "" if the image was no file or its checksum is not known."""

    @classmethod
    def of(cls, rows: LabelledSet, sources: list[ImageRow]) -> "RememberedImages":
        paths = [
            os.path.abspath(row.path) if row.read and os.path.isfile(row.path) else ""
            for row in sources
        ]
        checksums = [path and file_checksum(path) for path in paths]
        return cls(directions(rows.images.features), rows.labels, rows.roles, paths, checksums)

    @cached_property
    def index(self) -> ImageIndex:
        return ImageIndex(self.directions)

    @cached_property
    def place_by_checksum(self) -> dict[str, int]:
        return {checksum: at for at, checksum in enumerate(self.checksums) if checksum}

    def find(self, features: Floats, paths: Sequence[str]) -> Ints:
        """Return each image's place among the remembered ones, or -1."""
        places = np.full(len(features), -1)
        # The first dimensions rule out nearly every image, at a small part of the cost.
        ours = self.index.unit[:, :_FIRST_DIMENSIONS]
        half_lengths = np.vecdot(ours, ours) / 2
        for start in range(0, len(features), _ROWS_PER_BLOCK):
            theirs = unit(features[start : start + _ROWS_PER_BLOCK])[:, :_FIRST_DIMENSIONS]
            nearest = (theirs.astype(np.float32) @ ours.T - half_lengths).max(1, initial=-np.inf)
            near = start + np.flatnonzero(np.vecdot(theirs, theirs) - 2 * nearest < _NEAR)
            places[near] = self.index.find(directions(features[near]))
            # Another precision rounds an embedding otherwise, but its file stays the same.
            for at in near[places[near] < 0] if self.place_by_checksum else ():
                places[at] = self.place_by_checksum.get(file_checksum(paths[at]), -1)
        return places
