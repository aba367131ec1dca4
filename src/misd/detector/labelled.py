"""Labelled images with what is known of how each was drawn."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from misd.arrays import Flags, Ints
from misd.classifier import Images
from misd.data.sampling import folds
from misd.detector.copies import joined, near_copies
from misd.method import Task


class Role(IntEnum):
    """Where one image has several, the highest holds."""

    CHOSEN = 0
    """Picked for being doubtful or useful. It only trains."""
    PLAIN = 1
    """Taken to be like the images to come, unless there are audit rows."""
    AUDIT = 2
    """Drawn at random from the stream."""
    CALIBRATION = 3
    """The same, and never trained on."""


@dataclass(frozen=True, eq=False)
class Labelled:
    images: Images
    labels: Ints
    """-1 for an image of no known class."""
    groups: Ints
    """Rows with one number are not independent."""
    roles: Ints
    confirmed: Flags
    """Labelled a second time, so never a suspect."""

    @classmethod
    def plain(cls, images: Images, labels: Ints) -> "Labelled":
        count = len(labels)
        return cls(
            images, labels, np.arange(count), np.full(count, Role.PLAIN), np.zeros(count, bool)
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Flags | Ints | slice) -> "Labelled":
        return Labelled(*(column[rows] for column in vars(self).values()))

    def as_shots(self, task: Task) -> Task:
        known = self.labels >= 0
        return replace(task, shots=self.images[known], labels=self.labels[known])

    @property
    def has_chosen(self) -> bool:
        return bool((self.roles == Role.CHOSEN).any())

    @property
    def independent_share(self) -> float:
        """What a row is worth in an interval."""
        return len(np.unique(self.groups)) / max(len(self), 1)

    def one_a_group(self, seed: int) -> Flags:
        order = np.random.default_rng(seed).permutation(len(self))
        firsts = order[np.unique(self.groups[order], return_index=True)[1]]
        return np.isin(np.arange(len(self)), firsts)

    def folds(self, count: int, seed: int) -> Ints:
        """Whole groups, with each class spread evenly. -1 where no other fold has the class."""
        _, firsts, group = np.unique(self.groups, return_index=True, return_inverse=True)
        fold = folds(self.labels[firsts], count, seed)[group]
        labels = np.unique(np.c_[self.labels, fold], axis=0)[:, 0]
        spread = np.bincount(labels + 1)[self.labels + 1] > 1
        return np.where(spread | (self.labels < 0), fold, -1)

    def without_copies(self) -> tuple["Labelled", Ints]:
        """One row for each set of near-copies, and the row that stands for each of these."""
        every, features = np.arange(len(self)), self.images.features
        sets, central, kin = near_copies(features, self.labels, self.groups)
        # One image under two labels is no copy to drop, but it must stay in one fold.
        contents = np.array([hash(row.tobytes()) for row in features])
        firsts = [_first_of(numbers) for numbers in (self.groups, kin, contents)]
        groups = joined(len(self), np.tile(every, len(firsts)), np.concatenate(firsts))
        stand_in = np.argsort(sets[central])[sets]
        roles, confirmed = self.roles[central], self.confirmed[central]
        np.maximum.at(roles, stand_in, self.roles)
        np.maximum.at(confirmed, stand_in, self.confirmed)
        kept = replace(self[central], groups=groups[central], roles=roles, confirmed=confirmed)
        return kept, stand_in


def _first_of(numbers: Ints) -> Ints:
    _, firsts, place = np.unique(numbers, return_index=True, return_inverse=True)
    return np.asarray(firsts[place])
