"""Time steps of prompt tuning, beside a plain implementation."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.optimizer import register_optimizer_step_pre_hook

from misd.datasets.images import decode
from misd.datasets.sampling import draw_ranks
from misd.datasets.table import ImageTable
from misd.embeddings import Embeddings
from misd.encoders.embedder import Embedder
from misd.encoders.prompt_tuning.budget import BATCH, Budget
from misd.encoders.prompt_tuning.prompts import PROMPT_LENGTH, TextPrompt, VisualPrompt
from misd.encoders.prompt_tuning.recipe import tuning_half
from misd.encoders.prompt_tuning.tune import TuningJob, tune_all
from studies.speed.gpu import made_up
from studies.speed.gpu.table import Row

SHOTS, SEEDS = 16, 5
WARM_UP_STEPS, TIMED_STEPS = 3, 20


class Step(NamedTuple):
    seconds: float
    first_gradient: Tensor
    prompts: int


class _StopTuningError(Exception):
    pass


def timed_step(tune: Callable[[], object]) -> Step:
    """Time the optimiser's steps during a real run of `tune`, and then stop that run early."""
    last = WARM_UP_STEPS + TIMED_STEPS
    times, gradients = list[float](), list[Tensor]()

    def watch(optimiser: torch.optim.Optimizer, *_: Any) -> None:
        gradient = optimiser.param_groups[0]["params"][0].grad
        if len(times) in (0, WARM_UP_STEPS, last):
            gradients.append(gradient.to("cpu", copy=True))  # it waits for a GPU
        times.append(time.perf_counter())
        if len(times) > last:
            raise _StopTuningError

    with register_optimizer_step_pre_hook(watch), suppress(_StopTuningError):
        tune()
    first = gradients[0].reshape(-1, *gradients[0].shape[-2:])
    return Step((times[last] - times[WARM_UP_STEPS]) / TIMED_STEPS, first[0].flatten(), len(first))


def tuning_row(kind: str, name: str, model: Embedder, files: list[Path]) -> Row:
    cell = (model, *made_up.cell(made_up.TUNED_ON[kind], model, files))
    ours, plain = (
        timed_step(partial(_tune, kind, *cell)),
        timed_step(partial(_plainly, kind, *cell)),
    )
    cosine = float(functional.cosine_similarity(ours.first_gradient, plain.first_gradient, 0))
    work = f"Steps of a {kind.replace('-', ' ')}, {len(cell[1].classes)} classes"
    return Row(work, name, ours.prompts / ours.seconds, 1 / plain.seconds, gradient_cosine=cosine)


def _tune(kind: str, model: Embedder, images: ImageTable, base: Embeddings) -> None:
    ranks = draw_ranks(base, SEEDS)
    wanted = [TuningJob(kind, seed, ranks[seed]) for seed in range(SEEDS)]
    list(tune_all(model, images, base, Budget(), wanted, SHOTS))


def _plainly(kind: str, model: Embedder, images: ImageTable, base: Embeddings) -> None:
    """Tune one seed in fp32, tokenising whole texts and sending the pixels again in each step."""
    half = tuning_half(Budget().recipe, base.train_labels, draw_ranks(base, 1)[0], SHOTS, 0)
    encoder, rows = model.encoder, np.flatnonzero(half)
    features, labels, texts = (
        torch.tensor(array, device=model.device)
        for array in (base.train_features[rows], base.train_labels[rows], base.text_features)
    )
    if kind == "text-prompt":
        text = TextPrompt(encoder, torch.Generator().manual_seed(0))
        vectors = text.vectors

        def insert(_layer: Any, _tokens: Any, embedded: Tensor) -> Tensor:
            return embedded.index_copy(1, text.positions, vectors.expand(len(embedded), -1, -1))

        def encode(batch: Tensor) -> tuple[Tensor, Tensor]:
            tokens = encoder.tokenize(["the " * PROMPT_LENGTH + n for n in images.classes.values()])
            with encoder.token_embedding.register_forward_hook(insert):
                return features[batch], encoder.encode_tokens(tokens)
    else:
        visual = VisualPrompt(encoder, torch.Generator().manual_seed(0))
        vectors = visual.vectors
        pixels = torch.stack(
            [encoder.preprocess(decode(f)) for f in images.train.take(rows).files()]
        )

        def encode(batch: Tensor) -> tuple[Tensor, Tensor]:
            return visual(pixels[batch]), texts

    optimiser, random = torch.optim.SGD([vectors], 0.001), torch.Generator().manual_seed(0)
    while True:
        for batch in torch.randperm(len(rows), generator=random).split(BATCH):
            optimiser.zero_grad()
            x, t = map(functional.normalize, encode(batch))
            loss = functional.cross_entropy(base.classifier.logit_scale * x @ t.T, labels[batch])
            loss.backward()
            loss.item()
            optimiser.step()
