"""The protocols: which pool rows a fit may use, and which test rows judge it."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from misd import sampling
from misd.arrays import Flags, Ints
from misd.data.catalog import classes_of, family_of
from misd.embeddings import Embeddings
from misd.method import Input, NotApplicable, Task

Protocol = Literal[
    "standard", "open-vocabulary", "long-tail", "absent-classes", "benchmark-templates"
]
USUAL_PROTOCOLS: tuple[Protocol, ...] = (
    "standard",
    "open-vocabulary",
    "long-tail",
    "absent-classes",
)
_SHIFTS = {"long-tail": sampling.long_tail_shares, "absent-classes": sampling.absent_class_shares}


def draw_ranks(embeddings: Embeddings, seeds: int) -> Ints:
    """Seeds x pool rows. See `sampling.ranks_within_class`."""
    excluded = sampling.duplicates_of_test(embeddings.train_features, embeddings.test_features)
    labels = embeddings.train_labels
    return np.stack([sampling.ranks_within_class(labels, seed, excluded) for seed in range(seeds)])


def seen_classes(embeddings: Embeddings) -> Flags:
    family = family_of(embeddings.dataset)
    seed = classes_of(family).unseen_seed if family else 500
    return sampling.seen_classes(embeddings.classifier.class_count, seed)


def with_benchmark_templates(embeddings: Embeddings) -> Embeddings:
    if embeddings.benchmark_text_features is None:
        raise NotApplicable("no embeddings of benchmark templates exist for this dataset")
    return replace(embeddings, text_features=embeddings.benchmark_text_features)


@dataclass(frozen=True, eq=False)
class Draw:
    """One seed's rows under one protocol."""

    embeddings: Embeddings
    protocol: str
    seed: int
    shots: Flags
    pool: Flags
    test: Flags
    seen: Flags

    @property
    def fewest_shots(self) -> int:
        counts = np.bincount(self.embeddings.train_labels[self.shots], minlength=len(self.seen))
        return int(counts[self.seen].min())

    def rows_for(self, sees: tuple[Input, ...]) -> tuple[Flags, Flags]:
        """The labelled and the unlabelled pool rows that such a method is handed."""
        labelled = self.shots & ("labels" in sees)
        return labelled, self.pool & ~labelled & ("unlabelled" in sees)

    @property
    def known_protocol(self) -> str:
        """A method is not told that the class frequencies have shifted."""
        return "standard" if self.protocol in _SHIFTS else self.protocol

    def task(self, sees: tuple[Input, ...] = ("labels",)) -> Task:
        data = self.embeddings
        labelled, unlabelled = self.rows_for(sees)
        if "labels" in sees and not labelled.any():
            raise NotApplicable("the pool gives no shots")
        if "second encoder" in sees and data.train_second_features is None:
            raise NotApplicable("the second encoder was not run on this dataset")
        pool = data.train if "second encoder" in sees else data.classifier.see(data.train_features)
        return Task(
            pool[labelled],
            data.train_labels[labelled],
            pool[unlabelled],
            self.seed,
            data.dataset,
            self.known_protocol,
            data.untuned_text_features,
        )


def draw(embeddings: Embeddings, ranks: Ints, protocol: str, shots: int, seed: int) -> Draw:
    """`ranks` is this seed's row of `draw_ranks`."""
    classes, labels = embeddings.classifier.class_count, embeddings.train_labels
    seen = seen_classes(embeddings) if protocol == "open-vocabulary" else np.ones(classes, bool)
    pool = (ranks != sampling.NEVER) & seen[labels]
    chosen, test = pool & (ranks < shots), np.ones(len(embeddings.test_labels), bool)
    if protocol in _SHIFTS:
        # The stream shifts, and with it the unlabelled pool. The shots were collected beforehand.
        shares = _SHIFTS[protocol](classes, seed)
        pool = pool & sampling.thin(labels, shares, seed + 1000)
        test = sampling.thin(embeddings.test_labels, shares, seed)
    return Draw(embeddings, protocol, seed, chosen, pool, test, seen)
