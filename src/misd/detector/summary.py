"""Put what a fit or an evaluation found into words."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import inf, isnan

import numpy as np

from misd.datasets.classes import NO_CLASS_LABEL
from misd.detector.evaluation import Evaluation, TargetCheck
from misd.detector.operating_points import operating_points
from misd.detector.prediction import FittedDetector
from misd.detector.rule import CalibratedMethod, Summary
from misd.detector.thresholds import NEW_LABELS
from misd.errors import did_you_mean
from misd.metrics.scorecard import LEVEL, Estimate, Scorecard, auroc_of, share_of
from misd.metrics.selective import Threshold

_EXAMPLES, _CLASSES_SHOWN, _CONFUSIONS_SHOWN, _UNLISTED_SHARE = 5, 10, 5, 0.1
_MOST_LABELS_TO_ASK, _AUDIT_SHARE, _FEWEST_FOR_CHANCE = 1500, 0.2, 30
_LEARNING_EXPONENT = 0.5
"""The number of flagged images falls about as this power of the number of labels."""
_FINISHED = (
    "Every flagged image has a label, so the batch is finished. Run misd predict for the table.\n"
    "The detector remembers your answers, and keeps its other predictions and its threshold. To "
    "train on those answers too, name another batch or drop --like."
)
_VERDICTS = {
    "met": "It meets its target of {} errors{}.",
    "missed": "It misses its target of {} errors{}. Fit it again with these labels.",
    "undecided": "These images cannot tell whether it meets its target of {} errors{}.",
}


def describe_fit(fitted: FittedDetector, overridden: Sequence[tuple[str, str, str]] = ()) -> str:
    """Return what `misd fit` prints: a dozen lines at most, with the answer first."""
    calibrated, classes = fitted.calibrated, fitted.model.identity.labels
    if calibrated.summary.batch_is_finished:
        return "\n".join([_FINISHED, *_notes_on_input(fitted, overridden)])
    lines = [
        *_what_it_accepts(fitted),
        *_how_sure(calibrated),
        *_what_is_left(calibrated),
        *_with_unlisted_classes(calibrated, len(classes)),
        "",
        _what_predicts(fitted),
        *_at_chance(calibrated.scorecard, len(classes)),
        *_confusions(calibrated, classes),
        _heading(fitted),
        *_notes_on_input(fitted, overridden),
    ]
    return "\n".join(lines)


def describe_details(
    fitted: FittedDetector, overridden: Sequence[tuple[str, str, str]] = ()
) -> str:
    """Return what `misd fit --details` adds."""
    calibrated, threshold = fitted.calibrated, fitted.calibrated.rule.threshold
    parts = [
        _estimates(fitted),
        [f"Threshold: {_threshold_text(threshold)}. {_sentence(threshold.explanation)}"],
    ]
    for without_inner in calibrated.rules[1:]:
        parts[-1].append(
            f"For embeddings files without the inner vector, a second threshold accepts "
            f"{without_inner.threshold.coverage:.0%}."
        )
    if calibrated.summary.batch_is_finished:
        parts.insert(0, ["These figures are from the earlier fit, before your latest answers."])
    if card := calibrated.scorecard:
        parts += [_outcome_lines(card), _class_lines(card, fitted.model.identity.labels)]
    parts.append(_operating_points(calibrated))
    parts.append([f"{name}: {old} is now {new}" for name, old, new in overridden])
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _what_it_accepts(fitted: FittedDetector) -> Iterator[str]:
    rule, names = fitted.calibrated.rule, fitted.model.identity.labels
    threshold, goal = rule.threshold, fitted.calibrated.goal
    has_others = len(rule.class_thresholds) < len(names)
    things = (
        "its predictions of the classes without a target" if rule.class_thresholds else "the images"
    )
    if has_others and threshold.rows_needed and threshold.value == inf:
        yield (
            f"The detector accepts none of {things} yet: the labels cannot show a threshold that "
            f"keeps errors within {_percent(goal.target_error)}."
        )
        short = _classes_short_of_labels(fitted)
        first = f", first of {_first_few(short)}" if 0 < len(short) < len(names) else ""
        is_checked = rule.held_out.is_checked
        otherwise = ", or set a higher --target-error or a --review-budget" if is_checked else ""
        yield f"Label about {threshold.rows_needed} more images{first}, and fit again{otherwise}."
    elif has_others:
        share = round(100 * threshold.coverage)
        yield f"The detector accepts about {share}% of {things}; {100 - share}% go to review."
        aim = f"The target is at most {_percent(goal.target_error)}."
        if goal.review_budget is not None:
            aim = f"The review budget is {_percent(goal.review_budget)}."
        yield f"{_errors_sentence(threshold.risk, rule.held_out.is_random_sample)} {aim}".lstrip()
    if rule.class_thresholds:
        pairs = zip(goal.class_targets, rule.class_thresholds, strict=True)
        yield " ".join(
            _class_target_sentence(names[label], target, threshold)
            for (label, target), (_, threshold) in pairs
        )


def _classes_short_of_labels(fitted: FittedDetector) -> list[str]:
    """Return the classes with fewer than two labelled images, or none if no image has a label."""
    known, names = fitted.remembered, fitted.model.identity.labels
    if not (known.labels >= 0).any():
        return []
    counts = np.bincount(known.labels[known.labels >= 0], minlength=len(names))
    return [name for name, count in zip(names, counts, strict=True) if count < 2]


def _errors_sentence(risk: float, is_counted: bool) -> str:
    if isnan(risk):
        return ""
    if not is_counted:
        return f"Expect about {risk:.1%} of the accepted to be wrong."
    if risk == 0:
        return "It accepted no mistake in your random sample, but expect a few on new images."
    return f"In your random sample, {risk:.1%} of the accepted were wrong."


def _class_target_sentence(name: str, target: float, threshold: Threshold) -> str:
    opening = f"For at most {_percent(target)} errors, it accepts"
    if threshold.value == inf:
        more = threshold.rows_needed
        return f"{opening} no prediction of {name} yet; label about {more} more images."
    kind = "guaranteed" if threshold.guaranteed else "an estimate"
    return f"{opening} {threshold.coverage:.0%} of its predictions of {name} ({kind})."


def _how_sure(calibrated: CalibratedMethod) -> Iterator[str]:
    threshold, rows = calibrated.rule.threshold, calibrated.rule.held_out
    goal, summary = calibrated.goal, calibrated.summary
    if not (rows and threshold.coverage):
        return
    if threshold.guaranteed:
        yield (
            f"The target is guaranteed with {1 - goal.delta:.0%} confidence, for images drawn like "
            f"the {len(rows):,} of your random sample."
        )
        return
    if not rows.is_checked:
        yield _without_labels(summary)
    else:
        how = "from your random sample of" if rows.is_random_sample else "by cross-validation on"
        yield f"This is an estimate {how} {rows.labels:,} labelled images, not a guarantee."
    if threshold.why_not_guaranteed and (summary.audit >= NEW_LABELS or summary.calibration):
        yield _sentence(threshold.why_not_guaranteed)
    needed = summary.audit_needed
    # Nobody would label more images for a guarantee than it takes to check them all.
    if needed and needed <= (summary.unlabelled * threshold.coverage or _MOST_LABELS_TO_ASK):
        cheap = " that accepts nearly as many" if summary.chosen and goal.guarantee_cost < 1 else ""
        yield (
            f"For a guarantee{cheap}, label about {needed:,} more images drawn at random from your "
            "real data. Pass them with --calibration, or answer the review page's audit images."
        )


def _what_is_left(calibrated: CalibratedMethod) -> Iterator[str]:
    """Say how many of the unlabelled images need a person, and how best to go on."""
    summary, rule = calibrated.summary, calibrated.rule
    if summary.batch_has_drifted:
        yield (
            f"The {summary.unlabelled:,} unlabelled images are unlike the labelled ones, so these "
            f"figures do not hold for them, and misd predict will accept fewer. Label about "
            f"{NEW_LABELS} of them on its review page (--out review.html), and fit again."
        )
        return
    if not summary.unlabelled and _could_use_a_batch(calibrated):
        yield "If you have the images to predict, name them with --unlabelled. That may be enough."
    # A budget flags the same share after any number of rounds.
    if not summary.unlabelled or rule.class_thresholds or calibrated.goal.review_budget is not None:
        return
    left = round(summary.unlabelled * (1 - rule.threshold.coverage))
    if not left:
        yield "It expects to accept all the unlabelled images. Run misd predict for the table."
        return
    yield f"Of the {summary.unlabelled:,} unlabelled images, about {left:,} are left to check."
    count = labels_before_refit(calibrated, left, summary.unlabelled)
    if count < left:
        yield (
            "A round of review is likely to save more labels than it costs: run misd predict with "
            f"--out review.html, label the first {count:,}, and fit again."
        )
    else:
        yield "To finish, run misd predict with --out review.html, and label all that it flags."


def labels_before_refit(calibrated: CalibratedMethod, flagged: int, unlabelled: int) -> int:
    """Return how many images to label next: a round if that saves labels, or else all flagged."""
    has_budget = calibrated.goal.review_budget is not None
    if has_budget or not round_saves_labels(calibrated.summary.labelled, flagged, unlabelled):
        return flagged
    return min(calibrated.rule.threshold.rows_needed or NEW_LABELS, flagged)


def round_saves_labels(labelled: int, flagged: int, unlabelled: int) -> bool:
    # A flagged image needs a label anyway, so a round costs only its audit of accepted images.
    cost = NEW_LABELS * _AUDIT_SHARE * (1 - flagged / unlabelled)
    saving = _LEARNING_EXPONENT * (flagged - NEW_LABELS) * NEW_LABELS / (labelled + NEW_LABELS)
    return saving > cost


def _could_use_a_batch(calibrated: CalibratedMethod) -> bool:
    """Tell whether it accepts nothing, although it has enough labels to calibrate on."""
    rule, goal = calibrated.rule, calibrated.goal
    accepts_nothing = all(threshold.rows_needed for threshold in rule.thresholds)
    return accepts_nothing and rule.held_out.can_estimate(goal.target_error)


def describe_operating_point(fitted: FittedDetector) -> str:
    return "\n".join([*_what_it_accepts(fitted), *islice(_how_sure(fitted.calibrated), 1)])


def _without_labels(summary: Summary) -> str:
    if isnan(summary.expected_accuracy):
        return (
            "Do not trust the confidence: no label has checked it, and it is likely far too high."
        )
    return (
        "Trust the confidence only roughly, since no label has checked it. Its mean is "
        f"{summary.expected_accuracy:.0%} if the classes are about equally frequent, and the "
        f"accuracy may be up to {summary.accuracy_at_predicted_frequencies:.0%} if they are not. "
        "If the model confuses whole classes, it can be far lower."
    )


def _with_unlisted_classes(calibrated: CalibratedMethod, classes: int) -> Iterator[str]:
    threshold, share = calibrated.rule.threshold, calibrated.summary.unlisted_accepted
    if expected := calibrated.goal.unknown_share:
        yield f"It allows for {_percent(expected)} of images from unknown classes."
    elif not isnan(threshold.risk):
        known = (1 - _UNLISTED_SHARE) * threshold.coverage
        unlisted = _UNLISTED_SHARE * (1 if isnan(share) else share)
        errors = (known * threshold.risk + unlisted) / (known + unlisted)
        about = "up to" if isnan(share) else "about"
        way_out = "To allow for that, add --unknown-share 10%."
        if classes < 3:
            way_out = "--unknown-share can allow for that once there are three classes."
        yield (
            f"If a tenth of the images were of unknown classes, {about} {errors:.0%} of the "
            f"accepted would be wrong. {way_out}"
        )


def _what_predicts(fitted: FittedDetector) -> str:
    calibrated, summary = fitted.calibrated, fitted.calibrated.summary
    plain = "your network" if fitted.model.inputs.takes_logits else "the class names alone"
    ours, theirs, shots = (
        "" if isnan(accuracy) else f" ({accuracy:.0%} accurate)"
        for accuracy in (summary.accuracy, summary.zero_shot_accuracy, summary.shots_accuracy)
    )
    if not summary.keeps_predictions:
        source = "your labelled images" if "labels" in calibrated.method.sees else calibrated.name
        return f"Predictions come from {source}{ours}" + (
            f", not from {plain}{theirs}." if theirs else "."
        )
    if summary.shots_accuracy > summary.accuracy:
        return (
            f"Predictions come from {plain}{ours}, as asked, not from your labelled images{shots}."
        )
    return f"Predictions come from {plain}{ours}."


def _at_chance(card: Scorecard | None, classes: int) -> Iterator[str]:
    if card and card.total() >= _FEWEST_FOR_CHANCE and card.accuracy.low <= 1 / classes:
        yield (
            f"An accuracy of {card.accuracy.value:.0%} on {card.total():,} images is not clearly "
            "better than chance. Check that each label is beside its own image, and that the "
            "classes are numbered in the same order."
        )


def _confusions(calibrated: CalibratedMethod, classes: list[str]) -> Iterator[str]:
    if calibrated.scorecard and calibrated.scorecard.confusions:
        (label, prediction, count), names = (
            calibrated.scorecard.confusions[0],
            [*classes, NO_CLASS_LABEL],
        )
        if count > 1:
            yield f"It most often takes {names[label]} for {names[prediction]} ({count} times)."


def _method_name(calibrated: CalibratedMethod) -> str:
    """Return the name that the user knows, even if the fit chose the method's classifier form."""
    scorer, classifier = calibrated.method.shared_fit or ("", "")
    return scorer if calibrated.name == classifier else calibrated.name


