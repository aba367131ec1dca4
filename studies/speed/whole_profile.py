"""The `paper` profile, added up from timed parts, beside what `misd estimate` says."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from copy import copy
from pathlib import Path

import numpy as np
import torch

from misd.backbones.embedder import Embedder
from misd.backbones.prompts import VisualPrompt
from misd.backbones.together import fill_caches
from misd.inputs.image_set import Split
from misd.pipeline.estimate import duration, seconds_of
from misd.pipeline.params import Params
from misd.pipeline.workload import images_embedded_anew, images_kept, tuning_steps
from misd.tuning.nouns import all_nouns
from misd.tuning.pixels import embed_with_each
from studies.speed import made_up
from studies.speed.embedding import empty_cache, seconds
from studies.speed.row import Row
from studies.speed.tuning import FEW_CLASSES, SEEDS, our_step

_SAMPLE = 512


def whole_profile(
    params: Params, models: Mapping[str, Embedder], files: list[Path]
) -> Iterator[Row]:
    """`models` are the profile's backbones and its second encoder."""
    profile, estimated = params.grid, seconds_of(params)
    images = sum(images_kept(dataset, profile) for dataset in profile.datasets)
    loading = sum(seconds(copy(model).warm_up) for model in models.values())
    timed = {
        "embedding": images * _an_image_through_all(models, files),
        "prompt tuning": sum(_tuning(params, models[name], files) for name in profile.backbones),
        "loading the models": loading * (1 + 2 * len(profile.datasets)),
    }
    for part, spent in timed.items():
        beside = f"`misd estimate`: {duration(estimated[part])}" if part in estimated else ""
        yield Row(f"`{params.profile}`: {part}", duration(spent), beside, None, "")
    fits = estimated.pop("fits and report")  # on both sides, it would pull the ratio towards 1
    total, expected = sum(timed.values()), sum(estimated.values())
    beside = f"`misd estimate`: {duration(expected)}"
    yield Row("these timed parts", duration(total), beside, total / expected, "0.5 to 2")
    yield Row("with fits and report, as estimated", duration(total + fits), "", None, "3 hours")


def _an_image_through_all(models: Mapping[str, Embedder], files: list[Path]) -> float:
    with ExitStack() as stack:
        fresh = [stack.enter_context(empty_cache(each, "ahead")) for each in models.values()]
        spent = seconds(fill_caches, fresh, map(Path.read_bytes, files), len(files), "photographs")
    return spent / len(files)


def _tuning(params: Params, model: Embedder, files: list[Path]) -> float:
    """A visual prompt's step takes the same time on every dataset."""
    few = (model, *made_up.cell(FEW_CLASSES, model, files))
    visual, an_image = our_step(few, ["visual-prompt"]), _an_image_with_a_prompt(model, files)
    nouns, budget = all_nouns(), params.grid.prompt_tuning
    total = seconds(model.texts, nouns[:_SAMPLE]) / _SAMPLE * (budget.nouns_searched or len(nouns))
    for dataset in budget.datasets:
        cell = (model, *made_up.cell(dataset, model, files))
        for steps in tuning_steps(dataset, params):
            step = visual if "visual-prompt" in steps.kinds else our_step(cell, steps.kinds)
            total += steps.total * step.seconds * steps.prompts / step.prompts
        total += images_embedded_anew(dataset, params) * an_image
    return total


def _an_image_with_a_prompt(model: Embedder, files: list[Path]) -> float:
    split = Split.of([file.read_bytes() for file in files[:_SAMPLE]], [0] * len(files[:_SAMPLE]))
    prompt = VisualPrompt(model.encoder, torch.Generator())
    vectors, wanted = prompt.vectors.expand(SEEDS, -1, -1), np.ones((SEEDS, len(split)), bool)
    spent = seconds(embed_with_each, prompt, vectors, split, wanted, model.batch_size, "anew")
    return spent / wanted.size
