"""Tables in the paper's form for any results, on its methods and any that a user has added."""

from collections.abc import Iterable

import pandas as pd

from misd.analysis.published import PAPER_SHOTS
from misd.benchmark.resampling import PAPER_METRICS
from misd.benchmark.results import Results
from misd.report.grid import Block, Grid, metric_blocks, select
from misd.report.table import Table
from misd.report.wording import counted

TUNED_TITLES = {
    "seen-text-prompt": "Text prompt tuned on seen classes",
    "seen-text-prompt-dac": "The same, with DAC",
    "dor": "DOR",
}


def titled(results: Results, methods: Iterable[str]) -> dict[str, str]:
    """Those of the methods that are in the grid, with their titles."""
    return {method: results.title(method) for method in methods if method in results.methods()}


def at_main_shots(results: Results, table: str = "metrics", subset: str = "all") -> pd.DataFrame:
    runs = select(results[table], shots=results.about.main_shots, subset=subset)
    # `misd benchmark` puts the runs of any protocol in metrics.csv too.
    return select(runs, protocol="standard") if table == "metrics" else runs


def comparable_numbers(results: Results, table: str) -> pd.DataFrame:
    """The rows of one published table, unless the main tables have another number of shots."""
    numbers = select(results["published"], table=table)
    return numbers if results.about.main_shots == PAPER_SHOTS else numbers[:0]


def auditors(results: Results) -> list[str]:
    """The methods that keep the model's predictions."""
    own = select(results["leaderboard"], keeps_predictions=False).get("method", [])
    return [method for method in results.methods() if method not in set(own)]


def answerers(results: Results) -> list[str]:
    """The methods that give answers of their own, and the model to compare them with."""
    keeping = set(auditors(results)) - {"zero-shot"}
    return [method for method in results.methods() if method not in keeping]


def how(results: Results) -> str:
    about = results.about
    return (
        f"{about.main_shots} shots per class. Mean ± standard deviation over {about.seeds} "
        f"seed{'s' * (about.seeds > 1)}, with the best in bold."
    )


def main(results: Results) -> list[Table]:
    runs = at_main_shots(results)
    methods = titled(results, results.methods("paper", "added"))
    more = metric_blocks(runs, ("accuracy", "aurc", "augrc", "ece", "nll"))
    caption = f"{how(results)} ECE has 20 equal-width bins."
    return [
        *Grid(
            results, "main", "Main table", how(results), metric_blocks(runs, PAPER_METRICS), methods
        ).tables(),
        *Grid(
            results, "other_metrics", "The other metrics", caption, more, methods, focus=[1]
        ).tables(),
    ]


def ablation(results: Results) -> list[Table]:
    if "fpc-only" not in results.methods():
        return []
    blocks = metric_blocks(at_main_shots(results), PAPER_METRICS)
    methods = titled(results, ("zero-shot", "fpc-only", "lmn"))
    return Grid(results, "ablation", "Ablation", how(results), blocks, methods).tables()


def open_vocabulary(results: Results) -> list[Table]:
    ran = set(results["open_vocabulary"].get("method", []))
    beside = ("linear-probe", "second-opinion", "distrust-seen")
    wanted = [m for m in (*results.methods("paper", "added"), *beside) if m in ran]
    methods = titled(results, wanted) | (TUNED_TITLES if results.about.prompt_tuning else {})
    tuned = select(results["prompt_tuning"], protocol="open-vocabulary")
    tables = []
    for subset, name, title in (
        ("unseen", "open_vocabulary_unseen", "Open vocabulary, on unseen classes alone"),
        ("all", "open_vocabulary_together", "Open vocabulary, on seen and unseen classes together"),
    ):
        parts = [at_main_shots(results, "open_vocabulary", subset), select(tuned, subset=subset)]
        runs = pd.concat([part for part in parts if len(part)] or parts[:1])
        blocks = [*metric_blocks(runs, PAPER_METRICS), Block("Accuracy", runs, "accuracy", False)]
        caption = f"Only seen classes give shots. {how(results)} {tuning_budget(results)}"
        tables += Grid(results, name, title, caption, blocks, methods).tables()
    return tables


