"""The paper's eleven claims, each as checks on the paired bootstrap (docs/replication.md).

A check tests a claim's direction on the backbones and datasets that were run. The published size
stands beside it, but is not tested: it belongs to the paper's own grid.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from misd.arrays import Floats, Ints
from misd.benchmark.resampling import PAPER_METRICS, Arm, Bootstrap, Cell, mean_by_dataset
from misd.benchmark.runs import Outcome, Run
from misd.datasets.catalog import classes_of, family_of
from misd.experiments.verdicts import Check, verdict
from misd.learning.lmn_settings import RELEASED
from misd.learning.meta_network import initial_weights
from misd.metrics.names import LOWER_IS_BETTER, METRIC_TITLES

NEAR_BEST = 0.005
"""AUROC within this of the best counts as near it."""
BARELY = 2.0
"""A relative gain under this many percent counts as barely helping."""
ZERO_SHOT, LMN = Arm("zero-shot"), Arm("lmn")


def claims_table(bootstrap: Bootstrap, runs: Sequence[Run]) -> pd.DataFrame:
    claims, rows = _Claims(bootstrap, runs), []
    with np.errstate(divide="ignore", invalid="ignore"):
        for number, (statement, checks) in enumerate(claims.all().items(), 1):
            found = [check.row() for check in checks]
            head = {"claim": number, "statement": statement}
            head["verdict"] = verdict([row["outcome"] for row in found])
            rows += [head | row for row in found]
    return pd.DataFrame(rows)


class _Claims:
    def __init__(self, bootstrap: Bootstrap, runs: Sequence[Run]) -> None:
        self.bootstrap, self.runs = bootstrap, [run for run in runs if run.outcome]

    def all(self) -> dict[str, Iterator[Check]]:
        return {
            "The LMN beats zero-shot confidence": self.beats(
                ZERO_SHOT, (6.1, 10.5, 4.7, -13.4, -22.9)
            ),
            "The LMN beats ViLU": self.beats(Arm("vilu"), (2.8, 5.1, 2.1, -5.4, -18.7)),
            "Ordinary calibration barely helps": self.calibration(),
            "FPC brings most of the gain, and Ψ adds to it": self.ablation(),
            "On unseen classes the LMN mostly beats zero-shot and DOR": self.unseen(),
            "The LMN helps on prompt-tuned bases": self.tuned_bases(),
            "On other backbones the LMN beats SCT": self.backbones(),
            "The LMN helps at 4 shots and improves with more": self.shots(),
            "β = 0.6 and λ = 0.05 are near the best": self.sensitivity(),
            "τ is higher on right predictions, most of all on MNIST": self.tau(),
            "The LMN has 17K to 20K parameters and fits in under a minute": self.cost(),
        }

    def mean(
        self,
        arms: Sequence[Arm],
        metric: str,
        combine: Callable[..., Floats],
        keep: Callable[[Cell], bool] = lambda _: True,
    ) -> tuple[list[Cell], Floats]:
        """The mean over datasets of some function of the arms' values."""
        cells = list(filter(keep, self.bootstrap.cells(*arms)))
        each = {c: combine(*(self.bootstrap.draws(c, arm, metric) for arm in arms)) for c in cells}
        return cells, mean_by_dataset(each)

    def gain(self, text: str, new: Arm, old: Arm, metric: str, published: float | None) -> Check:
        cells, draws = self.mean([new, old], metric, lambda a, b: 100 * (a / b - 1))
        above, below = (-np.inf, 0) if metric in LOWER_IS_BETTER else (0, np.inf)
        quantity = f"{text}relative change in {METRIC_TITLES[metric]}"
        return Check(quantity, cells, draws, above, below, published, "%")

    def beats(self, rival: Arm, published: Sequence[float]) -> Iterator[Check]:
        for cell in self.bootstrap.cells(LMN, rival):
            for arm in (LMN, rival):
                self.bootstrap.several(cell, arm, PAPER_METRICS)
        for metric, size in zip(PAPER_METRICS, published, strict=True):
            yield self.gain("", LMN, rival, metric, size)

    def calibration(self) -> Iterator[Check]:
        for method, published in (("feature-clipping", 0.7), ("temperature", None)):
            gain = self.gain(f"{method}: ", Arm(method), ZERO_SHOT, "auroc", published)
            yield Check(gain.quantity, gain.cells, gain.draws, -np.inf, BARELY, published, "%")

    def ablation(self) -> Iterator[Check]:
        arms = [LMN, Arm("fpc-only"), ZERO_SHOT]
        cells, whole = self.mean(arms, "auroc", lambda lmn, _, base: lmn - base)
        part = self.mean(arms, "auroc", lambda _, fpc, base: fpc - base)[1]
        share = np.where(whole <= 0, 0, 100 * part / whole)  # no gain has no share
        yield Check("FPC's share of the AUROC gain", cells, share, 50, unit="%")
        for metric in ("auroc", "fpr90_error"):
            yield self.gain("adding Ψ: ", LMN, Arm("fpc-only"), metric, None)

    def unseen(self) -> Iterator[Check]:
        sign = np.array([-1 if metric in LOWER_IS_BETTER else 1 for metric in PAPER_METRICS])
        for rival, title in (("zero-shot", "zero-shot"), ("dor", "DOR")):
            arms = [Arm(method, "open-vocabulary", "unseen") for method in ("lmn", rival)]
            cells, shares = self.bootstrap.cells(*arms), {}
            for cell in cells:
                ours, theirs = (self.bootstrap.several(cell, arm, PAPER_METRICS) for arm in arms)
                lead = sign[:, None] * (ours - theirs)
                shares[cell] = 100 * (lead > 0).sum(0) / np.isfinite(lead).sum(0)
            quantity = f"datasets and metrics won against {title}"
            yield Check(quantity, cells, mean_by_dataset(shares), 50, unit="%")

    def tuned_bases(self) -> Iterator[Check]:
        for base, published in (("text-prompt", (1.2, -6.2)), ("visual-prompt", (1.1, -4.4))):
            for metric, size in zip(("auroc", "fpr90_error"), published, strict=True):
                yield self.gain(f"{base}: ", Arm("lmn", base), Arm("zero-shot", base), metric, size)

    def backbones(self) -> Iterator[Check]:
        for name in ("clip-l14", "siglip-b16"):
            arms = [LMN, Arm("sct-loss")]
            found = self.mean(arms, "auroc", np.subtract, lambda cell: cell[0] == name)  # noqa: B023
            absent = f"{name} with both losses is not in this profile"
            yield Check(f"{name}: AUROC over the SCT-style loss", *found, 0, absent=absent)

    def shots(self) -> Iterator[Check]:
        first = self.mean([Arm("lmn", shots=4), ZERO_SHOT], "auroc", np.subtract)
        yield Check("AUROC at 4 shots over zero-shot", *first, 0)
        for fewer, more in pairwise((4, 8, 16, 32, 64)):
            arms = [Arm("lmn", shots=more), Arm("lmn", shots=fewer)]
            # Where a class has no more images to give, the step is not a real one.
            grows = {
                run.cell
                for run in self.runs
                if (run.method, run.shots) == ("lmn", more) and run.fewest_shots > fewer
            }
            found = self.mean(arms, "auroc", np.subtract, grows.__contains__)
            yield Check(f"AUROC from {fewer} to {more} shots", *found, 0)

    def sensitivity(self) -> Iterator[Check]:
        for parameter, symbol, favourite in (("beta", "β", 0.6), ("lambda", "λ", 0.05)):
            swept = {
                run.tags["value"]: Arm(run.method)
                for run in self.runs
                if run.tags.get("parameter") == parameter and run.tags["fusion"] == "sum"
            }
            curve = {v: self.mean([arm], "auroc", np.asarray) for v, arm in swept.items()}
            cells, peak = curve.pop(favourite, ([], np.full(2, np.nan)))
            others = {value: draws for value, (_, draws) in curve.items()} if cells else {}
            lead = peak - np.max(list(others.values()), 0) if others else peak * np.nan
            quantity = f"AUROC at {symbol} = {favourite} over the best other"
            yield Check(quantity, cells, lead, -NEAR_BEST)
            if parameter == "lambda" and others:
                for end in dict.fromkeys((min(others), max(others))):
                    quantity = f"AUROC at λ = {favourite} over λ = {end:g}"
                    yield Check(quantity, cells, peak - others[end], 0)

    def tau(self) -> Iterator[Check]:
        def gap(outcome: Outcome, counts: Ints) -> Floats:
            groups = np.column_stack([outcome.correct, ~outcome.correct]).astype(np.float32)
            assert outcome.tau is not None
            weighted = np.column_stack([groups * outcome.tau[:, None], groups]).astype(np.float32)
            right, wrong, rights, wrongs = (counts.astype(np.float32) @ weighted).T
            return right / rights - wrong / wrongs

        gaps = {c: self.bootstrap.statistic(c, LMN, gap)[0] for c in self.bootstrap.cells(LMN)}
        yield Check("mean τ, right minus wrong", list(gaps), mean_by_dataset(gaps), 0)
        leads = {
            cell: gaps[cell] - np.fmax.reduce(others)
            for cell in gaps
            if family_of(cell[1]) == "mnist"
            if (others := [g for c, g in gaps.items() if c[0] == cell[0] and c != cell])
        }
        quantity = "that gap on MNIST over the largest elsewhere"
        yield Check(quantity, list(leads), mean_by_dataset(leads), 0)

    def cost(self) -> Iterator[Check]:
        """Exact counts, so each interval is a point. The sizes follow from the settings alone."""
        sizes = [
            sum(
                w.size
                for w in initial_weights(len(classes_of(name).names), 512, s.width, 0).values()
            )
            for name, s in RELEASED["standard"].items()
        ]
        for name, size in (("fewest", min(sizes)), ("most", max(sizes))):
            quantity = (
                f"{name} parameters among the six released settings, at CLIP ViT-B/32's width"
            )
            yield Check(quantity, [], np.full(2, size), 16_499, 20_500, unit="count")
        fits = [run for run in self.runs if run.method == "lmn" and run.fit_seconds is not None]
        slow = sum((run.fit_seconds or 0) >= 60 for run in fits) if fits else np.nan
        cells = [run.cell for run in fits]
        yield Check(
            "fits that took a minute or more", cells, np.full(2, slow), below=1, unit="count"
        )
