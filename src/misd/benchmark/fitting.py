"""Fit one method under each protocol and shot count, and score the test images with it."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from misd.arrays import Ints, logsumexp, pick
from misd.benchmark.protocols import Draw, draw, rules_of
from misd.benchmark.runs import Outcome, Run
from misd.classifier import Images
from misd.embeddings import Embeddings
from misd.errors import MisdWarning, one_line, warn
from misd.kit.registry import make_method
from misd.method import NotApplicable, Scores, checked_scores, predictions

_LOGITS_A_BLOCK = 4_000_000


@dataclass(frozen=True)
class Entrant:
    """A method under the name that results give it."""

    name: str
    use: str
    settings: dict[str, Any] = field(default_factory=dict)


def fit_seed(
    entrant: Entrant,
    embeddings: Embeddings,
    ranks: Ints,
    seed: int,
    schedule: Sequence[tuple[str, int]],
) -> list[Run]:
    """One run for each (protocol, shots). Runs that would hand a fit the same rows share it."""
    sees = make_method(entrant.use, entrant.settings).sees
    fitted: dict[object, Run] = {}
    runs = []
    for protocol, shots in schedule:
        rows = draw(embeddings, ranks, protocol, shots, seed)
        inputs = (rows.known_protocol, *(flags.tobytes() for flags in rows.rows_for(sees)))
        run = blank_run(entrant.name, rows, shots)
        if inputs not in fitted:
            fitted[inputs] = _fit(entrant, rows, run)
        run = replace(fitted[inputs], shots=shots, protocol=protocol)
        if run.outcome is not None:
            outcome = run.outcome if rows.test.all() else run.outcome[rows.test]
            if rules_of(protocol).seen:
                outcome = replace(outcome, unseen=~rows.seen[embeddings.test_labels])
            run = replace(run, outcome=outcome)
        runs.append(replace(run, fewest_shots=rows.fewest_shots))
    return runs


def blank_run(name: str, rows: Draw, shots: int) -> Run:
    data = rows.embeddings
    size = len(data.test_labels)
    run = Run(data.dataset, data.backbone, name, shots, rows.seed, rows.protocol, size)
    return replace(run, fewest_shots=rows.fewest_shots)


def _fit(entrant: Entrant, rows: Draw, run: Run) -> Run:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", MisdWarning)
        try:
            rows = replace(rows, embeddings=rules_of(rows.protocol).change(rows.embeddings))
            method = make_method(entrant.use, entrant.settings)
            task = rows.task(method.sees)
            start = time.perf_counter()
            method.fit(task)
            seconds = time.perf_counter() - start
            outcome = judge(lambda images: checked_scores(method, images), rows.embeddings)
            parameters = None if (count := method.parameter_count()) is None else int(count)
        except NotApplicable as reason:
            return replace(run, status="not run", notes=str(reason))
        except Exception as error:  # one method's fault must not cost the other fits
            return replace(run, status="failed", notes=f"{type(error).__name__}: {one_line(error)}")
    notes = "; ".join(sorted({str(w.message) for w in caught if w.category is MisdWarning}))
    own = np.concatenate([images.prediction for _, images in _blocks(rows.embeddings)])
    run = replace(run, keeps_predictions=np.array_equal(own, outcome.prediction))
    return replace(run, outcome=outcome, notes=notes, parameters=parameters, fit_seconds=seconds)


def _blocks(embeddings: Embeddings) -> Iterator[tuple[Ints, Images]]:
    rows = np.arange(len(embeddings.test_labels), dtype=np.int32)
    step = max(1, _LOGITS_A_BLOCK // embeddings.classifier.class_count)
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        yield rows[block], embeddings.test if step >= len(rows) else embeddings.test[block]


def judge(score: Callable[[Images], Scores], embeddings: Embeddings) -> Outcome:
    """Score the test images, and only then hold the answers against the labels."""
    parts = []
    for rows, images in _blocks(embeddings):
        scores, labels = score(images), embeddings.test_labels[rows]
        prediction = predictions(scores, images).astype(np.int32)
        nll = None
        if scores.logits is not None:
            nll = (logsumexp(scores.logits) - pick(scores.logits, labels)).astype(np.float32)
        correct = prediction == labels
        part = Outcome(rows, scores.score, prediction, correct, scores.confidence, nll, scores.tau)
        parts.append(part.arrays())
    return Outcome(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def announce(runs: Sequence[Run]) -> None:
    """Warn once of each distinct failure or caveat."""
    for message in dict.fromkeys(
        f"{run.method} on {run.dataset}{' failed' * (run.status == 'failed')}: {run.notes}"
        for run in runs
        if run.notes and run.status != "not run"
    ):
        warn(message)