def _heading(fitted: FittedDetector) -> str:
    identity, summary = fitted.model.identity, fitted.calibrated.summary
    heading = (
        f"Fitted {_method_name(fitted.calibrated)} on "
        f"{identity.backbone or 'embeddings'}: {len(identity.classes)} classes, {summary.labelled} "
        f"labelled and {summary.unlabelled} unlabelled images."
    )
    if "{}" not in identity.template:
        return heading
    return f'{heading} Example prompt: "{identity.template.replace("{}", identity.words[0])}".'


def _notes_on_input(
    fitted: FittedDetector, overridden: Sequence[tuple[str, str, str]]
) -> Iterator[str]:
    summary, classes, notes = fitted.calibrated.summary, fitted.model.identity.labels, []
    if added := fitted.model.inputs.added:
        new = [f"{name}{did_you_mean(name, classes[:-added])}" for name in classes[-added:]]
        notes.append(f"New classes from a later source: {_first_few(new)}.")
    short = _classes_short_of_labels(fitted)
    if 0 < len(short) < len(classes):
        notes.append(f"Classes with fewer than two labelled images: {_first_few(short)}.")
    if summary.lost_inner:
        notes.append(
            "Some embeddings lack the view inner, so it is not used. Embed those images again, "
            "and the detector is likely to accept more."
        )
    counts = {
        "Audit images (a random sample)": summary.audit,
        "Audit images that were skipped, which count as errors": summary.skipped,
        "Labels used for training but not for calibration": summary.set_aside,
        "Images chosen for review (not a random sample)": summary.chosen,
        "Images of no known class": summary.no_class,
        "Near-copies, which count as one with another image": summary.near_copies,
        "Labels overridden by a later source": summary.overridden,
    }
    notes += [f"{text}: {count}." for text, count in counts.items() if count]
    notes += [f"For example, {name}: {old} is now {new}." for name, old, new in overridden[:1]]
    if summary.suspects:
        notes.append(
            f"It suspects {summary.suspects} of the labels, and does not train on those; "
            "--suspects lists them."
        )
    if notes:
        yield " ".join(notes)


