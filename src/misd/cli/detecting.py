"""`misd fit`, `predict`, `evaluate` and `pick`."""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from misd.cli import options
from misd.errors import MisdError
from misd.runtime.messages import progress, say

if TYPE_CHECKING:
    from misd.detector.prediction import Block, FittedDetector

TARGET_MISSED = 3
"""The exit status of `evaluate`. 1 and 2 mean that it could not run."""
_UNREADABLE_NAMED = 10
_PICKS_A_CLASS, _FEWEST_PICKS, _MOST_PICKS, _ROWS_A_BLOCK = 8, 50, 1000, 1024
_DetectorFile = Annotated[Path, Argument(help="A file from misd fit.")]
_Method = Annotated[
    str | None, Option(metavar="NAME", help="Only for a method that is not installed.")
]
_OtherTarget = Annotated[
    str | None, Option(metavar="SHARE", help="Errors among the accepted, in place of the fit's.")
]
_ReviewBudget = Annotated[
    str | None, Option(metavar="SHARE", help="The share to review, in place of a target.")
]
_PageSize = Annotated[int, Option(min=1, max=10_000, help="The most images on a review page.")]


def fit(
    source: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="Class folders, tables of path and label, hub datasets or embeddings files. "
            "A later label overrides an earlier one.",
        ),
    ],
    out: Annotated[Path, Option(help="The detector's file.")],
    classes: options.Classes = None,
    prompt: options.Prompt = None,
    keep_predictions: Annotated[
        bool, Option("--keep-predictions", help="Audit the model's own answers.")
    ] = False,
    target_error: Annotated[
        str | None, Option(metavar="SHARE", help="Errors among the accepted. Default: 5%.")
    ] = None,
    class_target: Annotated[
        list[str] | None,
        Option(
            metavar="CLASS=SHARE",
            help="A target for the predictions of one class, as in cat=1%. May be repeated.",
        ),
    ] = None,
    review_budget: _ReviewBudget = None,
    calibration: Annotated[
        str | None,
        Option(
            metavar="SOURCE",
            help="A labelled random sample of the images to come, for a guarantee.",
        ),
    ] = None,
    unknown_share: Annotated[
        str | None, Option(metavar="SHARE", help="Of the images to come, those of other classes.")
    ] = None,
    coverage: Annotated[
        str, Option(metavar="SHARE", help="How often the candidates hold the true class.")
    ] = "95%",
    guarantee_cost: Annotated[
        str,
        Option(
            metavar="SHARE",
            help="After a review, the part of the accepted images to give up for a guarantee.",
        ),
    ] = "10%",
    suspects: Annotated[
        list[Path] | None,
        Option(help="Rank the labels, most suspect first, in a .csv, .jsonl or .html file."),
    ] = None,
    operating_points: Annotated[
        list[Path] | None,
        Option(
            help="Errors against the share reviewed: a table (.csv, .jsonl) or a plot (.png, .pdf)."
        ),
    ] = None,
    details: Annotated[
        bool, Option("--details", help="Also print intervals, errors by class and other targets.")
    ] = False,
    page_size: _PageSize = 500,
    method: Annotated[
        str, Option(metavar="NAME", help="auto is second-opinion, or label-free without labels.")
    ] = "auto",
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    precision: options.Precision = "auto",
    label_column: options.LabelColumn = None,
    seed: Annotated[int, Option(min=0, max=2**31)] = 0,
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = None,
) -> None:
    """Fit a detector on your images, labelled or not."""
    from misd.cli.outputs import (
        POINT_KINDS,
        ROW_KINDS,
        kind_of,
        write_operating_points,
        write_suspects,
    )
    from misd.data.classes import PLAIN_TEMPLATE
    from misd.data.sources import read_split
    from misd.detector import storage
    from misd.detector.fitting import FitSettings, fit_detector
    from misd.detector.model import LazyEmbedder, require_same
    from misd.detector.summary import describe_changes, describe_details, describe_fit
    from misd.detector.thresholds import Goal
    from misd.encoders.weights import anchored

    options.check_output(out, *source, calibration, classes, weights, backbone, embeddings=False)
    suspects, operating_points, taken = (
        suspects or [],
        operating_points or [],
        {out.resolve(): "--out"},
    )
    for flag, paths, kinds in (
        ("--suspects", suspects, ROW_KINDS),
        ("--operating-points", operating_points, POINT_KINDS),
    ):
        for path in paths:
            options.check_output(path, *source, calibration, classes, flag=flag)
            kind_of(path, kinds)
            if (other := taken.setdefault(path.resolve(), flag)) != flag:
                raise MisdError(f"{flag} {path} is also the {other}; choose another name")
    options.choose_workers(jobs, scheduler)
    goal = Goal(
        unknown_share=options.share("--unknown-share", unknown_share) or 0,
        coverage=options.share("--coverage", coverage) or 0,
        guarantee_cost=options.share("--guarantee-cost", guarantee_cost) or 0,
    ).with_aim(*_aim(target_error, review_budget))
    names, template = options.class_names(classes), PLAIN_TEMPLATE if prompt is None else prompt
    settings = FitSettings(
        goal, names, template, method, keep_predictions, seed, _class_targets(class_target or [])
    )
    tables = [read_split(each, "train", label_column) for each in source]
    held_out = [] if calibration is None else [read_split(calibration, "train", label_column)]
    embedder = LazyEmbedder(backbone, weights, options.precision_name(precision))
    fitted, report = fit_detector(tables, held_out, embedder, settings)
    if backbone and any(map(options.is_embeddings, source)):
        require_same("model", anchored(backbone), fitted.model.identity.backbone)
    said = [describe_fit(fitted, report.merged.overridden)]
    with suppress(MisdError):  # what lies there may be nothing, or no detector
        said.append(describe_changes(storage.load(out), fitted))
    storage.save(fitted, out)
    for path in suspects:
        write_suspects(path, fitted, report, page_size)
    for path in operating_points:
        write_operating_points(path, fitted)
    saved = f"Saved {', '.join(map(str, [out, *suspects, *operating_points]))}."
    if details:
        said += ["", describe_details(fitted, report.merged.overridden), ""]
    print(*said, saved if details else f"{saved} For more figures, add --details.", sep="\n")


