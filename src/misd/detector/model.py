"""The frozen model and the classes that a detector is for. Input from any others is refused."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from misd.arrays import Floats, Ints, unit
from misd.classifier import Classifier, Images
from misd.datasets.class_folders import with_class_folders
from misd.datasets.classes import PLAIN_TEMPLATE, ClassNames, MaybeHeaded, match_key, to_words
from misd.datasets.splitting import without_unreadable_classes
from misd.datasets.table import ImageRow, ImageTable
from misd.embeddings import Embeddings, check_features, check_logits, refuse_probabilities
from misd.encoders.embed import class_vectors, with_features
from misd.encoders.embedder import Embedder
from misd.encoders.weights import anchored, find_weights, is_place, shared_name, weights_on_disk
from misd.errors import MisdError, naming_errors, one_line, unknown
from misd.inputs.embeddings_file import EmbeddingsFile, Vectors, model_of_file, with_referenced_rows
from misd.inputs.merging import (
    classes_for_prompts,
    classes_without_prompts,
    in_class_folders,
    respelt,
    with_hub_images,
)
from misd.inputs.paths import row_reference
from misd.runtime.defaults import DEFAULT_BACKBONE
from misd.runtime.hardware import Precision, for_detector
from misd.storage.files import PathLike
from misd.views import INNER

_SAME_TEXT_COSINE = 0.995
_FINDING_THE_WEIGHTS = threading.Lock()


class ModelIdentity(BaseModel):
    """Names the model, the prompt and the classes. An empty string stands for what is not known."""

    backbone: str
    weights: str = ""
    """The folder that the user named, if any."""
    weights_sha256: str = ""
    template: str = ""
    classes: list[str | bool | int]
    """The labels as they are predicted. They are numbers if Python gave them as numbers."""
    words: list[str]
    """The words for each class in the prompt."""
    scales: dict[str, tuple[float, float]] = {}
    """The black and white that its images of more than 8 bits share."""

    @classmethod
    def of(cls, data: Embeddings | EmbeddingsFile) -> "ModelIdentity":
        return cls(
            backbone="" if data.backbone == "unknown" else anchored(data.backbone),
            weights_sha256=str(data.provenance.get("weights_sha256", "")),
            template=str(data.provenance.get("prompt", "")),
            classes=list(data.class_names),
            words=data.class_names,
            scales=data.provenance.get("scales", {}),
        )

    @property
    def labels(self) -> list[str]:
        """Return the classes as a table's rows name them."""
        return [str(label) for label in self.classes]

    @property
    def words_by_label(self) -> dict[str, str]:
        return dict(zip(self.labels, self.words, strict=True))

    def numbers_of(self, rows: Iterable[ImageRow]) -> Ints:
        """Return each row's class number, or -1 if its label is not one of the classes."""
        number: dict[str | None, int] = {label: at for at, label in enumerate(self.labels)}
        return np.array([number.get(row.label, -1) for row in rows], np.int64)

    def relocate(self, backbone: str, weights: PathLike | None, cache: bool) -> None:
        """Take `backbone` for the model if it holds the same weights: a folder may have moved."""
        was_local = is_place(self.backbone) or bool(self.weights)
        if anchored(backbone) == self.backbone or not self.weights_sha256:
            return
        # Another of the hub's models is not worth a download, only to be refused.
        if is_place(backbone) or (was_local and not Path(self.weights or self.backbone).exists()):
            with suppress(MisdError):
                if find_weights(backbone, weights, cache).digest == self.weights_sha256:
                    self.backbone, self.weights = anchored(backbone), anchored(weights or "")

    def shared(self) -> "ModelIdentity":
        """Return it as a file may hold it, with a name and a checksum in place of any path."""
        checksum = self.weights_sha256
        if not checksum and (self.weights or (self.backbone and is_place(self.backbone))):
            with suppress(MisdError):
                checksum = find_weights(self.backbone, self.weights or None, cache=False).digest
        names = {key: shared_name(getattr(self, key), checksum) for key in ("backbone", "weights")}
        return self.model_copy(update=names | {"weights_sha256": checksum})

    def require_classes(self, given: ClassNames) -> None:
        """Refuse other classes. A list holds all labels or words, and a mapping may hold some."""
        words = self.words_by_label
        given = given.without_heading(self.words) if isinstance(given, MaybeHeaded) else given
        if isinstance(given, Mapping):
            require_same("classes", words | {str(k): v for k, v in given.items()}, words)
        elif sorted(map(match_key, given)) != sorted(map(match_key, self.words)):
            require_same("classes", sorted(given), sorted(words))

    def require_weights_of(self, theirs: "ModelIdentity") -> None:
        require_same("scale of deep pixels", theirs.scales, self.scales)
        if not self.weights_sha256 or self.weights_sha256 != theirs.weights_sha256:
            require_same("model", theirs.backbone, self.backbone)
            require_same("weights", theirs.weights_sha256[:16], self.weights_sha256[:16])


