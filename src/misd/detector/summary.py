"""What a fit or an evaluation found, in words."""

from collections.abc import Sequence
from math import isnan

from misd.data.classes import NO_CLASS
from misd.detector.calibration import FEWEST_AUDIT_ROWS
from misd.detector.evaluation import Evaluation
from misd.detector.prediction import DecisionRule, FittedDetector, Summary
from misd.errors import did_you_mean
from misd.metrics.scorecard import LEVEL, Estimate, Scorecard, auroc_of, share_of
from misd.metrics.selective import fewest_rows

_EXAMPLES = 5
_CLASSES_SHOWN, _CONFUSIONS_SHOWN = 10, 5
_VERDICTS = {
    "met": "It meets its target of {} errors.",
    "missed": "It misses its target of {} errors. Fit it again with these labels.",
    "undecided": "These images cannot tell whether it meets its target of {} errors.",
}


def describe_fit(fitted: FittedDetector, overridden: Sequence[tuple[str, str, str]] = ()) -> str:
    rule, classes = fitted.rule, fitted.model.identity.labels
    opening = [_heading(fitted), *_input(rule.summary, overridden), _what_predicts(fitted)]
    if added := fitted.model.inputs.added:
        own = classes[:-added]
        new = [f"{name}{did_you_mean(name, own)}" for name in classes[-added:]]
        opening.insert(1, f"New classes from a later source: {_some(new)}.")
    parts = [opening, _estimates(fitted), _threshold(rule)]
    if card := rule.scorecard:
        parts += [_outcome_lines(card), _class_lines(card, classes)]
    return "\n\n".join("\n".join(lines) for lines in parts)


def _heading(fitted: FittedDetector) -> str:
    identity, rule, summary = fitted.model.identity, fitted.rule, fitted.rule.summary
    auditor, classifier = rule.method.shared_fit or ("", "")
    heading = (
        f"Fitted {auditor if rule.name == classifier else rule.name} on "
        f"{identity.backbone or 'embeddings'}: {len(identity.classes)} classes, {summary.labelled} "
        f"labelled and {summary.unlabelled} unlabelled images."
    )
    if "{}" not in identity.template:
        return heading
    return f"{heading} Example prompt: {identity.template.replace('{}', identity.words[0])!r}."


def _input(summary: Summary, overridden: Sequence[tuple[str, str, str]]) -> list[str]:
    counts = {
        "Audit rows, which are a random sample": summary.audit,
        "Chosen rows, which only train": summary.chosen,
        "Images of no known class, which teach what is unfamiliar": summary.no_class,
        "Near-copies of another image, which count as one with it": summary.near_copies,
        "Labels overridden by a later source": summary.overridden,
    }
    lines = [f"{text}: {count}." for text, count in counts.items() if count]
    lines += [f"  {name}: {old} is now {new}" for name, old, new in overridden[:_EXAMPLES]]
    if len(overridden) > _EXAMPLES:
        lines.append(f"  and {len(overridden) - _EXAMPLES} more")
    if summary.suspects:
        lines.append(
            f"It suspects {summary.suspects} of the labels, and does not train on those. "
            "--suspects ranks them all."
        )
    elif summary.cross_validated:
        lines.append("It suspects 0 of the labels.")
    return lines


def _what_predicts(fitted: FittedDetector) -> str:
    rule, summary, is_network = fitted.rule, fitted.rule.summary, fitted.model.inputs.takes_logits
    if rule.method.shared_fit and rule.name == rule.method.shared_fit.classifier:
        better = summary.accuracy > summary.zero_shot_accuracy
        why = f", which cross-validate better than the {'network' if is_network else 'prompt'}"
        return f"It predicts with the shots{why if better else ''}."
    if not summary.keeps_predictions:
        return "It makes predictions of its own."
    keeps = "It keeps the " + ("network's" if is_network else "model's zero-shot") + " predictions"
    if summary.shots_accuracy > summary.accuracy:
        return (
            f"{keeps}, as asked. Predicting with the shots would be right "
            f"{summary.shots_accuracy:.1%} of the time."
        )
    return f"{keeps}."


def _estimates(fitted: FittedDetector) -> list[str]:
    summary = fitted.rule.summary
    if not (count := summary.cross_validated):
        return _without_labels(summary, fitted.rule.scorecard is not None)
    plain = (
        "the network's confidence"
        if fitted.model.inputs.takes_logits
        else "plain zero-shot confidence"
    )
    lines = [f"{f'Cross-validated on {count}':<28}{'accuracy':>15}{'AUROC':>17}"]
    if not isnan(summary.zero_shot_accuracy):
        lines.append(_row(plain, summary.zero_shot_accuracy, summary.zero_shot_auroc))
    worth, right = summary.independent_share, round(summary.accuracy * count)
    accuracy = share_of(right, count, worth)
    auroc = auroc_of(summary.auroc, worth * right, worth * (count - right))
    ranking = "" if isnan(auroc.value) else f"{auroc.low:.3f} to {auroc.high:.3f}"
    right_range = f"{accuracy.low:.1%} to {accuracy.high:.1%}"
    return [
        *lines,
        _row("this detector", summary.accuracy, summary.auroc),
        f"{'    its 95% interval':<27}{right_range:>16}{ranking:>17}",
    ]


