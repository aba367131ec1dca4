"""From a method's scores to decisions: a confidence, a prediction set, and whether to accept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import floor, nan
from typing import Any

import numpy as np

from misd.arrays import Flags, Floats, Ints, log_odds, log_softmax, pick, sigmoid, softmax, without
from misd.classifier import Images
from misd.detector.labels import Label
from misd.detector.novelty import Familiarity, Novelty, UnknownClasses
from misd.detector.thresholds import Goal, HeldOut, choose_thresholds
from misd.errors import MisdError
from misd.method import Method, checked_scores, predictions
from misd.metrics.recalibration import Recalibration
from misd.metrics.scorecard import Scorecard
from misd.metrics.selective import Threshold
from misd.views import INNER

UNFAMILIAR_CONFIDENCE = 0.1
"""An unfamiliar image keeps this share of its confidence."""


@dataclass(frozen=True, eq=False)
class MethodOutput:
    """What a fitted method says of images, before any calibration or threshold."""

    prediction: Ints
    score: Floats
    confidence: Floats | None
    """The method's own, where it has one."""
    log_p: Floats
    """N x C: the method's distribution over the classes, or else the model's."""
    signs: Floats
    """Of novelty, from `Novelty.signs`. Without a novelty model they have no column."""

    @classmethod
    def of(cls, method: Method, novelty: Novelty | None, images: Images) -> "MethodOutput":
        scores = checked_scores(method, images)
        log_p = log_softmax(images.logits if scores.logits is None else scores.logits)
        signs = novelty.signs(images) if novelty else np.empty((len(images), 0))
        prediction = predictions(scores, images)
        return cls(prediction, scores.score, scores.confidence, log_p.astype(np.float32), signs)

    @classmethod
    def joined(cls, parts: Sequence["MethodOutput"]) -> "MethodOutput":
        columns: Any = zip(*(vars(part).values() for part in parts), strict=True)
        joined: list[Any] = [None if c[0] is None else np.concatenate(c) for c in columns]
        return cls(*joined)

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: Flags | Ints) -> "MethodOutput":
        return replace(self, **{k: c[rows] for k, c in vars(self).items() if c is not None})

    def as_classifier(self) -> "MethodOutput":
        """The best class of the same distribution, in place of the prediction under audit."""
        score = log_odds(self.log_p, best := self.log_p.argmax(1))
        return replace(self, prediction=best, score=score, confidence=sigmoid(score))


@dataclass(frozen=True)
class PredictionSets:
    """Conformal prediction sets (Sadinle et al., 2019): the classes that pass a probability."""

    least_log_p: float
    coverage: float
    is_conformal: bool
    """Whether the cut comes from labels, and not from the method's own probabilities."""
    audits: bool
    """Whether the prediction is the model's, and so need not be the method's likeliest class."""

    @classmethod
    def fit(
        cls, output: MethodOutput, labels: Ints, coverage: float, audits: bool
    ) -> "PredictionSets":
        """On rows that the method has not seen."""
        if (missed := floor((1 - coverage) * (len(labels) + 1) + 1e-9)) < 1:
            return cls.expected(output.log_p, np.exp(output.log_p), coverage, audits)
        is_first = labels == _first_members(output, audits)
        least = np.sort(np.where(is_first, 0, pick(output.log_p, labels)))[missed - 1]
        return cls(float(least), coverage, True, audits)

    @classmethod
    def expected(
        cls, log_p: Floats, truth: Floats, coverage: float, audits: bool
    ) -> "PredictionSets":
        """Without enough labels, from each class's chance of being the true one."""
        order = np.argsort(log_p, axis=None)
        missed = np.searchsorted(truth.ravel()[order].cumsum(), (1 - coverage) * len(log_p))
        return cls(float(log_p.ravel()[order[missed]]), coverage, False, audits)

    def members(self, output: MethodOutput) -> Flags:
        """N x C. A set is never empty."""
        inside = output.log_p >= self.least_log_p
        inside[np.arange(len(output)), _first_members(output, self.audits)] = True
        return inside

    def ranked(self, output: MethodOutput, classes: np.ndarray) -> list[tuple[Label, ...]]:
        rows, columns = np.nonzero(inside := self.members(output))
        is_later = columns != _first_members(output, self.audits)[rows]
        order = np.lexsort((-output.log_p[rows, columns], is_later, rows))
        names, ends = tuple(classes[columns[order]].tolist()), inside.sum(1).cumsum().tolist()
        return [names[start:end] for start, end in pairwise([0, *ends])]


def _first_members(output: MethodOutput, audits: bool) -> Ints:
    return output.log_p.argmax(1) if audits else output.prediction


@dataclass(frozen=True)
class Summary:
    """What the fit was given and found. NaN where there were too few labels to tell."""

    labelled: int
    unlabelled: int
    cross_validated: int = 0
    accuracy: float = nan
    auroc: float = nan
    zero_shot_accuracy: float = nan
    """Of the model's own answers, or of the network that gave the logits."""
    zero_shot_auroc: float = nan
    shots_accuracy: float = nan
    keeps_predictions: bool = True
    independent_share: float = 1.0
    """Groups over rows, among the cross-validated."""
    no_class: int = 0
    chosen: int = 0
    audit: int = 0
    overridden: int = 0
    near_copies: int = 0
    suspects: int = 0
    audit_needed: int | None = None
    """About how many more audit rows a guarantee would take, if any number would do."""
    expected_accuracy: float = nan
    """Without labels: if the classes are about equally frequent."""
    hopeful_accuracy: float = nan
    """Without labels: if they are as uneven as the predictions."""
    calibration: int = 0
    lost_inner: bool = False
    """Whether the view `inner` went unused because only some images had it."""
    unlisted_accepted: float = nan
    """The share that it would accept of images whose class it does not know."""


