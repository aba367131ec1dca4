"""The claims, and the published numbers, each with its verdict."""

from math import inf
from typing import Any

import pandas as pd

from misd.benchmark.results import Results
from misd.experiments.published import NOT_THE_PAPERS
from misd.experiments.verdicts import GRADES
from misd.metrics.names import METRIC_TITLES
from misd.report.grid import select
from misd.report.table import (
    QUOTED,
    Best,
    Detailed,
    Table,
    number,
    quoted_mark,
    quoted_notes,
    source_of,
    with_interval,
)
from misd.report.wording import across_datasets, listed

_FORMS = {"%": "+.1f", "count": ",.0f"}
_VERDICTS = ("holds", "holds where run", "partly holds", "inconclusive", "fails", "not run")
_TEXTS = ["unit", "datasets", "grade", "check_grade", "departure", "without", "hangs_on"]
_TEXTS += [f"closest_{key}" for key in ("verdict", "grade", "outcome", "check_grade", "hangs_on")]
_GRADED = [*_TEXTS, "across_low", "across_high", "closest_value", "closest_low", "closest_high"]


def claims(results: Results) -> list[Table]:
    if (checks := results["claims"]).empty:
        return []
    checks = checks.reindex(columns=checks.columns.union(_GRADED, sort=False))  # earlier results
    checks = checks.astype(dict.fromkeys(_TEXTS, object)).fillna(dict.fromkeys(_TEXTS, ""))
    return [_verdicts(checks), _evidence_table(checks, results.about.resamples)]


def graded(verdict: str, grade: str) -> str:
    return f"{verdict} ({grade})" if grade else verdict


def tally(checks: pd.DataFrame, prefix: str = "") -> str:
    """Each verdict's number of claims, then the grades of evidence behind them."""
    each = checks.drop_duplicates("claim")
    counts = each[f"{prefix}verdict"].value_counts()
    said = listed(f"“{name}” for {counts[name]}" for name in _VERDICTS if name in counts)
    grades = [grade for grade in GRADES if grade in set(each.get(f"{prefix}grade", []))]
    return said + f" (evidence: {listed(grades)})" * bool(grades)


def _verdicts(checks: pd.DataFrame) -> Table:
    rows, quoted = [], []
    for _, claim in checks.groupby("claim"):
        first, mark = claim.iloc[0], quoted_mark(claim)
        departures = claim.loc[claim["outcome"] != "not run", "departure"]
        caveats = [text for text in dict.fromkeys(departures) if text]
        for place, key in (("first", "closest_hangs_on"), ("second", "hangs_on")):
            if names := first[key].split():
                caveats.append(f"the {place} changes without {' or '.join(names)}")
        closest = graded(first["closest_verdict"], first["closest_grade"])
        verdicts = [closest + mark, graded(first["verdict"], first["grade"]) + mark]
        rows.append([str(first["claim"]), first["statement"], *verdicts, "; ".join(caveats)])
        quoted.append(source_of(claim))
    header = ["Claim", "The paper says", "On the paper's backbone", "On all cells", "Bear in mind"]
    caption = (
        "A check holds if its whole paired interval is on the claimed side, and fails if it is "
        "wholly on the other. A claim holds if all its checks do, and partly holds if some do. It "
        "holds where run if the others could not run. In brackets is the grade of its weakest "
        "evidence."
    )
    notes = quoted_notes(checks)
    columns = ["claim", "statement", "verdict", "grade", "closest_verdict", "closest_grade"]
    data = checks.drop_duplicates("claim")[[*columns, "hangs_on", "closest_hangs_on"]].assign(
        quoted_from=quoted
    )
    finding = f"On all cells, the verdict is {tally(checks)}."
    return Table("claims", "Verdicts", caption, header, rows, data, notes, finding)


def _evidence_table(checks: pd.DataFrame, resamples: int) -> Table:
    caption = (
        f"Means over the datasets named, with paired intervals from {resamples:,} resamples. The "
        "published sizes are those of the paper's own grid, so only directions are tested."
    )
    header = ["Claim", "Check", "Ours", "Must be", "Published", "Outcome"]
    header += ["On the paper's backbone", "Outcome without", "Datasets"]
    rows = [_evidence(check) for check in checks.to_dict("records")]
    if notes := quoted_notes(checks):
        caption += " Beside a quoted check stands its value on this run's datasets alone."
        header.insert(3, "This run alone")
        for row, check in zip(rows, checks.to_dict("records"), strict=True):
            row.insert(3, _with_interval(check, "own_"))
    held = checks[(checks["outcome"] == "holds") & checks["across_low"].notna()]
    bounds = held[["above", "below"]].astype(float).fillna({"above": -inf, "below": inf})
    general = (held["across_low"] > bounds["above"]) & (held["across_high"] < bounds["below"])
    finding = (
        f"Of {len(checks)} checks, {len(held)} hold as a mean over several datasets. For "
        f"{general.sum()} of those, the interval across datasets is on the claimed side too."
    )
    if checks["across_low"].isna().all():
        finding = f"Of {len(checks)} checks, {(checks['outcome'] == 'holds').sum()} hold."
    return Table("claims_evidence", "The evidence", caption, header, rows, checks, notes, finding)


