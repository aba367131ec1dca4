"""From labelled embeddings to a policy, with a guarantee where held-out rows can give one."""

from dataclasses import replace

import numpy as np

from misd.arrays import Flags, Ints
from misd.classifier import Images
from misd.data.sampling import validation_rows
from misd.detector.calibrating import calibrated
from misd.detector.deciding import Policy as Policy
from misd.detector.deciding import Summary as Summary
from misd.detector.labelled import Labelled, Role
from misd.detector.thresholds import Goal, certified, estimated, unguaranteed
from misd.detector.wrong_labels import LabelCheck, check_labels
from misd.errors import MisdError, warn
from misd.method import Task
from misd.metrics.selective import Threshold, fewest_rows

HELD_OUT_SHARE = 1 / 3
_LEAST_SHOTS_TO_SPARE = 12
"""A class, on average. With fewer, holding rows out would cost more than a guarantee is worth."""
_NO_STRANGERS = "none of the held-out images is of an unknown class, though some are expected"


def fit_policy(
    name: str,
    task: Task,
    goal: Goal,
    keep_predictions: bool,
    calibration: tuple[Images, Ints] | None = None,
) -> Policy:
    """A guarantee needs rows that nothing was fitted on: `calibration`, or a part of the shots."""
    rows = Labelled.plain(task.shots, task.labels)
    if calibration is not None:
        more, labels = calibration
        own = task.shots.own_logits
        logits = None if own is None or more.own_logits is None else np.r_[own, more.own_logits]
        images = task.classifier.see(np.r_[task.shots.features, more.features], logits=logits)
        rows = Labelled.plain(images, np.r_[task.labels, labels])
        rows.roles[len(task.labels) :] = Role.CALIBRATION
    return fit_and_check(name, task, rows, goal, keep_predictions)[0]


def fit_and_check(
    name: str, task: Task, given: Labelled, goal: Goal, keep_predictions: bool
) -> tuple[Policy, LabelCheck]:
    """Also what became of each label but those for calibration. `task` has the unlabelled rows."""
    for_fit = given[given.roles != Role.CALIBRATION]
    rows, stand_in = for_fit.without_copies()
    check = check_labels(rows, task)
    if len(for_fit) < len(given):
        policy = calibrated(name, task, rows, check, goal, keep_predictions)
        policy = _held_to(policy, _apart_from_fit(given), goal, task.seed)
    else:
        policy = _with_held_out(name, task, rows, check, goal, keep_predictions)
    summary = replace(
        policy.summary,
        labelled=len(for_fit),
        unlabelled=len(task.unlabelled),
        no_class=int((for_fit.labels < 0).sum()),
        chosen=int((for_fit.roles == Role.CHOSEN).sum()),
        audit=int((for_fit.roles == Role.AUDIT).sum()),
        near_copies=len(for_fit) - len(rows),
        suspects=int(check[stand_in].suspect.sum()),
    )
    return replace(policy, summary=summary, goal=goal), check[stand_in]


