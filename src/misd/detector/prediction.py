"""A fitted detector at work: from features to a class, a confidence, and whether to accept it."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice, pairwise
from math import floor, nan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from misd.arrays import (
    Flags,
    Floats,
    Ints,
    log_odds,
    log_softmax,
    pick,
    row_blocks,
    sigmoid,
    softmax,
    without,
)
from misd.classifier import Images
from misd.data.embeddings_file import EmbeddingsFile
from misd.data.pictures import ImagesLike, Picture, named_pictures
from misd.detector.labels import Label, RememberedImages
from misd.detector.model import Model
from misd.detector.novelty import DriftMonitor, Familiarity, Novelty, UnknownClasses
from misd.encoders.embedder import Embedder
from misd.errors import MisdError, naming_errors, warn
from misd.method import Method, checked_scores, predictions
from misd.metrics.recalibration import Recalibration
from misd.metrics.scorecard import Scorecard
from misd.metrics.selective import Threshold, check_share, warn_if_unreachable
from misd.runtime.hardware import reuse_freed_memory
from misd.runtime.parallel import one_blas_thread, worker_count

UNFAMILIAR_CONFIDENCE = 0.1
"""An unfamiliar image keeps this share of its confidence. No certified threshold lies lower."""
_IMAGES_A_BLOCK, _MOST_THREADS = 64, 4
_MANY_CLASSES = 2000
"""Past this, several blocks at once would take too much memory."""


class Assessment(NamedTuple):
    """One image. If it could not be read, `error` says why and it has no prediction."""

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

    def as_dict(self) -> dict[str, Any]:
        return self._asdict()


@dataclass(frozen=True, eq=False)
class MethodOutput:
    """What a fitted method says of images, before any calibration or threshold."""

    prediction: Ints
    score: Floats
    confidence: Floats | None
    """The method's own, where it has one."""
    log_p: Floats
    """N x C: the method's distribution over the classes, or else the model's."""
    signs: Floats
    """Of novelty, from `Novelty.signs`. Without a novelty model they have no column."""

    @classmethod
    def of(cls, method: Method, novelty: Novelty | None, images: Images) -> "MethodOutput":
        scores = checked_scores(method, images)
        log_p = log_softmax(images.logits if scores.logits is None else scores.logits)
        signs = novelty.signs(images) if novelty else np.empty((len(images), 0))
        prediction = predictions(scores, images)
        return cls(prediction, scores.score, scores.confidence, log_p.astype(np.float32), signs)

    @classmethod
    def joined(cls, parts: Sequence["MethodOutput"]) -> "MethodOutput":
        columns: Any = zip(*(vars(part).values() for part in parts), strict=True)
        joined: list[Any] = [None if c[0] is None else np.concatenate(c) for c in columns]
        return cls(*joined)

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: Flags | Ints) -> "MethodOutput":
        return replace(self, **{k: c[rows] for k, c in vars(self).items() if c is not None})

    def as_classifier(self) -> "MethodOutput":
        """The best class of the same distribution, in place of the prediction under audit."""
        score = log_odds(self.log_p, best := self.log_p.argmax(1))
        return replace(self, prediction=best, score=score, confidence=sigmoid(score))


