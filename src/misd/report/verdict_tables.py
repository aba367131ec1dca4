"""The claims, and the published numbers, each with its verdict."""

from typing import Any

import pandas as pd

from misd.benchmark.results import Results
from misd.metrics.names import METRIC_TITLES
from misd.report.table import QUOTED, Best, Table, number, quoted_note, source_of, with_interval

_FORMS = {"%": "+.1f", "count": ",.0f"}


def claims(results: Results) -> list[Table]:
    checks = results["claims"]
    if checks.empty:
        return []
    checks = checks.fillna({"unit": "", "backbones": "", "datasets": ""})
    rows = []
    for _, claim in checks.groupby("claim"):
        ran, first = claim[claim["outcome"] != "not run"], claim.iloc[0]
        backbones = dict.fromkeys(" ".join(ran["backbones"]).split())
        tally = ", ".join(
            f"{n} {o}" for o, n in claim["outcome"].value_counts().sort_index().items()
        )
        rows.append(
            [
                str(first["claim"]),
                first["statement"],
                Best(first["verdict"] + f" {QUOTED}" * bool(source_of(claim))),
                tally,
                ", ".join(backbones),
            ]
        )
    header = ["Claim", "The paper says", "Verdict", "Checks", "Rests on"]
    caption = (
        "A check holds if its whole 95% interval is on the claimed side, and fails if it is wholly "
        "on the other. A claim holds if all its checks do, and partly holds if some do."
    )
    notes = [quoted_note(source)] if (source := source_of(checks)) else []
    data = pd.DataFrame(rows, columns=header).assign(
        Verdict=[*checks.groupby("claim")["verdict"].first()]
    )
    if source:
        data["Quoted from"] = [source_of(claim) for _, claim in checks.groupby("claim")]
    summary = Table("claims", "Verdicts", caption, header, rows, data, notes)
    caption = (
        f"Means over the datasets named, with 95% intervals from {results.about.resamples:,} "
        "paired bootstrap resamples of test images and seeds. The published sizes are those of the "
        "paper's own grid, so only directions are tested."
    )
    header = ["Claim", "Check", "Ours", "Must be", "Published", "Outcome", "Datasets"]
    evidence = [_evidence(check) for check in checks.to_dict("records")]
    if source:
        caption += " Beside a quoted check stands its value on this run's datasets alone."
        header.insert(3, "This run alone")
        for row, check in zip(evidence, checks.to_dict("records"), strict=True):
            row.insert(3, _with_interval(check, "own_"))
    return [
        summary,
        Table("claims_evidence", "The evidence", caption, header, evidence, checks, notes),
    ]


def _mark(row: dict[str, Any]) -> str:
    return f" {QUOTED}" * isinstance(row.get("quoted_from"), str)


def _with_interval(check: dict[str, Any], prefix: str = "") -> str:
    value, low, high = (check[prefix + key] for key in ("value", "low", "high"))
    return with_interval(value, low, high, _FORMS.get(check["unit"], "+.4f"))


def _evidence(check: dict[str, Any]) -> list[str]:
    form, unit = _FORMS.get(check["unit"], "+.4f"), " (%)" * (check["unit"] == "%")
    bounds = [f"{side} {check[side]:,g}" for side in ("above", "below") if pd.notna(check[side])]
    return [
        str(check["claim"]),
        check["check"] + unit,
        _with_interval(check) + _mark(check),
        ", ".join(bounds),
        number(check["published"], form),
        check["outcome"] + _mark(check),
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
            [conflict, *([quoted_note(source)] if (source := source_of(numbers)) else [])],
        ),
        Table(
            "published_not_run",
            "Published numbers with no counterpart here",
            "The paper profile runs them all.",
            [*header, "Ours", "Why"],
            absent,
            numbers[~ran],
            [conflict],
        ),
    ]
    return [table for table in tables if table.rows]


def _number(row: dict[str, Any]) -> list[str]:
    flag = "‡" if "conflicts" in row["note"] else ""
    names = [row[key] for key in ("table", "backbone", "dataset", "method")]
    return [*names, METRIC_TITLES[row["metric"]], f"{row['published']:.3f}{flag}"]
