"""The frozen zero-shot classifier, and images as it sees them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from misd.arrays import Floats, Ints, unit


@dataclass(frozen=True, eq=False)
class Classifier:
    """z_k = scale * cos(x, w_k). SigLIP's bias shifts every logit alike, so z leaves it out."""

    text_features: Floats
    logit_scale: float
    logit_bias: float = 0.0

    @property
    def class_count(self) -> int:
        return len(self.text_features)

    @cached_property
    def unit_text(self) -> Floats:
        return read_only(unit(self.text_features))

    def see(self, features: Floats, second_features: Floats | None = None) -> "Images":
        second = None if second_features is None else read_only(second_features)
        return Images(self, read_only(features), second)


@dataclass(frozen=True, eq=False)
class Images:
    """Image embeddings and what the classifier makes of them. Never their labels."""

    classifier: Classifier
    features: Floats
    """N x D, as the encoder gave them."""
    second_features: Floats | None = None
    """N x D', from a second encoder, where there is one."""

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice | Ints | np.ndarray) -> "Images":
        second = None if self.second_features is None else self.second_features[rows]
        return self.classifier.see(self.features[rows], second)

    @cached_property
    def unit(self) -> Floats:
        return read_only(unit(self.features))

    @cached_property
    def logits(self) -> Floats:
        return read_only(self.classifier.logit_scale * (self.unit @ self.classifier.unit_text.T))

    @cached_property
    def prediction(self) -> Ints:
        return read_only(self.logits.argmax(1))


def read_only(array: np.ndarray) -> np.ndarray:
    """Arrays are shared between fits, so no method may write to them."""
    view = array.view()
    view.flags.writeable = False
    return view