@dataclass(frozen=True)
class PredictionSets:
    """Conformal prediction sets (Sadinle et al., 2019): the classes that pass a probability."""

    least_log_p: float
    coverage: float
    is_conformal: bool
    """Whether the cut comes from labels, and not from the method's own probabilities."""
    audits: bool
    """Whether the prediction is the model's, and so need not be the method's likeliest class."""

    @classmethod
    def fit(
        cls, output: MethodOutput, labels: Ints, coverage: float, audits: bool
    ) -> "PredictionSets":
        """On rows that the method has not seen."""
        if (missed := floor((1 - coverage) * (len(labels) + 1) + 1e-9)) < 1:
            return cls.expected(output.log_p, np.exp(output.log_p), coverage, audits)
        is_first = labels == _first_members(output, audits)
        least = np.sort(np.where(is_first, 0, pick(output.log_p, labels)))[missed - 1]
        return cls(float(least), coverage, True, audits)

    @classmethod
    def expected(
        cls, log_p: Floats, truth: Floats, coverage: float, audits: bool
    ) -> "PredictionSets":
        """Without enough labels, from each class's chance of being the true one."""
        order = np.argsort(log_p, axis=None)
        missed = np.searchsorted(truth.ravel()[order].cumsum(), (1 - coverage) * len(log_p))
        return cls(float(log_p.ravel()[order[missed]]), coverage, False, audits)

    def members(self, output: MethodOutput) -> Flags:
        """N x C. A set is never empty."""
        inside = output.log_p >= self.least_log_p
        inside[np.arange(len(output)), _first_members(output, self.audits)] = True
        return inside

    def ranked(self, output: MethodOutput, classes: np.ndarray) -> list[tuple[Label, ...]]:
        rows, columns = np.nonzero(inside := self.members(output))
        is_later = columns != _first_members(output, self.audits)[rows]
        order = np.lexsort((-output.log_p[rows, columns], is_later, rows))
        names, ends = tuple(classes[columns[order]].tolist()), inside.sum(1).cumsum().tolist()
        return [names[start:end] for start, end in pairwise([0, *ends])]


def _first_members(output: MethodOutput, audits: bool) -> Ints:
    return output.log_p.argmax(1) if audits else output.prediction


@dataclass(frozen=True)
class Goal:
    target_error: float = 0.05
    review_budget: float | None = None
    """Where given, it is used in place of the target."""
    delta: float = 0.1
    unknown_share: float = 0.0
    """Of the stream, from classes that the detector does not know."""
    coverage: float = 0.95
    """Of the prediction sets."""
    guarantee_cost: float = 0.1
    """After a review, the part of the accepted images that may be given up for a guarantee."""

    @classmethod
    def checked(
        cls,
        target_error: float | None,
        review_budget: float | None,
        delta: float,
        unknown_share: float,
        coverage: float,
        guarantee_cost: float,
    ) -> "Goal":
        if target_error is not None and review_budget is not None:
            raise MisdError("give a target error rate or a review budget, not both")
        target = cls.target_error if target_error is None else target_error
        check_share("the target error rate", target)
        check_share("the review budget", review_budget or 0, closed=True)
        check_share("delta", delta)
        check_share("the coverage", coverage)
        check_share("the guarantee's cost", guarantee_cost, closed=True)
        if unknown_share:
            check_share("the unknown share", unknown_share)
        return cls(target, review_budget, delta, unknown_share, coverage, guarantee_cost)


@dataclass(frozen=True)
class Summary:
    """What the fit was given and found. NaN where there were too few labels to tell."""

    labelled: int
    unlabelled: int
    cross_validated: int = 0
    accuracy: float = nan
    auroc: float = nan
    zero_shot_accuracy: float = nan
    """Of the model's own answers, or of the network that gave the logits."""
    zero_shot_auroc: float = nan
    shots_accuracy: float = nan
    keeps_predictions: bool = True
    independent_share: float = 1.0
    """Groups over rows, among the cross-validated."""
    no_class: int = 0
    chosen: int = 0
    audit: int = 0
    overridden: int = 0
    near_copies: int = 0
    suspects: int = 0
    audit_needed: int | None = None
    """About how many more audit rows a guarantee would take, if any number would do."""
    expected_accuracy: float = nan
    """Without labels: if the classes are about equally frequent."""
    hopeful_accuracy: float = nan
    """Without labels: if they are as uneven as the predictions."""


