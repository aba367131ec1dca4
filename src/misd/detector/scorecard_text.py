"""A scorecard in words."""

from math import isnan

from misd.data.names import NO_CLASS
from misd.detector.evaluating import Evaluation
from misd.detector.scorecard import LEVEL, Estimate, Scorecard

_CLASSES_SHOWN, _CONFUSIONS_SHOWN = 10, 5
_VERDICTS = {
    "met": "It meets its target of {} errors.",
    "missed": "It misses its target of {} errors. Fit it again with these labels.",
    "undecided": "These images cannot tell whether it meets its target of {} errors.",
}


def with_interval(estimate: Estimate, style: str = ".1%") -> str:
    value, low, high = (format(number, style) for number in estimate)
    return "undefined" if isnan(estimate.value) else f"{value} [{low}, {high}]"


def outcome_lines(card: Scorecard) -> list[str]:
    lines = [
        f"On {card.total():,} {card.basis} images, with {LEVEL:.0%} intervals:",
        f"  {'accepted':<28}{with_interval(card.accepted)}",
        f"  {'errors among the accepted':<28}{with_interval(card.errors)}",
    ]
    if card.candidates:
        size = f"with {card.candidates / card.of_known_classes:.1f} classes on average"
        lines.append(f"  {'candidates hold the label':<28}{with_interval(card.coverage)}, {size}")
    return lines


def class_lines(card: Scorecard, classes: list[str]) -> list[str]:
    names = [*classes, NO_CLASS]
    erring = sorted((s for s in card.by_class if s.wrong), key=lambda s: -s.wrong / s.images)
    if not (shown := erring[:_CLASSES_SHOWN]):
        return ["No class has an error."]
    heading = "Errors by class" + f", the worst {len(shown)}" * (len(shown) < len(erring))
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


def describe(evaluation: Evaluation) -> str:
    card = evaluation.scorecard
    heading, *outcomes = outcome_lines(card)
    lines = [
        heading,
        f"  {'accuracy':<28}{with_interval(card.accuracy)}",
        f"  {'AUROC':<28}{with_interval(card.auroc, '.3f')}",
        *outcomes,
        f"  {'unfamiliar':<28}{card.unfamiliar / card.total():.1%}",
    ]
    if evaluation.verdict and evaluation.target_error:
        lines += ["", _VERDICTS[evaluation.verdict].format(f"{100 * evaluation.target_error:g}%")]
    return "\n".join([*lines, "", *class_lines(card, evaluation.classes)])
