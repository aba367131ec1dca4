"""The paper's eleven claims, each as a few checks (docs/replication.md).

A check tests a claim's direction with the LMN as released. The published size stands beside it, but
is not tested, since it belongs to the paper's own datasets.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from misd.arrays import Floats
from misd.benchmark.comparison import ByCell, Estimate, combine, mean_over_datasets
from misd.benchmark.estimates import Arm
from misd.benchmark.evaluation import select
from misd.datasets.catalog import classes_of, family_of
from misd.datasets.classes import PLAIN_TEMPLATE
from misd.encoders.prompt_tuning.budget import Budget
from misd.learning.lmn_settings import RELEASED
from misd.metrics.names import LOWER_IS_BETTER, METRIC_TITLES
from misd.paper import experiment
from misd.paper.authors_prompts import TEXT, VISUAL
from misd.paper.backbones import SCT_ITSELF
from misd.paper.experiment import BACKBONE, FIVE_METRICS, SHOTS, TWO_METRICS, Study
from misd.paper.network import parameter_count
from misd.paper.open_vocabulary import unseen
from misd.paper.published import ALTERED, PAPERS_DATASETS, is_sample
from misd.paper.sensitivity import with_released_fusion
from misd.paper.verdicts import NOT_COMPARABLE, NOT_JUDGED, REMARK, Check, claim_rows
from misd.report.wording import listed

NEAR_BEST = 0.005
"""An AUROC within this of the best counts as near it."""
BARELY = 2.0
"""A relative gain under this many percent counts as barely helping."""
ZERO_SHOT, LMN, VILU = Arm(experiment.ZERO_SHOT), Arm(experiment.LMN), Arm(experiment.VILU)
FPC_ONLY, SCT_LOSS = Arm(experiment.FPC_ONLY), Arm(experiment.SCT_LOSS)
Checks = Iterator[Check]


def beats_zero_shot(study: Study) -> Checks:
    for metric, published in zip(FIVE_METRICS, (6.1, 10.5, 4.7, -13.4, -22.9), strict=True):
        yield _gain(study, "", LMN, ZERO_SHOT, metric, published)


def beats_vilu(study: Study) -> Checks:
    for metric, published in zip(FIVE_METRICS, (2.8, 5.1, 2.1, -5.4, -18.7), strict=True):
        yield _gain(study, "", LMN, VILU, metric, published)


def calibration_barely_helps(study: Study) -> Checks:
    for text, method, published in (
        ("FeatureClipping's ", "feature-clipping", 0.7),
        ("temperature scaling's ", "temperature", None),
    ):
        gain = _gain(study, text, Arm(method), ZERO_SHOT, "auroc", published)
        yield replace(gain, bound=BARELY, is_below=True)


def both_parts_help(study: Study) -> Checks:
    def half_of_the_gain(plain: Floats, lmn: Floats) -> Floats:
        return plain + np.maximum(lmn - plain, 0) / 2

    halfway = _on_each(half_of_the_gain, study.of(ZERO_SHOT), study.of(LMN))
    check = Check("FPC's AUROC beyond half of the whole gain", study.of(FPC_ONLY), halfway)
    yield _if_as_in_paper(study, check, LMN, FPC_ONLY, ZERO_SHOT)
    for metric in TWO_METRICS:
        yield _gain(study, "with Ψ, ", LMN, FPC_ONLY, metric)


def wins_on_unseen_classes(study: Study) -> Checks:
    for rival, title in ((ZERO_SHOT.method, "zero-shot"), ("dor", "DOR")):
        for metric in FIVE_METRICS:
            yield _gain(study, f"against {title}, ", unseen(LMN.method), unseen(rival), metric)


def helps_on_tuned_prompts(study: Study) -> Checks:
    for base, words, sizes in ((TEXT, "text", (1.2, -6.2)), (VISUAL, "visual", (1.1, -4.4))):
        lmn, plain = LMN._replace(protocol=base), ZERO_SHOT._replace(protocol=base)
        for metric, published in zip(TWO_METRICS, sizes, strict=True):
            yield _gain(study, f"on their {words} prompt, ", lmn, plain, metric, published)


def beats_sct_on_other_backbones(study: Study) -> Checks:
    def lead(rival: Arm, title: str, backbone: str) -> Check:
        mine, theirs = (study.of(arm, "auroc", backbone) for arm in (LMN, rival))
        check = Check(f"AUROC over {title} on {backbone}", mine, theirs)
        return _if_as_in_paper(study, check, LMN, rival, on_any_backbone=True)

    for rival, title in ((SCT_LOSS, "SCT's loss"), (SCT_ITSELF, "SCT itself")):
        for backbone in ("clip-l14", "siglip-b16"):
            yield lead(rival, title, backbone)
    if (remark := lead(SCT_ITSELF, "SCT itself", BACKBONE)).datasets and not remark.override:
        yield replace(remark, override=(REMARK, f"the claim is not about {BACKBONE}"))


def improves_with_shots(study: Study) -> Checks:
    first = Check(
        "AUROC at 4 shots over zero-shot", study.of(LMN._replace(shots=4)), study.of(ZERO_SHOT)
    )
    yield _if_as_in_paper(study, first, LMN, ZERO_SHOT)
    for fewer, more in pairwise((4, 8, 16, 32, 64)):
        # Where a class has no more images to give, the step is not a real one.
        runs = select(study.tables["metrics"], method=LMN.method, shots=more)
        grows = set(runs.loc[runs["fewest_shots"] > fewer, "dataset"])
        after = {c: e for c, e in study.of(LMN._replace(shots=more)).items() if c[1] in grows}
        step = Check(f"from {fewer} to {more} shots", after, study.of(LMN._replace(shots=fewer)))
        yield _if_as_in_paper(study, step, LMN)


def best_settings(study: Study) -> Checks:
    runs = with_released_fusion(study.tables.get("sensitivity", pd.DataFrame()))
    for parameter, symbol, recommended in (("beta", "β", 0.6), ("lambda", "λ", 0.05)):
        curve = dict[float, ByCell]()
        for run in select(runs, parameter=parameter).itertuples():
            curve[run.value] = {**curve.get(run.value, {}), **study.of(Arm(run.method))}
        peak, text = curve.pop(recommended, {}), f"AUROC at {symbol} = {recommended} over"
        best = max(curve.values(), key=lambda each: mean_over_datasets(each).value, default={})
        yield _if_as_in_paper(study, Check(f"{text} the best other", peak, best, -NEAR_BEST))
        if parameter == "lambda" and curve:
            for end in dict.fromkeys((min(curve), max(curve))):
                yield _if_as_in_paper(study, Check(f"{text} λ = {end:g}", peak, curve[end]))


def tau_is_higher_when_right(study: Study) -> Checks:
    right, wrong = study.of(LMN, "tau_right"), study.of(LMN, "tau_wrong")
    yield _if_as_in_paper(study, Check("mean τ, right minus wrong", right, wrong), LMN)
    gaps = _on_each(np.subtract, right, wrong)
    on_mnist = {cell: gap for cell, gap in gaps.items() if family_of(cell[1]) == "mnist"}
    others = [gap for cell, gap in gaps.items() if cell not in on_mnist]
    largest = dict.fromkeys(on_mnist, max(others, key=lambda gap: gap.value)) if others else {}
    check = Check("that gap on MNIST over the largest elsewhere", on_mnist, largest)
    yield _if_as_in_paper(study, check, LMN)


def is_small_and_quick(study: Study) -> Checks:
    """These are exact counts. The sizes follow from the authors' settings alone."""
    sizes = {
        name: parameter_count(len(classes_of(name).names), 512, settings.width)
        for name, settings in RELEASED["standard"].items()
    }
    for word, pick, bound in (("fewest", min, 16_499), ("most", max, 20_500)):
        name = pick(sizes, key=sizes.__getitem__)
        size = {(BACKBONE, name): Estimate.exact(sizes[name])}
        text = f"{word} parameters in the authors' settings"
        yield Check(text, size, _zero(size), bound, is_below=word == "most", unit="count")
    fits = select(study.tables.get("timings", pd.DataFrame()), method=LMN.method)
    slow = {
        cell: Estimate.exact(100 if own["fit_seconds"].max() >= 60 else 0)
        for cell, own in (fits.groupby(["backbone", "dataset"], sort=False) if len(fits) else ())
    }
    text = "share of datasets where a fit takes a minute or more"
    check = Check(text, slow, _zero(slow), 1, is_below=True, unit="share")
    yield _if_as_in_paper(study, check, LMN)


