"""A labelled image set as `Embeddings`."""

from collections.abc import Sequence

import numpy as np

from misd.arrays import Floats
from misd.backbones.embedder import Embedder
from misd.datasets.catalog import catalog, classes_of
from misd.embeddings import Embeddings
from misd.inputs.image_set import ImageSet
from misd.inputs.names import PLAIN_TEMPLATE
from misd.runtime import hardware


def embed(
    images: ImageSet,
    embedder: Embedder,
    templates: Sequence[str] = (PLAIN_TEMPLATE,),
    second: Embedder | None = None,
) -> Embeddings:
    """`second` is another image encoder, for the methods that consult one."""
    benchmark = classes_of(images.name).benchmark_templates if images.name in catalog() else []
    text = embedder.classes(images.prompt_names, templates)
    scale, bias = embedder.logit_scale_and_bias()
    train, test = _both_splits(images, embedder)
    train_second, test_second = _both_splits(images, second) if second else (None, None)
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
        embedder.classes(images.prompt_names, benchmark) if benchmark else None,
        train_second_features=train_second,
        test_second_features=test_second,
        train_groups=images.train.groups,
        provenance={
            "source": images.source,
            "weights": f"{spec.architecture}:{spec.tag}"
            if spec.architecture
            else f"{spec.repo}@{spec.revision or 'main'}",
            "weights_sha256": embedder.digest,
            "precision": embedder.precision,
            "hardware": hardware.describe(embedder.device),
            "prompt": " | ".join(templates),
        }
        | ({"second_encoder": second.backbone} if second else {}),
    )


def _both_splits(images: ImageSet, embedder: Embedder) -> tuple[Floats, Floats]:
    count = len(images.train) + len(images.test)
    pictures = (image for split in (images.train, images.test) for image in split)
    train, test = np.split(embedder.images(pictures, count, images.name), [len(images.train)])
    return train, test
