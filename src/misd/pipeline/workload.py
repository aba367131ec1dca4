"""How much work a profile is, in images and in steps of prompt tuning."""

from math import ceil
from typing import NamedTuple

from misd.datasets import sampling
from misd.datasets.catalog import catalog, classes_of
from misd.pipeline.params import Params, Profile
from misd.tuning.budget import BATCH, STACKED_KINDS


class Steps(NamedTuple):
    kinds: tuple[str, ...]
    total: int
    prompts: int
    """Of all those kinds and seeds. A GPU takes their steps together."""
    inputs: int
    """The names or images that each prompt reads in a step."""


def images_kept(dataset: str, profile: Profile) -> int:
    entry = catalog()[dataset]
    offered = entry.first_train_rows or sum(entry.sizes.values()) - entry.sizes["test"]
    return entry.sizes["test"] + min(
        offered, profile.datasets[dataset].pool or entry.pool or offered
    )


def tuning_steps(dataset: str, params: Params) -> list[Steps]:
    """For one backbone, if the pool has all the shots."""
    budget, about, shots = params.grid.prompt_tuning, classes_of(dataset), params.main_shots
    classes, seeds = len(about.names), params.seeds_for(budget.seeds)
    seen, half = int(sampling.seen_classes(classes, about.unseen_seed).sum()), ceil(shots / 2)
    sizes = [(classes * half, classes), (classes * half, BATCH), (seen * shots, seen + BATCH)]
    return [
        Steps(
            kinds,
            budget.epochs_for(dataset, kinds[0]) * ceil(rows / BATCH),
            len(kinds) * seeds,
            inputs,
        )
        for kinds, (rows, inputs) in zip(STACKED_KINDS, sizes, strict=True)
    ]


def images_embedded_anew(dataset: str, params: Params) -> int:
    """By the visual prompts of all seeds, for one backbone."""
    budget, test = params.grid.prompt_tuning, catalog()[dataset].sizes["test"]
    pool = len(classes_of(dataset).names) * (params.main_shots // 2)
    return (pool + min(test, budget.visual_test_images or test)) * params.seeds_for(budget.seeds)
