"""`misd fit` and `misd predict`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from misd.cli import options
from misd.errors import MisdError
from misd.runtime.messages import say

if TYPE_CHECKING:
    from misd.detection.detector import Assessment, Detector

_UNREADABLE_NAMED = 10


def fit(
    source: options.Source,
    out: Annotated[Path, Option(help="The detector's file.")],
    classes: options.Classes = None,
    prompt: options.Prompt = None,
    keep_predictions: Annotated[
        bool, Option("--keep-predictions", help="Audit the model's own answers.")
    ] = False,
    target_error: Annotated[
        str | None, Option(metavar="SHARE", help="Errors among the accepted. Default: 5%.")
    ] = None,
    review_budget: Annotated[
        str | None, Option(metavar="SHARE", help="The share to review, in place of a target.")
    ] = None,
    calibration: Annotated[
        str | None,
        Option(metavar="SOURCE", help="More labelled images, like those to come, to certify on."),
    ] = None,
    method: Annotated[
        str, Option(metavar="NAME", help="Default: second-opinion, or label-free without labels.")
    ] = "auto",
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    precision: options.Precision = "auto",
    seed: Annotated[int, Option(min=0, max=2**31)] = 0,
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = None,
) -> None:
    """Fit a detector on your images, labelled or not."""
    from misd.detection.detector import Detector
    from misd.detection.explanation import explain
    from misd.inputs.names import PLAIN_TEMPLATE

    options.check_output(out, source, calibration, classes, weights)
    options.choose_workers(jobs, scheduler)
    detector = Detector(
        backbone,
        options.class_names(classes),
        PLAIN_TEMPLATE if prompt is None else prompt,
        method,
        keep_predictions,
        options.share("--target-error", target_error),
        options.share("--review-budget", review_budget),
        weights=weights,
        precision=options.precision_name(precision),
        seed=seed,
    )
    if not options.is_embeddings(source):
        detector.fit(source, calibration=calibration)
    elif calibration:
        raise MisdError("--calibration takes images, and goes with images to fit on")
    else:
        detector.fit_embeddings(source)
        subject = detector.fitted.subject
        subject.refuse_other("model", backbone, subject.backbone)
    detector.save(out)
    print(f"{explain(detector.fitted)}\n\nSaved {out}.")


def predict(
    detector: Annotated[Path, Argument(help="A file from misd fit.")],
    images: Annotated[list[Path], Argument(help="Image files, folders or embeddings files.")],
    out: Annotated[list[Path], Option(help="A .csv, .jsonl or .html file. Repeat it for several.")],
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    classes: options.Classes = None,
    prompt: options.Prompt = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="Only for a method that is not installed.")
    ] = None,
    precision: options.Precision = "auto",
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = None,
) -> None:
    """Predict a class for each image, and flag the doubtful ones for review.

    The model, prompt and classes are the detector's. Name one here to have it checked.
    """
    from misd.detection.detector import Detector
    from misd.detection.outputs import output
    from misd.inputs.image_files import find_images
    from misd.runtime.progress import progress

    if missing := [path for path in images if not path.exists()]:
        raise MisdError(f"{missing[0]}: no such file or folder")
    for path in out:
        options.check_output(path, detector, classes, *images)
    options.choose_workers(jobs, scheduler)
    loaded = Detector.load(
        detector,
        backbone=backbone,
        template=prompt,
        class_names=options.class_names(classes),
        weights=weights,
        precision=options.precision_name(precision),
        method=method,
    )
    feature_files = [path for path in images if options.is_embeddings(path)]
    files = list(dict.fromkeys(find_images(*(p for p in images if p not in feature_files))))
    if not files and not feature_files:
        raise MisdError(f"{images[0]} holds no images")
    tally: Counter[str] = Counter()
    with ExitStack() as stack:
        writers = [stack.enter_context(output(path)) for path in out]
        total = None if feature_files else len(files)
        bar = stack.enter_context(progress(total, "predicting", "images"))
        for row in _assessments(loaded, files, feature_files):
            tally["unreadable" if row.error else "accepted" if row.accept else "to review"] += 1
            if row.error and tally["unreadable"] <= _UNREADABLE_NAMED:
                say(f"warning: {row.path}: {row.error}")
            for write in writers:
                write(row)
            bar.update()
        if tally.total() == tally["unreadable"]:
            raise MisdError(f"none of the {tally.total()} images could be read")
    counts = ", ".join(
        f"{tally[kind]:,} {kind}" for kind in ("accepted", "to review", "unreadable")
    )
    print(f"{tally.total():,} images: {counts}. Wrote {', '.join(map(str, out))}.")


def _assessments(
    detector: "Detector", files: list[Path], feature_files: list[Path]
) -> Iterator["Assessment"]:
    from misd.detection.feature_file import assess_file

    for path in feature_files:
        yield from assess_file(detector, path)
    if files:
        yield from detector.assess(files)
