"""Turn a method's scores into a confidence, a prediction set, and whether to accept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from math import nan
from typing import Any

import numpy as np

from misd.arrays import Flags, Floats, Ints, log_odds, log_softmax, pick, sigmoid, softmax, without
from misd.classifier import Images
from misd.detector.curve import Curve, as_log_odds, curve_inputs
from misd.detector.drift import Reference, Signs
from misd.detector.labels import Label
from misd.detector.novelty import Familiarity, Novelty, UnknownClasses
from misd.detector.threads import map_on_cores
from misd.detector.thresholds import Goal, HeldOut, choose_thresholds
from misd.errors import MisdError
from misd.method import Method, checked_scores, predictions
from misd.metrics.recalibration import Recalibration
from misd.metrics.scorecard import Scorecard
from misd.metrics.selective import Threshold
from misd.views import INNER

UNFAMILIAR_CONFIDENCE = 0.1
"""An unfamiliar image keeps this share of its confidence."""
_SURE_LOG_ODDS, _ROWS_PER_BLOCK, _NEARLY_ALL = 5, 1024, 0.9


@dataclass(frozen=True, eq=False)
class MethodOutput:
    """What a fitted method says of images, before any calibration or threshold."""

    prediction: Ints
    score: Floats
    confidence: Floats | None
    """The method's own probability of being right, if it gives one."""
    log_p: Floats
    """N x C log-probabilities of the classes: the method's, or else the model's."""
    novelty_features: Floats
    """The result of `Novelty.features`. Without a novelty model it has no columns."""

    @classmethod
    def of(cls, method: Method, novelty: Novelty | None, images: Images) -> "MethodOutput":
        scores = checked_scores(method, images)
        log_p = log_softmax(images.logits if scores.logits is None else scores.logits)
        return cls(
            predictions(scores, images),
            scores.score,
            scores.confidence,
            log_p.astype(np.float32),
            novelty.features(images) if novelty else np.empty((len(images), 0)),
        )

    @classmethod
    def joined(cls, parts: Sequence["MethodOutput"]) -> "MethodOutput":
        columns: Any = zip(*(vars(part).values() for part in parts), strict=True)
        joined: list[Any] = [None if c[0] is None else np.concatenate(c) for c in columns]
        return cls(*joined)

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: Flags | Ints | slice) -> "MethodOutput":
        return replace(self, **{k: c[rows] for k, c in vars(self).items() if c is not None})

    def as_classifier(self, offsets: Floats | None = None) -> "MethodOutput":
        """Return the output that predicts the likeliest class, once any offsets are added."""
        log_p = self.log_p if offsets is None else log_softmax(self.log_p + offsets)
        best = log_p.argmax(1)
        score = log_odds(log_p, best)
        log_p = log_p.astype(np.float32)
        return replace(self, prediction=best, score=score, confidence=sigmoid(score), log_p=log_p)


@dataclass(frozen=True)
class PredictionSets:
    """Conformal prediction sets (Sadinle et al., 2019): the classes that pass a probability."""

    least_log_p: float
    coverage: float
    keeps_predictions: bool
    """Whether the prediction is the model's, and so need not be the method's likeliest class."""

    @classmethod
    def fit(
        cls,
        output: MethodOutput,
        labels: Ints,
        weights: Floats,
        coverage: float,
        keeps_predictions: bool,
    ) -> "PredictionSets":
        """Choose the cut-off that reaches `coverage` on weighted rows that were held out."""
        is_first = labels == _first_candidates(output, keeps_predictions)
        needed = np.where(is_first, 0, pick(output.log_p, labels))
        order = np.argsort(needed)
        missed = weights[order].cumsum() <= (1 - coverage) * (weights.sum() + 1) + 1e-9
        if not (missed & (weights[order] > 0)).any():
            return cls.expected(output.log_p, np.exp(output.log_p), coverage, keeps_predictions)
        return cls(float(needed[order][missed][-1]), coverage, keeps_predictions)

    @classmethod
    def expected(
        cls, log_p: Floats, probabilities: Floats, coverage: float, keeps_predictions: bool
    ) -> "PredictionSets":
        """Choose the cut-off without labels, from each class's chance of being the true one."""
        order = np.argsort(log_p, axis=None)
        missed = np.searchsorted(probabilities.ravel()[order].cumsum(), (1 - coverage) * len(log_p))
        return cls(float(log_p.ravel()[order[missed]]), coverage, keeps_predictions)

    def members(self, output: MethodOutput) -> Flags:
        """Return N x C flags for the classes in each set. Only a coverage of 0 leaves one empty."""
        inside = output.log_p >= self.least_log_p
        first = _first_candidates(output, self.keeps_predictions)
        inside[np.arange(len(output)), first] = self.coverage > 0
        return inside

    def ranked(self, output: MethodOutput, classes: np.ndarray) -> list[tuple[Label, ...]]:
        """Return the classes in each set, the likeliest first."""
        inside = self.members(output)
        rows, columns = np.nonzero(inside)
        is_later = columns != _first_candidates(output, self.keeps_predictions)[rows]
        order = np.lexsort((-output.log_p[rows, columns], is_later, rows))
        names, ends = tuple(classes[columns[order]].tolist()), inside.sum(1).cumsum().tolist()
        return [names[start:end] for start, end in pairwise([0, *ends])]