def require_same(what: str, theirs: object, ours: object) -> None:
    """Refuse a value that differs from the detector's, unless one of the two is not known."""
    if theirs and ours and theirs != ours:
        fitted, given = (one_line(Exception(repr(value))) for value in (ours, theirs))
        raise MisdError(
            f"the detector was fitted for the {what} {fitted}, not {given}; use that, or fit a "
            "new detector"
        )


@dataclass
class LazyEmbedder:
    """The user's choice of encoder. Its weights are found only once an image needs them."""

    backbone: str | None
    weights: PathLike | None
    precision: Precision
    cache: bool = True
    is_users_choice: bool = True
    """False if only a detector's file names `backbone`. It may then start no download."""
    _made: Embedder | None = field(default=None, compare=False)

    def get(self, identity: ModelIdentity | None = None, inner: bool = True) -> Embedder:
        """Return the embedder, which must be the model `identity` if that is given.

        Only the first call decides whether it gives the view `inner`.
        """
        with _FINDING_THE_WEIGHTS:
            if self._made is None:
                plain = self._make(identity)
                self._made = plain.with_inner() if inner else plain
            return self._made

    def _make(self, identity: ModelIdentity | None) -> Embedder:
        name, weights = self.backbone or DEFAULT_BACKBONE, self.weights
        if identity:
            if not (identity.backbone or self.backbone):
                raise MisdError(
                    "the detector was fitted on embeddings that name no model; to give it images, "
                    "name that model with --backbone"
                )
            name, weights = identity.backbone or name, weights or identity.weights or None
        if not self.is_users_choice or anchored(name) != anchored(self.backbone or ""):
            weights = weights_on_disk(name, weights)
        embedder = Embedder(name, weights, for_detector(self.precision), self.cache)
        if identity:
            what = f"weights of {identity.backbone} with the checksum"
            require_same(what, embedder.digest[:16], identity.weights_sha256[:16])
        return embedder


@dataclass(frozen=True)
class InputFormat:
    """What a detector has to be given for each image."""

    width: int
    takes_logits: bool = False
    added: int = 0
    """How many classes, at the end of the list, were named only by later sources."""
    answers_added: bool = True
    """Whether the model has a prompt for the added classes."""
    inner_width: int = 0
    """The width of the view `inner`, or 0 unless every image of the fit had it."""
    refuses_probabilities: bool = True
    """Whether logits that look like probabilities are refused, as they were in the fit."""


