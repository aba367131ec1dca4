"""A labelled image set as `Embeddings`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from misd.arrays import Floats
from misd.data.catalog import catalog, classes_of
from misd.data.image_set import ImageSet
from misd.data.names import PLAIN_TEMPLATE
from misd.embeddings import Embeddings
from misd.encoders.class_prompts import class_vectors
from misd.encoders.embedder import Embedder
from misd.encoders.text_encoder import how_to_load
from misd.encoders.views import make_views, other_encoder
from misd.errors import NotApplicable, warn
from misd.runtime import hardware
from misd.views import INNER, SECOND_ENCODER, TEXT_ENCODER, views_in


def embed(
    images: ImageSet,
    embedder: Embedder,
    templates: Sequence[str] = (PLAIN_TEMPLATE,),
    second: Embedder | None = None,
    views: Sequence[str] = (),
) -> Embeddings:
    """`views` are entries of methods' `sees`. `second` stands in for the usual second encoder."""
    if second is None and SECOND_ENCODER in views_in(views):
        second = other_encoder(SECOND_ENCODER, embedder)
    wanted = [name for name in views_in(views) if name not in (INNER, SECOND_ENCODER)]
    plain, embedder = embedder, _with_inner(embedder) if INNER in views else embedder
    benchmark = classes_of(images.name).benchmark_templates if images.name in catalog() else []
    text, scale, bias = None, None, 0.0
    if reads_text := embedder.weights.reads_text:
        text = class_vectors(embedder, images.prompt_names, templates)
        scale, bias = embedder.logit_scale_and_bias()
    train, test = _both_splits(images, embedder)
    train_second, test_second = _both_splits(images, second) if second else (None, None)
    made = {}
    if embedder.inner:
        width = test.shape[1] - embedder.inner_width()
        made[INNER] = np.concatenate([train[:, width:], test[:, width:]])
        train, test = train[:, :width], test[:, :width]
    files = _Files(images)
    made |= make_views(wanted, plain, files, len(files), test.shape[1])
    spec = embedder.weights.spec
    return Embeddings(
        train,
        images.train.labels,
        test,
        images.test.labels,
        text,
        scale,
        bias,
        images.class_names,
        images.name,
        embedder.backbone,
        embedder.classes(images.prompt_names, benchmark) if benchmark and reads_text else None,
        train_second_features=train_second,
        test_second_features=test_second,
        train_groups=images.train.groups,
        views={name: (view[: len(train)], view[len(train) :]) for name, view in made.items()},
        provenance={
            "source": images.source,
            "weights": f"{spec.architecture}:{spec.tag}"
            if spec.architecture
            else f"{spec.repo}@{spec.revision or 'main'}",
            "weights_sha256": embedder.digest,
            "precision": embedder.precision,
            "hardware": hardware.describe(embedder.device),
            "prompt": " | ".join(templates) * reads_text,
        }
        | ({"jpeg_decoder": "nvJPEG"} if embedder.decoding == "on the GPU" else {})
        | ({"second_encoder": second.backbone} if second else {})
        | (how_to_load(plain, images) if TEXT_ENCODER in views else {}),
    )


def _with_inner(embedder: Embedder) -> Embedder:
    """One that gives the inner vector in the same pass, if this model has one."""
    try:
        (both := embedder.with_inner()).inner_width()
    except NotApplicable as error:
        warn(f"{embedder.backbone} gives no view {INNER!r}: {error}")
        return embedder
    return both


@dataclass(frozen=True)
class _Files:
    """Of both splits. They are read anew in each pass."""

    images: ImageSet

    def __len__(self) -> int:
        return len(self.images.train) + len(self.images.test)

    def __iter__(self) -> Iterator[bytes]:
        yield from self.images.train
        yield from self.images.test


def _both_splits(images: ImageSet, embedder: Embedder) -> tuple[Floats, Floats]:
    files = _Files(images)
    train, test = np.split(embedder.images(files, len(files), images.name), [len(images.train)])
    return train, test