def tuning_budget(results: Results) -> str:
    budget = results.about.prompt_tuning
    if not budget.get("datasets"):
        return ""
    epochs = f"{budget['epochs']} epochs" if budget["epochs"] else "the paper's epochs"
    seeds = budget["seeds"] or results.about.seeds
    said = f"Prompts are tuned for {epochs} (the paper: 100 or 150), with {counted(seeds, 'seed')}."
    if images := budget["visual_test_images"]:
        said += f" A visual prompt is tested on at most {images:,} images."
    return said


def prompt_tuning(results: Results) -> list[Table]:
    tables = []
    for base in ("text", "visual"):
        runs = select(results["prompt_tuning"], protocol=f"{base}-prompt")
        if len(runs):
            # Half of the shots tuned the prompt, which is no shortage to flag.
            runs = runs.drop(columns="fewest_shots")
            blocks = [
                *metric_blocks(runs, PAPER_METRICS),
                Block("Accuracy", runs, "accuracy", False),
            ]
            caption = (
                f"Half of the shots tune the prompt and half fit the LMN. {tuning_budget(results)}"
            )
            cells = list(dict.fromkeys(zip(runs["backbone"], runs["dataset"], strict=True)))
            methods = {"zero-shot": "Plain confidence", "lmn": "LMN"}
            name, title = f"prompt_tuning_{base}", f"On a {base}-prompt-tuned base"
            tables += Grid(results, name, title, caption, blocks, methods, cells).tables()
    return tables


def backbones(results: Results) -> list[Table]:
    runs = at_main_shots(results)
    methods = titled(results, ("zero-shot", "sct-loss", "lmn", *results.methods("added")))
    blocks = metric_blocks(runs, ("auroc", "fpr90_error"))
    caption = f"{how(results)} Cells of different backbones are different problems."
    return Grid(results, "backbones", "By backbone", caption, blocks, methods).tables()


def shots(results: Results) -> list[Table]:
    runs = select(results["metrics"], protocol="standard")
    wanted = ("zero-shot", results.about.lmn, *results.methods("added"), "second-opinion")
    blocks = [
        Block(f"AUROC, {k} shots", select(runs, shots=k), "auroc") for k in results.about.shots
    ]
    caption = "Mean ± standard deviation over seeds. Within a seed the shots are nested."
    methods, ends = titled(results, wanted), sorted({0, len(blocks) - 1})
    return Grid(
        results, "shots", "By shots per class", caption, blocks, methods, focus=ends
    ).tables()


def unsaid(results: Results) -> list[Table]:
    if not {"lmn-as-described", "lmn-one-default"} & set(results.methods()):
        return []
    runs = at_main_shots(results)
    methods = titled(results, ("zero-shot", "lmn", "lmn-one-default", "lmn-as-described"))
    blocks = metric_blocks(runs, ("auroc", "fpr90_error"))
    title = "The released recipe against one default and against the description"
    return Grid(results, "recipes", title, how(results), blocks, methods).tables()


def prompts(results: Results) -> list[Table]:
    if results["templates"].empty:
        return []
    blocks = []
    for metric in ("accuracy", "auroc"):
        for table, name in (("metrics", "The run's prompt"), ("templates", "Benchmark templates")):
            blocks += metric_blocks(at_main_shots(results, table), [metric], f"{name}: ")
    methods = titled(results, dict.fromkeys(results["templates"]["method"]))
    caption = f"{how(results)} The provenance gives each dataset's own prompt."
    return Grid(results, "prompts", "By prompt", caption, blocks, methods, focus=(2, 3)).tables()


def tau(results: Results) -> list[Table]:
    runs = results["tau"]
    if runs.empty:
        return []
    block = Block("Mean τ", runs.assign(method=runs["prediction"]), "tau", False)
    methods = {"right": "Right predictions", "wrong": "Wrong predictions"}
    caption = "On the test images. Mean ± standard deviation over seeds."
    return Grid(results, "tau", "The LMN's factor τ", caption, [block], methods).tables()


def cost(results: Results) -> list[Table]:
    runs = at_main_shots(results)
    if runs.empty:
        return []
    counted = runs.dropna(subset="parameters").drop(columns="fewest_shots")
    methods = titled(
        results, [m for m in results.methods("paper", "added") if m in set(counted["method"])]
    )
    blocks = [Block("Parameters", counted, "parameters", False, ",.0f")]
    caption = f"At {results.about.main_shots} shots per class."
    return Grid(results, "parameters", "Parameters", caption, blocks, methods).tables()
