"""The review page's cards: for a stream, and for the suspects of a fit."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO

import numpy as np

from misd.arrays import Floats, unit
from misd.data.names import NO_CLASS
from misd.detector.assessment import Assessment
from misd.detector.fitted import Fitted
from misd.detector.fitting import Findings
from misd.detector.known import directions
from misd.detector.review_queue import ReviewQueue, Waiting
from misd.review.cards import Card, Example
from misd.review.page import write_page

PAGE_SIZE = 500
_NEAREST, _MOST_CANDIDATES, _MOST_UNREADABLE = 3, 9, 50


class Tally(Counter[str]):
    def add(self, row: Assessment) -> None:
        self["unreadable" if row.error else "accepted" if row.accept else "to review"] += 1
        self["images"] += 1
        self["unfamiliar"] += row.unfamiliar

    def __str__(self) -> str:
        kinds = ("accepted", "to review", "unreadable")
        counts = f"{self['images']:,} images: {', '.join(f'{self[k]:,} {k}' for k in kinds)}."
        unfamiliar = f" Of those to review, {self['unfamiliar']:,} are unfamiliar."
        return counts + unfamiliar * bool(self["unfamiliar"])


class StreamReview:
    def __init__(self, fitted: Fitted | None, size: int, first_labels: bool = False) -> None:
        self.fitted, self.tally, self.unreadable = fitted, Tally(), list[Card]()
        self.queue = ReviewQueue(size, fitted.known if fitted else None, spread_only=first_labels)

    def add(self, row: Assessment, vector: Floats | None = None) -> None:
        self.tally.add(row)
        if not row.error:
            self.queue.add(row, vector)
        elif len(self.unreadable) < _MOST_UNREADABLE:
            self.unreadable.append(Card(row.path, reason="unreadable", error=row.error))

    def write(self, file: IO[str]) -> None:
        queue, first = self.queue.in_order(), self.queue.spread_only
        cards = [self._card(waiting) for waiting in queue]
        classes = sorted({str(card.prediction) for card in cards})
        if self.fitted:
            classes = [str(label) for label in self.fitted.subject.classes]
            cards = _with_nearest(self.fitted, cards, [waiting.direction for waiting in queue])
        title, summary, download = "Review", str(self.tally), "corrections.csv"
        if first:
            summary = f"{len(cards):,} of {self.tally['images']:,} images, spread over them all."
            title, download = "First labels", "labels.csv"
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


def write_suspects(file: IO[str], fitted: Fitted, findings: Findings, size: int) -> None:
    ranked = list(zip(findings.suspects, findings.rows, strict=True))[:size]
    cards = [
        Card(
            os.path.abspath(entry.path),
            str(entry.suggested),
            candidates=list(dict.fromkeys(map(str, (entry.suggested, entry.label)))),
            reason="suspect label" if entry.suspect else "label in use",
            label=str(entry.label),
            read=row.item.read if row.item else None,
        )
        for entry, row in ranked
    ]
    vectors = [directions(np.asarray(row.vector)) for _, row in ranked]
    summary = fitted.policy.summary
    write_page(
        file,
        _with_nearest(fitted, cards, vectors),
        [str(label) for label in fitted.subject.classes],
        "Suspect labels",
        f"{summary.suspects:,} of {summary.labelled:,} labels look wrong. They come first.",
        "checked-labels.csv",
    )


def _with_nearest(
    fitted: Fitted, cards: list[Card], vectors: Sequence[Floats | None]
) -> list[Card]:
    known = fitted.known
    found = [at for at, path in enumerate(known.paths) if os.path.isfile(path)] if known else []
    if not known or not found:
        return cards
    names, stored = [*fitted.subject.classes, NO_CLASS], unit(known.directions[found])
    examples = [Example(known.paths[at], str(names[known.labels[at]])) for at in found]

    def nearest(card: Card, vector: Floats) -> Iterator[Example]:
        order = np.argsort(-stored @ vector.astype(np.float64), kind="stable")[: _NEAREST + 1]
        return (examples[at] for at in order if examples[at].path != card.path)

    return [
        card if vector is None else replace(card, nearest=[*nearest(card, vector)][:_NEAREST])
        for card, vector in zip(cards, vectors, strict=True)
    ]
