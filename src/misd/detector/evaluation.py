"""Check a deployed detector on images that were labelled since."""

from collections import Counter
from dataclasses import asdict, dataclass
from itertools import compress
from math import isnan
from typing import Any, NamedTuple

import numpy as np

from misd.arrays import Flags, Floats, Ints
from misd.datasets.class_folders import with_class_folders
from misd.datasets.classes import NO_CLASS_LABEL
from misd.datasets.table import ImageTable, no_labels, warn_of_two_labels
from misd.detector.labels import RememberedImages, Role
from misd.detector.model import LazyEmbedder
from misd.detector.prediction import FittedDetector
from misd.detector.rule import Decisions
from misd.detector.thresholds import Goal
from misd.detector.verdicts import accepted_in_batch
from misd.errors import MisdError, warn
from misd.inputs.merging import respelt
from misd.learning.near_copies import near_copies
from misd.metrics.calibration import ece
from misd.metrics.label_order import better_numbering
from misd.metrics.ranking import ranking_metrics
from misd.metrics.scorecard import Estimate, Scorecard, share_of
from misd.runtime.parallel import one_thread_for_scipy

_ROWS_TO_RENUMBER, _ROWS_TO_COMPARE, _MANY_COPIES = 40, 2000, 0.1
_ESTIMATES = ("accuracy", "auroc", "accepted", "errors", "coverage")


class TargetCheck(NamedTuple):
    """How the accepted predictions compare with one target error rate."""

    label: str | None
    """The predicted class that has this target of its own, or None for all other predictions."""
    target: float
    accepted: int
    errors: Estimate

    @property
    def verdict(self) -> str:
        if self.errors.high <= self.target:
            return "met"
        return "missed" if self.errors.low > self.target else "undecided"


@dataclass(frozen=True)
class Evaluation:
    scorecard: Scorecard
    metrics: dict[str, float]
    classes: list[str]
    target_error: float | None
    """None if the detector has a review budget, or does not know its target."""
    is_fair: bool
    """Whether the images can stand for new ones. If not, there is no verdict."""
    checks: list[TargetCheck]
    """A check of each target. There are none if there is no verdict."""
    unknown_classes: dict[str, int]
    """The labels that are no class of the detector, with their numbers of images."""

    @property
    def verdict(self) -> str | None:
        """Return the worst of the checks' verdicts: `missed`, `undecided` or `met`."""
        verdicts = {check.verdict for check in self.checks}
        return next((each for each in ("missed", "undecided", "met") if each in verdicts), None)

    def as_json(self) -> dict[str, Any]:
        card, names = self.scorecard, [*self.classes, NO_CLASS_LABEL]
        numbers = dict(self.metrics)
        for name in _ESTIMATES:
            keys = (name, f"{name}_low", f"{name}_high")
            numbers |= dict(zip(keys, getattr(card, name), strict=True))
        return {
            "images": card.total(),
            "images_accepted": card.total("accepted"),
            "images_of_known_classes": card.of_known_classes,
            **{name: None if isnan(value) else value for name, value in numbers.items()},
            "unfamiliar": card.unfamiliar / card.total(),
            "target_error": self.target_error,
            "verdict": self.verdict,
            "class_verdicts": {c.label: c.verdict for c in self.checks if c.label is not None},
            "unknown_classes": self.unknown_classes,
            "by_class": [asdict(score) | {"label": names[score.label]} for score in card.by_class],
            "confusions": [
                {"label": names[label], "prediction": names[prediction], "images": count}
                for label, prediction, count in card.confusions
            ],
        }


