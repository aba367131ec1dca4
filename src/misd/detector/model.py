"""The model behind a fit's sources: the one that made their embeddings, or the one at hand."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from misd.arrays import Floats
from misd.classifier import Classifier
from misd.data.class_list import ClassNames
from misd.data.names import PLAIN_TEMPLATE, to_words
from misd.detector.classes import columns, prompted_classes, respell
from misd.detector.sources import Source, fill_vectors
from misd.detector.subject import Subject, anchored, refuse_other_text, subject_of
from misd.detector.view import View
from misd.embeddings import Embeddings
from misd.encoders.class_prompts import class_vectors
from misd.encoders.embedder import Embedder
from misd.errors import MisdError, unknown


@dataclass(frozen=True)
class Wishes:
    backbone: str | None
    weights: str
    class_names: ClassNames | None
    template: str
    label_free: bool


@dataclass(frozen=True, eq=False)
class Model:
    subject: Subject
    classifier: Classifier
    view: View


def model_of(
    sources: list[Source],
    calibration: list[Source],
    wishes: Wishes,
    embedder: Callable[[Subject | None], Embedder],
) -> Model:
    """Afterwards every row has its vector, and a label that is one of the classes or none."""
    data = next((source.embeddings for source in sources if source.embeddings), None)
    rows = [row for source in sources for row in source.rows]
    if not data and rows and (reference := rows[0].reference) and all(r.reference for r in rows):
        data = Embeddings.load(reference.file)
    if data:
        model = _of_embeddings(data, sources, wishes)
    elif rows and (rows[0].logits is not None or rows[0].item is None):
        model = _without_text(sources[0], wishes, embedder)
    else:
        model = _of_images(sources, wishes, embedder(None))
    classes = [str(label) for label in model.subject.classes]
    if strange := respell(calibration, dict(zip(classes, model.subject.words, strict=True))):
        raise unknown("class among the calibration images", strange[0], classes)
    for source in (*sources, *calibration):
        if (other := source.embeddings) and other is not data:
            theirs = subject_of(other.backbone, other.provenance, other.class_names)
            _refuse_other(model, theirs, other.text_features, f"{source.name}: ")
        fill_vectors(
            source,
            lambda: embedder(model.subject),
            lambda file: _refuse_other(model, file.subject, file.text),
            model.view.takes_logits,
        )
    if not (vectors := [row.vector for source in sources for row in source.rows]):
        raise MisdError("there are no images to fit on")
    return replace(model, view=replace(model.view, width=model.view.width or np.size(vectors[0])))  # type: ignore[arg-type]


def _of_embeddings(data: Embeddings, sources: list[Source], wishes: Wishes) -> Model:
    if wishes.class_names is not None or wishes.template != PLAIN_TEMPLATE:
        raise MisdError("embeddings fix the classes and the prompt; to change them, embed again")
    for source in sources:
        if wishes.label_free and source.embeddings:
            source.unlabel()
    added = respell(sources, {name: name for name in data.class_names})
    subject = subject_of(data.backbone, data.provenance, data.class_names + added)
    subject.backbone = subject.backbone or anchored(wishes.backbone or "")
    subject.weights = wishes.weights
    classifier = data.classifier
    if added and classifier.has_text:
        neutral = classifier.unit_text.mean(0, keepdims=True).repeat(len(added), 0)
        text = np.r_[classifier.text_features, neutral].astype(np.float32)
        classifier = replace(classifier, text_features=text)
    elif added:
        classifier = Classifier.without_text(len(subject.classes))
    view = View(data.test_features.shape[1], data.test_logits is not None, len(added), False)
    return Model(subject, classifier, view)


def _of_images(sources: list[Source], wishes: Wishes, embedder: Embedder) -> Model:
    words, added = prompted_classes(sources, wishes.class_names, wishes.label_free)
    subject = _subject(words, sources[0], wishes, embedder)
    has_labels = not wishes.label_free and any(source.classes for source in sources)
    if not embedder.weights.reads_text:
        if not has_labels:
            raise MisdError(f"{embedder.backbone} reads no text; give labels, or use a CLIP model")
        return Model(subject, Classifier.without_text(len(words)), View(0))
    text = class_vectors(embedder, list(words.values()), [wishes.template], has_labels)
    classifier = Classifier(text, *embedder.logit_scale_and_bias())
    subject.template = wishes.template
    return Model(subject, classifier, View(text.shape[1], added=added))


def _without_text(
    source: Source, wishes: Wishes, embedder: Callable[[Subject | None], Embedder]
) -> Model:
    """From Python: features, or images with a network's logits. The rows will tell the width."""
    logits = source.rows[0].logits
    words = columns(source, wishes.class_names, None if logits is None else np.size(logits))
    subject = _subject(words, source, wishes, embedder(None) if source.has_images else None)
    return Model(subject, Classifier.without_text(len(words)), View(0, logits is not None))


def _subject(
    words: dict[str, str], first: Source, wishes: Wishes, embedder: Embedder | None
) -> Subject:
    return Subject(
        backbone=anchored(embedder.backbone if embedder else wishes.backbone or ""),
        weights=wishes.weights,
        weights_sha256=embedder.digest if embedder else "",
        classes=[first.labels.get(label, label) for label in words],
        words=list(words.values()),
    )


def _refuse_other(model: Model, theirs: Subject, text: Floats | None, where: str = "") -> None:
    """Another file may have other classes, unless its logits stand for ours."""
    ours = model.subject
    if model.view.takes_logits:
        own = ours.classes[: len(ours.classes) - model.view.added]
        ours = ours.model_copy(update={"classes": own})
    shared = {to_words(words): place for place, words in enumerate(ours.words)}
    if not model.view.answers_added:
        shared = {k: at for k, at in shared.items() if at < len(ours.words) - model.view.added}
    pairs = [(at, shared[k]) for at, w in enumerate(theirs.words) if (k := to_words(w)) in shared]
    try:
        update: dict[str, list[str]] = {} if model.view.takes_logits else {"classes": []}
        ours.refuse_other_model(theirs.model_copy(update=update))
        if pairs and text is not None and model.classifier.has_text:
            there, here = map(list, zip(*pairs, strict=True))
            refuse_other_text(text[there], model.classifier.text_features[here])
    except MisdError as error:
        raise MisdError(f"{where}it does not go with the first source: {error}") from error
