"""Why text prompts tuned on MNIST differ so much between seeds: a finding of docs/replication.md.

It compares the two recipes of `prompt_tuning/recipe.py`, and the released one with its gradient
clipped. Each is judged on its training loss and on pool images that are not shots, never on the
test set. Tuning at this learning rate is chaotic, so another processor or matrix library, which
rounds differently, gives other rows for the same seeds. Compare the distributions, not the rows.
It takes about half an hour on one core.

At the authors' learning rate of 0.1, spikes in the gradient make the prompt about ten times as
long. With either recipe, the loss then sits at chance for 15 to 20 of the 100 epochs, and a few
prompts never recover. Clipping the gradient, which the authors do not, cuts that to about 2 epochs.
"""

import argparse
from math import inf, log
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize
from torch.nn.utils import clip_grad_norm_

from misd import Embeddings
from misd.datasets.catalog import shipped
from misd.datasets.sampling import draw_ranks
from misd.encoders.embedder import Embedder
from misd.encoders.encoder import Encoder
from misd.encoders.prompt_tuning.budget import BATCH
from misd.encoders.prompt_tuning.prompts import TextPrompt
from misd.encoders.prompt_tuning.recipe import Recipe, rate_factors, tuning_half
from misd.encoders.prompt_tuning.tune import LEARNING_RATE, MOMENTUM, WEIGHT_DECAY
from studies.common import HERE

SHOTS, EPOCHS, WARM_UP_EPOCHS, DIGITS = 16, 100, 5, list("0123456789")
AT_CHANCE = log(len(DIGITS)) - 0.05
"""A classifier that cannot tell the digits apart has a loss above this."""


class Variant(NamedTuple):
    recipe: Recipe
    seeds: range
    max_gradient_norm: float = inf


VARIANTS = {
    "released": Variant("released", range(24)),
    "smooth": Variant("smooth", range(24)),
    "released and clipped": Variant("released", range(6), max_gradient_norm=1),
}


def tune(encoder: Encoder, data: Embeddings, variant: Variant) -> pd.DataFrame:
    """Tune one prompt for each seed, side by side, and return a row about each."""
    seeds = variant.seeds
    ranks, labels = draw_ranks(data, seeds.stop)[seeds], torch.tensor(data.train_labels).long()
    assert data.logit_scale is not None
    images = data.logit_scale * normalize(torch.tensor(data.train_features))
    halves = [
        np.flatnonzero(tuning_half(variant.recipe, data.train_labels, own, SHOTS, seed))
        for seed, own in zip(seeds, ranks, strict=True)
    ]
    prompts = [TextPrompt(encoder, torch.Generator().manual_seed(seed)) for seed in seeds]
    shufflers = [torch.Generator().manual_seed(seed) for seed in seeds]
    vectors = [prompt.vectors for prompt in prompts]
    optimiser = torch.optim.SGD(vectors, momentum=MOMENTUM, weight_decay=WEIGHT_DECAY)

    def text() -> Tensor:
        return normalize(prompts[0].stacked(torch.stack(vectors), [DIGITS] * len(seeds)), dim=-1)

    steps = []
    for factors in rate_factors(variant.recipe, EPOCHS, WARM_UP_EPOCHS, len(halves[0]) // BATCH):
        shuffled = [
            half[torch.randperm(len(half), generator=shuffler)]
            for half, shuffler in zip(halves, shufflers, strict=True)
        ]
        batches = torch.tensor(np.stack(shuffled)).split(BATCH, 1)
        for batch, factor in zip(batches, factors, strict=True):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * factor
            optimiser.zero_grad()
            loss = cross_entropy(text() @ images[batch].mT, labels[batch], reduction="none").mean(1)
            loss.sum().backward()
            gradient = [clip_grad_norm_(v, variant.max_gradient_norm) for v in vectors]
            optimiser.step()
            steps.append([loss.tolist(), gradient, [v.detach().norm() for v in vectors]])

    with torch.no_grad():
        correct = ((images @ text().mT).argmax(-1) == labels).numpy()
    losses, gradients, lengths = np.array(steps).transpose(1, 0, 2)
    by_epoch = losses.reshape(EPOCHS, -1, len(seeds)).mean(1)
    at_chance = by_epoch > AT_CHANCE
    return pd.DataFrame(
        {
            "seed": seeds,
            "spare_accuracy": correct.mean(1, where=ranks >= SHOTS),
            "last_loss": by_epoch[-1],
            "epochs_at_chance": at_chance.sum(0),
            "last_epoch_at_chance": (at_chance * np.arange(1, EPOCHS + 1)[:, None]).max(0),
            "median_gradient_norm": np.median(gradients, 0),
            "largest_gradient_norm": gradients.max(0),
            "largest_prompt_norm": lengths.max(0),
            "last_prompt_norm": lengths[-1],
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=HERE / "results")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    mnist = Embeddings.load(shipped.cell_file("clip-b32-mnist"))
    clip, tables = Embedder("clip-b32", precision="fp32").encoder, {}
    for name, variant in VARIANTS.items():
        tables[name] = tune(clip, mnist, variant).set_index("seed")
        table = pd.concat(tables, names=["variant"])
        table.to_csv(given.out / "prompt_schedule.csv", float_format="%.4f")
