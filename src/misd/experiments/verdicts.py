"""The one rule that turns bootstrap draws into a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isnan
from typing import Any

from misd.arrays import Floats
from misd.benchmark.resampling import Cell
from misd.metrics.bootstrap import interval


@dataclass(frozen=True, eq=False)
class Check:
    """One testable part of a claim: that a quantity lies between `above` and `below`."""

    quantity: str
    cells: Sequence[Cell]
    draws: Floats
    above: float = -inf
    below: float = inf
    published: float | None = None
    unit: str = ""
    absent: str = "the runs that it needs are not in this profile"

    def row(self) -> dict[str, Any]:
        """It holds if the whole 95% interval is within the bounds, and fails if none of it is."""
        found = interval(self.draws)
        if isnan(found["value"]) or isnan(found["low"]):
            outcome = "not run"
        elif self.above < found["low"] and found["high"] < self.below:
            outcome = "holds"
        elif found["high"] <= self.above or found["low"] >= self.below:
            outcome = "fails"
        else:
            outcome = "inconclusive"
        return {
            "check": self.quantity,
            "above": None if self.above == -inf else self.above,
            "below": None if self.below == inf else self.below,
            **found,
            "published": self.published,
            "unit": self.unit,
            "outcome": outcome,
            "backbones": " ".join(dict.fromkeys(backbone for backbone, _ in self.cells)),
            "datasets": " ".join(dict.fromkeys(dataset for _, dataset in self.cells)),
            "reason": self.absent if outcome == "not run" else "",
        }


def verdict(outcomes: Sequence[str]) -> str:
    ran = {outcome for outcome in outcomes if outcome != "not run"}
    if "holds" in ran:
        whole = "holds where run" if "not run" in outcomes else "holds"
        return whole if ran == {"holds"} else "partly holds"
    return "fails" if "fails" in ran else "inconclusive" if ran else "not run"