def _aim(target_error: str | None, review_budget: str | None) -> tuple[float | None, float | None]:
    return options.share("--target-error", target_error), options.share(
        "--review-budget", review_budget
    )


def _class_targets(given: list[str]) -> dict[str, float]:
    targets = {}
    for text in given:
        name, _, share = text.rpartition("=")
        if not name.strip():
            raise MisdError(f"--class-target is {text!r}; give a class and a share, such as cat=1%")
        targets[name.strip()] = options.share("--class-target", share) or 0
    return targets


def predict(
    detector: _DetectorFile,
    images: Annotated[list[Path], Argument(help="Image files, folders or embeddings files.")],
    out: Annotated[
        list[Path],
        Option(help="A .csv, a .jsonl, or an .html page to review. Repeat it for several."),
    ],
    target_error: _OtherTarget = None,
    review_budget: _ReviewBudget = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    classes: options.Classes = None,
    prompt: options.Prompt = None,
    method: _Method = None,
    page_size: _PageSize = 500,
    precision: options.Precision = "auto",
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = None,
) -> None:
    """Predict a class for each image, and flag the doubtful ones for review.

    The model, prompt and classes are the detector's. Name one here to have it checked.
    """
    from misd.cli.outputs import write_predictions
    from misd.data.folders import find_images
    from misd.detector import storage
    from misd.detector.model import LazyEmbedder

    if missing := [path for path in images if not path.exists()]:
        raise MisdError(f"{missing[0]}: no such file or folder")
    for path in out:
        options.check_output(path, detector, classes, *images)
    options.choose_workers(jobs, scheduler)
    fitted = storage.load(
        detector,
        method=method,
        backbone=backbone,
        template=prompt,
        class_names=options.class_names(classes),
        weights=weights,
    ).at(*_aim(target_error, review_budget))
    if target_error or review_budget:
        from misd.detector.summary import describe_operating_point

        print(describe_operating_point(fitted))
    embedded = [path for path in images if options.is_embeddings(path)]
    files = list(dict.fromkeys(find_images(*(path for path in images if path not in embedded))))
    if not files and not embedded:
        raise MisdError(f"{images[0]} holds no images")
    streams = [fitted.on_file(path) for path in embedded]
    if files:
        embedder = LazyEmbedder(backbone, weights, options.precision_name(precision))
        streams.append(fitted.on_images(fitted.model.encoder(embedder), files))
    blocks = _announced(fitted, chain(*streams), None if embedded else len(files))
    tally = write_predictions(out, fitted, blocks, page_size)
    print(f"{tally} Wrote {', '.join(map(str, out))}.")