@one_thread_for_scipy()
def evaluate(detector: FittedDetector, table: ImageTable, embedder: LazyEmbedder) -> Evaluation:
    """Score the detector on the table's labelled rows, and warn if they are not a fair test."""
    model, calibrated, classes = detector.model, detector.calibrated, detector.model.identity.labels
    table = with_class_folders(table, model.identity.words_by_label)
    table = model.embedded(_fair_rows(table), embedder, to_fit=False)
    [table], others = respelt([table], model.identity.words_by_label)
    if len(others) == len(table.label_names) > 1:
        raise MisdError(
            f"no label of {table.name}, such as {others[0]!r}, is a class of the detector, such as "
            f"{classes[0]!r}; give the images its classes' names"
        )
    warn_of_two_labels((hash(np.asarray(row.features).tobytes()), row) for row in table.rows)
    labels = model.identity.numbers_of(table.rows)
    vectors, paths = model.stacked(table.rows), [row.path for row in table.rows]
    counted, bias = _new_rows(detector.remembered, vectors.features, paths, labels)
    rows, labels = list(compress(table.rows, counted)), labels[counted]
    if bias:
        warn(f"{bias}, so the figures flatter it; label a random sample of new images")

    images = model.see(*(vectors if counted.all() else model.stacked(rows)))
    decided, drift = accepted_in_batch(calibrated, images, detector.threads)
    if drift:
        warn(drift)

    goal, correct = calibrated.goal, decided.output.prediction == labels
    known = labels >= 0
    if known.sum() >= _ROWS_TO_RENUMBER:
        better = better_numbering(labels[known], decided.output.prediction[known], len(classes))
        if better:
            warn(
                f"the detector is right on only {correct.mean():.0%} of the images, {better.advice}"
            )
    independent_share = len({row.group or at for at, row in enumerate(rows)}) / len(rows)
    target = goal.target_error if detector.knows_target and goal.review_budget is None else None
    is_fair = not bias and all(row.audit is not False for row in rows)
    checks = target_checks(goal, decided, correct, classes, independent_share)
    counts = Counter(row.label for row in rows)
    return Evaluation(
        decided.scorecard(labels, "labelled", independent_share),
        ranking_metrics(decided.confidence, correct) | {"ece": ece(decided.confidence, correct)},
        classes,
        target,
        is_fair,
        checks if target and is_fair else [],
        {label: counts[label] for label in others if counts[label]},
    )


def target_checks(
    goal: Goal, decided: Decisions, correct: Flags, classes: list[str], independent_share: float
) -> list[TargetCheck]:
    prediction = decided.output.prediction

    def check(label: str | None, target: float, rows: Flags) -> TargetCheck:
        kept = correct[rows & decided.accept]
        return TargetCheck(
            label, target, len(kept), share_of((~kept).sum(), len(kept), independent_share)
        )

    rest = ~np.isin(prediction, [label for label, _ in goal.class_targets])
    own = [
        check(classes[label], target, prediction == label) for label, target in goal.class_targets
    ]
    return [check(None, goal.target_error, rest), *own] if rest.any() else own


def _fair_rows(table: ImageTable) -> ImageTable:
    """Keep the labelled rows. If some of them are an audit, keep only those."""
    rows = [row for row in table.rows if row.label is not None]
    if not rows:
        raise no_labels(table)
    skipped = [r._replace(label=NO_CLASS_LABEL) for r in table.rows if r.audit and r.label is None]
    if skipped:
        warn(f"{len(skipped)} audit image(s) were skipped, and count as errors")
    rows += skipped
    audit = [row for row in rows if row.audit]
    if audit and len(audit) < len(rows):
        warn(f"only the {len(audit)} audit rows count; {len(rows) - len(audit)} others were chosen")
    elif not audit and rows[0].audit is not None:
        warn(
            "no row has audit set to true, and images that were chosen for review are not "
            "a random sample"
        )
    return table.with_rows(audit or rows)


def _new_rows(
    known: RememberedImages, features: Floats, paths: list[str], labels: Ints
) -> tuple[Flags, str]:
    """Return which rows to count, and a reason if their figures flatter the detector."""
    places = known.find(features, paths)
    is_new = places < 0
    if not is_new.any():
        return ~is_new, "the detector was fitted on all of these images"
    if not is_new.all():
        warn(f"{(~is_new).sum()} image(s) that the detector was fitted on are left out")
    if (known.roles[places[~is_new]] == Role.CHOSEN).any():
        return is_new, "doubtful images of this stream were reviewed, and the easier ones remain"
    sample = np.flatnonzero(is_new)[:: is_new.sum() // _ROWS_TO_COMPARE + 1]
    both = np.r_[known.directions, features[sample]], np.r_[known.labels, labels[sample]]
    _, _, related = near_copies(*both)
    share = np.isin(related[len(known.labels) :], related[: len(known.labels)]).mean()
    if share > _MANY_COPIES:
        return is_new, f"{share:.0%} of these images are near-copies of those in the fit"
    return is_new, ""
