"""What a detector runs on each image: a method, its calibration, and the cuts."""

from dataclasses import dataclass
from math import nan

import numpy as np

from misd.arrays import Flags, Floats, Ints
from misd.classifier import Images
from misd.detector.candidates import Candidates
from misd.detector.familiarity import Familiarity
from misd.detector.novelty import Novelty
from misd.detector.opinions import Opinion
from misd.detector.scorecard import Scorecard
from misd.detector.strangers import Strangers
from misd.detector.thresholds import UNFAMILIAR_CONFIDENCE, Goal
from misd.errors import MisdError
from misd.method import Method
from misd.metrics.recalibration import Recalibration
from misd.metrics.selective import Threshold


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


@dataclass(frozen=True, eq=False)
class Decision:
    opinion: Opinion
    confidence: Floats
    unfamiliar: Flags
    accept: Flags


@dataclass(frozen=True, eq=False)
class Policy:
    """A detector of format version 1 has nothing after `summary`."""

    name: str
    method: Method
    recalibration: Recalibration | None
    threshold: Threshold
    """On the confidence."""
    summary: Summary
    goal: Goal | None = None
    novelty: Novelty | None = None
    familiarity: Familiarity | None = None
    strangers: Strangers | None = None
    candidates: Candidates | None = None
    scorecard: Scorecard | None = None

    def apply(self, images: Images) -> tuple[Ints, Floats]:
        """The predictions, and the probability that each is right."""
        decision = self.judge(images)
        return decision.opinion.prediction, decision.confidence

    def judge(self, images: Images) -> Decision:
        return self.decide(Opinion.of(self.method, self.novelty, images))

    def decide(self, opinion: Opinion) -> Decision:
        confidence = self.recalibration(opinion.score) if self.recalibration else opinion.confidence
        if confidence is None:
            raise MisdError(
                "this method gives no probability; it needs two labelled images a class"
            )
        if self.strangers:
            confidence = confidence * self.strangers.chance_known(opinion)
        unfamiliar = np.zeros(len(opinion), bool)
        if self.familiarity:
            unfamiliar = self.familiarity.unfamiliar(opinion, confidence)
            confidence = np.where(unfamiliar, UNFAMILIAR_CONFIDENCE * confidence, confidence)
        accept = (confidence >= self.threshold.value) & ~unfamiliar
        return Decision(opinion, confidence, unfamiliar, accept)

    def score(self, decision: Decision, labels: Ints, basis: str, worth: float) -> Scorecard:
        opinion = decision.opinion
        none = np.zeros(opinion.log_p.shape, bool)
        members = self.candidates.members(opinion) if self.candidates else none
        answers = (opinion.prediction, decision.confidence, decision.accept, decision.unfamiliar)
        return Scorecard.of(basis, labels, *answers, members, worth)
