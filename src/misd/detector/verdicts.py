"""Judge a batch of images as a whole, and withhold the predictions that no longer hold."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from misd.arrays import Flags, Floats
from misd.classifier import Images, joined_images
from misd.detector.drift import FEWEST_IMAGES, STANDARD_ERRORS, Signs, means_of, moved
from misd.detector.rule import CalibratedMethod, Decisions
from misd.detector.thresholds import NEW_LABELS, lowest_threshold
from misd.views import INNER

REPEATED_STANDARD_ERRORS = 3.2
"""The test is stricter where it is made again and again: in a service, or a very long stream."""
_OWN_BATCH_FROM, _WINDOW, _IMAGES_TO_MOVE = 50, 200, 1000
_SHARE_OF_TARGET, _AGREEMENT_POWER = 0.5, 3
"""Under drift, an image's chance of being wrong has to be within this share of the target, times
this power of the share of images that keep their class when they are moved."""

Judged = tuple[Images, Decisions]


@dataclass(frozen=True, eq=False)
class Verdict:
    """What a batch as a whole shows about the predictions that the thresholds accept."""

    warning: str | None = None
    has_drifted: bool = False
    shifts: list[Floats] = field(default_factory=list)
    """What moves the drifted images back to the reference's mean, if they can be moved."""
    agreement: float = 0.0
    """The share of the drifted images that keep their class when they are moved."""
    least_confidence: float = 0.0
    """A higher threshold, if the batch is harder than the one that the threshold was chosen on."""

    @classmethod
    def on(
        cls,
        calibrated: CalibratedMethod,
        parts: Sequence[Judged],
        standard_errors: float = STANDARD_ERRORS,
    ) -> "Verdict":
        """Judge the images, which one rule must have decided."""
        rule, decisions = parts[0][1].rule, [decided for _, decided in parts]
        if not rule.reference:
            return cls()
        signs = Signs(*map(np.concatenate, zip(*(each.signs for each in decisions), strict=True)))
        changes, count = rule.reference.changes(signs, standard_errors), len(signs.novelty)
        opening = f"drift: these {count:,} images are unlike those that the detector was fitted on"
        way_out = (
            f"To accept more, label about {NEW_LABELS} of them on a review page, and fit again "
            "with those labels, and with all these images as --unlabelled"
        )
        if not changes.drifted:
            warning = f"{opening}: {signs.unfamiliar.mean():.0%} are unfamiliar. {way_out}"
            least = _threshold_on(calibrated, decisions) if count >= FEWEST_IMAGES else 0
            return cls(warning if changes.more_unfamiliar else None, least_confidence=least)
        how = "they are more novel" if changes.more_novel else "it is less sure of them"
        if calibrated.goal.review_budget is not None:  # It promises a share, and no error rate.
            return cls(f"{opening} ({how}), so expect more errors. {way_out}")
        if not rule.reference.means:
            return cls(f"{opening} ({how}), so it accepts none. {way_out}", has_drifted=True)
        step = count // _IMAGES_TO_MOVE + 1
        sample = joined_images([images[::step] for images, _ in parts], [INNER])
        means = zip(rule.reference.means, means_of(sample), strict=False)
        shifts: list[Floats] = [theirs - ours for theirs, ours in means]
        before = np.concatenate([decided.output.prediction[::step] for decided in decisions])
        agreement = np.mean(calibrated.apply(moved(sample, shifts)).output.prediction == before)
        warning = f"{opening} ({how}), so it accepts only the safest. {way_out}"
        return cls(warning, True, shifts, float(agreement))

    def accepts(self, calibrated: CalibratedMethod, images: Images, decided: Decisions) -> Flags:
        """Return which of the accepted predictions still hold."""
        if not self.has_drifted:
            return decided.accept & (decided.confidence >= self.least_confidence)
        holds, rows = np.zeros(len(images), bool), np.flatnonzero(decided.accept)
        if self.shifts and len(rows):
            again = calibrated.apply(moved(images[rows], self.shifts))
            prediction = decided.output.prediction[rows]
            allowed = _SHARE_OF_TARGET * self.agreement**_AGREEMENT_POWER
            is_safe = 1 - again.confidence <= allowed * calibrated.goal.target_of(prediction)
            holds[rows] = is_safe & (again.output.prediction == prediction)
        return holds


def _threshold_on(calibrated: CalibratedMethod, decisions: list[Decisions]) -> float:
    """Return a threshold for these images if the detector's own would miss the target, or else 0.

    That happens where hard classes have become more frequent, or a review had left easy images.
    """
    goal, rule = calibrated.goal, decisions[0].rule
    is_estimate = rule.confidence_model.curve and not rule.held_out.is_random_sample
    if not is_estimate or goal.review_budget is not None or goal.class_targets:
        return 0
    confidence = np.concatenate([each.confidence[each.accept] for each in decisions])
    if (1 - confidence).sum() <= goal.target_error * len(confidence):
        return 0
    weights = np.ones((1, len(confidence)))
    return lowest_threshold(confidence, 1 - confidence, weights, goal.target_error)


def accepted_in_batch(
    calibrated: CalibratedMethod, images: Images, threads: int = 1
) -> tuple[Decisions, str | None]:
    """Return the decisions on a whole batch once it is judged, and any warning of drift."""
    decided = calibrated.apply(images, threads)
    verdict = Verdict.on(calibrated, [(images, decided)])
    return replace(decided, accept=verdict.accepts(calibrated, images, decided)), verdict.warning


class RecentImages:
    """The latest images, over any number of calls and threads, with the verdict on them."""

    _adding = threading.Lock()  # A lock in each instance would stop a detector being copied.

    def __init__(self) -> None:
        self.parts, self.untested, self.verdict = deque[Judged](), 0, Verdict()

    def judge(
        self, calibrated: CalibratedMethod, parts: list[Judged], standard_errors: float
    ) -> tuple[Verdict, bool]:
        """Return the verdict that holds for these images, and whether its warning is news.

        A batch is judged by itself, and a few images also together with those before them.
        """
        count = sum(len(images) for images, _ in parts)
        own = (
            Verdict.on(calibrated, parts, standard_errors) if count >= FEWEST_IMAGES else Verdict()
        )
        is_batch = count >= _OWN_BATCH_FROM
        with self._adding:
            before = self.verdict
            if is_batch or (self.parts and self.parts[0][1].rule is not parts[0][1].rule):
                self.parts, self.verdict = deque(), own
            self._add(parts)
            self.untested += count
            if self.untested >= FEWEST_IMAGES:
                self.verdict, self.untested = own, 0
                if not (is_batch or own.has_drifted):
                    self.verdict = Verdict.on(calibrated, self.parts, REPEATED_STANDARD_ERRORS)
            is_worse = self.verdict.has_drifted and not before.has_drifted
            return self.verdict, is_batch or is_worse or not before.warning

    def _add(self, parts: list[Judged]) -> None:
        for images, decided in parts:
            last = np.arange(len(images))[-_WINDOW:]
            self.parts.append((images[last].with_views([INNER]), decided.at(last)))
        held = sum(len(images) for images, _ in self.parts)
        while held - len(self.parts[0][0]) >= _WINDOW:
            held -= len(self.parts.popleft()[0])
