"""What a fit found, in words."""

from math import isnan

from misd.detection.fitted import Fitted


def explain(fitted: Fitted) -> str:
    subject, policy = fitted.subject, fitted.policy
    summary, threshold = policy.summary, policy.threshold
    first = f"{subject.classes[0]} reads {subject.template.replace('{}', subject.words[0])!r}"
    auditor, classifier = policy.method.shared_fit or ("", "")
    with_shots, model = policy.name == classifier, subject.backbone or "embeddings"
    lines = [
        f"Fitted {auditor if with_shots else policy.name} on {model}: "
        f"{len(subject.classes)} classes, {summary.labelled} labelled and {summary.unlabelled} "
        "unlabelled images." + f" {first}." * ("{}" in subject.template),
    ]
    if with_shots:
        better = summary.accuracy > summary.zero_shot_accuracy
        why = ", which cross-validate better than the prompt" * better
        lines.append(f"It predicts with the shots{why}.")
    elif not summary.keeps_predictions:
        lines.append("It makes predictions of its own.")
    elif summary.shots_accuracy > summary.accuracy:
        lines.append(
            "It keeps the model's zero-shot predictions, as asked. Predicting with the shots "
            f"would be right {summary.shots_accuracy:.1%} of the time."
        )
    else:
        lines.append("It keeps the model's zero-shot predictions.")
    if summary.cross_validated:
        lines += [
            "",
            f"{f'Cross-validated on {summary.cross_validated}':<28}{'accuracy':>9}{'AUROC':>11}",
            _row("plain zero-shot confidence", summary.zero_shot_accuracy, summary.zero_shot_auroc),
            _row("this detector", summary.accuracy, summary.auroc),
        ]
    else:
        lines.append("Accuracy and AUROC are not measured: that takes two labels in some class.")
    lines += ["", f"Threshold: accept from a confidence of {min(max(threshold.value, 0), 1):.4g}."]
    if threshold.guaranteed:
        lines += [
            f"Guarantee: {threshold.explanation}. It accepts {threshold.coverage:.0%} of them.",
            "It does not hold for any one class, or for images with another mix of classes.",
        ]
    else:
        lines += [
            f"{threshold.explanation}.",
            "Images with another mix of classes, or of no known class, can fare worse.",
        ]
    return "\n".join(lines)


def _row(name: str, accuracy: float, auroc: float) -> str:
    return f"  {name:<26}{accuracy:>9.1%}{'undefined' if isnan(auroc) else f'{auroc:.3f}':>11}"