@dataclass(frozen=True, eq=False)
class Decisions:
    rule: "DecisionRule"
    output: MethodOutput
    confidence: Floats
    unfamiliar: Flags
    accept: Flags

    def held_out(
        self, correct: Flags | None, weights: Floats, basis: str, labels: int, **more: Any
    ) -> HeldOut:
        """For images that the method has not seen."""
        own = self.rule.discounted(self.output).confidence
        answers = (self.confidence, self.confidence if own is None else own, self.output.prediction)
        return HeldOut(*answers, correct, weights, basis, labels, **more)

    def scorecard(self, labels: Ints, basis: str, worth: float) -> Scorecard:
        output, sets = self.output, self.rule.sets
        members = sets.members(output) if sets else np.zeros(output.log_p.shape, bool)
        answers = (output.prediction, self.confidence, self.accept, self.unfamiliar)
        return Scorecard.of(basis, labels, *answers, members, worth)

    def probabilities(self) -> Floats:
        """N x C. The prediction gets its confidence, and the others share the rest as in `log_p`.

        The detector's own prediction stays the likeliest class, so the others even out if need be.
        """
        output, rule = self.output, self.rule
        audits = rule.sets.audits if rule.sets else rule.summary.keeps_predictions
        others, count = softmax(without(output.log_p, output.prediction)), output.log_p.shape[1]
        own = self.confidence if audits else np.maximum(self.confidence, (1 + 1e-6) / count)
        p, even = others * (1 - own)[:, None], (1 - own) / (count - 1)
        if not audits:
            room, lead = (1 - 1e-9) * own - even, np.maximum(p.max(1) - even, 1e-300)
            p = even[:, None] + (np.minimum(room, lead) / lead)[:, None] * (p - even[:, None])
        p[np.arange(len(p)), output.prediction] = own
        return p.clip(0, 1)


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """A method, its calibration and its thresholds. Format version 1 has none after `summary`."""

    name: str
    method: Method
    recalibration: Recalibration | None
    threshold: Threshold
    """On the confidence."""
    summary: Summary
    goal: Goal | None = None
    novelty: Novelty | None = None
    familiarity: Familiarity | None = None
    unknown_classes: UnknownClasses | None = None
    sets: PredictionSets | None = None
    scorecard: Scorecard | None = None
    held_out: HeldOut | None = None
    """What the thresholds were chosen on. Format version 2 has nothing from here on."""
    class_thresholds: tuple[tuple[int, Threshold], ...] = ()
    """For the predictions of each class that has a target of its own."""
    without_inner: "DecisionRule | None" = None
    """The same method, calibrated for images that lack the view `inner`."""

    @property
    def thresholds(self) -> list[Threshold]:
        return [self.threshold, *(threshold for _, threshold in self.class_thresholds)]

    def suited_to(self, images: Images) -> "DecisionRule":
        return self.without_inner if self.without_inner and not images.has_view(INNER) else self

    def aiming_at(self, goal: Goal) -> "DecisionRule":
        """With thresholds for this goal. Nothing is fitted again."""
        if self.held_out is None:
            raise MisdError(
                "this detector is from an earlier release, which stored one threshold only; "
                "fit it again"
            )
        threshold, of_classes = choose_thresholds(self.held_out, goal)
        other = self.without_inner and self.without_inner.aiming_at(goal)
        return replace(
            self, goal=goal, threshold=threshold, class_thresholds=of_classes, without_inner=other
        )

    def apply(self, images: Images) -> Decisions:
        return self.suited_to(images).decide(MethodOutput.of(self.method, self.novelty, images))

    def discounted(self, output: MethodOutput) -> MethodOutput:
        """With less confidence in images that are unlike the labelled ones."""
        if output.confidence is None or not (self.familiarity and self.familiarity.discounts):
            return output
        log_p = np.log(np.maximum(output.confidence, 1e-300))
        log_p += self.familiarity.log_discount(output.signs, output.prediction)
        odds = log_p - np.log(np.maximum(-np.expm1(log_p), 1e-300))
        return replace(output, score=odds, confidence=np.exp(log_p))

    def decide(self, output: MethodOutput) -> Decisions:
        own = self.discounted(output)
        confidence = self.recalibration(own.score) if self.recalibration else own.confidence
        if confidence is None:
            raise MisdError(
                "this method gives no probability, so it needs two labelled images per class"
            )
        if self.unknown_classes:
            confidence = confidence * self.unknown_classes.chance_known(output.score, output.signs)
        unfamiliar = np.zeros(len(output), bool)
        if self.familiarity:
            unfamiliar = self.familiarity.unfamiliar(output.signs, output.prediction, confidence)
            confidence = np.where(unfamiliar, UNFAMILIAR_CONFIDENCE * confidence, confidence)
        least = np.full(len(output), self.threshold.value)
        for label, threshold in self.class_thresholds:
            least[output.prediction == label] = threshold.value
        return Decisions(self, output, confidence, unfamiliar, (confidence >= least) & ~unfamiliar)
