"""The one rule that turns comparisons into a verdict on a claim, and the tables of verdicts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from misd.benchmark.comparison import ByCell, compare
from misd.benchmark.results import Results
from misd.report.table import Table, Text, number, with_interval
from misd.report.wording import across_interval, listed

NOT_RUN, NOT_JUDGED, NOT_COMPARABLE, REMARK = "not run", "not judged", "not comparable", "remark"
_OUTCOMES = {"ahead": "holds", "behind": "fails", "a tie": "inconclusive"}
_VERDICTS = ("holds", "holds where run", "partly holds", "inconclusive", "fails")
_FORMS = {"%": "+.1f", "share": ".0f", "count": ",.0f"}
_COLUMNS = ["check", "above", "below", "value", "low", "high", "published", "unit", "outcome"]
_COLUMNS += [
    "backbones",
    "datasets",
    "reason",
    "wins",
    "of",
    "across_low",
    "across_high",
    "without",
]


@dataclass(frozen=True, eq=False)
class Check:
    """One testable part of a claim: that `mine` minus `theirs` is above `bound`, or below it."""

    quantity: str
    mine: ByCell
    theirs: ByCell
    bound: float = 0
    is_below: bool = False
    published: float | None = None
    unit: str = ""
    override: tuple[str, str] | None = None
    """An outcome and its reason, for a check that the comparison must not decide."""

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(cell[1] for cell in self.mine if cell in self.theirs))

    @cached_property
    def row(self) -> dict[str, Any]:
        """It holds if the whole 95% interval is on the claimed side, and fails if none of it is."""
        side = "below" if self.is_below else "above"
        row = {"check": self.quantity, side: self.bound, "published": self.published}
        row["unit"] = self.unit
        if not self.datasets:
            return row | {"outcome": NOT_RUN, "reason": "the runs that it needs are missing"}
        found = compare(self.mine, self.theirs, self.is_below, self.bound).row()
        row["outcome"], row["reason"] = self.override or (_OUTCOMES[found["outcome"]], "")
        if row["outcome"] == NOT_JUDGED:
            return row
        backbones = dict.fromkeys(backbone for backbone, _ in self.mine)
        where = {"backbones": " ".join(backbones), "datasets": " ".join(self.datasets)}
        return found | row | where | {"value": found["difference"]}

    @cached_property
    def outcomes_without(self) -> dict[str, str]:
        """Return each dataset without which the outcome is another, with that outcome."""
        outcomes = {}
        for name in self.datasets if len(self.datasets) > 1 else ():
            others = {cell: each for cell, each in self.mine.items() if cell[1] != name}
            outcomes[name] = replace(self, mine=others).row["outcome"]
        return {name: each for name, each in outcomes.items() if each != self.row["outcome"]}


def verdict(outcomes: Collection[str]) -> str:
    judged = set(outcomes) & set(_OUTCOMES.values())
    if NOT_JUDGED in outcomes:
        return NOT_JUDGED
    if not judged:
        return NOT_COMPARABLE if NOT_COMPARABLE in outcomes else NOT_RUN
    if judged == {"holds"}:
        return "holds where run" if {NOT_RUN, NOT_COMPARABLE} & set(outcomes) else "holds"
    if "holds" in judged:
        return "partly holds"
    return "fails" if "fails" in judged else "inconclusive"


def claim_rows(checks: Sequence[Check]) -> list[dict[str, Any]]:
    """Return a row for each check of one claim, with the verdict and what decides it."""
    whole = verdict([check.row["outcome"] for check in checks])
    deciding = [
        name
        for name in dict.fromkeys(name for check in checks for name in check.outcomes_without)
        if verdict([c.outcomes_without.get(name, c.row["outcome"]) for c in checks]) != whole
    ]
    rows = []
    for check in checks:
        without = "; ".join(f"{name}: {each}" for name, each in check.outcomes_without.items())
        own = {name: check.row.get(name) for name in _COLUMNS} | {"without": without}
        rows.append({"verdict": whole} | own | {"hangs_on": " ".join(deciding)})
    return rows


def _checks(results: Results) -> pd.DataFrame:
    texts = ["unit", "datasets", "backbones", "without", "hangs_on"]
    return results["claims"].astype(dict.fromkeys(texts, object)).fillna(dict.fromkeys(texts, ""))


def verdicts_table(results: Results) -> list[Table]:
    if results["claims"].empty:
        return []
    claims, datasets = _checks(results).groupby("claim"), len(results.on_first_backbone().cells)
    data = pd.DataFrame(_claim(checks.to_dict("records"), datasets) for _, checks in claims)
    rows = [
        [f"{r.claim}. {r.statement}", Text(r.verdict, is_bold=True), Text(r.evidence, r.caveat)]
        for r in data.itertuples()
    ]
    caption = (
        "Each claim is a few checks of its direction, each a mean over datasets. A check holds if "
        "its whole 95% interval is on the claimed side, and fails if it is wholly on the other. A "
        "claim holds if all its checks do. Percentages with a sign are relative changes."
    )
    header, counts = ["The paper says", "Verdict", "Evidence"], data["verdict"].value_counts()
    order = [name for name in (*_VERDICTS, NOT_COMPARABLE, NOT_JUDGED, NOT_RUN) if name in counts]
    each = listed(f"“{name}” for {counts[name]}" for name in order)
    finding = f"Of the paper's {len(data)} claims, the verdict is {each}."
    return [Table("claims", "Verdicts", caption, header, rows, data, [], finding)]


def _claim(checks: list[dict[str, Any]], datasets: int) -> dict[str, Any]:
    first = checks[0]
    caveats = [
        *dict.fromkeys(c["reason"] for c in checks if c["reason"] and c["outcome"] != NOT_RUN)
    ]
    # A check that names its one dataset, or counts parameters, was never meant for all of them.
    means = [c for c in checks if c["unit"] != "count" and c["datasets"] not in c["check"].lower()]
    counts = [len(check["datasets"].split()) for check in means]
    if min(counts, default=datasets) < datasets:
        caveats.append(f"some checks have only {min(counts)} of the {datasets} datasets")
    if deciding := first["hangs_on"].split():
        caveats.append(f"the verdict changes without {' or '.join(deciding)}")
    evidence = "; ".join(map(_in_brief, checks))
    if first["verdict"] in (NOT_RUN, NOT_JUDGED):
        evidence, caveats = "; ".join(caveats) or first["reason"], []
    claim = {key: first[key] for key in ("claim", "statement", "verdict")}
    return claim | {"evidence": evidence, "caveat": "; ".join(caveats)}


def _in_brief(check: dict[str, Any]) -> str:
    if check["outcome"] in (NOT_RUN, NOT_JUDGED):
        return f"{check['check']} {check['outcome']}"
    form, sign = _FORMS.get(check["unit"], "+.3f"), _percent_sign(check)
    remarks = [f"paper: {check['published']:{form}}{sign}"] if pd.notna(check["published"]) else []
    if check["outcome"] not in ("holds", check["verdict"]):
        remarks.append(check["outcome"])
    verb = " is" if check["unit"] == "share" else ""
    said = f"{check['check']}{verb} {number(check['value'], form)}{sign}"
    return f"{said} ({', '.join(remarks)})" if remarks else said


def _percent_sign(check: dict[str, Any]) -> str:
    return "%" if check["unit"] in ("%", "share") else ""


def evidence_table(results: Results) -> list[Table]:
    if results["claims"].empty:
        return []
    checks, rows = _checks(results), []
    for (claim, statement), own in checks.groupby(["claim", "statement"]):
        rows += [[f"{claim}. {statement}"], *map(_evidence, own.to_dict("records"))]
    caption = (
        "Means over the datasets named, with 95% intervals over test images and seeds. Under each "
        "is the number of datasets on which the check holds by itself, and the interval across "
        "datasets."
    )
    header = ["Check", "Ours", "Must be", "Published", "Outcome", "Outcome without", "Datasets"]
    finding = f"Of {len(checks)} checks, {(checks['outcome'] == 'holds').sum()} hold."
    return [Table("claims_evidence", "Every check", caption, header, rows, checks, [], finding)]


def _evidence(check: dict[str, Any]) -> list[str]:
    form = _FORMS.get(check["unit"], "+.4f")
    bounds = [f"{side} {check[side]:,g}" for side in ("above", "below") if pd.notna(check[side])]
    ours, each = with_interval(check["value"], check["low"], check["high"], form), ""
    if across := across_interval(check, form):
        each = f"holds on {check['wins']:.0f} of {check['of']:.0f}; across datasets {across}"
    return [
        f"{check['check']} (%)" if _percent_sign(check) else check["check"],
        Text(ours, each),
        ", ".join(bounds),
        number(check["published"], form),
        Text(check["outcome"], check["reason"]),
        check["without"],
        Text(", ".join(check["datasets"].split()), check["backbones"]),
    ]