@dataclass(frozen=True, eq=False)
class Model:
    identity: ModelIdentity
    classifier: Classifier
    inputs: InputFormat

    @property
    def own_classes(self) -> int:
        """Return how many classes the model had before any were added."""
        return len(self.identity.classes) - self.inputs.added

    def encoder(self, embedder: LazyEmbedder) -> Embedder:
        return embedder.get(self.identity, bool(self.inputs.inner_width))

    def see(self, features: Any, logits: Any = None, inner: Any = None) -> Images:
        """Check the vectors, and return them as the `Images` that a method is handed."""
        features, inputs = check_features("the embeddings", features), self.inputs
        if features.shape[1] != inputs.width:
            raise MisdError(
                f"these embeddings have {features.shape[1]} dimensions, but the detector was "
                f"fitted on {inputs.width}; use the same model"
            )
        if inputs.takes_logits != (logits is not None):
            raise MisdError(
                "the detector was fitted on a network's logits; give them too, as test_logits in "
                "an embeddings file, or as logits= in Python"
                if inputs.takes_logits
                else "the detector was fitted without a network's logits; fit it with them, or "
                "leave them out"
            )
        if logits is not None:
            logits = check_logits("the logits", logits, len(features), self.own_classes)
            if inputs.refuses_probabilities:
                refuse_probabilities("the logits", logits, by_range=False)
        views = {}
        if inputs.inner_width and inner is not None:
            if np.shape(inner)[1:] != (inputs.inner_width,):
                raise MisdError(
                    f"the view {INNER!r} has shape {np.shape(inner)}, but the detector was fitted "
                    f"on {inputs.inner_width} values per image; embed the images again"
                )
            views[INNER] = inner
        images = self.classifier.see(features, logits=logits, views=views)
        if inputs.answers_added or not inputs.added or not images.has_logits:
            return images
        # The model has no evidence against a class that it lacks, so that ties with its best.
        logits = images.logits[:, : self.own_classes]
        best = logits.max(1, keepdims=True).repeat(inputs.added, 1)
        return self.classifier.see(features, logits=np.c_[logits, best], views=views)

    def stacked(self, rows: Sequence[ImageRow]) -> Vectors:
        """Return the rows' features, any logits, and the inner vectors if every row has one."""
        features = np.array([row.features for row in rows], np.float32)
        features = features.reshape(-1, self.inputs.width)
        inner, width = None, self.inputs.inner_width
        if width and self._all_have_inner(rows):
            inner = np.array([row.inner for row in rows], np.float32).reshape(-1, width)
        if not self.inputs.takes_logits:
            return Vectors(features, None, inner)
        if len({np.shape(np.asarray(row.logits)) for row in rows}) > 1:
            raise MisdError("the sources' logits differ in their number of classes")
        logits = np.array([row.logits for row in rows]) if rows else np.empty((0, self.own_classes))
        return Vectors(features, logits, inner)

    def _all_have_inner(self, rows: Iterable[ImageRow]) -> bool:
        shape = (self.inputs.inner_width,)
        return all(row.inner is not None and row.inner.shape == shape for row in rows)

    def suited_to(self, rows: Iterable[ImageRow]) -> "Model":
        """Return this model, less the view `inner` unless every row has it."""
        if self._all_have_inner(rows):
            return self
        return replace(self, inputs=replace(self.inputs, inner_width=0))

    def embedded(self, table: ImageTable, embedder: LazyEmbedder, to_fit: bool) -> ImageTable:
        """Give every row features, from the encoder or from files that the same model made."""
        check = self._require_joinable if to_fit else self.require_same_model
        if table.embeddings:
            with naming_errors(table.name):
                check(table.embeddings)
        table = with_referenced_rows(table, check, self.inputs.takes_logits)
        if any(row.features is None for row in table.rows):
            table = with_features(table.on_scales(self.identity.scales), self.encoder(embedder))
        for row in table.rows:
            width = np.size(np.asarray(row.features))
            if width != self.inputs.width:
                raise MisdError(
                    f"{row.path} has {width} dimensions, but the others have {self.inputs.width}; "
                    "embed them all with one model"
                )
            if self.inputs.takes_logits and row.logits is None:
                raise MisdError(
                    f"the detector takes logits, and some are missing from {table.name}; give them "
                    "in an embeddings file, or beside the labels in Python"
                )
        return table

    def require_same_model(self, data: Embeddings | EmbeddingsFile) -> None:
        """Refuse to predict on embeddings with other weights, another prompt or other classes."""
        ours, theirs, text = self.identity, ModelIdentity.of(data), data.text_features
        sizes = (len(theirs.classes), 0 if text is None else len(text))
        count = self.own_classes if self.own_classes in sizes else len(ours.classes)
        ours.require_weights_of(theirs)
        # Without text or logits, the detector's answers depend on neither prompt nor classes.
        if self.classifier.has_text or self.inputs.takes_logits:
            require_same("prompt", theirs.template, ours.template)
            require_same("classes", theirs.classes, ours.labels[:count])
        if text is not None and self.classifier.has_text:
            _require_same_text(text, self.classifier.text_features[:count])

    def _require_joinable(self, data: Embeddings | EmbeddingsFile) -> None:
        """Refuse to fit on another model's embeddings. Without logits, the classes may differ."""
        ours, theirs = self.identity, ModelIdentity.of(data)
        prompted = ours.words if self.inputs.answers_added else ours.words[: self.own_classes]
        place = {to_words(words): at for at, words in enumerate(prompted)}
        place |= {words: at for at, words in enumerate(prompted)}
        places = [place.get(words, place.get(to_words(words))) for words in theirs.words]
        there = [at for at, found in enumerate(places) if found is not None]
        try:
            ours.require_weights_of(theirs)
            require_same("prompt", theirs.template, ours.template)
            if self.inputs.takes_logits:
                require_same("classes", theirs.classes, ours.labels[: self.own_classes])
            if there and data.text_features is not None and self.classifier.has_text:
                here = [found for found in places if found is not None]
                _require_same_text(data.text_features[there], self.classifier.text_features[here])
        except MisdError as error:
            raise MisdError(f"it does not go with the first source: {error}") from error


def _require_same_text(theirs: Floats, ours: Floats) -> None:
    if theirs.shape != ours.shape or (unit(theirs) * unit(ours)).sum(1).min() < _SAME_TEXT_COSINE:
        raise MisdError(
            "the text_features differ from the detector's, so the model, the prompt or the "
            "classes do; fit a new detector"
        )


