"""How features, and any logits beside them, become the images that a detector's method sees."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from misd.classifier import Classifier, Images
from misd.embeddings import check_features, check_logits
from misd.errors import MisdError


@dataclass(frozen=True)
class View:
    width: int
    takes_logits: bool = False
    added: int = 0
    """The last classes, which only later sources name."""
    answers_added: bool = True
    """Whether the model has a prompt for those."""

    def see(self, classifier: Classifier, features: Any, logits: Any = None) -> Images:
        features = check_features("the embeddings", features)
        if features.shape[1] != self.width:
            raise MisdError(
                f"these embeddings have {features.shape[1]} dimensions, but the detector was "
                f"fitted on {self.width}; use the same model"
            )
        if self.takes_logits != (logits is not None):
            raise MisdError(
                "the detector was fitted on a network's logits; give them too, as test_logits in "
                "an embeddings file, or as logits= in Python"
                if self.takes_logits
                else "the detector was fitted without a network's logits; fit it with them, or "
                "leave them out"
            )
        own = classifier.class_count - self.added
        if logits is not None:
            logits = check_logits("the logits", logits, len(features), own)
        images = classifier.see(features, logits=logits)
        if self.answers_added or not self.added or not images.has_logits:
            return images
        # The model cannot speak against a class that it does not know, so that ties with its best.
        logits = images.logits[:, :own]
        best = logits.max(1, keepdims=True).repeat(self.added, 1)
        return classifier.see(features, logits=np.c_[logits, best])