def _operating_points(calibrated: CalibratedMethod) -> list[str]:
    lines = [
        "Other targets, for misd predict --target-error:",
        "  target  threshold  reviewed  errors",
    ]
    for point in operating_points(calibrated):
        threshold = "none" if point.threshold is None else f"{point.threshold:.4f}"
        errors = "" if point.errors is None else f"{point.errors:.1%}"
        cells = (
            f"{_percent(point.target_error):>8}{threshold:>11}{point.reviewed:>10.0%}{errors:>8}"
        )
        lines.append((cells + "  guaranteed" if point.guaranteed else cells).rstrip())
    return lines


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _threshold_text(threshold: Threshold) -> str:
    return "none" if threshold.value == inf else f"{max(threshold.value, 0):.4g}"


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def _estimates(fitted: FittedDetector) -> list[str]:
    summary = fitted.calibrated.summary
    count = summary.cross_validated
    if not count:
        return ["Accuracy and AUROC are not measured: too few labels can be held out."]
    plain = (
        "the network's confidence"
        if fitted.model.inputs.takes_logits
        else "plain zero-shot confidence"
    )
    lines = [f"{f'Cross-validated on {count}':<28}{'accuracy':>15}{'AUROC':>17}"]
    if not isnan(summary.zero_shot_accuracy):
        lines.append(_estimate_line(plain, summary.zero_shot_accuracy, summary.zero_shot_auroc))
    independent, right = summary.independent_share, round(summary.accuracy * count)
    accuracy = share_of(right, count, independent)
    auroc = auroc_of(summary.auroc, independent * right, independent * (count - right))
    ranking = "" if isnan(auroc.value) else f"{auroc.low:.3f} to {auroc.high:.3f}"
    right_range = f"{accuracy.low:.1%} to {accuracy.high:.1%}"
    return [
        *lines,
        _estimate_line("this detector", summary.accuracy, summary.auroc),
        f"{'    its 95% interval':<27}{right_range:>16}{ranking:>17}",
    ]


