"""The frozen classifier, and images as it sees them."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from misd.arrays import Floats, Ints, unit
from misd.errors import NotApplicable


@dataclass(frozen=True, eq=False)
class Classifier:
    """z_k = scale * cos(x, w_k). SigLIP's bias shifts every logit alike, so z leaves it out."""

    text_features: Floats
    logit_scale: float
    logit_bias: float = 0.0
    has_text: ClassVar[bool] = True

    @staticmethod
    def without_text(class_count: int) -> "Classifier":
        """Any other network: its images bring their own logits, or have none."""
        return _WithoutText(class_count)

    @property
    def class_count(self) -> int:
        return len(self.text_features)

    @cached_property
    def unit_text(self) -> Floats:
        return read_only(unit(self.text_features))

    def see(
        self, features: Floats, second_features: Floats | None = None, logits: Floats | None = None
    ) -> "Images":
        second, own = (None if a is None else read_only(a) for a in (second_features, logits))
        return Images(self, read_only(features), second, own)


class _WithoutText(Classifier):
    """Asking for the text ends a fit as "not applicable", so no method has to declare its need."""

    has_text = False
    logit_scale = 1.0

    def __init__(self, class_count: int) -> None:
        self._class_count = class_count

    def __repr__(self) -> str:
        return f"Classifier.without_text({self.class_count})"

    @property
    def class_count(self) -> int:
        return self._class_count

    @property
    def text_features(self) -> Floats:
        raise NotApplicable("it needs text_features, and the data have none")


@dataclass(frozen=True, eq=False)
class Images:
    """Image embeddings and what the classifier makes of them. Never their labels."""

    classifier: Classifier
    features: Floats
    """N x D, as the encoder gave them."""
    second_features: Floats | None = None
    """N x D', from a second encoder, where there is one."""
    own_logits: Floats | None = None
    """N x C, from a network of the user's own. They take the place of the text's."""

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice | Ints | np.ndarray) -> "Images":
        optional = (self.second_features, self.own_logits)
        second, own = (None if array is None else array[rows] for array in optional)
        return self.classifier.see(self.features[rows], second, own)

    @property
    def has_logits(self) -> bool:
        return self.own_logits is not None or self.classifier.has_text

    @cached_property
    def unit(self) -> Floats:
        return read_only(unit(self.features))

    @cached_property
    def logits(self) -> Floats:
        if self.own_logits is not None:
            return read_only(np.asarray(self.own_logits, np.float64))
        if not self.has_logits:
            raise NotApplicable(
                "it needs a classifier's answers, and the data have neither logits nor "
                "text_features"
            )
        return read_only(self.classifier.logit_scale * (self.unit @ self.classifier.unit_text.T))

    @cached_property
    def prediction(self) -> Ints:
        return read_only(self.logits.argmax(1))


def read_only(array: np.ndarray) -> np.ndarray:
    """Arrays are shared between fits, so no method may write to them."""
    view = array.view()
    view.flags.writeable = False
    return view