def _without_labels(summary: Summary, is_checked: bool) -> list[str]:
    why = "two labels in some class" + (", of different groups" if summary.labelled else "")
    why = f"{FEWEST_AUDIT_ROWS} audit rows" if summary.chosen else why
    lines = [f"Accuracy and AUROC are not measured: that takes {why}."]
    if is_checked:
        return lines
    if not isnan(summary.expected_accuracy):
        lines.append(
            "Trust the confidence only roughly, since no label has checked it. Its mean is "
            f"{summary.expected_accuracy:.0%}, which takes the classes to be about equally "
            f"frequent. If they are not, the accuracy may be up to {summary.hopeful_accuracy:.0%}. "
            "If the model confuses whole classes, it can be far lower."
        )
    elif not summary.labelled:
        lines.append("Do not trust the confidence: with so few images it is likely far too high.")
    return lines


def _threshold(rule: DecisionRule) -> list[str]:
    threshold, goal = rule.threshold, rule.goal
    lines = [f"Threshold: accept from a confidence of {min(max(threshold.value, 0), 1):.4g}."]
    if goal and goal.unknown_share:
        lines.append(f"It allows for {100 * goal.unknown_share:g}% of images from unknown classes.")
    if threshold.guaranteed:
        return [
            *lines,
            f"Guarantee: {threshold.explanation}. It accepts {threshold.coverage:.0%} of them.",
            "It does not hold for any one class, or for images with another mix of classes.",
        ]
    lines.append(f"{threshold.explanation}.")
    had_calibration = rule.scorecard and rule.scorecard.basis == "calibration"
    if goal and goal.review_budget is None and not had_calibration:
        least = max(fewest_rows(goal.target_error, goal.delta) - rule.summary.audit, 1)
        cheap = (
            " that accepts nearly as many"
            if rule.summary.chosen and goal.guarantee_cost < 1
            else ""
        )
        lines.append(
            f"A guarantee{cheap} would need about {needed} more audit rows: images drawn at random."
            if (needed := rule.summary.audit_needed)
            else f"A guarantee would need more labels to train on, and {least} or more audit rows."
        )
    return [*lines, "Images with another mix of classes, or of no known class, can fare worse."]


def _row(name: str, accuracy: float, auroc: float) -> str:
    return f"  {name:<26}{accuracy:>15.1%}{'undefined' if isnan(auroc) else f'{auroc:.3f}':>17}"


def describe_changes(old: FittedDetector, new: FittedDetector) -> str:
    """From a detector to the one that replaces it."""
    before, after = _facts(old), _facts(new)
    lines = [f"  {key}: {before[key]} -> {now}" for key, now in after.items() if now != before[key]]
    for word, these, those in (("added", new, old), ("removed", old, new)):
        if names := sorted({*these.model.identity.labels} - {*those.model.identity.labels}):
            lines.append(f"  classes {word}: {_some(names)}")
    opening = "It replaces an earlier detector."
    return (
        "\n".join([f"{opening} What changed:", *lines])
        if lines
        else f"{opening} No figure changed."
    )


def _some(names: list[str]) -> str:
    more = len(names) - _EXAMPLES
    return ", ".join(names[:_EXAMPLES]) + (f" and {more} more" if more > 0 else "")


def _facts(fitted: FittedDetector) -> dict[str, str]:
    summary, threshold = fitted.rule.summary, fitted.rule.threshold
    return {
        "model": fitted.model.identity.backbone or "unnamed",
        "prompt": repr(fitted.model.identity.template),
        "method": fitted.rule.name,
        "labelled images": str(summary.labelled),
        "accuracy": f"{summary.accuracy:.1%}" if summary.cross_validated else "not measured",
        "threshold": f"{min(max(threshold.value, 0), 1):.4g}",
        "share accepted": f"{threshold.coverage:.0%}",
        "guarantee": "yes" if threshold.guaranteed else "no",
    }


def describe_evaluation(evaluation: Evaluation) -> str:
    card = evaluation.scorecard
    heading, *outcomes = _outcome_lines(card)
    lines = [
        heading,
        f"  {'accuracy':<28}{_with_interval(card.accuracy)}",
        f"  {'AUROC':<28}{_with_interval(card.auroc, '.3f')}",
        *outcomes,
        f"  {'unfamiliar':<28}{card.unfamiliar / card.total():.1%}",
    ]
    if evaluation.verdict and evaluation.target_error:
        lines += ["", _VERDICTS[evaluation.verdict].format(f"{100 * evaluation.target_error:g}%")]
    return "\n".join([*lines, "", *_class_lines(card, evaluation.classes)])


def _with_interval(estimate: Estimate, style: str = ".1%") -> str:
    value, low, high = (format(number, style) for number in estimate)
    return "undefined" if isnan(estimate.value) else f"{value} [{low}, {high}]"


def _outcome_lines(card: Scorecard) -> list[str]:
    lines = [
        f"On {card.total():,} {card.basis} images, with {LEVEL:.0%} intervals:",
        f"  {'accepted':<28}{_with_interval(card.accepted)}",
        f"  {'errors among the accepted':<28}{_with_interval(card.errors)}",
    ]
    if card.candidates:
        size = f"with {card.candidates / card.of_known_classes:.1f} classes on average"
        lines.append(f"  {'candidates hold the label':<28}{_with_interval(card.coverage)}, {size}")
    return lines


def _class_lines(card: Scorecard, classes: list[str]) -> list[str]:
    names = [*classes, NO_CLASS]
    erring = sorted((s for s in card.by_class if s.wrong), key=lambda s: -s.wrong / s.images)
    if not (shown := erring[:_CLASSES_SHOWN]):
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
