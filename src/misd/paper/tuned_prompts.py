"""Methods on top of a classifier whose text or visual prompt has been tuned.

As in the paper, a method gets half of the usual shots, since the other half tuned the prompt. The
authors' own prompts decide the claim. Ours, tuned by their recipe, are a check of that recipe.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from misd.benchmark.about import About
from misd.benchmark.estimates import Arm
from misd.benchmark.evaluation import select
from misd.benchmark.fitting import Dataset
from misd.benchmark.results import Results
from misd.benchmark.runner import fit_methods
from misd.benchmark.runs import Cell, Run
from misd.benchmark.specs import MethodSpec
from misd.datasets.sampling import NEVER, duplicates_of_test, ranks_within_class
from misd.paper.authors_prompts import AUTHORS_KINDS, TEXT, VISUAL
from misd.paper.experiment import (
    LMN,
    PROBE,
    SECOND_OPINION,
    TWO_METRICS,
    ZERO_SHOT,
    Experiment,
    Pair,
    findings,
)
from misd.paper.pipeline.bases import tuned_datasets
from misd.paper.pipeline.params import Params
from misd.report.build import Section
from misd.report.method_table import Block, method_table, metric_blocks
from misd.report.table import Table, stacked
from misd.report.wording import counted, listed

OUR_KINDS = ("text-prompt", "visual-prompt")
_AUTHORS = {TEXT: "the authors' text prompt", VISUAL: "the authors' visual prompt"}
_OURS = dict(zip(OUR_KINDS, ("our text prompt", "our visual prompt"), strict=True))


def fit_on_tuned_prompts(params: Params, spec: MethodSpec) -> list[Run]:
    """Fit one method on every tuned base. Each kind of base is a protocol in the results."""
    authors = {
        (kind, base.cell): _with_shots_from_test_set(base, params.seeds, params.main_shots // 2)
        for kind in AUTHORS_KINDS
        for base in tuned_datasets(params, kind)
    }
    bases = [(kind, base) for (kind, _), base in authors.items()]
    bases += [(kind, base) for kind in OUR_KINDS for base in tuned_datasets(params, kind)]
    runs = fit_methods([(base, spec, [(kind, params.main_shots)]) for kind, base in bases])
    return [_without_shots(run, authors.get((run.protocol, run.cell))) for run in runs]


def _with_shots_from_test_set(base: Dataset, seeds: int, shots: int) -> Dataset:
    """Draw the shots from the test images, since any training image may have tuned the prompt."""
    labels = base.data.test_labels
    limit = np.minimum(shots, np.bincount(labels) - 1)[labels]  # each class keeps an image to test
    is_shot = {seed: ranks_within_class(labels, seed) < limit for seed in range(seeds)}
    return replace(base, ranks={seed: np.where(own, 0, NEVER) for seed, own in is_shot.items()})


def _without_shots(run: Run, base: Dataset | None) -> Run:
    """Leave a seed's shots, and any copies of them, out of the scoring of every method."""
    if base is None or run.outcome is None:
        return run
    features, is_shot = base.data.test_features, base.ranks[run.seed] == 0
    is_left_out = is_shot | duplicates_of_test(features, features[is_shot])
    return replace(run, outcome=run.outcome[~is_left_out])


def pairs(about: About) -> Iterator[Pair]:
    backbone = about.prompt_tuning.get("backbone", "")
    for table, bases in (("prompt_tuning", _AUTHORS), ("prompt_tuning_own", _OURS)):
        for kind, words in bases.items():
            lmn, plain = Arm(LMN, kind), Arm(ZERO_SHOT, kind)
            subject = f"With {words}, the LMN as released"
            yield Pair(table, lmn, plain, subject, "plain confidence", backbone)
            for name in [*about.names("added"), PROBE] if bases is _AUTHORS else ():
                who = about.title(name), "the LMN as released"
                yield Pair(table, Arm(name, kind), lmn, *who, backbone)


def _cells(runs: pd.DataFrame) -> list[Cell]:
    return list(dict.fromkeys(zip(runs["backbone"], runs["dataset"], strict=True)))


