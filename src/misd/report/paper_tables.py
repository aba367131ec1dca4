"""Tables in the paper's form for any results, with no published numbers beside them.

The pipeline's own report takes most of its tables from `replication_tables.py`.
"""

import pandas as pd

from misd.benchmark.resampling import PAPER_METRICS
from misd.benchmark.results import Results
from misd.report.method_table import Block, MethodTable, metric_blocks
from misd.report.selection import at_main_shots, method_titles, select
from misd.report.table import Table
from misd.report.wording import seeds_caption, tuning_budget

TUNED_TITLES = {
    "seen-text-prompt": "Text prompt tuned on seen classes",
    "seen-text-prompt-dac": "The same, with DAC",
    "dor": "DOR",
}


def main(results: Results) -> list[Table]:
    runs = at_main_shots(results)
    methods = method_titles(results, results.methods("paper", "added"))
    more = metric_blocks(runs, ("accuracy", "aurc", "augrc", "ece", "nll"))
    caption = f"{seeds_caption(results)} ECE has 20 equal-width bins."
    return [
        *MethodTable(
            results,
            "main",
            "Main table",
            seeds_caption(results),
            metric_blocks(runs, PAPER_METRICS),
            methods,
        ).tables(),
        *MethodTable(
            results, "other_metrics", "The other metrics", caption, more, methods, focus=[1]
        ).tables(),
    ]


def ablation(results: Results) -> list[Table]:
    if "fpc-only" not in results.methods():
        return []
    blocks = metric_blocks(at_main_shots(results), PAPER_METRICS)
    methods = method_titles(results, ("zero-shot", "fpc-only", "lmn"))
    return MethodTable(
        results, "ablation", "Ablation", seeds_caption(results), blocks, methods
    ).tables()


def open_vocabulary(results: Results) -> list[Table]:
    ran = set(results["open_vocabulary"].get("method", []))
    beside = ("linear-probe", "second-opinion", "distrust-seen")
    wanted = [m for m in (*results.methods("paper", "added"), *beside) if m in ran]
    methods = method_titles(results, wanted) | (TUNED_TITLES if results.about.prompt_tuning else {})
    tuned = select(results["prompt_tuning"], protocol="open-vocabulary")
    tables = []
    for subset, name, title in (
        ("unseen", "open_vocabulary_unseen", "Open vocabulary, on unseen classes alone"),
        ("all", "open_vocabulary_together", "Open vocabulary, on seen and unseen classes together"),
    ):
        parts = [at_main_shots(results, "open_vocabulary", subset), select(tuned, subset=subset)]
        runs = pd.concat([part for part in parts if len(part)] or parts[:1])
        blocks = [*metric_blocks(runs, PAPER_METRICS), Block("Accuracy", runs, "accuracy", False)]
        caption = f"Only seen classes give shots. {seeds_caption(results)} {tuning_budget(results)}"
        tables += MethodTable(results, name, title, caption, blocks, methods).tables()
    return tables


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
            tables += MethodTable(results, name, title, caption, blocks, methods, cells).tables()
    return tables


def backbones(results: Results) -> list[Table]:
    runs = at_main_shots(results)
    methods = method_titles(results, ("zero-shot", "sct-loss", "lmn", *results.methods("added")))
    blocks = metric_blocks(runs, ("auroc", "fpr90_error"))
    caption = f"{seeds_caption(results)} Cells of different backbones are different problems."
    return MethodTable(results, "backbones", "By backbone", caption, blocks, methods).tables()


def shots(results: Results) -> list[Table]:
    runs = select(results["metrics"], protocol="standard")
    wanted = ("zero-shot", results.about.lmn, *results.methods("added"), "second-opinion")
    blocks = [
        Block(f"AUROC, {k} shots", select(runs, shots=k), "auroc") for k in results.about.shots
    ]
    caption = "Mean ± standard deviation over seeds. Within a seed the shots are nested."
    methods, ends = method_titles(results, wanted), sorted({0, len(blocks) - 1})
    return MethodTable(
        results, "shots", "By shots per class", caption, blocks, methods, focus=ends
    ).tables()


def recipes(results: Results) -> list[Table]:
    if not {"lmn-as-described", "lmn-one-default"} & set(results.methods()):
        return []
    runs = at_main_shots(results)
    methods = method_titles(results, ("zero-shot", "lmn", "lmn-one-default", "lmn-as-described"))
    blocks = metric_blocks(runs, ("auroc", "fpr90_error"))
    title = "The released recipe against one default and against the description"
    return MethodTable(results, "recipes", title, seeds_caption(results), blocks, methods).tables()


def prompts(results: Results) -> list[Table]:
    if results["templates"].empty:
        return []
    blocks = []
    for metric in ("accuracy", "auroc"):
        for table, name in (("metrics", "The run's prompt"), ("templates", "Benchmark templates")):
            blocks += metric_blocks(at_main_shots(results, table), [metric], f"{name}: ")
    methods = method_titles(results, dict.fromkeys(results["templates"]["method"]))
    caption = f"{seeds_caption(results)} The provenance gives each dataset's own prompt."
    return MethodTable(
        results, "prompts", "By prompt", caption, blocks, methods, focus=(2, 3)
    ).tables()


def tau(results: Results) -> list[Table]:
    runs = results["tau"]
    if runs.empty:
        return []
    block = Block("Mean τ", runs.assign(method=runs["prediction"]), "tau", False)
    methods = {"right": "Right predictions", "wrong": "Wrong predictions"}
    caption = "On the test images. Mean ± standard deviation over seeds."
    return MethodTable(results, "tau", "The LMN's factor τ", caption, [block], methods).tables()


def cost(results: Results) -> list[Table]:
    runs = at_main_shots(results)
    if runs.empty:
        return []
    sized = runs.dropna(subset="parameters").drop(columns="fewest_shots")
    methods = method_titles(
        results, [m for m in results.methods("paper", "added") if m in set(sized["method"])]
    )
    blocks = [Block("Parameters", sized, "parameters", False, ",.0f")]
    caption = f"At {results.about.main_shots} shots per class."
    return MethodTable(results, "parameters", "Parameters", caption, blocks, methods).tables()