def _estimate_line(name: str, accuracy: float, auroc: float) -> str:
    return f"  {name:<26}{accuracy:>15.1%}{'undefined' if isnan(auroc) else f'{auroc:.3f}':>17}"


def describe_changes(old: FittedDetector, new: FittedDetector) -> str:
    """Return how a detector differs from the one that it replaces."""
    before, after = _figures_to_compare(old), _figures_to_compare(new)
    changes = [f"{key} {before[key]} -> {now}" for key, now in after.items() if now != before[key]]
    for word, these, those in (("added", new, old), ("removed", old, new)):
        if names := sorted({*these.model.identity.labels} - {*those.model.identity.labels}):
            changes.append(f"classes {word}: {_first_few(names)}")
    found = f"What changed: {'; '.join(changes)}." if changes else "No figure changed."
    return f"It replaces an earlier detector. {found}"


def _first_few(names: list[str]) -> str:
    more = len(names) - _EXAMPLES
    return ", ".join(names[:_EXAMPLES]) + (f" and {more} more" if more > 0 else "")


def _figures_to_compare(fitted: FittedDetector) -> dict[str, str]:
    summary, threshold = fitted.calibrated.summary, fitted.calibrated.rule.threshold
    return {
        "model": fitted.model.identity.backbone or "unnamed",
        "prompt": repr(fitted.model.identity.template),
        "method": _method_name(fitted.calibrated),
        "labelled images": str(summary.labelled),
        "accuracy": f"{summary.accuracy:.1%}" if summary.cross_validated else "not measured",
        "threshold": _threshold_text(threshold),
        "share accepted": f"{threshold.coverage:.0%}",
        "guarantee": "yes" if threshold.guaranteed else "no",
    }