def choose_model(
    tables: list[ImageTable],
    embedder: LazyEmbedder,
    class_names: ClassNames | None,
    template: str,
    label_free: bool,
) -> tuple[Model, list[ImageTable]]:
    """Return the model to fit on, and the tables with their labels spelt as its classes.

    It is the model that made the tables' embeddings, or else the user's.
    """
    rows = [row for table in tables for row in table.rows]
    if not rows:
        raise MisdError("there are no images to fit on")
    tables = [*map(without_unreadable_classes, with_hub_images(tables))]
    data = next((table.embeddings for table in tables if table.embeddings), None)
    only_refers = all(row.read is None and row.features is None for row in rows)
    if not data and only_refers and (reference := row_reference(rows[0].path)):
        data = model_of_file(reference.file)
    if data:
        if class_names is not None or template != PLAIN_TEMPLATE:
            raise MisdError(
                "an embeddings file already has its classes and prompt; to change them, embed "
                "the images again"
            )
        tables = [t.unlabelled() if label_free and t.embeddings else t for t in tables]
        tables = in_class_folders(tables, None, data.class_names)
        tables, added = respelt(tables, {name: name for name in data.class_names})
        return _model_of_embeddings(data, added, embedder), tables
    if rows[0].features is not None or rows[0].logits is not None:
        return _model_without_text(tables[0], class_names, embedder), tables
    tables, classes, added_count = classes_for_prompts(tables, class_names, label_free)
    identity = _identity(classes, tables[0].integer_labels, embedder, has_images=True)
    has_labels = not label_free and any(table.label_names for table in tables)
    encoder = embedder.get()
    if not encoder.weights.reads_text:
        if not has_labels:
            raise MisdError(f"{encoder.backbone} reads no text; give labels, or use a CLIP model")
        inputs = InputFormat(encoder.width(), inner_width=encoder.inner_width())
        return Model(identity, Classifier.without_text(len(classes)), inputs), tables
    text = class_vectors(encoder, identity.words, [template], has_labels)
    identity.template, classifier = template, Classifier(text, *encoder.logit_scale_and_bias())
    inputs = InputFormat(text.shape[1], added=added_count, inner_width=encoder.inner_width())
    return Model(identity, classifier, inputs), tables


def with_known_classes(tables: list[ImageTable], model: Model) -> list[ImageTable]:
    """Spell the calibration images' labels as the model's classes, and refuse any other label."""
    tables = [with_class_folders(table, model.identity.words_by_label) for table in tables]
    tables, others = respelt(tables, model.identity.words_by_label)
    if others:
        raise unknown("class among the calibration images", others[0], model.identity.labels)
    return tables


def _model_of_embeddings(data: Embeddings, added: list[str], embedder: LazyEmbedder) -> Model:
    identity, classifier = ModelIdentity.of(data), data.classifier
    identity.classes, identity.words = [*data.class_names, *added], [*data.class_names, *added]
    if embedder.backbone:
        identity.relocate(embedder.backbone, embedder.weights, embedder.cache)
    identity.backbone = identity.backbone or anchored(embedder.backbone or "")
    identity.weights = anchored(embedder.weights or "")
    if added and classifier.has_text:
        neutral = classifier.unit_text.mean(0, keepdims=True).repeat(len(added), 0)
        text = np.r_[classifier.text_features, neutral].astype(np.float32)
        classifier = replace(classifier, text_features=text)
    elif added:
        classifier = Classifier.without_text(len(identity.classes))
    width, takes_logits = data.test_features.shape[1], data.test_logits is not None
    inner = data.views[INNER][1] if INNER in data.views else np.empty((0, 0))
    inputs = InputFormat(width, takes_logits, len(added), False, inner.shape[-1])
    return Model(identity, classifier, inputs)


def _model_without_text(
    table: ImageTable, names: ClassNames | None, embedder: LazyEmbedder
) -> Model:
    """Return the model for input from Python: features, or images with a network's logits."""
    features, logits = table.rows[0].features, table.rows[0].logits
    if logits is not None:
        refuse_probabilities("the logits", np.array([row.logits for row in table.rows]))
    logit_count = None if logits is None else np.size(logits)
    classes, integers = classes_without_prompts(table, names, logit_count)
    identity = _identity(classes, integers, embedder, has_images=features is None)
    if features is None:
        encoder = embedder.get()
        inputs = InputFormat(encoder.width(), bool(logit_count), inner_width=encoder.inner_width())
    else:
        inputs = InputFormat(len(features), bool(logit_count))
    return Model(identity, Classifier.without_text(len(classes)), inputs)


def _identity(
    classes: dict[str, str], integers: Mapping[str, int], embedder: LazyEmbedder, has_images: bool
) -> ModelIdentity:
    return ModelIdentity(
        backbone=anchored(embedder.get().backbone if has_images else embedder.backbone or ""),
        weights=anchored(embedder.weights or ""),
        weights_sha256=embedder.get().digest if has_images else "",
        classes=[integers.get(label, label) for label in classes],
        words=list(classes.values()),
    )
