"""The LMN as released, across lambda and beta. Its other settings stay the dataset's own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from misd.arrays import Ints
from misd.benchmark.fitting import blank_run, judge
from misd.benchmark.protocols import draw
from misd.benchmark.runs import Run
from misd.embeddings import Embeddings
from misd.learning.lmn_family import AsReleased

FUSIONS = ("sum", "product")
Variant = tuple[dict[str, Any], dict[str, Any]]
"""A change to the LMN's settings, and the columns that describe it."""


def fit_variants(
    embeddings: Embeddings, ranks: Ints, seed: int, shots: int, variants: Sequence[Variant]
) -> list[Run]:
    rows = draw(embeddings, ranks, "standard", shots, seed)
    networks = AsReleased().fit_stack(rows.task(), [change for change, _ in variants])
    runs = []
    for network, (_, tags) in zip(networks, variants, strict=True):
        run = blank_run(" ".join(["lmn-as-released", *map(str, tags.values())]), rows, shots)
        runs.append(replace(run, outcome=judge(network.scores, embeddings), tags=tags))
    return runs


def sweep(
    embeddings: Embeddings,
    ranks: Ints,
    seed: int,
    shots: int,
    lambdas: Sequence[float],
    betas: Sequence[float],
) -> list[Run]:
    axes = (("lambda", "lam", lambdas), ("beta", "beta", betas))
    variants: list[Variant] = [
        ({"fusion": fusion, key: value}, {"fusion": fusion, "parameter": name, "value": value})
        for name, key, values in axes
        for fusion in FUSIONS
        for value in values
    ]
    return fit_variants(embeddings, ranks, seed, shots, variants)
