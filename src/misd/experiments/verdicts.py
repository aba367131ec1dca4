"""The one rule that turns bootstrap draws into a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf, isnan
from typing import Any

import pandas as pd

from misd.arrays import Floats
from misd.benchmark.resampling import Cell
from misd.experiments.across_datasets import across
from misd.metrics.bootstrap import interval

GRADES = ("the paper's setting", "near setting", "another backbone")
"""Of evidence, from the strongest."""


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
    over: Callable[[Sequence[Cell]], Floats] | None = None
    """The draws on any of its cells. An exact count has none."""
    backbones: Sequence[str] = ("clip-b32",)
    """Those that the paper makes this claim about."""
    departure: str = ""
    """How it departs from the paper's setting on every cell, if it does."""

    def within(self, keep: Callable[[Cell], bool]) -> "Check":
        cells = list(filter(keep, self.cells))
        return replace(self, cells=cells, draws=self.over(cells) if self.over else self.draws)

    def grade(self, is_as_published: Callable[[Cell], bool]) -> str:
        """That of its weakest cell."""
        if any(backbone not in self.backbones for backbone, _ in self.cells):
            return GRADES[2]
        return GRADES[bool(self.departure) or not all(map(is_as_published, self.cells))]

    def graded_row(self, is_as_published: Callable[[Cell], bool]) -> dict[str, Any]:
        """Also how it stands on each dataset, without each, and on the paper's backbone alone."""
        row, closest = self.row(), self.within(lambda cell: cell[0] in self.backbones)
        names = dict.fromkeys(dataset for _, dataset in self.cells) if self.over else {}
        alone = [self.within(lambda cell: cell[1] == name).draws[0] for name in names]  # noqa: B023
        alone = [value for value in alone if not isnan(value)]
        without = {n: self.within(lambda cell: cell[1] != n).row()["outcome"] for n in names}  # noqa: B023
        near = closest.row()
        return row | {
            "check_grade": self.grade(is_as_published) * (row["outcome"] != "not run"),
            "departure": self.departure,
            "wins": sum(self.above < value < self.below for value in alone),
            "of": len(alone),
            **across(alone),
            "without": "; ".join(f"{n}: {o}" for n, o in without.items() if o != row["outcome"]),
            **{f"closest_{k}": near[k] for k in ("value", "low", "high", "outcome", "datasets")},
            "closest_check_grade": closest.grade(is_as_published) * (near["outcome"] != "not run"),
        }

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


def with_verdicts(checks: pd.DataFrame) -> pd.DataFrame:
    """Each claim's verdicts and their grades, and the datasets that each change its verdict."""
    found = {
        number: _of_claim(own.astype(object).fillna("")) for number, own in checks.groupby("claim")
    }
    return checks.assign(**pd.DataFrame([found[n] for n in checks["claim"]], index=checks.index))


def _of_claim(checks: pd.DataFrame) -> dict[str, str]:
    found = {}
    for prefix in ("", "closest_"):
        grades = [grade for grade in GRADES if grade in set(checks[f"{prefix}check_grade"])]
        found[f"{prefix}verdict"] = verdict(list(checks[f"{prefix}outcome"]))
        found[f"{prefix}grade"] = "".join(grades[-1:])
    changes = [dict(p.split(": ") for p in text.split("; ") if p) for text in checks["without"]]
    pairs = list(zip(changes, checks["outcome"], strict=True))
    deciding = [
        name
        for name in dict.fromkeys(name for change in changes for name in change)
        if verdict([change.get(name, outcome) for change, outcome in pairs]) != found["verdict"]
    ]
    return found | {"hangs_on": " ".join(deciding)}
