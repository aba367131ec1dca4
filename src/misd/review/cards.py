"""What the review page is told about each image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from misd.errors import MisdError


class Example(NamedTuple):
    """A labelled image near this one."""

    path: str
    label: str


@dataclass(frozen=True)
class Card:
    path: str
    """What goes into the CSV. It may be a row of a file, such as `FILE.npz#12`, with no picture."""
    prediction: str | None = None
    """None if nothing is suggested."""
    confidence: float | None = None
    candidates: Sequence[str] = ()
    """Most likely first."""
    reason: str = ""
    """Why it is on the page: a short phrase, which is also the filter's value."""
    audit: bool = False
    """Drawn at random from the whole stream."""
    label: str | None = None
    """The label that a suspect has now. `prediction` is then the suggested one."""
    zero_shot: str | None = None
    error: str | None = None
    """Why it is unreadable. Such a card is shown, and cannot be labelled."""
    nearest: Sequence[Example] = ()
    read: Callable[[], bytes | MisdError] | None = None
    """The picture's bytes, where `path` is no plain file. Called once, on the writer's thread."""
