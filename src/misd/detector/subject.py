"""What a detector was fitted for, and the refusal of anything else."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from misd.arrays import Floats, unit
from misd.data.class_list import ClassNames
from misd.data.names import match_key
from misd.encoders.weights import BACKBONES, find_weights, is_place
from misd.errors import MisdError, one_line
from misd.storage.files import PathLike


class Subject(BaseModel):
    """What a detector was fitted for. An empty text means that it is not known."""

    backbone: str
    weights: str = ""
    """The folder that the user named, if any."""
    weights_sha256: str = ""
    template: str = ""
    classes: list[str | bool | int]
    words: list[str]

    def refuse_other(self, what: str, theirs: object, ours: object) -> None:
        if theirs and ours and theirs != ours:
            raise MisdError(
                f"the detector was fitted for the {what} {_short(ours)}, not {_short(theirs)}; "
                "use that, or fit a new detector"
            )

    def follow(self, backbone: str, weights: PathLike | None, cache: bool) -> None:
        """Take `backbone` for the model if it holds the same weights: a folder may have moved."""
        was_local = is_place(self.backbone) or bool(self.weights)
        if anchored(backbone) == self.backbone or not self.weights_sha256:
            return
        # Another of the hub's models is not worth a download, only to be refused.
        if is_place(backbone) or (was_local and not Path(self.weights or self.backbone).exists()):
            with suppress(MisdError):
                if find_weights(backbone, weights, cache).digest == self.weights_sha256:
                    self.backbone, self.weights = anchored(backbone), anchored(weights or "")

    def refuse_other_classes(self, given: ClassNames) -> None:
        """A list may hold the labels or their words. A mapping may cover some of the classes."""
        words = dict(zip(map(str, self.classes), self.words, strict=True))
        if isinstance(given, Mapping):
            self.refuse_other("classes", words | {str(k): v for k, v in given.items()}, words)
        elif sorted(map(match_key, given)) != sorted(map(match_key, self.words)):
            self.refuse_other("classes", sorted(given), sorted(words))

    def refuse_other_model(self, theirs: "Subject") -> None:
        if not self.weights_sha256 or self.weights_sha256 != theirs.weights_sha256:
            self.refuse_other("model", theirs.backbone, self.backbone)
            self.refuse_other("weights", theirs.weights_sha256[:16], self.weights_sha256[:16])
        self.refuse_other("prompt", theirs.template, self.template)
        self.refuse_other("classes", theirs.classes, [str(label) for label in self.classes])


def refuse_other_text(theirs: Floats, ours: Floats) -> None:
    if theirs.shape != ours.shape or (unit(theirs) * unit(ours)).sum(1).min() < 0.995:
        raise MisdError(
            "the text_features differ from the detector's, so the model, the prompt or the "
            "classes do; fit a new detector"
        )


def _short(value: object) -> str:
    return one_line(Exception(repr(value)))


def anchored(name: PathLike) -> str:
    """A folder as it can be found from anywhere. Any other name stays as it is."""
    is_path = bool(name) and Path(name).exists() and name not in BACKBONES
    return str(Path(name).resolve() if is_path else name)


def subject_of(backbone: str, provenance: dict[str, Any], class_names: list[str]) -> Subject:
    return Subject(
        backbone="" if backbone == "unknown" else anchored(backbone),
        weights_sha256=str(provenance.get("weights_sha256", "")),
        template=str(provenance.get("prompt", "")),
        classes=list(class_names),
        words=class_names,
    )
