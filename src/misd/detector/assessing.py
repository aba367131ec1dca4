"""A fitted detector's rows for new images or embeddings, as they are computed."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from misd.arrays import Floats, row_blocks
from misd.classifier import Images
from misd.data.pictures import ImagesLike, Picture, named_pictures
from misd.detector.assessment import Assessment as Assessment
from misd.detector.candidates import class_probabilities
from misd.detector.deciding import Decision
from misd.detector.drift import Watch
from misd.detector.fitted import Fitted
from misd.encoders.embedder import Embedder
from misd.errors import MisdError, warn
from misd.metrics.selective import warn_if_unreachable

ROWS_A_BLOCK = 64
_LIMITING_BLAS, _thread_pools = threading.Lock(), cache(ThreadpoolController)


class Seen(NamedTuple):
    """A row, with what lies behind it. An unreadable image has nothing more."""

    row: Assessment
    vector: Floats | None = None
    novelty: float | None = None
    block: Decision | None = None
    place: int = 0


def assess_images(
    fitted: Fitted, embedder: Embedder, images: ImagesLike, logits: Any = None
) -> Iterator[Seen]:
    names, total = deque[str](), 0

    def pictures() -> Iterator[Picture]:
        for name, picture in named_pictures(images):
            names.append(name)
            yield picture

    vectors = embedder.stream(pictures())
    while block := list(islice(vectors, ROWS_A_BLOCK)):
        paths = [names.popleft() for _ in block]
        good = {at: v for at, v in enumerate(block) if not isinstance(v, MisdError)}
        total += len(block)
        if logits is not None and total > len(logits):
            raise MisdError(f"there are more images than the {len(logits)} rows of logits")
        own = None if logits is None else logits[total - len(block) :][list(good)]
        good_paths = (paths[at] for at in good)
        with _one_blas_thread():
            found = [*_seen(fitted, good_paths, np.stack([*good.values()]), own)] if good else []
        for at, path in enumerate(paths):
            if at in good:
                yield found.pop(0)
            else:
                yield Seen(Assessment(path, None, None, False, None, str(block[at])))
    if logits is not None and total < len(logits):
        raise MisdError(f"there are {total} images but {len(logits)} rows of logits")


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """NumPy's threads spin after a product, and would take the cores from the next image."""
    with _LIMITING_BLAS, _thread_pools().limit(limits=1, user_api="blas"):
        yield


def assess_blocks(
    fitted: Fitted, blocks: Iterable[tuple[Any, Any]], prefix: str = ""
) -> Iterator[Seen]:
    """Each block is features, and logits or None."""
    names = (f"{prefix}{number}" for number in count())
    for features, logits in blocks:
        yield from _seen(fitted, names, features, logits)


def _seen(fitted: Fitted, names: Iterator[str], features: Any, logits: Any) -> Iterator[Seen]:
    images = fitted.see(features, logits)
    for rows in row_blocks(len(images), images.classifier.class_count):
        yield from _judged(fitted, names, images[rows])


def _judged(fitted: Fitted, names: Iterator[str], images: Images) -> Iterator[Seen]:
    classes, policy = fitted.subject.classes, fitted.policy
    decision, none = policy.judge(images), [None] * len(images)
    opinion = decision.opinion
    columns = zip(
        opinion.prediction.tolist(),
        decision.confidence.tolist(),
        decision.accept.tolist(),
        [classes[c] for c in images.prediction] if images.has_logits else none,
        decision.unfamiliar.tolist(),
        policy.candidates.ranked(opinion) if policy.candidates else [[]] * len(images),
        policy.familiarity.novelty(opinion).tolist() if policy.familiarity else none,
        strict=True,
    )
    for place, (best, p, accept, own, unfamiliar, members, novelty) in enumerate(columns):
        candidates = [classes[c] for c in members]
        row = Assessment(next(names), classes[best], p, accept, own, None, unfamiliar, candidates)
        yield Seen(row, images.features[place], novelty, decision, place)


def probabilities(fitted: Fitted, stream: Iterable[Seen]) -> Floats:
    """N x C, with NaN for an unreadable image."""
    classes, candidates = len(fitted.subject.classes), fitted.policy.candidates
    audits = candidates.audits if candidates else fitted.policy.summary.keeps_predictions
    rows = []
    block: Floats = np.empty((0, classes))
    for seen in stream:
        if seen.block and not seen.place:
            block = class_probabilities(seen.block.opinion, seen.block.confidence, audits)
        rows.append(block[seen.place] if seen.block else np.full(classes, np.nan))
    return np.array(rows).reshape(-1, classes)


def watched(fitted: Fitted, stream: Iterable[Seen]) -> Iterator[Seen]:
    """Warns at the end if the stream has drifted, or next to nothing was accepted."""
    accepted = total = 0
    watch = Watch(fitted.policy.familiarity) if fitted.policy.familiarity else None
    for seen in stream:
        accepted, total = accepted + seen.row.accept, total + (seen.row.error is None)
        if watch and seen.novelty is not None:
            watch.add(seen.novelty)
        yield seen
    if watch and (alarm := watch.alarm()):
        warn(alarm)
    warn_if_unreachable(accepted, total, fitted.policy.threshold.value)
