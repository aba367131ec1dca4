"""Find the labels that are likely wrong.

Each shot is judged by a `ShotMixture` that has not seen it. A label is then either drawn from that
opinion, or, with some chance, from the other classes alike. The chance is fitted, and taken as zero
unless the labels clearly call for it, so the hard rows of clean data are not explained away.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from misd.arrays import Flags, Floats, Ints, log_odds, sigmoid
from misd.detector.labelled import Labelled
from misd.learning.shot_mixture import ShotMixture
from misd.method import Task

_SHARPENINGS = np.geomspace(0.7, 4, 9)
_WRONG_SHARES = np.r_[0, np.geomspace(0.005, 0.45, 24)]
_EVIDENCE_FOR_NOISE = 4.0
"""The gain in log-likelihood that it takes to believe in wrong labels."""
_ROUNDS, _WORTH_A_ROUND, _KEPT_A_CLASS = 2, 0.01, 2
_BLUNT_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class LabelCheck:
    support: Floats
    """The log-odds of each row's label. NaN for a class's only row, and for one of no class."""
    suggested: Ints
    suspect: Flags
    """More likely wrong than right, and so not trained on."""
    excused: Flags
    """Not counted in an estimate. To drop every hard row would flatter, so a row is excused as
    often as its label is wrong, by an account that allows for confident mistakes."""

    @property
    def label_probability(self) -> Floats:
        return np.asarray(expit(self.support))

    def __getitem__(self, rows: Ints) -> "LabelCheck":
        return LabelCheck(*(column[rows] for column in vars(self).values()))


def check_labels(rows: Labelled, task: Task) -> LabelCheck:
    support, suggested = np.full(len(rows), np.nan), rows.labels.copy()
    wrong, excuse, supports = np.zeros(len(rows)), np.zeros(len(rows)), []
    judged = (rows.labels >= 0) & (np.bincount(rows.labels + 1)[rows.labels + 1] > 1)
    labels = rows.labels[judged]
    for _ in range(_ROUNDS if len(np.unique(labels)) > 1 else 0):
        logits = _left_out_logits(rows, judged, (rows.labels >= 0) & (wrong <= 0.5), task)
        odds, chance, evidence = _fit_noise(logits, labels, 0)
        # A round without the suspects is cleaner, but repeats the first one's mistakes.
        supports.append(odds)
        support[judged], suggested[judged] = np.mean(supports, 0), logits.argmax(1)
        wrong[judged] = chance * (evidence > _EVIDENCE_FOR_NOISE)
        wrong[rows.confirmed | _best_of_class(rows.labels, support)] = 0
        if (wrong > 0.5).mean() < _WORTH_A_ROUND:
            break
    if wrong.any():
        excuse[judged] = _fit_noise(logits, labels, _BLUNT_SHARE)[1] * (wrong[judged] > 0)
    return LabelCheck(support, suggested, wrong > 0.5, drawn(excuse, excuse))


def drawn(chances: Floats, order: Floats) -> Flags:
    """A draw with each row's chance, without luck: along `order`, the count follows the sum."""
    rows = np.argsort(order, kind="stable")
    flags = np.empty(len(rows), bool)
    flags[rows] = np.diff(np.floor(chances[rows].cumsum() + 0.5), prepend=0) > 0
    return flags


def _left_out_logits(rows: Labelled, judged: Flags, kept: Flags, task: Task) -> Floats:
    order = np.lexsort((*rows.images.features.T[:2], rows.labels))  # as the mixture holds them
    order = order[kept[order]]
    mixture = ShotMixture.fit(rows[order].as_shots(task))
    logits = np.zeros((len(rows), task.classifier.class_count))
    places = np.flatnonzero(judged[order])
    logits[order[places]] = mixture.logits(rows.images[order[places]], left_out=places)
    if (dropped := judged & ~kept).any():
        logits[dropped] = mixture.logits(rows.images[dropped])
    return logits[judged]


def _fit_noise(logits: Floats, labels: Ints, blunt_share: float) -> tuple[Floats, Floats, float]:
    """Each label's log-odds and its chance of being wrong, and the evidence that any is.

    Wrong labels blunt the mixture, so its sharpness is fitted with their share. With the chance
    `blunt_share`, an image is one on which the mixture is twice too sure of itself.
    """
    odds = np.array([log_odds(factor * logits, labels) for factor in _SHARPENINGS])
    p, share = sigmoid(odds)[:, None], _WRONG_SHARES[:, None]
    if blunt_share:
        blunt = np.array([log_odds(factor / 2 * logits, labels) for factor in _SHARPENINGS])
        p += blunt_share * (sigmoid(blunt)[:, None] - p)
    by_mistake = share * (1 - p) / (logits.shape[1] - 1)
    either = (1 - share) * p + by_mistake + 1e-300
    fit = np.log(either).sum(2)
    best = np.unravel_index(fit.argmax(), fit.shape)
    return odds[best[0]], by_mistake[best] / either[best], float(fit.max() - fit[:, 0].max())


def _best_of_class(labels: Ints, support: Floats) -> Flags:
    order = np.lexsort((-support, labels))
    place = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return np.isin(np.arange(len(order)), order[place < _KEPT_A_CLASS])