@dataclass(frozen=True, eq=False)
class Decisions:
    output: MethodOutput
    confidence: Floats
    unfamiliar: Flags
    accept: Flags


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """A method, its calibration and its thresholds. Format version 1 has none after `summary`."""

    name: str
    method: Method
    recalibration: Recalibration | None
    threshold: Threshold
    """On the confidence."""
    summary: Summary
    goal: Goal | None = None
    novelty: Novelty | None = None
    familiarity: Familiarity | None = None
    unknown_classes: UnknownClasses | None = None
    sets: PredictionSets | None = None
    scorecard: Scorecard | None = None

    def apply(self, images: Images) -> Decisions:
        return self.decide(MethodOutput.of(self.method, self.novelty, images))

    def decide(self, output: MethodOutput) -> Decisions:
        confidence = self.recalibration(output.score) if self.recalibration else output.confidence
        if confidence is None:
            raise MisdError(
                "this method gives no probability; it needs two labelled images a class"
            )
        if self.unknown_classes:
            confidence = confidence * self.unknown_classes.chance_known(output.score, output.signs)
        unfamiliar = np.zeros(len(output), bool)
        if self.familiarity:
            unfamiliar = self.familiarity.unfamiliar(output.signs, output.prediction, confidence)
            confidence = np.where(unfamiliar, UNFAMILIAR_CONFIDENCE * confidence, confidence)
        accept = (confidence >= self.threshold.value) & ~unfamiliar
        return Decisions(output, confidence, unfamiliar, accept)

    def score(self, decided: Decisions, labels: Ints, basis: str, worth: float) -> Scorecard:
        output = decided.output
        members = self.sets.members(output) if self.sets else np.zeros(output.log_p.shape, bool)
        answers = (output.prediction, decided.confidence, decided.accept, decided.unfamiliar)
        return Scorecard.of(basis, labels, *answers, members, worth)

    def probabilities(self, decided: Decisions) -> Floats:
        """N x C. The prediction gets its confidence, and the others share the rest as in `log_p`.

        The detector's own prediction stays the likeliest class, so the others even out if need be.
        """
        output, audits = (
            decided.output,
            self.sets.audits if self.sets else self.summary.keeps_predictions,
        )
        others, count = softmax(without(output.log_p, output.prediction)), output.log_p.shape[1]
        own = decided.confidence if audits else np.maximum(decided.confidence, (1 + 1e-6) / count)
        p, even = others * (1 - own)[:, None], (1 - own) / (count - 1)
        if not audits:
            room, lead = (1 - 1e-9) * own - even, np.maximum(p.max(1) - even, 1e-300)
            p = even[:, None] + (np.minimum(room, lead) / lead)[:, None] * (p - even[:, None])
        p[np.arange(len(p)), output.prediction] = own
        return p.clip(0, 1)


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of a stream, and what lies behind them. Unreadable images have their rows alone."""

    columns: Sequence[Sequence[Any]]
    """One for each field of `Assessment`."""
    features: Floats | None = None
    decisions: Decisions | None = None

    def __len__(self) -> int:
        return len(self.columns[0])

    def __iter__(self) -> Iterator[Assessment]:
        return map(Assessment._make, zip(*self.columns, strict=True))


@dataclass
class Tally:
    images: int = 0
    unreadable: int = 0
    accepted: int = 0
    unfamiliar: int = 0

    def add(self, block: Block) -> None:
        self.images += len(block)
        if block.decisions is None:
            self.unreadable += len(block)
        else:
            self.accepted += int(block.decisions.accept.sum())
            self.unfamiliar += int(block.decisions.unfamiliar.sum())

    def __str__(self) -> str:
        left = self.images - self.accepted - self.unreadable
        counts = f"{self.accepted:,} accepted, {left:,} to review, {self.unreadable:,} unreadable"
        more = (
            f" Of those to review, {self.unfamiliar:,} are unfamiliar." if self.unfamiliar else ""
        )
        return f"{self.images:,} images: {counts}.{more}"


@dataclass(frozen=True, eq=False)
class FittedDetector:
    """It works a block at a time, so that memory does not grow with the stream."""

    model: Model
    rule: DecisionRule
    remembered: RememberedImages | None = None

    def on_features(
        self, features: Any, logits: Any = None, paths: Sequence[str] | None = None
    ) -> Iterator[Block]:
        """Without `paths`, a row's is its number."""
        images = self.model.see(features, logits)
        paths = [*map(str, range(len(images)))] if paths is None else paths
        for rows in row_blocks(len(images), images.classifier.class_count):
            yield self._block(images[rows], paths[rows])

    def on_file(self, path: Path) -> Iterator[Block]:
        """Of an embeddings file's test rows, whose paths are `FILE#ROW`."""
        reuse_freed_memory()
        file, many_classes = EmbeddingsFile(path), len(self.model.identity.classes) > _MANY_CLASSES
        threads = 1 if many_classes else min(worker_count(), _MOST_THREADS)

        def streams() -> Iterator[Iterator[Block]]:
            prefix, start = f"{path}#", 0
            for features, logits in file.blocks("test", self.model.inputs.takes_logits):
                paths = [f"{prefix}{row}" for row in range(start, start + len(features))]
                start += len(features)
                yield self.on_features(features, logits, paths)

        with naming_errors(path), ThreadPoolExecutor(threads) as pool:
            self.model.require_same_model(file)
            if threads == 1:
                yield from chain.from_iterable(streams())
                return
            # A block for each core is faster than all cores on each product. The caller writes
            # one block while the next ones are computed.
            running = deque[Future[list[Block]]]()
            with one_blas_thread():
                for stream in streams():
                    running.append(pool.submit(list, stream))
                    if len(running) > 2 * threads:
                        yield from running.popleft().result()
                for future in running:
                    yield from future.result()

    def on_images(
        self, embedder: Embedder, images: ImagesLike, logits: Floats | None = None
    ) -> Iterator[Block]:
        waiting, total = deque[str](), 0

        def pictures() -> Iterator[Picture]:
            for path, picture in named_pictures(images):
                waiting.append(path)
                yield picture

        stream = embedder.stream(pictures())
        while results := list(islice(stream, _IMAGES_A_BLOCK)):
            if logits is not None and total + len(results) > len(logits):
                raise MisdError(f"there are more images than the {len(logits)} rows of logits")
            for are_errors, run in groupby(results, lambda result: isinstance(result, MisdError)):
                found = list(run)
                paths = [waiting.popleft() for _ in found]
                own = None if logits is None else logits[total : total + len(found)]
                total += len(found)
                if are_errors:
                    pairs = zip(paths, map(str, found), strict=True)
                    rows = [Assessment(path, None, None, False, None, why) for path, why in pairs]
                    yield Block([*zip(*rows, strict=True)])
                    continue
                with one_blas_thread():  # the others would spin, and slow the next image
                    blocks = list(self.on_features(np.array(found), own, paths))
                yield from blocks
        if logits is not None and total < len(logits):
            raise MisdError(f"there are {total} images but {len(logits)} rows of logits")

    def watched(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Warns at the end if the stream has drifted, or next to nothing was accepted."""
        tally, monitor = Tally(), self.rule.familiarity and DriftMonitor(self.rule.familiarity)
        for block in blocks:
            tally.add(block)
            if monitor and block.decisions:
                monitor.add(block.decisions.output.signs, block.decisions.output.prediction)
            yield block
        if monitor and (alarm := monitor.alarm()):
            warn(alarm)
        warn_if_unreachable(
            tally.accepted, tally.images - tally.unreadable, self.rule.threshold.value
        )

    def try_out(self) -> None:
        """Shapes that do not fit show now, and not in the middle of a run."""
        features = self.remembered.directions[:2] if self.remembered else np.empty(0)
        if not len(features):
            features = np.ones((1, self.model.inputs.width))
        logits = np.zeros((len(features), self.model.own_classes))
        self.rule.apply(
            self.model.see(features, logits if self.model.inputs.takes_logits else None)
        )

    def _block(self, images: Images, paths: Sequence[str]) -> Block:
        decided, classes = self.rule.apply(images), np.array(self.model.identity.classes, object)
        nothing, sets = [None] * len(images), self.rule.sets
        columns = (
            paths,
            classes[decided.output.prediction].tolist(),
            decided.confidence.tolist(),
            decided.accept.tolist(),
            classes[images.prediction].tolist() if images.has_logits else nothing,
            nothing,
            decided.unfamiliar.tolist(),
            sets.ranked(decided.output, classes) if sets else [()] * len(images),
        )
        return Block(columns, images.features, decided)