def _by_base(
    results: Results, name: str, title: str, caption: str, bases: Mapping[str, str]
) -> list[Table]:
    """Return one table with a part for each base, on the datasets that have any of them."""
    every = results["prompt_tuning"]
    if every.empty or (runs := every[every["protocol"].isin([*bases])]).empty:
        return []
    # Half of the shots tuned the prompt, which is no shortage to flag.
    runs, parts = runs.drop(columns="fewest_shots"), []
    titles = results.titles([m for m in results.about.names() if m in set(runs["method"])])
    if ZERO_SHOT in titles:
        titles[ZERO_SHOT] = "Plain confidence"
    cells = [cell for cell in results.cells if cell in _cells(runs)]
    for kind, words in bases.items():
        own, prefix = select(runs, protocol=kind), f"With {words}: "
        accuracy = [Block(f"{prefix}Accuracy", own, "accuracy", False)]
        own_predictions = {m: text for m, text in titles.items() if m in results.own_predictions}
        part = partial(method_table, results, name, title, caption, cells=cells)
        why = f"{words} was not made there"
        parts += part(metric_blocks(own, TWO_METRICS, prefix), titles, why_missing=why)
        predictors = {ZERO_SHOT: "The tuned model"} | own_predictions
        parts += [replace(table, notes=[]) for table in part(accuracy, predictors)]
    return [replace(stacked(parts), finding=findings(results, name))]


def on_authors_prompts(results: Results) -> list[Table]:
    caption = (
        "The authors do not list the training images that tuned their prompts. So each seed draws "
        f"{results.about.main_shots // 2} shots per class from the test set, and every method is "
        "scored on the other test images. Mean ± standard deviation over "
        f"{counted(results.about.seeds, 'seed')}."
    )
    if SECOND_OPINION in results.about.names():
        caption += " Second opinion has its inner vector only with a text prompt."
    return _by_base(results, "prompt_tuning", "On the authors' prompts", caption, _AUTHORS)


def on_our_prompts(results: Results) -> list[Table]:
    budget, runs = results.about.prompt_tuning, results["prompt_tuning"]
    text, visual = (len({*select(runs, protocol=kind).get("seed", [])}) for kind in OUR_KINDS)
    epochs = f"{budget['epochs']} of the paper's" if budget.get("epochs") else "the paper's"
    caption = (
        f"Half of the shots tune the prompt, for {epochs} 100 or 150 epochs, and half fit the "
        f"method. A text prompt has {counted(text, 'seed')}, and a visual one {visual}."
    )
    for words, key in (("text", "recipe"), ("visual", "visual_recipe")):
        if (budget.get(key) or budget.get("recipe", "smooth")) == "smooth":
            caption += f" A {words} prompt's learning rate changes every step, not every epoch."
    if images := budget.get("visual_test_images"):
        caption += f" A visual prompt is tested on at most {images:,} images."
    return _by_base(results, "prompt_tuning_own", "On prompts that we tuned", caption, _OURS)


def beside_untuned(
    results: Results,
    name: str,
    title: str,
    caption: str,
    tuned: pd.DataFrame,
    untuned: pd.DataFrame,
    methods: Mapping[str, str],
) -> list[Table]:
    """Return a table of rivals that tune a prompt, beside methods on the untuned model."""
    if tuned.empty:
        return []
    cells = [cell for cell in results.cells if cell in _cells(tuned)]
    untuned = (
        untuned.merge(pd.DataFrame(cells, columns=["backbone", "dataset"]))
        if len(untuned)
        else None
    )
    runs = pd.concat([tuned, untuned]).drop(columns="fewest_shots")
    blocks = [Block("AUROC ↑", runs, "auroc", False), Block("Accuracy", runs, "accuracy", False)]
    seeds = tuned.groupby(["backbone", "dataset"], sort=False)["seed"].nunique()
    if set(seeds) == {results.about.seeds}:
        caption += f" Every row has {_seeds_in_words(seeds)}."
    else:
        caption += (
            f" The tuned rows have {_seeds_in_words(seeds)}, and the others {results.about.seeds}."
        )
    [table] = method_table(results, name, title, caption, blocks, methods, cells=cells)
    notes = [*table.notes]
    backbones = {backbone for backbone, _ in cells}
    for backbone in sorted(backbones):
        if missing := [c[1] for c in results.cells if c[0] == backbone and c not in cells]:
            where = f"{listed(missing)} with {backbone}"
            notes.append(f"Not run on {where}: tuning there takes long on a CPU.")
    return [replace(table, notes=notes, finding=findings(results, name))]


def _seeds_in_words(seeds: Sequence[int]) -> str:
    fewest = f"{min(seeds)} to " if min(seeds) < max(seeds) else ""
    return fewest + counted(max(seeds), "seed")


EXPERIMENT = Experiment(
    Section(
        "Prompt-tuned bases",
        [on_authors_prompts, on_our_prompts],
        "The model is first adapted with a learned text or visual prompt. The authors publish "
        "theirs, and we judge the paper's claim on those. Ours are a check of their recipe.",
        if_empty="Not run: no tuned prompt belongs to this run's backbones and datasets.",
    ),
    pairs,
)
