"""One line of the table that ``python -m studies.speed`` prints."""

from typing import NamedTuple


class Row(NamedTuple):
    """A piece of work, timed beside a peer. What was not timed has no ``ratio``, and says why in ``ours``."""

    work: str
    ours: str
    beside: str
    ratio: float | None
    goal: str
