"""Several sources as one: each image once, with the label that it was given last."""

from dataclasses import dataclass

import numpy as np

from misd.data.collection import warn_of_two_labels
from misd.detector.known import Lookup, directions
from misd.detector.labelled import Role
from misd.detector.sources import Row, Source


@dataclass(eq=False, slots=True)
class Entry:
    row: Row
    role: Role
    confirmed: bool = False
    """An earlier source labelled it too, so a person has looked twice."""


@dataclass(frozen=True, eq=False)
class Merged:
    """In an order that depends on the rows' content alone."""

    labelled: list[Entry]
    unlabelled: list[Row]
    overridden: list[tuple[str, str, str]]
    """The image, its earlier label and its later one."""


def merge(sources: list[Source]) -> Merged:
    labelled, overridden = list[Entry](), list[tuple[str, str, str]]()
    for source in sources:
        later, kept = _distinct([row for row in source.rows if row.label is not None]), []
        warn_of_two_labels((hash(_key(e.row)[1]), e.row.name, e.row.label) for e in later)
        places = _places([entry.row for entry in labelled], [entry.row for entry in later])
        for earlier, place in zip(labelled, places, strict=True):
            if place < 0:
                kept.append(earlier)
                continue
            entry = later[place]
            entry.role, entry.confirmed = max(entry.role, earlier.role), True
            entry.row.group = entry.row.group or earlier.row.group
            if earlier.row.label != entry.row.label:
                overridden.append((entry.row.name, str(earlier.row.label), str(entry.row.label)))
        labelled = kept + later
    rest = _distinct([row for source in sources for row in source.rows if row.label is None])
    places = _places([entry.row for entry in rest], [entry.row for entry in labelled])
    for entry, place in zip(rest, places, strict=True):
        if place >= 0:
            labelled[place].row.group = labelled[place].row.group or entry.row.group
    unlabelled = [entry.row for entry, place in zip(rest, places, strict=True) if place < 0]
    labelled.sort(key=lambda entry: _key(entry.row))
    return Merged(labelled, sorted(unlabelled, key=_key), overridden)


def _key(row: Row) -> tuple[str, bytes]:
    return row.label or "", np.asarray(row.vector, np.float32).tobytes()


def _distinct(rows: list[Row]) -> list[Entry]:
    """A copy in another fold would make cross-validation look better than it is."""
    entries: dict[tuple[str, bytes], Entry] = {}
    for row in rows:
        role = Role.PLAIN if row.audit is None else Role.AUDIT if row.audit else Role.CHOSEN
        entry = entries.setdefault(_key(row), Entry(row, role))
        entry.role = max(entry.role, role)
    return list(entries.values())


def _places(rows: list[Row], among: list[Row]) -> list[int]:
    if not rows or not among:
        return [-1] * len(rows)
    lookup = Lookup(directions(np.array([row.vector for row in among])))
    return list(lookup.find(np.array([row.vector for row in rows])).tolist())
