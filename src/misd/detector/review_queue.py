"""The images of a stream that go to a person: the doubtful ones, with a random audit mixed in."""

import heapq
import random
from typing import NamedTuple

import numpy as np

from misd.arrays import Floats
from misd.detector.assessment import Assessment
from misd.detector.choosing import worth_labelling
from misd.detector.known import Known, directions
from misd.detector.labelled import Role

AUDIT_EVERY = 5
_LEAST_POOL, _ROWS_A_SIFT = 3000, 1024


class Waiting(NamedTuple):
    row: Assessment
    direction: Floats | None
    lot: float
    labelled: bool = False
    audit: bool = False


class ReviewQueue:
    """Its memory does not grow with the stream.

    The audit takes the lowest lots of the whole stream, images that were labelled before among
    them: to pass over those, which were doubtful, would flatter. Only earlier audit rows are left
    out, so the audits of all rounds are one random sample.
    """

    def __init__(self, size: int, known: Known | None = None, spread_only: bool = False) -> None:
        self.size, self.known, self.spread_only = size, known, spread_only
        self.lots = random.Random(0)
        self.fresh, self.pool, self.drawn = list[Waiting](), list[Waiting](), list[Waiting]()

    def add(self, row: Assessment, vector: Floats | None = None) -> None:
        direction = None if vector is None else directions(vector)
        self.fresh.append(Waiting(row, direction, self.lots.random()))
        if len(self.fresh) >= _ROWS_A_SIFT:
            self._sift()

    def _sift(self) -> None:
        roles = np.full(len(self.fresh), -1)
        if self.known and self.fresh and self.fresh[0].direction is not None:
            places = self.known.lookup.find_directions(np.array([w.direction for w in self.fresh]))
            roles = np.r_[self.known.roles, -1][places]
        rows = list(zip(self.fresh, roles.tolist(), strict=True))
        self.drawn += [waiting for waiting, role in rows if role < Role.AUDIT]
        self.pool += [waiting._replace(labelled=role >= 0) for waiting, role in rows]
        self.drawn = heapq.nsmallest(self.size, self.drawn, key=lambda waiting: waiting.lot)
        self.pool = heapq.nsmallest(max(self.size, _LEAST_POOL), self.pool, key=self._rank)
        self.fresh = []

    def _rank(self, waiting: Waiting) -> tuple[bool, float]:
        return waiting.labelled, waiting.lot if self.spread_only else waiting.row.confidence or 0

    def in_order(self) -> list[Waiting]:
        """Wherever the reviewer stops, the audit so far is a random sample too."""
        self._sift()
        audit = self.drawn[: min(self.size, len(self.drawn)) // AUDIT_EVERY]
        lots = {waiting.lot for waiting in audit}
        queue = self._chosen([waiting for waiting in self.pool if waiting.lot not in lots])
        for number, waiting in enumerate(audit, 1):
            queue.insert(number * AUDIT_EVERY - 1, waiting._replace(audit=True))
        return queue[: self.size]

    def _chosen(self, pool: list[Waiting]) -> list[Waiting]:
        """The flagged images by their worth, then the accepted, then those labelled before."""
        flagged, rest = list[Waiting](), list[Waiting]()
        for waiting in pool:
            is_settled = waiting.labelled or (waiting.row.accept and not self.spread_only)
            (rest if is_settled else flagged).append(waiting)
        if flagged and flagged[0].direction is not None:
            confidence = np.array([waiting.row.confidence for waiting in flagged])
            doubt = np.ones(len(flagged)) if self.spread_only else 1 - confidence
            vectors = np.array([waiting.direction for waiting in flagged], np.float32)
            flagged = [flagged[at] for at in worth_labelling(vectors, doubt, self.size)]
        return flagged + rest
