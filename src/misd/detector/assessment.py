"""What a detector says of one image, and of one label."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

Label = str | int


class _Fields(NamedTuple):
    path: str
    prediction: Label | None
    confidence: float | None
    """The probability that the prediction is right."""
    accept: bool
    zero_shot: Label | None
    error: str | None = None


class Assessment(_Fields):
    """One image. If it could not be read, `error` says why and it has no prediction.

    It unpacks to six fields. `unfamiliar` and `candidates` are attributes, and in `as_dict`.
    """

    unfamiliar: bool = False
    candidates: tuple[Label, ...] = ()
    """The prediction set, most likely first."""

    def __new__(
        cls,
        path: str,
        prediction: Label | None,
        confidence: float | None,
        accept: bool,
        zero_shot: Label | None,
        error: str | None = None,
        unfamiliar: bool = False,
        candidates: Sequence[Label] = (),
    ) -> Self:
        row = super().__new__(cls, path, prediction, confidence, accept, zero_shot, error)
        row.unfamiliar, row.candidates = unfamiliar, tuple(candidates)
        return row

    def as_dict(self) -> dict[str, Any]:
        return self._asdict() | {"unfamiliar": self.unfamiliar, "candidates": self.candidates}

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**self.as_dict() | changes)

    def __repr__(self) -> str:
        return f"Assessment({', '.join(f'{k}={v!r}' for k, v in self.as_dict().items())})"


COLUMNS = (*Assessment._fields, "unfamiliar", "candidates")


class Suspect(NamedTuple):
    path: str
    label: Label
    suggested: Label
    """The likeliest class, by the other labelled images."""
    suspect: bool
    """Whether the fit left it out."""
    label_probability: float | None
    """By the other labelled images. None for the only one of a class, and for one of no class."""