def describe_evaluation(evaluation: Evaluation) -> str:
    card, has_class_targets = evaluation.scorecard, any(check.label for check in evaluation.checks)
    heading, *outcomes = _outcome_lines(card)
    figures = [
        heading,
        _share_line("accuracy", card.accuracy, card.total()),
        f"  {'AUROC':<28}{_with_interval(card.auroc, '.3f')}",
        *outcomes,
        _share_line(
            "unfamiliar",
            share_of(card.unfamiliar, card.total(), card.independent_share),
            card.total(),
        ),
    ]
    findings = [_verdict(check, has_class_targets) for check in evaluation.checks]
    findings += _at_chance(card, len(evaluation.classes))
    if lacking := evaluation.unknown_classes:
        names = ", ".join(f"{label} ({count:,})" for label, count in lacking.items())
        findings.append(
            f"The detector lacks these classes, so their images count as wrong: {names}."
        )
    parts = (findings, figures, _class_lines(card, evaluation.classes))
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _verdict(check: TargetCheck, has_class_targets: bool) -> str:
    which = f" on predictions of {check.label or 'the other classes'}" if has_class_targets else ""
    if not check.accepted:
        return f"It accepted nothing, so there are no errors to count{which}."
    verdict = _VERDICTS[check.verdict].format(_percent(check.target), which)
    errors = f" Errors: {_with_interval(check.errors)} of {check.accepted:,} accepted."
    return verdict + errors if has_class_targets else verdict


def _share_line(name: str, estimate: Estimate, total: int, of: str = "images") -> str:
    return f"  {name:<28}{_with_interval(estimate)} of {total:,} {of}"


def _with_interval(estimate: Estimate, style: str = ".1%") -> str:
    value, low, high = (format(number, style) for number in estimate)
    return "undefined" if isnan(estimate.value) else f"{value} [{low}, {high}]"


def _outcome_lines(card: Scorecard) -> list[str]:
    lines = [
        f"On {card.total():,} {card.basis} images, with {LEVEL:.0%} intervals:",
        _share_line("accepted", card.accepted, card.total()),
        _share_line("errors among the accepted", card.errors, card.total("accepted"), "accepted"),
    ]
    if card.candidates:
        known = card.of_known_classes
        of = f"of known classes, with {card.candidates / known:.1f} candidates on average"
        lines.append(_share_line("candidates hold the label", card.coverage, known, of))
    return lines


def _class_lines(card: Scorecard, classes: list[str]) -> list[str]:
    names = [*classes, NO_CLASS_LABEL]
    erring = sorted((s for s in card.by_class if s.wrong), key=lambda s: -s.wrong / s.images)
    shown = erring[:_CLASSES_SHOWN]
    if not shown:
        return ["No class has an error."]
    heading = "Errors by class" + (f", the worst {len(shown)}" if len(shown) < len(erring) else "")
    width = max(len(heading), *(len(names[score.label]) + 2 for score in shown))
    lines = [f"{heading:<{width}}  images  wrong  accepted  accepted and wrong"]
    lines += [
        f"  {names[s.label]:<{width - 2}}{s.images:>8}{s.wrong:>7}"
        f"{s.accepted:>10}{s.accepted_wrong:>20}"
        for s in shown
    ]
    return [*lines, "", "Most often mistaken:"] + [
        f"  {names[label]} for {names[prediction]}: {count}"
        for label, prediction, count in card.confusions[:_CONFUSIONS_SHOWN]
    ]