def _announced(
    fitted: "FittedDetector", blocks: Iterator["Block"], total: int | None
) -> Iterator["Block"]:
    """Show the progress, name the first unreadable images, and say which threshold applies."""
    unreadable, without_inner = 0, 0
    with progress(total, "predicting", "images") as bar:
        for block in fitted.watched(blocks):
            for row in block if block.decisions is None else ():
                if (unreadable := unreadable + 1) <= _UNREADABLE_NAMED:
                    say(f"warning: {row.path}: {row.error}")
            yield block
            bar.update(len(block))
            if block.decisions and block.decisions.rule is fitted.rule.without_inner:
                without_inner += len(block)
    if without_inner:
        print(
            f"{without_inner:,} embeddings lack the view inner, and were judged by the threshold "
            "for those. Embed the images again, and more are likely to be accepted."
        )


def evaluate(
    detector: _DetectorFile,
    source: options.Source,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    target_error: _OtherTarget = None,
    review_budget: _ReviewBudget = None,
    label_column: options.LabelColumn = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    method: _Method = None,
    precision: options.Precision = "auto",
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = None,
) -> None:
    """Check a detector on newly labelled images.

    Of a source with splits it takes the test rows, and of a review's table the audit rows.
    It exits with status 3 if the images show that a target is missed.
    """
    from misd.data.sources import read_split
    from misd.detector import evaluation, storage
    from misd.detector.model import LazyEmbedder
    from misd.detector.summary import describe_evaluation

    options.choose_workers(jobs, scheduler)
    fitted = storage.load(detector, method=method, backbone=backbone, weights=weights)
    fitted = fitted.at(*_aim(target_error, review_budget))
    embedder = LazyEmbedder(backbone, weights, options.precision_name(precision))
    found = evaluation.evaluate(fitted, read_split(source, "test", label_column), embedder)
    print(json.dumps(found.as_json(), indent=2) if as_json else describe_evaluation(found))
    if found.verdict == "missed":
        raise Exit(TARGET_MISSED)


def pick(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A folder of images, or an embeddings file.")
    ],
    out: Annotated[Path, Option(help="The .html page to label them in.")],
    classes: options.Classes = None,
    count: Annotated[
        int | None, Option(min=1, max=10_000, help="Default: 8 a class, and at least 50.")
    ] = None,
    prompt: options.Prompt = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    precision: options.Precision = "auto",
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = None,
) -> None:
    """Pick the first images worth labelling, from class names alone."""
    from misd.cli.outputs import write_predictions
    from misd.data.classes import PLAIN_TEMPLATE
    from misd.data.sources import read_split
    from misd.detector.fitting import FitSettings, fit_detector
    from misd.detector.model import LazyEmbedder
    from misd.detector.thresholds import Goal

    if out.suffix.lower() != ".html":
        raise MisdError(f"{out} must end in .html, since it is a page to label in")
    options.check_output(out, source, classes, weights, backbone)
    options.choose_workers(jobs, scheduler)
    names, template = options.class_names(classes), PLAIN_TEMPLATE if prompt is None else prompt
    settings = FitSettings(Goal(), names, template, "label-free")
    embedder = LazyEmbedder(backbone, weights, options.precision_name(precision))
    fitted, report = fit_detector(
        [read_split(source, "train").unlabelled()], [], embedder, settings
    )
    rows, usual = report.merged.unlabelled, _PICKS_A_CLASS * len(fitted.model.identity.classes)
    count = count or min(max(usual, _FEWEST_PICKS), _MOST_PICKS)
    parts = (rows[at : at + _ROWS_A_BLOCK] for at in range(0, len(rows), _ROWS_A_BLOCK))
    streams = (fitted.on_features(fitted.model.stacked(p), [r.path for r in p]) for p in parts)
    write_predictions([out], fitted, chain.from_iterable(streams), count, first_labels=True)
    picked, total = min(count, len(rows)), len(rows)
    given = {"--classes": classes, "--prompt": prompt, "--backbone": backbone, "--weights": weights}
    flags = [str(part) for flag in given.items() if flag[1] for part in flag]
    again = shlex.join([source, "labels.csv", *flags])
    print(f"Picked {picked:,} of {total:,} images. Label them in {out} and save. Then run:")
    print(f"  misd fit {again} --out my.detector")