CLAIMS: dict[str, Callable[[Study], Checks]] = {
    "The LMN beats zero-shot confidence": beats_zero_shot,
    "The LMN beats ViLU": beats_vilu,
    "Ordinary calibration barely helps": calibration_barely_helps,
    "FPC brings most of the gain, and Ψ adds to it": both_parts_help,
    "On unseen classes the LMN mostly beats zero-shot and DOR": wins_on_unseen_classes,
    "The LMN helps on prompt-tuned bases": helps_on_tuned_prompts,
    "On other backbones the LMN beats SCT": beats_sct_on_other_backbones,
    "The LMN helps at 4 shots and improves with more": improves_with_shots,
    "β = 0.6 and λ = 0.05 are near the best, and an extreme λ is worse": best_settings,
    "τ is higher on right predictions, most of all on MNIST": tau_is_higher_when_right,
    "The LMN has 17K to 20K parameters and fits in under a minute": is_small_and_quick,
}


def claims_table(study: Study) -> pd.DataFrame:
    """Return a row for each check. The study must hold the table `published`."""
    return pd.DataFrame(
        {"claim": number, "statement": statement} | row
        for number, (statement, checks) in enumerate(CLAIMS.items(), 1)
        for row in claim_rows([*checks(study)])
    )


def _on_each(function: Callable[..., Floats], *sides: ByCell) -> ByCell:
    """Apply a function to these estimates, on each cell that all of them have."""
    cells = [cell for cell in sides[0] if all(cell in side for side in sides)]
    return {cell: combine(function, *(side[cell] for side in sides)) for cell in cells}