def _first_candidates(output: MethodOutput, keeps_predictions: bool) -> Ints:
    return output.log_p.argmax(1) if keeps_predictions else output.prediction


@dataclass(frozen=True)
class Summary:
    """What the fit was given and found. A figure is NaN if there were too few labels to tell."""

    labelled: int = 0
    unlabelled: int = 0
    cross_validated: int = 0
    accuracy: float = nan
    auroc: float = nan
    zero_shot_accuracy: float = nan
    """The accuracy of the model alone, or of the network that gave the logits."""
    zero_shot_auroc: float = nan
    shots_accuracy: float = nan
    keeps_predictions: bool = True
    independent_share: float = 1.0
    """The number of groups over the number of rows, among the cross-validated."""
    no_class: int = 0
    chosen: int = 0
    audit: int = 0
    overridden: int = 0
    near_copies: int = 0
    suspects: int = 0
    audit_needed: int | None = None
    """About how many more audit rows a guarantee would take, if any number would do."""
    expected_accuracy: float = nan
    """The accuracy to expect without labels, if the classes are about equally frequent."""
    accuracy_at_predicted_frequencies: float = nan
    """The accuracy to expect without labels, if each class is as frequent as it is predicted."""
    calibration: int = 0
    lost_inner: bool = False
    """Whether the view `inner` went unused because only some images had it."""
    unlisted_accepted: float = nan
    """The share that the detector would accept of images whose class it does not know."""
    skipped: int = 0
    """How many audit images were left without a label, and count as errors."""
    set_aside: int = 0
    """How many labelled images only train it, since others were drawn from the images to predict.
    """
    batch_has_drifted: bool = False
    """Whether the unlabelled images went unused, because they are unlike the labelled ones."""
    batch_is_finished: bool = False
    """Whether an earlier fit still predicts, because every image that it flagged has a label."""


@dataclass(frozen=True, eq=False)
class ConfidenceModel:
    """Turns a method's score into the probability that its prediction is right.

    A step is None where the fit had too few labels for it, or no need of it.
    """

    recalibration: Recalibration | None = None
    familiarity: Familiarity | None = None
    unknown_classes: UnknownClasses | None = None
    curve: Curve | None = None

    def __call__(self, output: MethodOutput, cautious: bool = False) -> tuple[Floats, Flags]:
        """Return each image's confidence, and whether the image is unfamiliar."""
        confidence, features = self.chance_right(output, cautious), output.novelty_features
        if self.unknown_classes:
            confidence = confidence * self.unknown_classes.chance_known(output.score, features)
        if not self.familiarity:
            return confidence, np.zeros(len(output), bool)
        unfamiliar = self.familiarity.unfamiliar(features, output.prediction, confidence)
        return np.where(unfamiliar, UNFAMILIAR_CONFIDENCE * confidence, confidence), unfamiliar

    def chance_right(self, output: MethodOutput, cautious: bool) -> Floats:
        """Return the probability of being right, for a familiar image of a known class."""
        if self.curve:
            return self.curve(self.curve_inputs(output), output.prediction, cautious)
        if self.recalibration:
            return self.recalibration(output.score)
        if output.confidence is None:
            raise MisdError(
                "this method gives no probability, so it needs two labelled images per class"
            )
        return output.confidence

    def curve_inputs(self, output: MethodOutput) -> Floats:
        odds = self.recalibration.log_odds(output.score) if self.recalibration else output.score
        if not self.familiarity:
            return curve_inputs(odds)
        discount = self.familiarity.log_discount(output.novelty_features, output.prediction)
        return curve_inputs(odds, discount)

    def signs(self, output: MethodOutput) -> Signs:
        """Return what the test for drift watches. It needs a `familiarity`."""
        assert self.familiarity
        features, prediction = output.novelty_features, output.prediction
        odds = output.score
        if output.confidence is not None:  # How sure it is of the surest images does not matter.
            odds = as_log_odds(output.confidence).clip(max=_SURE_LOG_ODDS)
        return Signs(
            output.log_p.argmax(1),
            self.familiarity.novelty(features, prediction).clip(min=-3),
            -np.arcsinh(odds / 2),
            self.familiarity.unfamiliar(features, prediction, np.ones(len(output))),
        )

    def held_out(
        self,
        output: MethodOutput,
        labels: Ints | None,
        weights: Floats,
        basis: str,
        label_count: int,
        **more: Any,
    ) -> HeldOut:
        """Return the record to choose thresholds on, for images whose labels were held out."""
        return HeldOut(
            self(output)[0],
            1 - self(output, cautious=True)[0] if self.curve else None,
            output.prediction,
            None if labels is None else output.prediction == labels,
            weights,
            basis,
            label_count,
            **more,
        )


