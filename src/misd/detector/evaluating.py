"""Check a deployed detector on images that were labelled since."""

from dataclasses import asdict, dataclass
from itertools import compress
from math import isnan
from typing import Any

import numpy as np

from misd.arrays import Flags, Floats, Ints
from misd.data.collection import warn_of_two_labels
from misd.data.names import NO_CLASS
from misd.detector.classes import respell
from misd.detector.copies import near_copies
from misd.detector.fitted import Fitted
from misd.detector.known import Known
from misd.detector.labelled import Role
from misd.detector.opinions import Opinion
from misd.detector.scorecard import Scorecard
from misd.detector.sources import Source, stacked
from misd.errors import MisdError, warn
from misd.metrics.calibration import ece
from misd.metrics.ranking import ranking_metrics

_ROWS_A_BLOCK, _ROWS_TO_COMPARE, _MANY_COPIES = 1024, 2000, 0.1
ESTIMATES = ("accuracy", "auroc", "accepted", "errors", "coverage")


@dataclass(frozen=True)
class Evaluation:
    scorecard: Scorecard
    metrics: dict[str, float]
    classes: list[str]
    target_error: float | None
    """None with a review budget, and for a detector of format version 1."""
    is_fair: bool
    """Whether the images can stand for new ones. If not, there is no verdict."""

    @property
    def verdict(self) -> str | None:
        """`met`, `missed` or `undecided`, by the interval on the errors among the accepted."""
        if self.target_error is None or not self.is_fair:
            return None
        errors = self.scorecard.errors
        if errors.high <= self.target_error:
            return "met"
        return "missed" if errors.low > self.target_error else "undecided"

    def as_json(self) -> dict[str, Any]:
        card, names = self.scorecard, [*self.classes, NO_CLASS]
        numbers = dict(self.metrics)
        for name in ESTIMATES:
            keys = (name, f"{name}_low", f"{name}_high")
            numbers |= dict(zip(keys, getattr(card, name), strict=True))
        return {
            "images": card.total(),
            **{name: None if isnan(value) else value for name, value in numbers.items()},
            "unfamiliar": card.unfamiliar / card.total(),
            "target_error": self.target_error,
            "verdict": self.verdict,
            "by_class": [asdict(score) | {"label": names[score.label]} for score in card.by_class],
            "confusions": [
                {"label": names[label], "prediction": names[prediction], "images": count}
                for label, prediction, count in card.confusions
            ],
        }


def keep_fair_rows(source: Source) -> None:
    """The labelled ones, and of those only the audit, where there is one."""
    rows = [row for row in source.rows if row.label is not None]
    if not rows:
        raise MisdError(f"{source.name} has no labels; give class folders, or a table with them")
    audit = [row for row in rows if row.audit]
    if audit and len(audit) < len(rows):
        warn(f"only the {len(audit)} audit rows count; {len(rows) - len(audit)} others were chosen")
    elif not audit and rows[0].audit is not None:
        warn("no row has audit set to true; chosen rows do not stand for the stream")
    source.rows = audit or rows


def evaluate(fitted: Fitted, source: Source) -> Evaluation:
    """The source's rows have their vectors."""
    classes, policy, view = list(map(str, fitted.subject.classes)), fitted.policy, fitted.sees
    if strange := respell([source], dict(zip(classes, fitted.subject.words, strict=True))):
        if len(strange) == len(source.classes) and len(strange) > 1:
            warn(f"no label is a class of the detector, such as {classes[0]!r}")
        warn(f"{len(strange)} label(s), such as {strange[0]!r}, count as no known class")
    rows, parts, flaw = source.rows, [], ""
    warn_of_two_labels((hash(np.asarray(r.vector).tobytes()), r.name, r.label) for r in rows)
    number = {label: at for at, label in enumerate(classes)}
    labels = np.array([number.get(str(row.label), -1) for row in rows])
    if fitted.known:
        counted, flaw = _unseen(fitted.known, stacked(rows, view.width, 0)[0], labels)
        rows, labels = list(compress(rows, counted)), labels[counted]
    if flaw:
        warn(f"{flaw}, so the figures flatter it; label a random sample of new images")
    logit_count = view.takes_logits * (len(classes) - view.added)
    for start in range(0, len(rows), _ROWS_A_BLOCK):
        images = fitted.see(*stacked(rows[start:][:_ROWS_A_BLOCK], view.width, logit_count))
        parts.append(Opinion.of(policy.method, policy.novelty, images))
    decision = policy.decide(Opinion.joined(parts))
    worth = len({row.group or id(row) for row in rows}) / len(rows)
    correct = decision.opinion.prediction == labels
    metrics = ranking_metrics(decision.confidence, correct)
    goal = policy.goal
    return Evaluation(
        policy.score(decision, labels, "labelled", worth),
        metrics | {"ece": ece(decision.confidence, correct)},
        classes,
        goal.target_error if goal and goal.review_budget is None else None,
        is_fair=not flaw and all(row.audit is not False for row in rows),
    )


def _unseen(known: Known, features: Floats, labels: Ints) -> tuple[Flags, str]:
    """The rows to count, and why their figures flatter the detector, if they do."""
    places = known.lookup.find(features)
    if not (is_new := places < 0).any():
        return ~is_new, "the detector was fitted on all of these images"
    if not is_new.all():
        warn(f"{(~is_new).sum()} image(s) that the detector was fitted on are left out")
    if (known.roles[places[~is_new]] == Role.CHOSEN).any():
        return is_new, "doubtful images of this stream were reviewed, and the easier ones remain"
    sample = np.flatnonzero(is_new)[:: is_new.sum() // _ROWS_TO_COMPARE + 1]
    both = np.r_[known.directions, features[sample]], np.r_[known.labels, labels[sample]]
    sets, count = near_copies(*both).kin, len(known.labels)
    if (share := np.isin(sets[count:], sets[:count]).mean()) > _MANY_COPIES:
        return is_new, f"{share:.0%} of these images are near-copies of those in the fit"
    return is_new, ""