def _mark(row: dict[str, Any]) -> str:
    return f" {QUOTED}" * isinstance(row.get("quoted_from"), str)


def _with_interval(check: dict[str, Any], prefix: str = "") -> str:
    value, low, high = (check[prefix + key] for key in ("value", "low", "high"))
    return with_interval(value, low, high, _FORMS.get(check["unit"], "+.4f"))


def _evidence(check: dict[str, Any]) -> list[str]:
    form, unit = _FORMS.get(check["unit"], "+.4f"), " (%)" * (check["unit"] == "%")
    bounds = [f"{side} {check[side]:,g}" for side in ("above", "below") if pd.notna(check[side])]
    ours, across = _with_interval(check) + _mark(check), across_datasets(check, form=form)
    closest = graded(check["closest_outcome"], check["closest_check_grade"])
    near = [_with_interval(check, "closest_"), across_datasets(check, "closest_", form)]
    return [
        str(check["claim"]),
        check["check"] + unit,
        Detailed(ours, across) if across else ours,
        ", ".join(bounds),
        number(check["published"], form),
        graded(check["outcome"], check["check_grade"]) + _mark(check),
        Detailed(closest, "; ".join(filter(None, near))),
        check["without"],
        check["reason"] or ", ".join(check["datasets"].split()),
    ]


def published(results: Results) -> list[Table]:
    numbers = results["published"]
    if numbers.empty:
        return []
    numbers = numbers.fillna({"note": "", "our_dataset": ""})
    conflict = (
        "‡ The paper contradicts itself: its ablation gives CUB's FPR90-Error as 0.758 for "
        "zero-shot and 0.438 for the LMN, and its main table as 0.554 and 0.532."
    )
    ran = numbers["verdict"] != "not run"
    caption = (
        "Reproduced means the published setting, and the published number inside our 95% interval. "
        "Near setting means the same backbone with another split or prompt, where agreement is "
        "only a hint. Another backbone is never compared."
    )
    header = ["Source", "Backbone", "Dataset", "Method", "Metric", "Published"]
    compared = [
        [
            *_number(row),
            with_interval(row["ours"], row["low"], row["high"]) + _mark(row),
            number(row["difference"], "+.3f"),
            "yes" if row["inside_interval"] else "no",
            Best(row["verdict"] + _mark(row)),
            f"{row['our_dataset']}: {row['reason']}" if row["reason"] else "",
        ]
        for row in numbers[ran].to_dict("records")
    ]
    absent = [[*_number(r), "not run", r["reason"]] for r in numbers[~ran].to_dict("records")]
    more = ["Ours", "Difference", "In interval", "Verdict", "Why"]
    tables = [
        Table(
            "published",
            "Against the published numbers",
            caption,
            header + more,
            compared,
            numbers,
            [conflict, *quoted_notes(numbers)],
            published_count(numbers),
        ),
        Table(
            "published_not_run",
            "Published numbers with no counterpart here",
            "The paper profile runs them all.",
            [*header, "Ours", "Why"],
            absent,
            numbers[~ran],
            [conflict],
            f"{(~ran).sum()} of the {len(numbers)} were not run.",
        ),
    ]
    return [table for table in tables if table.rows]


def published_count(numbers: pd.DataFrame) -> str:
    counts, reproduced = numbers["verdict"].value_counts(), select(numbers, verdict="reproduced")
    words = {"not run": "not run", "near setting": "run in a near setting"}
    words |= {"differs": "not reproduced in the published setting"}
    said = [f"{counts[verdict]} {text}" for verdict, text in words.items() if verdict in counts]
    said.append(f"{len(reproduced)} reproduced")
    own = (reproduced["table"] != NOT_THE_PAPERS).sum()
    source = f" Of the reproduced, {own or 'none'} {'is' if own < 2 else 'are'} from the paper."
    return f"Of {len(numbers)} published numbers: {listed(said)}." + source * bool(len(reproduced))


def _number(row: dict[str, Any]) -> list[str]:
    flag = "‡" if "conflicts" in row["note"] else ""
    names = [row[key] for key in ("table", "backbone", "dataset", "method")]
    return [*names, METRIC_TITLES[row["metric"]], f"{row['published']:.3f}{flag}"]
