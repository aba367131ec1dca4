"""The runs of a method that was trained elsewhere, from its table of scores."""

from dataclasses import replace
from functools import cache

import numpy as np

from misd.arrays import Ints
from misd.benchmark.fitting import Dataset, blank_run, stopped
from misd.benchmark.protocols import draw, rules_of
from misd.benchmark.runs import Outcome, Run
from misd.benchmark.shifts import Shift
from misd.benchmark.specs import MethodSpec
from misd.classifier import Images, joined_images
from misd.embeddings import NO_CLASS
from misd.errors import MisdError, NotRun
from misd.inputs.spreadsheet import truth
from misd.kit.registry import configured
from misd.kit.score_table import ScoreTable


def stored_run(spec: MethodSpec, dataset: Dataset, seed: int, protocol: str, shots: int) -> Run:
    """Return the run that the table holds, or one that says what is wrong with it."""
    rows = draw(dataset.data, dataset.ranks[seed], protocol, shots, seed)
    run = replace(blank_run(spec.name, rows, shots), dataset=dataset.name)
    table, key = configured(spec.kind, spec.settings), run.key() | {"protocol": protocol}
    assert isinstance(table, ScoreTable)

    def on_shift(shift: Shift) -> Outcome | str:
        own = key | {"subset": shift.name}
        try:
            return _outcome(table, own, shift.images, shift.labels, shift.rows)
        except NotRun:
            return f"{table.path.name} has no rows for this shifted test set"

    try:
        images, labels, kept = rows.data.test, rows.data.test_labels, rows.test
        if rules_of(protocol).foreign and (foreign := dataset.foreign) is not None:
            images = joined_images([images, foreign], images.views or ())
            labels, kept = np.r_[labels, [NO_CLASS] * len(foreign)], np.ones(len(images), bool)
        outcome = _outcome(
            table, key | {"subset": "all"}, images[kept], labels[kept], kept.nonzero()[0]
        )
        shifted = {each.name: on_shift(each) for each in dataset.shifts if protocol == "standard"}
    except MisdError as error:
        return stopped(run, error)
    if rules_of(protocol).seen:
        outcome = replace(outcome, unseen=rows.unseen[kept])
    if rules_of(protocol).has_unknown_images:
        outcome = replace(outcome, unknown=labels[kept] == NO_CLASS)
    keeps = images.has_logits and np.array_equal(images.prediction[kept], outcome.prediction)
    return replace(
        run, outcome=outcome, shifted=shifted, keeps_predictions=keeps, test_size=len(labels)
    )


def _outcome(
    table: ScoreTable, run: dict[str, object], images: Images, labels: Ints, rows: Ints
) -> Outcome:
    """Judge the table's scores for these images, which are its `rows`, against the labels.

    The table's own column `correct` is never trusted. It only shows whether the rows line up.
    """
    lines, name = table.rows_of(run, rows), table.path.name
    if "score" not in lines or not np.isfinite(lines["score"]).all():
        raise MisdError(f"{name} has scores that are missing or infinite")
    if "prediction" not in lines:
        prediction = images.prediction
    elif lines["prediction"].isin(range(count := images.classifier.class_count)).all():
        prediction = lines["prediction"].to_numpy()
    else:
        raise MisdError(f"a prediction in {name} is not a class from 0 to {count - 1}")
    correct = (labels != NO_CLASS) & (prediction == labels)
    if "correct" in lines:
        claimed = lines["correct"].astype(str).map(cache(truth))
        if wrong := (claimed != correct).sum():
            raise MisdError(
                f"the column correct of {name} disagrees with the labels in {wrong} of {len(rows)} "
                "rows, so its rows or classes are numbered otherwise, or it lacks its predictions"
            )
    confidence = lines["confidence"].to_numpy(float) if "confidence" in lines else None
    if confidence is not None and not np.all(np.abs(confidence - 0.5) <= 0.5):
        raise MisdError(f"{name} has confidences outside 0 to 1")
    score = lines["score"].to_numpy(float)
    return Outcome(rows.astype(np.int32), score, prediction.astype(np.int32), correct, confidence)