@dataclass(frozen=True, eq=False)
class Decisions:
    """What one rule decided for some images."""

    rule: "DecisionRule"
    output: MethodOutput
    confidence: Floats
    unfamiliar: Flags
    accept: Flags

    @cached_property
    def signs(self) -> Signs:
        return self.rule.confidence_model.signs(self.output)

    def at(self, rows: Flags | Ints | slice) -> "Decisions":
        flags = self.unfamiliar[rows], self.accept[rows]
        return Decisions(self.rule, self.output[rows], self.confidence[rows], *flags)

    def scorecard(self, labels: Ints, basis: str, independent_share: float) -> Scorecard:
        answers = (self.output.prediction, self.confidence, self.accept, self.unfamiliar)
        candidates = self.rule.sets.members(self.output)
        return Scorecard.of(basis, labels, *answers, candidates, independent_share)

    def probabilities(self) -> Floats:
        """Return N x C probabilities, in which the prediction has its confidence.

        The other classes share the rest as they do in `log_p`. Where the detector makes its own
        prediction, their shares are flattened as far as it takes to keep that the likeliest.
        """
        output, keeps = self.output, self.rule.sets.keeps_predictions
        others, count = softmax(without(output.log_p, output.prediction)), output.log_p.shape[1]
        own = self.confidence if keeps else np.maximum(self.confidence, (1 + 1e-6) / count)
        p, flat = others * (1 - own)[:, None], (1 - own) / (count - 1)
        if not keeps:
            room, lead = (1 - 1e-9) * own - flat, np.maximum(p.max(1) - flat, 1e-300)
            p = flat[:, None] + (np.minimum(room, lead) / lead)[:, None] * (p - flat[:, None])
        p[np.arange(len(p)), output.prediction] = own
        return p.clip(0, 1)


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """Turns a method's output into a confidence, candidate classes, and whether to accept."""

    confidence_model: ConfidenceModel
    sets: PredictionSets
    held_out: HeldOut
    """The predictions that the thresholds were chosen on."""
    reference: Reference | None
    """What the test for drift compares images with, if there were enough labels for one."""
    threshold: Threshold
    """The least confidence that is accepted."""
    class_thresholds: tuple[tuple[int, Threshold], ...]
    """The number of each class that has a target of its own, and the threshold for that."""

    @classmethod
    def for_goal(
        cls,
        confidence_model: ConfidenceModel,
        sets: PredictionSets,
        held_out: HeldOut,
        reference: Reference | None,
        goal: Goal,
    ) -> "DecisionRule":
        return cls(confidence_model, sets, held_out, reference, *choose_thresholds(held_out, goal))

    @property
    def thresholds(self) -> list[Threshold]:
        return [self.threshold, *(threshold for _, threshold in self.class_thresholds)]

    def finds_drift(self, output: MethodOutput) -> bool:
        """Tell whether the familiar images have changed, or hardly any is familiar at all."""
        if not self.reference:
            return False
        signs = self.confidence_model.signs(output)
        changes = self.reference.changes(signs)
        is_foreign = changes.more_unfamiliar and signs.unfamiliar.mean() > _NEARLY_ALL
        return bool(changes.drifted or is_foreign)

    def decide(self, output: MethodOutput) -> Decisions:
        confidence, unfamiliar = self.confidence_model(output)
        least = np.full(len(output), self.threshold.value)
        for label, threshold in self.class_thresholds:
            least[output.prediction == label] = threshold.value
        return Decisions(self, output, confidence, unfamiliar, (confidence >= least) & ~unfamiliar)


@dataclass(frozen=True, eq=False)
class CalibratedMethod:
    """A fitted method, the rules that decide on its outputs, and what the fit measured."""

    name: str
    method: Method
    novelty: Novelty | None
    rules: list[DecisionRule]
    """The first is for images like those of the fit, and the last for those without the view
    `inner`. There is only one unless the method uses that view."""
    goal: Goal
    summary: Summary
    scorecard: Scorecard | None
    """None if no fair sample of labelled images could be held out."""
    offsets: Floats | None = None
    """The log of the batch's class frequencies, if the predictions are made at those."""

    @property
    def rule(self) -> DecisionRule:
        """Return the rule for images like those of the fit, which the summary describes."""
        return self.rules[0]

    def aiming_at(self, goal: Goal) -> "CalibratedMethod":
        """Return a copy with thresholds for another goal. Nothing is fitted again."""
        rules = [
            DecisionRule.for_goal(r.confidence_model, r.sets, r.held_out, r.reference, goal)
            for r in self.rules
        ]
        return replace(self, goal=goal, rules=rules)

    def apply(self, images: Images, threads: int = 1) -> Decisions:
        """Decide on each image by itself. `Verdict` then judges a batch of them as a whole."""
        output_of = partial(MethodOutput.of, self.method, self.novelty)
        if len(images) <= _ROWS_PER_BLOCK:
            output = output_of(images)
        else:
            starts = range(0, len(images), _ROWS_PER_BLOCK)
            blocks = (images[at : at + _ROWS_PER_BLOCK] for at in starts)
            output = MethodOutput.joined([*map_on_cores(output_of, blocks, threads)])
        if self.offsets is not None:
            output = output.as_classifier(self.offsets)
        return self.rules[0 if images.has_view(INNER) else -1].decide(output)