def _zero(like: ByCell) -> ByCell:
    return dict.fromkeys(like, Estimate.exact(0))


def _gain(
    study: Study, text: str, new: Arm, old: Arm, metric: str, published: float | None = None
) -> Check:
    """Return a check of the mean relative change, which is how the paper gives its gains."""
    mine, theirs = study.of(new, metric), study.of(old, metric)
    percent = {
        cell: Estimate.exact(each.value / 100) for cell, each in theirs.items() if each.value
    }
    mine, theirs = (_on_each(np.divide, side, percent) for side in (mine, theirs))
    is_below = metric in LOWER_IS_BETTER
    check = Check(text + METRIC_TITLES[metric], mine, theirs, 0, is_below, published, "%")
    if missed := _missed_numbers(study, old.method):
        check = replace(check, override=(NOT_COMPARABLE, missed))
    return _if_as_in_paper(study, check, new, old)


def _missed_numbers(study: Study, rival: str) -> str:
    """Say so if our version of a rival misses most of its published numbers on unaltered data."""
    numbers = select(study.tables["published"], table="main", our_method=rival)
    if numbers.empty or rival == ZERO_SHOT.method:  # The model's own confidence has no variants.
        return ""
    inside = numbers.loc[numbers["test_set"] != ALTERED, "inside_interval"].dropna()
    if inside.empty:
        return f"no unaltered dataset shows whether our {study.about.title(rival)} is the paper's"
    if 2 * inside.sum() >= len(inside):
        return ""
    return (
        f"our {study.about.title(rival)} misses {len(inside) - inside.sum()} of its {len(inside)} "
        "published numbers on the unaltered datasets, so it is not the paper's"
    )


def _if_as_in_paper(study: Study, check: Check, *arms: Arm, on_any_backbone: bool = False) -> Check:
    """Return the check, which is not judged if the run has other settings than the paper."""
    reasons = [*_departures(study, arms, on_any_backbone)]
    return replace(check, override=(NOT_JUDGED, "; ".join(reasons))) if reasons else check


def _departures(study: Study, arms: Sequence[Arm], on_any_backbone: bool) -> Iterator[str]:
    about = study.about
    for name in dict.fromkeys(arm.method for arm in arms):
        if experiment.has_other_settings(about, name):
            yield f"{name} runs with other settings or code than the paper's"
    if about.main_shots != SHOTS:
        yield f"this run has {about.main_shots} shots, and the paper {SHOTS}"
    if study.first_backbone != BACKBONE and not on_any_backbone:
        yield f"this run's first backbone is {study.first_backbone}, and the paper's {BACKBONE}"
    if others := {c.dataset for c in about.cells if family_of(c.dataset) not in PAPERS_DATASETS}:
        yield f"the paper does not test {listed(sorted(others))}"
    families = {family_of(cell.dataset) for cell in about.cells}
    if missing := [name for name in PAPERS_DATASETS if name not in families]:
        yield f"this run lacks {len(missing)} of the paper's {len(PAPERS_DATASETS)} datasets"
    if samples := [c.dataset for c in about.cells if c.backbone == BACKBONE and is_sample(c)]:
        yield f"this run tests on a sample of {listed(samples)}"
    fewest = select(study.tables["metrics"], shots=SHOTS).get("fewest_shots", [])
    if any(0 < count < SHOTS for count in fewest):
        yield f"some classes have fewer than {SHOTS} images to draw the shots from"
    if any(arm.method == "dor" for arm in arms):
        for name in ("epochs", "warm_up_epochs", "nouns_searched", "nouns_kept"):
            usual = getattr(Budget(), name)
            if about.prompt_tuning.get(name, usual) != usual:
                yield f"DOR was tuned with another value of {name}"
    if any(cell.provenance.get("prompt") != PLAIN_TEMPLATE for cell in about.cells):
        yield "this run has another prompt than the paper"
