"""The first screen of a report: what was found, and what was and was not run."""

from collections.abc import Iterator

import pandas as pd

from misd.benchmark.results import Results
from misd.report.leaderboard_tables import answering, leader, messy_means
from misd.report.selection import board_of, select
from misd.report.table import quoted_notes
from misd.report.wording import counted, listed, mean_with_interval, on_datasets

PAPER = "“Revisiting Confidence Calibration for Misclassification Detection in VLMs” (ICLR 2026)"
_SETTINGS = {
    "text": ("A model classifies images from class names alone.", "the model's"),
    "logits": ("The model is a network whose logits came with the data.", "the model's"),
    "none": ("The data hold features and labels, and no classifier.", "its own"),
}


def paper_introduction(results: Results) -> str:
    return (
        f"This report repeats the experiments of {PAPER}. A frozen model classifies images from "
        f"class names alone. A method sees {results.about.main_shots} labelled images per class, "
        "the shots, and gives each prediction a score. AUROC is the chance that a right prediction "
        "outscores a wrong one. The paper's method is a tiny network, the LMN."
    )


def setting(results: Results) -> str:
    model, whose = _SETTINGS[results.about.cells[0].answers]
    return (
        f"{model} A method sees {results.about.main_shots} labelled images a class, the shots, and "
        f"scores {whose} answers. AUROC is the chance that a right answer outscores a wrong one."
    )


def findings(results: Results) -> list[str]:
    board = board_of(results)
    found = [*_lmn(results, board), *_probe(results, board)]
    if len(board) and not found:
        found.append(f"AUROC: {leader(results, board, 'auroc')}")
    found += _answering(results)
    if found:
        return found
    # `misd benchmark` on messy data, or on data with no classifier.
    tables = (*messy_means(results), *answering(results))
    return [f"{table.title}. {table.finding}" for table in tables]


def _row(board: pd.DataFrame, method: str) -> pd.Series | None:
    """If it has the columns that the sentences need."""
    rows = select(board, method=method)
    return rows.iloc[0] if len(rows) and "over_leader_of" in rows else None


def _lmn(results: Results, board: pd.DataFrame) -> Iterator[str]:
    lmn, plain = _row(board, "lmn"), _row(board, "zero-shot")
    if lmn is None or plain is None or pd.isna(lmn["over_zero_shot_of"]):
        return
    said = "The paper's small network, the LMN, "
    if lmn["datasets"] == plain["datasets"]:
        said += f"takes mean AUROC from {plain['auroc']:.3f} to {lmn['auroc']:.3f}. It "
    said += f"beats the model's own confidence {on_datasets(lmn, 'over_zero_shot')}"
    runs = select(results["open_vocabulary"], subset="unseen", shots=results.about.main_shots)
    if {"lmn", "zero-shot"} <= set(runs.get("method", [])):
        runs = runs[runs["dataset"].isin([name for _, name in results.about.cells_where(False)])]
        means = runs.groupby(["dataset", "method"])["auroc"].mean().unstack()
        wins = (means["lmn"] > means["zero-shot"]).sum()
        said += f", and on {wins} where only classes without shots are judged"
    yield f"{said}."


def _probe(results: Results, board: pd.DataFrame) -> Iterator[str]:
    probe, leads = _row(board, "linear-probe"), select(results["leads"], rival="linear-probe")
    if probe is None or pd.isna(probe.get("over_lmn_of")):
        return
    said = (
        f"A logistic regression on the same shots, the linear probe, reaches {probe['auroc']:.3f}, "
        f"and beats the LMN {on_datasets(probe, 'over_lmn')}."
    )
    if len(leads := select(leads, protocol="standard")):
        each = (
            f"{mean_with_interval(row, 'lead', '+.3f')} at {row['shots']} shots"
            for row in leads.to_dict("records")
        )
        said += f" Our Second opinion differs from it by {listed(each)} (95% intervals)."
    yield said


def _answering(results: Results) -> Iterator[str]:
    board = results["answering"]
    if (plain := _row(board, "zero-shot")) is None or (best := board.iloc[0])["keeps_predictions"]:
        return
    yield (
        f"If the shots also give the answers, the best method is right {best['accuracy']:.0%} of "
        f"the time against the model's {plain['accuracy']:.0%}. A threshold set in "
        "hindsight then accepts "
        f"{best['accepted']:.0%} of the images at 5% errors, against {plain['accepted']:.0%}."
    )


def scope(results: Results) -> dict[str, str]:
    """A few lines, by heading."""
    about = results.about
    by_backbone = pd.DataFrame(results.cells).groupby(0, sort=False)[1]
    grid = "; ".join(f"{backbone} on {listed(datasets)}" for backbone, datasets in by_backbone)
    lines = {"Run": f"{grid}, with {counted(about.seeds, 'draw')} of the shots."}
    if apart := dict.fromkeys(dataset for _, dataset in about.cells_where(True)):
        lines["Run"] += f" The means above leave out {listed(apart)}"
        lines["Run"] += ": the confirmation sets, whose embeddings no design of ours has seen."
    if quoted := quoted_notes(results["metrics"]):
        lines["Quoted"] = quoted[0]
    return lines
