"""Apply a fitted detector: give each image a class, a confidence, and whether to accept it."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from misd.arrays import Flags, Floats, most_rows, row_blocks
from misd.classifier import Images
from misd.datasets.classes import NO_CLASS_LABEL
from misd.datasets.images import Picture, on_scale
from misd.detector.drift import STANDARD_ERRORS
from misd.detector.labels import Label, RememberedImages
from misd.detector.model import Model
from misd.detector.rule import CalibratedMethod, DecisionRule, Decisions
from misd.detector.threads import map_on_cores
from misd.detector.thresholds import NEW_LABELS
from misd.detector.verdicts import REPEATED_STANDARD_ERRORS, RecentImages, Verdict
from misd.encoders.embedder import Embedder
from misd.errors import MisdError, naming_errors, warn
from misd.inputs.embeddings_file import EmbeddingsFile, Vectors
from misd.inputs.pictures import ImagesLike, named_pictures
from misd.metrics.selective import NEXT_TO_NOTHING, warn_if_unreachable
from misd.runtime.hardware import reuse_freed_memory
from misd.runtime.parallel import one_blas_thread, worker_count

_IMAGES_PER_BLOCK, _MOST_THREADS = 64, 4
_IMAGES_PER_VERDICT = 3000
"""A stream of twice as many images or more is judged in parts, so that memory stays flat."""
_FEWEST_DIMENSIONS = 8
"""In fewer dimensions, distinct images often have the same direction."""
_MANY_CLASSES = 2000
"""With more classes, several blocks at once would take too much memory."""


class Assessment(NamedTuple):
    """The result for one image. Its fields are the columns that `misd predict` writes."""

    path: str
    prediction: Label | None
    confidence: float | None
    """The probability that the prediction is right."""
    accept: bool
    zero_shot: Label | None
    error: str | None = None
    unfamiliar: bool = False
    candidates: tuple[Label, ...] = ()
    """The prediction set, most likely first."""
    labelled: bool = False
    """Whether `prediction` is the label that a person gave this image."""
    reason: str | None = None
    """Why it is not accepted: `low confidence`, `unfamiliar`, `drift` or `error`."""

    def as_dict(self) -> dict[str, Any]:
        """Return the fields as a dictionary, ready for JSON."""
        return self._asdict()


@dataclass(frozen=True, eq=False)
class Block:
    """The results for a run of images. For unreadable ones, there are no images or decisions."""

    columns: dict[str, Sequence[Any]]
    """A column for each field of `Assessment`, in their order."""
    images: Images | None = None
    decisions: Decisions | None = None
    """What the detector makes of every image, even of those that a person has labelled."""

    @classmethod
    def of(cls, rows: Iterable[Assessment]) -> "Block":
        return cls(dict(zip(Assessment._fields, zip(*rows, strict=True), strict=True)))

    def __len__(self) -> int:
        return len(self.columns["path"])

    def __iter__(self) -> Iterator[Assessment]:
        return map(Assessment._make, zip(*self.columns.values(), strict=True))

    @cached_property
    def labelled(self) -> Flags:
        return np.array(self.columns["labelled"], bool)

    def withholding(self, rows: Flags, reason: str) -> "Block":
        """Return the block with these rows not accepted, unless a person has labelled them."""
        accept, reasons = [*self.columns["accept"]], [*self.columns["reason"]]
        for at in np.flatnonzero(rows & ~self.labelled):
            accept[at], reasons[at] = False, reason
        return replace(self, columns=self.columns | {"accept": accept, "reason": reasons})


@dataclass
class Tally:
    images: int = 0
    labelled: int = 0
    reasons: Counter[str | None] = field(default_factory=Counter)

    def add(self, block: Block) -> None:
        self.images += len(block)
        self.labelled += int(block.labelled.sum())
        self.reasons.update(block.columns["reason"])

    @property
    def accepted(self) -> int:
        return self.reasons[None] - self.labelled

    @property
    def unreadable(self) -> int:
        return self.reasons["error"]

    @property
    def to_review(self) -> int:
        return self.images - self.reasons[None] - self.unreadable

    def __str__(self) -> str:
        by_hand = f"{self.labelled:,} labelled by hand, " if self.labelled else ""
        text = (
            f"{self.images:,} images: {by_hand}{self.accepted:,} accepted, "
            f"{self.to_review:,} to review, {self.unreadable:,} unreadable."
        )
        words = {
            "unfamiliar": "looked unlike any labelled image",
            "drift": "are withheld for drift",
        }
        causes = [f"{self.reasons[key]:,} {words[key]}" for key in words if self.reasons[key]]
        return f"{text} Of those to review, {' and '.join(causes)}." if causes else text


@dataclass(frozen=True)
class FitRequest:
    """What a fit was asked for, where the fitted detector does not show it."""

    method: str
    keep_predictions: bool
    seed: int
    class_names: list[str] | dict[str, str] | None


@dataclass(frozen=True, eq=False)
class FittedDetector:
    """All that a detector's file holds. It predicts a block at a time, in constant memory."""

    model: Model
    calibrated: CalibratedMethod
    remembered: RememberedImages
    request: FitRequest
    knows_target: bool = True
    """False if its file did not record the target, so that no evaluation can check that."""
    arguments: tuple[str, ...] = ()
    """The arguments of `misd fit` that name its sources. Only the machine that fitted it has them.
    """
    recent: RecentImages = field(default_factory=RecentImages)

    @property
    def threads(self) -> int:
        """Return the number of blocks to work on at once."""
        has_many_classes = len(self.model.identity.classes) > _MANY_CLASSES
        return 1 if has_many_classes else min(worker_count(), _MOST_THREADS)

    def at(self, target_error: float | None, review_budget: float | None) -> "FittedDetector":
        """Return the detector at another operating point. A budget also replaces class targets."""
        if target_error is None and review_budget is None:
            return self
        goal = self.calibrated.goal.with_aim(target_error, review_budget)
        return replace(self, calibrated=self.calibrated.aiming_at(goal), recent=RecentImages())

    def remembered_labels(self) -> set[tuple[bytes, str]]:
        """Return each labelled image's direction, with its label."""
        names, known = [*self.model.identity.labels, NO_CLASS_LABEL], self.remembered
        pairs = zip(known.directions, known.labels, strict=True)
        return {(direction.tobytes(), names[label]) for direction, label in pairs}

    def on_features(self, vectors: Vectors, paths: Sequence[str] | None = None) -> Iterator[Block]:
        """Yield the results for these vectors. Without `paths`, a row's path is its number."""
        images = self.model.see(*vectors)
        paths = [*map(str, range(len(images)))] if paths is None else paths
        for rows in row_blocks(len(images), images.classifier.class_count):
            yield self._block(images[rows], paths[rows])

    def on_file(self, path: Path) -> Iterator[Block]:
        """Yield the results for an embeddings file's test rows, whose paths are `FILE#ROW`."""
        reuse_freed_memory()
        file = EmbeddingsFile(path)

        def streams() -> Iterator[Iterator[Block]]:
            prefix, start, inputs = f"{path}#", 0, self.model.inputs
            for vectors in file.blocks("test", inputs.takes_logits, bool(inputs.inner_width)):
                paths = [f"{prefix}{row}" for row in range(start, start + len(vectors.features))]
                start += len(paths)
                yield self.on_features(vectors, paths)

        with naming_errors(path):
            self.model.require_same_model(file)
            yield from chain.from_iterable(map_on_cores(list, streams(), self.threads))

    def on_images(
        self, embedder: Embedder, images: ImagesLike, logits: Floats | None = None
    ) -> Iterator[Block]:
        """Embed the images, and yield the results in their order."""
        waiting, total = deque[str](), 0

        def pictures() -> Iterator[Picture]:
            for path, picture in named_pictures(images):
                waiting.append(path)
                yield on_scale(picture, self.model.identity.scales)

        stream = embedder.stream(pictures())
        while results := list(islice(stream, _IMAGES_PER_BLOCK)):
            if logits is not None and total + len(results) > len(logits):
                raise MisdError(f"there are more images than the {len(logits)} rows of logits")
            for are_errors, run in groupby(results, lambda result: isinstance(result, MisdError)):
                found = list(run)
                paths = [waiting.popleft() for _ in found]
                own = None if logits is None else logits[total : total + len(found)]
                total += len(found)
                if are_errors:
                    pairs = zip(paths, map(str, found), strict=True)
                    yield Block.of(
                        Assessment(path, None, None, False, None, why, reason="error")
                        for path, why in pairs
                    )
                    continue
                features, inner = embedder.split(np.array(found))
                with one_blas_thread():  # Idle BLAS threads would spin, and slow the next image.
                    blocks = list(self.on_features(Vectors(features, own, inner), paths))
                yield from blocks
        if logits is not None and total < len(logits):
            raise MisdError(f"there are {total} images but {len(logits)} rows of logits")

    def judged(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Hold the blocks back until their batch is judged, and withhold what no longer holds.

        It warns if the images have drifted, or if hardly any was accepted.
        """
        tally, has_warned, threshold = Tally(), False, self.calibrated.rule.threshold
        size = min(_IMAGES_PER_VERDICT, most_rows(4 * len(self.model.identity.classes)))
        for part, is_whole in _in_parts(blocks, size):
            verdicts = self._verdicts(
                part, STANDARD_ERRORS if is_whole else REPEATED_STANDARD_ERRORS
            )
            for verdict, is_news in verdicts.values():
                if verdict.warning and is_news and not has_warned:
                    warn(verdict.warning)
                    has_warned = True
            for block in part:
                if block.images and block.decisions and block.decisions.rule in verdicts:
                    verdict, decided = verdicts[block.decisions.rule][0], block.decisions
                    kept = verdict.accepts(self.calibrated, block.images, decided)
                    reason = "drift" if verdict.has_drifted else "low confidence"
                    block = block.withholding(decided.accept & ~kept, reason)
                tally.add(block)
                yield block
        accepts_none = tally.to_review and not tally.accepted
        if accepts_none and threshold.rows_needed:
            warn(threshold.explanation.replace("It accepts", "this detector accepts", 1))
        elif has_warned or threshold.value == np.inf:
            return
        elif self.calibrated.rule.held_out.is_checked or threshold.coverage >= NEXT_TO_NOTHING:
            warn_if_unreachable(tally.accepted, tally.accepted + tally.to_review, threshold.value)
        elif accepts_none:
            warn(
                "without labels, this detector is not sure enough to accept any of these images; "
                f"label about {NEW_LABELS} of them on a review page, and fit again"
            )

    def _verdicts(
        self, blocks: list[Block], standard_errors: float
    ) -> dict[DecisionRule, tuple[Verdict, bool]]:
        """Judge the images of each rule that no person has labelled, as `RecentImages` does."""
        parts = defaultdict(list)
        for block in blocks:
            if block.images and block.decisions and not block.labelled.all():
                new = ~block.labelled if block.labelled.any() else slice(None)
                parts[block.decisions.rule].append((block.images[new], block.decisions.at(new)))
        judge = self.recent.judge
        return {rule: judge(self.calibrated, own, standard_errors) for rule, own in parts.items()}

    def check_shapes(self) -> None:
        """Predict a few rows, so that arrays that do not match fail now and not in a long run."""
        features, inputs = self.remembered.directions[:2], self.model.inputs
        if not len(features):
            features = np.ones((1, inputs.width))
        logits = np.zeros((len(features), self.model.own_classes)) if inputs.takes_logits else None
        for inner in (None, np.ones((len(features), inputs.inner_width))):
            self.calibrated.apply(self.model.see(features, logits, inner))

    def _block(self, images: Images, paths: Sequence[str]) -> Block:
        decided, count = self.calibrated.apply(images, self.threads), len(images)
        classes = np.array([*self.model.identity.classes, NO_CLASS_LABEL], object)
        reasons = np.array(["low confidence", "unfamiliar", None], object)
        columns: dict[str, Any] = {
            "path": paths,
            "prediction": classes[decided.output.prediction].tolist(),
            "confidence": decided.confidence.tolist(),
            "accept": decided.accept.tolist(),
            "zero_shot": classes[images.prediction].tolist()
            if images.has_logits
            else [None] * count,
            "error": [None] * count,
            "unfamiliar": decided.unfamiliar.tolist(),
            "candidates": decided.rule.sets.ranked(decided.output, classes),
            "labelled": [False] * count,
            "reason": reasons[np.where(decided.accept, 2, decided.unfamiliar)].tolist(),
        }
        places = self.remembered.find(images.features, paths)
        can_recognise = self.model.inputs.width >= _FEWEST_DIMENSIONS
        for at in np.flatnonzero((places >= 0) & can_recognise):
            label = classes[self.remembered.labels[places[at]]]
            own = {"prediction": label, "confidence": 1.0, "accept": True, "unfamiliar": False}
            own |= {"candidates": (label,), "labelled": True, "reason": None}
            for name, value in own.items():
                columns[name][at] = value
        return Block(columns, images[:], decided)  # The slice drops what the images have cached.


def _in_parts(blocks: Iterable[Block], size: int) -> Iterator[tuple[list[Block], bool]]:
    """Yield the blocks in parts of up to twice `size`, with whether a part is all of them."""
    waiting, count, is_whole = deque[Block](), 0, True
    for block in blocks:
        waiting.append(block)
        count += len(block)
        if count >= 2 * size and len(waiting) > 1:
            part, is_whole = [], False
            while len(waiting) > 1 and count - len(waiting[0]) >= size:
                part.append(waiting.popleft())
                count -= len(part[-1])
            yield part, is_whole
    yield [*waiting], is_whole
