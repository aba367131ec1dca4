"""The protocols: which pool rows a fit may use, and which test rows judge it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from misd.arrays import Flags, Floats, Ints
from misd.datasets import sampling
from misd.datasets.catalog import classes_of, family_of
from misd.embeddings import Embeddings
from misd.method import Input, NotApplicable, Task, visible_rows


def draw_ranks(embeddings: Embeddings, seeds: int) -> Ints:
    """Seeds x pool rows. See `sampling.ranks_within_class`."""
    excluded = sampling.duplicates_of_test(embeddings.train_features, embeddings.test_features)
    labels = embeddings.train_labels
    return np.stack([sampling.ranks_within_class(labels, seed, excluded) for seed in range(seeds)])


def seen_classes(embeddings: Embeddings) -> Flags:
    name = embeddings.dataset.removesuffix("-sample")
    seed = classes_of(name).unseen_seed if family_of(name) else 500
    return sampling.seen_classes(embeddings.classifier.class_count, seed)


def with_benchmark_templates(embeddings: Embeddings) -> Embeddings:
    if embeddings.benchmark_text_features is None:
        raise NotApplicable("no embeddings of benchmark templates exist for this dataset")
    return replace(embeddings, text_features=embeddings.benchmark_text_features)


class Rules(NamedTuple):
    table: str
    """The CSV file of its runs."""
    title: str = ""
    """Of its leaderboard. One without a title runs only for the methods that ask for it."""
    seen: Callable[[Embeddings], Flags] | None = None
    """The classes that give images. The others are also judged alone, as the subset `unseen`."""
    shares: Callable[[int, int], Floats] | None = None
    """From the class count and the seed, how much of each class the stream keeps."""
    change: Callable[[Embeddings], Embeddings] = lambda embeddings: embeddings


PROTOCOLS = {
    "standard": Rules("metrics", "With shots for every class"),
    "open-vocabulary": Rules(
        "open_vocabulary", "With shots for the seen classes only, on all classes", seen_classes
    ),
    "long-tail": Rules(
        "shift", "With class frequencies of 20 to 1", shares=sampling.long_tail_shares
    ),
    "absent-classes": Rules(
        "shift", "With 30% of the classes absent", shares=sampling.absent_class_shares
    ),
    "benchmark-templates": Rules("templates", change=with_benchmark_templates),
}
USUAL_PROTOCOLS = tuple(name for name, rules in PROTOCOLS.items() if rules.title)
Protocol: Any = Literal[tuple(PROTOCOLS)]


def rules_of(protocol: str) -> Rules:
    """A tuned base names its own protocol, which draws rows as the standard one does."""
    return PROTOCOLS.get(protocol, PROTOCOLS["standard"])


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
        return visible_rows(sees, self.shots, self.pool)

    @property
    def known_protocol(self) -> str:
        """A method is not told that the class frequencies have shifted."""
        return "standard" if rules_of(self.protocol).shares else self.protocol

    def task(self, sees: tuple[Input, ...] = ("labels",)) -> Task:
        data, (labelled, unlabelled) = self.embeddings, self.rows_for(sees)
        shots, labels = data.train[labelled], data.train_labels[labelled]
        facts = (self.seed, data.dataset, self.known_protocol, data.untuned_text_features)
        return Task(shots, labels, data.train[unlabelled], *facts).restricted_to(sees)


def draw(embeddings: Embeddings, ranks: Ints, protocol: str, shots: int, seed: int) -> Draw:
    """`ranks` is this seed's row of `draw_ranks`."""
    classes, labels = embeddings.classifier.class_count, embeddings.train_labels
    rules = rules_of(protocol)
    seen = rules.seen(embeddings) if rules.seen else np.ones(classes, bool)
    pool = (ranks != sampling.NEVER) & seen[labels]
    chosen, test = pool & (ranks < shots), np.ones(len(embeddings.test_labels), bool)
    if rules.shares:
        # The stream shifts, and with it the unlabelled pool. The shots were collected beforehand.
        shares = rules.shares(classes, seed)
        pool = pool & sampling.thin(labels, shares, seed + 1000)
        test = sampling.thin(embeddings.test_labels, shares, seed)
    return Draw(embeddings, protocol, seed, chosen, pool, test, seen)
