"""What a fit found, in words."""

from collections.abc import Sequence
from math import isnan

from misd.detector.calibrating import FEWEST_AUDIT_ROWS
from misd.detector.deciding import Policy, Summary
from misd.detector.fitted import Fitted
from misd.detector.scorecard import auroc_of, share_of
from misd.detector.scorecard_text import class_lines, outcome_lines
from misd.errors import did_you_mean
from misd.metrics.selective import fewest_rows

_EXAMPLES = 5


def explain(fitted: Fitted, overridden: Sequence[tuple[str, str, str]] = ()) -> str:
    policy, classes = fitted.policy, list(map(str, fitted.subject.classes))
    opening = [_heading(fitted), *_input(policy.summary, overridden), _what_predicts(fitted)]
    if added := fitted.sees.added:
        own = classes[:-added]
        new = [f"{name}{did_you_mean(name, own)}" for name in classes[-added:]]
        opening.insert(1, f"New classes from a later source: {_some(new)}.")
    parts = [opening, _estimates(fitted), _threshold(policy)]
    if card := policy.scorecard:
        parts += [outcome_lines(card), class_lines(card, classes)]
    return "\n\n".join("\n".join(lines) for lines in parts)


def _heading(fitted: Fitted) -> str:
    subject, policy, summary = fitted.subject, fitted.policy, fitted.policy.summary
    first = f"{subject.classes[0]} reads {subject.template.replace('{}', subject.words[0])!r}"
    auditor, classifier = policy.method.shared_fit or ("", "")
    return (
        f"Fitted {auditor if policy.name == classifier else policy.name} on "
        f"{subject.backbone or 'embeddings'}: {len(subject.classes)} classes, {summary.labelled} "
        f"labelled and {summary.unlabelled} unlabelled images."
        + f" {first}."
        * ("{}" in subject.template)
    )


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
    lines += [f"  and {len(overridden) - _EXAMPLES} more"] * (len(overridden) > _EXAMPLES)
    if summary.suspects:
        lines.append(
            f"It suspects {summary.suspects} of the labels, and does not train on those. "
            "--suspects ranks them all."
        )
    elif summary.cross_validated:
        lines.append("It suspects 0 of the labels.")
    return lines


def _what_predicts(fitted: Fitted) -> str:
    policy, summary, is_network = fitted.policy, fitted.policy.summary, fitted.sees.takes_logits
    if policy.method.shared_fit and policy.name == policy.method.shared_fit.classifier:
        better = summary.accuracy > summary.zero_shot_accuracy
        why = f", which cross-validate better than the {'network' if is_network else 'prompt'}"
        return f"It predicts with the shots{why * better}."
    if not summary.keeps_predictions:
        return "It makes predictions of its own."
    keeps = "It keeps the " + ("network's" if is_network else "model's zero-shot") + " predictions"
    if summary.shots_accuracy > summary.accuracy:
        return (
            f"{keeps}, as asked. Predicting with the shots would be right "
            f"{summary.shots_accuracy:.1%} of the time."
        )
    return f"{keeps}."


def _estimates(fitted: Fitted) -> list[str]:
    summary = fitted.policy.summary
    if not (count := summary.cross_validated):
        return _without_labels(summary, fitted.policy.scorecard is not None)
    plain = "the network's confidence" if fitted.sees.takes_logits else "plain zero-shot confidence"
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
    why = "two labels in some class" + ", of different groups" * bool(summary.labelled)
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


def _threshold(policy: Policy) -> list[str]:
    threshold, goal = policy.threshold, policy.goal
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
    had_calibration = policy.scorecard and policy.scorecard.basis == "calibration"
    if goal and goal.review_budget is None and not had_calibration:
        least = max(fewest_rows(goal.target_error, goal.delta) - policy.summary.audit, 1)
        cheap = " that accepts nearly as many" * (policy.summary.chosen and goal.guarantee_cost < 1)
        lines.append(
            f"A guarantee{cheap} would need about {needed} more audit rows: images drawn at random."
            if (needed := policy.summary.audit_needed)
            else f"A guarantee would need more labels to train on, and {least} or more audit rows."
        )
    return [*lines, "Images with another mix of classes, or of no known class, can fare worse."]


def _row(name: str, accuracy: float, auroc: float) -> str:
    return f"  {name:<26}{accuracy:>15.1%}{'undefined' if isnan(auroc) else f'{auroc:.3f}':>17}"


def changes(old: Fitted, new: Fitted) -> str:
    """From a detector to the one that replaces it."""
    before, after = _facts(old), _facts(new)
    lines = [f"  {key}: {before[key]} -> {now}" for key, now in after.items() if now != before[key]]
    for word, these, those in (("added", new, old), ("removed", old, new)):
        if names := sorted({*map(str, these.subject.classes)} - {*map(str, those.subject.classes)}):
            lines.append(f"  classes {word}: {_some(names)}")
    opening = "It replaces an earlier detector."
    return (
        "\n".join([f"{opening} What changed:", *lines])
        if lines
        else f"{opening} No figure changed."
    )


def _some(names: list[str]) -> str:
    more = len(names) - _EXAMPLES
    return ", ".join(names[:_EXAMPLES]) + f" and {more} more" * (more > 0)


def _facts(fitted: Fitted) -> dict[str, str]:
    summary, threshold = fitted.policy.summary, fitted.policy.threshold
    return {
        "model": fitted.subject.backbone or "unnamed",
        "prompt": repr(fitted.subject.template),
        "method": fitted.policy.name,
        "labelled images": str(summary.labelled),
        "accuracy": f"{summary.accuracy:.1%}" if summary.cross_validated else "not measured",
        "threshold": f"{min(max(threshold.value, 0), 1):.4g}",
        "share accepted": f"{threshold.coverage:.0%}",
        "guarantee": "yes" if threshold.guaranteed else "no",
    }
