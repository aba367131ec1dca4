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

    def within(self, keep: Callable[[Cell], bool]) -> "Check":
        cells = list(filter(keep, self.cells))
        return replace(self, cells=cells, draws=self.over(cells) if self.over else self.draws)

    def grade(self, is_as_published: Callable[[Cell], bool]) -> str:
        """That of its weakest cell."""
        if any(backbone not in self.backbones for backbone, _ in self.cells):
            return GRADES[2]
        return GRADES[bool(self.departure) or not all(map(is_as_published, self.cells))]

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(dataset for _, dataset in self.cells)) if self.over else []

    def changes_without(self) -> str:
        """Each dataset without which the outcome is another, and that outcome."""
        rest = {name: self.within(lambda cell: cell[1] != name) for name in self.datasets}  # noqa: B023
        outcomes, own = {n: c.row()["outcome"] for n, c in rest.items()}, self.row()["outcome"]
        return "; ".join(f"{name}: {other}" for name, other in outcomes.items() if other != own)

    def graded_row(self, is_as_published: Callable[[Cell], bool]) -> dict[str, Any]:
        """Also how it stands dataset by dataset, and all that on the paper's backbone alone."""
        closest = self.within(lambda cell: cell[0] in self.backbones)._graded(is_as_published)
        same = ("check", "above", "below", "published", "unit", "backbones", "reason")
        near = {f"closest_{key}": value for key, value in closest.items() if key not in same}
        return self._graded(is_as_published) | {"departure": self.departure} | near

    def _graded(self, is_as_published: Callable[[Cell], bool]) -> dict[str, Any]:
        alone = [self.within(lambda cell: cell[1] == n).draws[0] for n in self.datasets]  # noqa: B023
        row, alone = self.row(), [value for value in alone if not isnan(value)]
        return row | {
            "check_grade": self.grade(is_as_published) * (row["outcome"] != "not run"),
            "wins": sum(self.above < value < self.below for value in alone),
            "of": len(alone),
            **across(alone),
            "without": self.changes_without(),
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
        number: _of_claim(own, "") | _of_claim(own, "closest_")
        for number, own in checks.astype(object).fillna("").groupby("claim")
    }
    return checks.assign(**pd.DataFrame([found[n] for n in checks["claim"]], index=checks.index))


def _of_claim(checks: pd.DataFrame, prefix: str) -> dict[str, str]:
    outcomes, graded, without = (checks[prefix + k] for k in ("outcome", "check_grade", "without"))
    changes = [dict(part.split(": ") for part in text.split("; ") if part) for text in without]
    pairs, whole = list(zip(changes, outcomes, strict=True)), verdict(list(outcomes))
    deciding = [
        name
        for name in dict.fromkeys(name for change in changes for name in change)
        if verdict([change.get(name, outcome) for change, outcome in pairs]) != whole
    ]
    weakest = "".join([grade for grade in GRADES if grade in set(graded)][-1:])
    found = {"verdict": whole, "grade": weakest, "hangs_on": " ".join(deciding)}
    return {prefix + key: value for key, value in found.items()}
