"""The review page's cards: for a stream, and for the suspects of a fit."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO

import numpy as np

from misd.arrays import Floats, unit
from misd.data.classes import NO_CLASS
from misd.data.merging import directions
from misd.detector.labels import LabelReport
from misd.detector.prediction import Block, FittedDetector, Tally
from misd.review.page import Card, Example, write_page
from misd.review.queue import ReviewQueue, Waiting

_NEAREST, _MOST_CANDIDATES, _MOST_UNREADABLE = 3, 9, 50


class StreamReview:
    def __init__(self, fitted: FittedDetector, size: int, first_labels: bool = False) -> None:
        self.fitted, self.unreadable = fitted, list[Card]()
        self.queue = ReviewQueue(size, fitted.remembered, spread_only=first_labels)

    def add(self, block: Block) -> None:
        if block.features is not None:
            self.queue.add([*block], block.features)
            return
        for row in [*block][: _MOST_UNREADABLE - len(self.unreadable)]:
            self.unreadable.append(Card(row.path, reason="unreadable", error=row.error))

    def write(self, file: IO[str], tally: Tally) -> None:
        queue = self.queue.in_order()
        cards = [self._card(waiting) for waiting in queue]
        cards = _with_nearest(self.fitted, cards, [waiting.direction for waiting in queue])
        title, summary, download = "Review", str(tally), "corrections.csv"
        if self.queue.spread_only:
            summary = f"{len(cards):,} of {tally.images:,} images, spread over them all."
            title, download = "First labels", "labels.csv"
        classes = self.fitted.model.identity.labels
        write_page(file, cards + self.unreadable, classes, title, summary, download)

    def _card(self, waiting: Waiting) -> Card:
        row = waiting.row
        reasons = {
            "random audit": waiting.audit and (row.accept or self.queue.spread_only),
            "labelled before": waiting.labelled,
            "stands for many": self.queue.spread_only,
            "unfamiliar": row.unfamiliar,
            "low confidence": not row.accept,
            "accepted": True,
        }
        return Card(
            os.path.abspath(row.path),
            str(row.prediction),
            row.confidence,
            [str(label) for label in row.candidates[:_MOST_CANDIDATES]],
            next(reason for reason, holds in reasons.items() if holds),
            waiting.audit,
            zero_shot=None if row.zero_shot is None else str(row.zero_shot),
        )


def write_suspects_page(
    file: IO[str], fitted: FittedDetector, report: LabelReport, size: int
) -> None:
    ranked = list(zip(report.suspects, report.rows, strict=True))[:size]
    cards = [
        Card(
            os.path.abspath(entry.path),
            str(entry.suggested),
            candidates=list(dict.fromkeys(map(str, (entry.suggested, entry.label)))),
            reason="suspect label" if entry.suspect else "label in use",
            label=str(entry.label),
            read=row.read,
        )
        for entry, row in ranked
    ]
    vectors = [directions(np.asarray(row.features)) for _, row in ranked]
    summary = fitted.rule.summary
    write_page(
        file,
        _with_nearest(fitted, cards, vectors),
        fitted.model.identity.labels,
        "Suspect labels",
        f"{summary.suspects:,} of {summary.labelled:,} labels look wrong. They come first.",
        "checked-labels.csv",
    )


def _with_nearest(
    fitted: FittedDetector, cards: list[Card], vectors: Sequence[Floats]
) -> list[Card]:
    known = fitted.remembered
    found = [at for at, path in enumerate(known.paths) if os.path.isfile(path)] if known else []
    if not known or not found:
        return cards
    names, stored = [*fitted.model.identity.classes, NO_CLASS], unit(known.directions[found])
    examples = [Example(known.paths[at], str(names[known.labels[at]])) for at in found]

    def nearest(card: Card, vector: Floats) -> Iterator[Example]:
        order = np.argsort(-stored @ vector.astype(np.float64), kind="stable")[: _NEAREST + 1]
        return (examples[at] for at in order if examples[at].path != card.path)

    return [
        replace(card, nearest=[*nearest(card, vector)][:_NEAREST])
        for card, vector in zip(cards, vectors, strict=True)
    ]