def _with_held_out(
    name: str, task: Task, rows: Labelled, check: LabelCheck, goal: Goal, keep_predictions: bool
) -> Policy:
    held_out, why = _rows_to_hold_out(rows, goal, task.seed)
    needed = None
    if not why and goal.review_budget is None:
        rest = rows[~np.isin(rows.groups, rows.groups[held_out])]
        # The held-out labels stay as given, and have no say in which others are suspects.
        policy = calibrated(name, task, rest, check_labels(rest, task), goal, keep_predictions)
        policy, cut = _certify(policy, rows[held_out], goal, task.seed, rows.has_chosen)
        if cut.guaranteed:
            return policy
        why, needed = cut.explanation, cut.rows_needed
    policy = calibrated(name, task, rows, check, goal, keep_predictions)
    audited = len(np.unique(rows.groups[held_out & (rows.roles == Role.AUDIT)]))
    if needed := (audited and needed) or policy.summary.audit_needed:
        needed = max(needed - audited, audited // 4, 1)  # by now it is known that these fall short
    summary = replace(policy.summary, audit_needed=needed)
    return replace(policy, threshold=unguaranteed(policy.threshold, goal, why), summary=summary)


def _rows_to_hold_out(rows: Labelled, goal: Goal, seed: int) -> tuple[Flags, str]:
    """Whole groups, and why they cannot give a guarantee, if they cannot."""
    group = np.unique(rows.groups, return_inverse=True)[1]
    count, least = len(np.unique(group)), fewest_rows(goal.target_error, goal.delta)
    wanted = _LEAST_SHOTS_TO_SPARE * len(np.unique(rows.labels[rows.labels >= 0]))
    takes = f"takes at least {least} accepted images that the fit has not seen"
    if has_audit := (fair := rows.roles == Role.AUDIT).any():
        share = max(len(rows) - wanted, len(rows) / 2) / fair.sum()
        too_few = f"{len(np.unique(group[fair]))} audit rows are too few for one, which {takes}"
    else:
        fair, share = (rows.roles == Role.PLAIN) & (rows.labels >= 0), HELD_OUT_SHARE
        things = "labelled images" if count == len(rows) else "group(s) of images"
        too_few = f"{len(np.unique(group[fair]))} {things} are too few to hold out enough for one, "
        too_few += f"which {takes}"
    held_out = fair & validation_rows(count, seed, share)[group]
    left = rows.labels[~np.isin(group, group[held_out])]
    reasons = {
        "there are no labels to check it against": not len(rows),
        "the labelled images were chosen, and are no random sample": not fair.any(),
        too_few: len(np.unique(group[held_out])) < least,
        f"holding images out would leave a class fewer than {_LEAST_SHOTS_TO_SPARE} to fit on": (
            (left >= 0).sum() < (1 if has_audit else wanted)
        ),
        _NO_STRANGERS: goal.unknown_share and not has_audit,
    }
    return held_out, next((why for why, holds in reasons.items() if holds), "")


def _apart_from_fit(given: Labelled) -> Labelled:
    """The calibration rows, less those in one group with an image that was fitted on."""
    thinned, stand_in = given.without_copies()
    rows, held_out = (
        replace(given, groups=thinned.groups[stand_in]),
        given.roles == Role.CALIBRATION,
    )
    apart = held_out & ~np.isin(rows.groups, rows.groups[~held_out])
    if not apart.any():
        raise MisdError(
            "every calibration image shares a group with one to fit on, or is its near-copy; "
            "calibrate on others"
        )
    if left_out := (held_out & ~apart).sum():
        warn(
            f"{left_out} calibration image(s) share a group with one to fit on, or are its "
            "near-copy, and are left out"
        )
    return rows[apart]


def _certify(
    policy: Policy, rows: Labelled, goal: Goal, seed: int, after_review: bool = False
) -> tuple[Policy, Threshold]:
    rows = rows[rows.one_a_group(seed)]
    decision = policy.judge(rows.images)
    correct = decision.opinion.prediction == rows.labels
    cut = certified(decision.confidence, correct, goal, after_review)
    policy = replace(policy, threshold=cut, summary=replace(policy.summary, audit_needed=None))
    card = policy.score(policy.decide(decision.opinion), rows.labels, "held-out", 1)
    return replace(policy, scorecard=card), cut


def _held_to(policy: Policy, rows: Labelled, goal: Goal, seed: int) -> Policy:
    with_guarantee, cut = _certify(policy, rows, goal, seed)
    if goal.unknown_share and (rows.labels >= 0).all():
        return replace(policy, threshold=unguaranteed(policy.threshold, goal, _NO_STRANGERS))
    if cut.guaranteed and goal.review_budget is None:
        return with_guarantee
    decision = policy.judge(rows.images)
    correct = decision.opinion.prediction == rows.labels
    estimate = estimated(decision.confidence, correct, goal, "calibration")
    policy = replace(with_guarantee, threshold=unguaranteed(estimate, goal, cut.explanation))
    decision = policy.decide(decision.opinion)
    card = policy.score(decision, rows.labels, "calibration", rows.independent_share)
    return replace(policy, scorecard=card)
