"""The frozen classifier, and images as it sees them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from misd.arrays import Floats, Ints, unit
from misd.errors import MisdError, NotApplicable, NotRun
from misd.views import stored_name, why_absent


@dataclass(frozen=True, eq=False)
class Classifier:
    """The frozen zero-shot classifier. A logit is `logit_scale` times an image-text cosine.

    SigLIP's bias shifts every logit alike, so the logits leave it out.
    """

    text_features: Floats
    """The text embedding of each class, C x D."""
    logit_scale: float
    """The multiplier of the cosines, which is 100 for CLIP."""
    logit_bias: float = 0.0
    has_text: ClassVar[bool] = True
    """False if the data have no text embeddings."""

    @staticmethod
    def without_text(class_count: int) -> "Classifier":
        """Stand in for any other network, whose images bring their own logits or have none."""
        return _WithoutText(class_count)

    @property
    def class_count(self) -> int:
        """The number of classes."""
        return len(self.text_features)

    @cached_property
    def unit_text(self) -> Floats:
        """The text embeddings at unit length."""
        return read_only(unit(self.text_features))

    def see(
        self,
        features: Floats,
        *,
        logits: Floats | None = None,
        views: Mapping[str, Floats] | None = None,
    ) -> "Images":
        """Return these embeddings as `Images` of this classifier."""
        own = None if logits is None else read_only(logits)
        return Images(self, read_only(features), own, dict(views) if views else None)


class _WithoutText(Classifier):
    """A classifier that has no text embeddings.

    Asking for them ends a fit as "not applicable", so no method has to declare that it needs them.
    """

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
    """The embeddings of N images and the classifier's outputs, read-only and without labels."""

    classifier: Classifier
    features: Floats
    """The embeddings as the encoder gave them, N x D."""
    own_logits: Floats | None = None
    """The logits of the user's own network, N x C, which replace the zero-shot logits."""
    views: dict[str, Floats] | None = None
    view_rows: Ints | None = None
    """Which rows of the views these images are. Views are large, so `view` copies them late."""

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice | Ints | np.ndarray) -> "Images":
        own = None if self.own_logits is None else self.own_logits[rows]
        part = self.classifier.see(self.features[rows], logits=own, views=self.views)
        if not self.views:
            return part
        view_rows = np.arange(len(self)) if self.view_rows is None else self.view_rows
        return replace(part, view_rows=view_rows[rows])

    def has_view(self, name: str) -> bool:
        """Say whether these images have the named view."""
        return stored_name(name) in (self.views or ())

    def view(self, name: str) -> Floats:
        """Return a view that the method lists in `sees`: N x D', or N x K x D."""
        if not self.views or not self.has_view(name):
            raise NotRun(why_absent(name))
        whole = self.views[stored_name(name)]
        rows = np.asarray(whole if self.view_rows is None else whole[self.view_rows], np.float32)
        if not np.isfinite(rows).all():
            raise MisdError(f"the view {name!r} holds NaN or infinity; make it again")
        return read_only(rows)

    def with_views(self, names: Collection[str]) -> "Images":
        """Return a copy that has only the named views, and only its own rows of them."""
        wanted = {*map(stored_name, names)}
        views = {name: self.view(name) for name in self.views or () if name in wanted}
        return self.classifier.see(self.features, logits=self.own_logits, views=views)

    @property
    def has_logits(self) -> bool:
        """False if the data have no classifier at all."""
        return self.own_logits is not None or self.classifier.has_text

    @cached_property
    def unit(self) -> Floats:
        """The embeddings at unit length."""
        return read_only(unit(self.features))

    @cached_property
    def logits(self) -> Floats:
        """The classifier's logits, N x C."""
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
        """The classifier's predicted class for each image."""
        return read_only(self.logits.argmax(1))


def joined_images(parts: Sequence[Images], views: Collection[str]) -> Images:
    """Return the parts as one, with those of the named views that are alike in all of them."""
    features = np.concatenate([part.features for part in parts])
    logits = _joined([part.own_logits for part in parts])
    shared = [name for name in views if all(part.has_view(name) for part in parts)]
    joined = {name: _joined([part.view(name) for part in parts]) for name in shared}
    alike = {name: view for name, view in joined.items() if view is not None}
    return parts[0].classifier.see(features, logits=logits, views=alike)


def _joined(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """Join the arrays, or return None unless all are there and alike."""
    present = [array for array in arrays if array is not None]
    alike = len(present) == len(arrays) and len({array.shape[1:] for array in present}) == 1
    return np.concatenate(present) if alike else None


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view that cannot be written to, since fits share their arrays."""
    view = array.view()
    view.flags.writeable = False
    return view
