"""Psi with its step where the costs put it, which the paper leaves as future work.

If an error costs r reviews, accepting pays once the chance of being right passes 1 - 1/r.
"""

from collections.abc import Iterable, Sequence

import pandas as pd

from misd.analysis.held_out import halves
from misd.analysis.sensitivity import fit_variants
from misd.arrays import Ints
from misd.benchmark.runs import Run
from misd.embeddings import Embeddings
from misd.metrics.selective import threshold_for_costs

PAPER_MIDPOINT = 0.5


def midpoint_for(cost_ratio: float) -> float:
    return 1 - 1 / cost_ratio


def fit_midpoints(
    embeddings: Embeddings, ranks: Ints, seed: int, shots: int, cost_ratios: Sequence[float]
) -> list[Run]:
    midpoints = dict.fromkeys([PAPER_MIDPOINT, *map(midpoint_for, cost_ratios)])
    variants = [({"midpoint": midpoint}, {"midpoint": midpoint}) for midpoint in midpoints]
    return fit_variants(embeddings, ranks, seed, shots, variants)


def cost_of(run: Run, cost_ratio: float) -> float:
    """Reviews' worth an image on the evaluation half, cut where the other half is cheapest."""
    calibration, evaluation = halves(run)
    cut = threshold_for_costs(calibration.score, calibration.correct, cost_ratio, 1).value
    accepted = evaluation.score >= cut
    return float((cost_ratio * (accepted & ~evaluation.correct) + ~accepted).mean())


def cost_table(runs: Iterable[Run], cost_ratios: Sequence[float]) -> pd.DataFrame:
    by_midpoint = {(run.cell, run.seed, run.tags["midpoint"]): run for run in runs}
    return pd.DataFrame(
        run.key()
        | {
            "method": "lmn-as-released",
            "cost_ratio": ratio,
            "midpoint": midpoint_for(ratio),
            "cost_at_half": cost_of(run, ratio),
            "cost_at_midpoint": cost_of(by_midpoint[cell, seed, midpoint_for(ratio)], ratio),
        }
        for (cell, seed, midpoint), run in by_midpoint.items()
        if midpoint == PAPER_MIDPOINT
        for ratio in cost_ratios
    )
