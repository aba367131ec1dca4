"""Make the review page's cards, for a stream of predictions or for a fit's suspect labels."""

from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import IO, NamedTuple

import numpy as np

from misd.datasets.images import Picture
from misd.detector.labels import LabelReport
from misd.detector.prediction import Block, FittedDetector, Tally
from misd.detector.review.examples import Examples
from misd.detector.review.page import Card, Command, write_page
from misd.detector.review.queue import Queued, ReviewQueue
from misd.detector.summary import labels_before_refit
from misd.detector.thresholds import NEW_LABELS
from misd.inputs.paths import absolute

_MOST_CANDIDATES, _MOST_UNREADABLE = 9, 50


class PageOptions(NamedTuple):
    size: int
    examples: Examples
    command: Command
    first_labels: Mapping[str, Callable[[], Picture] | None] | None = None
    """How to read each image, by its path, if the page is for the first labels."""


class StreamReview:
    """Collects the images to review as predictions arrive, and then writes their page."""

    def __init__(self, fitted: FittedDetector, options: PageOptions) -> None:
        self.fitted, self.options, self.unreadable = fitted, options, list[Card]()
        self.queue = ReviewQueue(options.size, fitted.remembered, options.first_labels is not None)

    def add(self, block: Block) -> None:
        if block.images is not None:
            self.queue.add([*block], block.images.features)
            return
        for row in [*block][: _MOST_UNREADABLE - len(self.unreadable)]:
            self.unreadable.append(Card(row.path, reason="unreadable", error=row.error))

    def write(self, file: IO[str], tally: Tally) -> None:
        cards = [self._card(queued) for queued in self.queue.in_order()]
        calibrated = self.fitted.calibrated
        holds_all_flagged = sum(card.flagged for card in cards) == tally.to_review
        # A fit keeps the accepted predictions only if labels had checked their confidence.
        can_finish = holds_all_flagged and calibrated.rule.held_out.is_checked
        title, summary, download = "Review", str(tally), "corrections.csv"
        if self.queue.ignores_confidence:
            summary = f"{len(cards):,} of {tally.images:,} images, spread over them all."
            title, download = "First labels", "labels.csv"
        elif self.queue.has_drifted and tally.to_review > NEW_LABELS:
            summary += (
                f"\nThe images have changed. Label the first {NEW_LABELS}, save, and fit again."
            )
        elif tally.to_review:
            count = labels_before_refit(
                calibrated, tally.to_review, tally.to_review + tally.accepted
            )
            if count < tally.to_review:
                summary += (
                    f"\nLabel the first {count:,}, save, and fit again to see how many are left."
                )
            else:
                summary += "\nLabel all the flagged images, which come first, and save."
        identity = self.fitted.model.identity
        write_page(
            file,
            cards + self.unreadable,
            identity.labels,
            title,
            summary,
            download,
            self.options.command,
            identity.words_by_label,
            identity.scales,
            can_finish,
        )

    def _card(self, queued: Queued) -> Card:
        row, path = queued.row, absolute(queued.row.path)
        if self.queue.ignores_confidence:
            reason = "random audit" if queued.audit else "stands for many"
        elif row.accept:
            reason = "random audit" if queued.audit else "accepted"
        else:
            reason = str(row.reason)
        return Card(
            path,
            str(row.prediction),
            row.confidence,
            [str(label) for label in row.candidates[:_MOST_CANDIDATES]],
            reason,
            queued.audit,
            zero_shot=None if row.zero_shot is None else str(row.zero_shot),
            nearest=self.options.examples.nearest(queued.direction, path),
            read=(self.options.first_labels or {}).get(row.path),
            flagged=not (row.accept or self.queue.ignores_confidence),
            drawn_before=[
                (
                    absolute(drawn.row.path),
                    str(drawn.row.prediction) if drawn.row.labelled else None,
                )
                for drawn in queued.drawn_before
            ],
        )


def write_suspects_page(
    file: IO[str], fitted: FittedDetector, report: LabelReport, options: PageOptions
) -> None:
    """Write the labels to check, worst first.

    The suspects are followed by labels that the fit still uses, though the other images point to
    another class. Enter does nothing on those, so that it neither keeps nor changes one by habit.
    """
    in_doubt = [*takewhile(lambda e: e.suspect or e.suggested != e.label, report.suspects)]
    cards = []
    for place, (entry, row) in enumerate(
        zip(report.suspects[: options.size], report.rows, strict=False)
    ):
        if entry.suspect:
            reason, under_enter = "suspect label", str(entry.suggested)
        elif place < len(in_doubt):
            reason, under_enter = "doubtful label", None
        else:
            reason, under_enter = "label in use", str(entry.label)
        path = absolute(entry.path)
        cards.append(
            Card(
                path,
                under_enter,
                candidates=list(dict.fromkeys(map(str, (entry.suggested, entry.label)))),
                reason=reason,
                label=str(entry.label),
                nearest=options.examples.nearest(np.asarray(row.features), path),
                read=row.read,
            )
        )
    counts, identity = fitted.calibrated.summary, fitted.model.identity
    summary = f"{counts.suspects:,} of {counts.labelled:,} labels look wrong."
    doubtful = sum(not entry.suspect for entry in in_doubt)
    if doubtful:
        summary += f" The other images cast doubt on {doubtful:,} more."
    write_page(
        file,
        cards,
        identity.labels,
        "Suspect labels",
        f"{summary} The worst come first.",
        "checked-labels.csv",
        options.command,
        identity.words_by_label,
        identity.scales,
    )
