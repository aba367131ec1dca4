"""`misd fit`, `predict`, `evaluate` and `pick`."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from misd.cli import options
from misd.errors import MisdError
from misd.runtime.messages import progress, say

if TYPE_CHECKING:
    from misd.datasets.table import ImageTable
    from misd.detector.prediction import Block, FittedDetector

TARGET_MISSED = 3
"""The exit status of `evaluate`. 1 and 2 mean that it could not run."""
_UNREADABLE_NAMED, _PAGE_SIZE = 10, 500
_PICKS_PER_CLASS, _FEWEST_PICKS, _MOST_PICKS, _ROWS_PER_BLOCK = 8, 50, 1000, 1024
_DetectorFile = Annotated[Path, Argument(help="A file from misd fit.")]
_Method = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The method's file, if the detector was fitted with a method that is not installed.",
    ),
]
_OtherTarget = Annotated[
    str | None,
    Option(
        metavar="SHARE",
        help="Use this target error rate instead of the one that the detector was fitted with.",
    ),
]
_ReviewBudget = Annotated[
    str | None,
    Option(
        metavar="SHARE",
        help="Send this share of the images to review, instead of meeting a target error rate.",
    ),
]
_PageSize = Annotated[int, Option(min=1, max=10_000, help="The most images on a review page.")]


def fit(
    out: Annotated[Path, Option(help="The file to save the detector in.")],
    source: Annotated[
        list[str] | None,
        Argument(
            metavar="SOURCE...",
            help="Class folders, tables of path and label, hub datasets or embeddings files. "
            "A later label overrides an earlier one.",
            show_default=False,
        ),
    ] = None,
    unlabelled: Annotated[
        list[str] | None,
        Option(
            metavar="SOURCE",
            help="The images that you want labelled, as you would give them to misd predict. "
            "The threshold is chosen for them.",
        ),
    ] = None,
    like: Annotated[
        Path | None,
        Option(
            metavar="DETECTOR",
            help="Copy the model, prompt, classes, method and targets from this detector. "
            "Other options override them.",
        ),
    ] = None,
    classes: options.Classes = None,
    prompt: options.Prompt = None,
    keep_predictions: Annotated[
        bool,
        Option(
            "--keep-predictions",
            help="Always keep the model's own predictions, and only estimate which are right.",
        ),
    ] = False,
    target_error: Annotated[
        str | None,
        Option(
            metavar="SHARE",
            help="The highest error rate allowed among accepted predictions. Default: 5%.",
        ),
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
            help="A labelled random sample of your real images, used to guarantee the error rate.",
        ),
    ] = None,
    unknown_share: Annotated[
        str | None,
        Option(
            metavar="SHARE",
            help="The share of future images that you expect from classes that the detector "
            "does not know.",
        ),
    ] = None,
    coverage: Annotated[
        str | None,
        Option(
            metavar="SHARE",
            help="How often the candidate classes should include the true one. Default: 95%.",
        ),
    ] = None,
    guarantee_cost: Annotated[
        str | None,
        Option(
            metavar="SHARE",
            help="After a review, the largest drop in accepted images that you will trade for "
            "a guarantee. Default: 10%.",
        ),
    ] = None,
    suspects: Annotated[
        list[Path] | None,
        Option(help="Rank the labels, most suspect first, in a .csv, .jsonl or .html file."),
    ] = None,
    operating_points: Annotated[
        list[Path] | None,
        Option(
            help="Write the error rate against the share reviewed, as a table (.csv, .jsonl) "
            "or a plot (.png, .pdf)."
        ),
    ] = None,
    details: Annotated[
        bool, Option("--details", help="Also print intervals, errors by class and other targets.")
    ] = False,
    page_size: _PageSize = _PAGE_SIZE,
    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The default, auto, is second-opinion, or label-free without labels.",
        ),
    ] = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    precision: options.Precision = "auto",
    label_column: options.LabelColumn = None,
    seed: Annotated[
        int | None, Option(min=0, max=2**31, help="The random seed. Default: 0.")
    ] = None,
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = None,
) -> None:
    """Fit a detector on your images, labelled or not."""
    from misd.cli import outputs
    from misd.datasets.classes import PLAIN_TEMPLATE
    from misd.detector import storage, summary
    from misd.detector.assembly import FitSettings, fit_detector
    from misd.detector.model import LazyEmbedder, require_same
    from misd.encoders.weights import anchored
    from misd.inputs.sources import check_label_column, read_split
    from misd.kit.registry import installed_methods
    from misd.storage.files import together

    # Refuse a wrong output before any work starts.
    source, unlabelled = source or [], unlabelled or []
    suspects, operating_points = suspects or [], operating_points or []
    if not (source or unlabelled):
        raise MisdError("name at least one SOURCE; see misd fit --help")
    options.check_output(
        out, *source, *unlabelled, calibration, classes, weights, backbone, embeddings=False
    )
    flag_of_path = {out.resolve(): "--out"}
    for flag, paths, kinds in (
        ("--suspects", suspects, outputs.ROW_KINDS),
        ("--operating-points", operating_points, outputs.POINT_KINDS),
    ):
        for path in paths:
            options.check_output(path, *source, calibration, classes, flag=flag)
            outputs.kind_of(path, kinds)
            other = flag_of_path.setdefault(path.resolve(), flag)
            if other != flag:
                raise MisdError(f"{flag} {path} is also the {other}; choose another name")

    # Start from the defaults or from an earlier detector, and let the options override those.
    options.choose_workers(jobs, scheduler)
    embedder = LazyEmbedder(backbone, weights, options.precision_name(precision))
    settings, has_embeddings = FitSettings(), any(map(options.is_embeddings, source))
    earlier = storage.load(like, method=method) if like else None
    if earlier:
        settings, identity = FitSettings.of(earlier), earlier.model.identity
        if identity.backbone and not backbone:
            embedder = replace(embedder, backbone=identity.backbone, is_users_choice=False)
            embedder.weights = weights or identity.weights or None
        if has_embeddings:  # An embeddings file has its own classes and prompt.
            settings = replace(settings, class_names=None, template=PLAIN_TEMPLATE)
    settings = settings.with_options(
        *_target_and_budget(target_error, review_budget),
        unknown_share=options.share("--unknown-share", unknown_share),
        coverage=options.share("--coverage", coverage),
        guarantee_cost=options.share("--guarantee-cost", guarantee_cost),
        class_names=options.class_names(classes),
        template=prompt,
        method=method,
        keep_predictions=keep_predictions or None,
        seed=seed,
        class_targets=_class_targets(class_target) if class_target else None,
    )

    check_label_column([*source, calibration], label_column)
    tables = [read_split(each, "train", label_column) for each in source]
    tables += _batches(unlabelled)
    held_out = [] if calibration is None else [read_split(calibration, "train", label_column)]
    fitted, report = fit_detector(tables, held_out, embedder, settings, earlier)
    if backbone and has_embeddings:
        require_same("model", anchored(backbone), fitted.model.identity.backbone)

    # A review page needs these arguments, to show the command that fits the detector again.
    flags = _flags(
        *(("--unlabelled", _absolute(each)) for each in unlabelled),
        ("--calibration", calibration and _absolute(calibration)),
        ("--label-column", label_column),
        ("--precision", precision != "auto" and precision),
        ("--method", method and method not in installed_methods() and _absolute(method)),
    )
    fitted = replace(fitted, arguments=(*map(_absolute, source), *flags))
    if like and earlier and like.resolve() == out.resolve():
        _refuse_to_lose_answers(earlier, fitted, out)

    lines = [summary.describe_fit(fitted, report.merged.overridden)]
    with suppress(MisdError):  # There may be no file yet, or one that is no detector.
        lines.append(summary.describe_changes(storage.load(out), fitted))
    page = partial(outputs.page_options, out, fitted, page_size, embedder)
    with together():
        storage.save(fitted, out)
        for path in suspects:
            outputs.write_suspects(path, fitted, report, page)
        for path in operating_points:
            outputs.write_operating_points(path, fitted)
    saved = f"Saved {', '.join(map(str, [out, *suspects, *operating_points]))}."
    if details:
        lines += ["", summary.describe_details(fitted, report.merged.overridden), ""]
    print(*lines, saved if details else f"{saved} For more figures, add --details.", sep="\n")


def _batches(sources: list[str]) -> Iterator["ImageTable"]:
    """Yield the images that `predict` would read from the sources, without any labels."""
    from misd.datasets.table import ImageTable
    from misd.inputs.embeddings_file import lacks_labels, references_to_test_rows
    from misd.inputs.folders import is_image
    from misd.inputs.sources import file_row, read_source, read_split

    loose = []
    for source in sources:
        path, is_embeddings = Path(source), options.is_embeddings(source)
        if is_embeddings and lacks_labels(path):
            yield references_to_test_rows(path)
        elif path.is_file() and is_image(path):
            loose.append(file_row(path, "train"))
        else:
            table = read_split(source, "test") if is_embeddings else read_source(source)
            yield table.with_rows(row._replace(label=None, audit=None) for row in table.rows)
    if loose:
        yield ImageTable("the unlabelled images", loose)


def _refuse_to_lose_answers(earlier: "FittedDetector", fitted: "FittedDetector", out: Path) -> None:
    """Refuse to replace a detector by a fit that lacks one of its tables, and with it some labels.

    Two pages from one detector each show a command that names only its own table.
    """
    sources = takewhile(lambda word: not word.startswith("--"), earlier.arguments)
    lacking = [each for each in sources if each not in fitted.arguments and os.path.isfile(each)]
    if lacking and not fitted.remembered_labels() >= earlier.remembered_labels():
        raise MisdError(
            f"{out} has the labels of {lacking[0]}, which this fit would lose; name that file too, "
            "before the newer one, or choose another --out"
        )


def _absolute(source: str | Path) -> str:
    """Return a name that works from any folder. A name that is no path stays as it is."""
    return os.path.abspath(source) if os.path.exists(source) else str(source)


def _flags(*pairs: tuple[str, object]) -> list[str]:
    """Return the words of a command line for each flag that has a value."""
    return [word for flag, value in pairs if value for word in (flag, str(value))]


def _target_and_budget(target: str | None, budget: str | None) -> tuple[float | None, float | None]:
    return options.share("--target-error", target), options.share("--review-budget", budget)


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
    page_size: _PageSize = _PAGE_SIZE,
    labelled: Annotated[
        list[Path] | None,
        Option(
            metavar="FOLDER",
            help="The folder of labelled images, for the review page. Needed if they have "
            "moved, the cache was cleared, or the fit ran on another machine.",
        ),
    ] = None,
    precision: options.Precision = "auto",
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = None,
) -> None:
    """Predict a class for each image, and flag the doubtful ones for review.

    It uses the detector's model, prompt and classes. If you name any, it checks that they match.
    """
    from misd.cli.outputs import page_options, unused_beside, write_predictions
    from misd.detector import storage, summary
    from misd.detector.model import LazyEmbedder
    from misd.inputs.archives import is_archive, unpacked
    from misd.inputs.folders import find_images

    if missing := [path for path in (*images, *(labelled or ())) if not path.exists()]:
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
    ).at(*_target_and_budget(target_error, review_budget))
    if target_error or review_budget:
        print(summary.describe_operating_point(fitted))
    embedded = [path for path in images if options.is_embeddings(path)]
    places = (unpacked(p) if is_archive(p) else p for p in images if p not in embedded)
    files = list(dict.fromkeys(find_images(*places)))
    if not files and not embedded:
        raise MisdError(f"{images[0]} holds no images")
    streams = [fitted.on_file(path) for path in embedded]
    embedder = LazyEmbedder(backbone, weights, options.precision_name(precision))
    if files:
        streams.append(fitted.on_images(fitted.model.encoder(embedder), files))
    blocks = _with_progress(fitted, chain(*streams), None if embedded else len(files))

    # A review page shows this command again, with a table for the finished batch.
    pages = [path for path in out if path.suffix.lower() == ".html"]
    flags = _flags(
        ("--target-error", target_error),
        ("--review-budget", review_budget),
        ("--backbone", backbone and _absolute(backbone)),
        ("--weights", weights and _absolute(weights)),
        ("--method", method and _absolute(method)),
        ("--precision", precision != "auto" and precision),
        ("--page-size", page_size != _PAGE_SIZE and page_size),
        ("--out", pages == out and unused_beside(out[0], "predictions.csv")),
        *(("--out", os.path.abspath(path)) for path in out),
    )
    page = partial(
        page_options, detector, fitted, page_size, embedder, labelled or (), images, flags
    )
    tally = write_predictions(out, fitted, fitted.judged(blocks), page)
    print(f"{tally} Wrote {', '.join(map(str, out))}.")
    if tally.to_review and pages:
        print(f"Label images in {pages[0]} and save. It then shows the commands to run next.")
    elif tally.to_review:
        print("To label those on a page, add --out review.html.")
    elif not tally.unreadable:
        print("Every image has its label.")


def _with_progress(
    fitted: "FittedDetector", blocks: Iterator["Block"], total: int | None
) -> Iterator["Block"]:
    """Show the progress, name the first unreadable images, and say which threshold applies."""
    unreadable, without_inner = 0, 0
    with progress(total, "predicting", "images") as bar:
        for block in blocks:
            if block.decisions is None:
                for row in islice(block, max(_UNREADABLE_NAMED - unreadable, 0)):
                    say(f"warning: {row.path}: {row.error}")
                unreadable += len(block)
            elif block.decisions.rule is not fitted.calibrated.rule:
                without_inner += len(block)
            yield block
            bar.update(len(block))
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

    It uses the test split of a source that has one, and the audit images of a review's table.
    It exits with status 3 if the images show that a target is missed.
    """
    from misd.detector import evaluation, storage, summary
    from misd.detector.model import LazyEmbedder
    from misd.inputs.sources import check_label_column, read_split

    options.choose_workers(jobs, scheduler)
    check_label_column([source], label_column)
    fitted = storage.load(detector, method=method, backbone=backbone, weights=weights)
    fitted = fitted.at(*_target_and_budget(target_error, review_budget))
    embedder = LazyEmbedder(backbone, weights, options.precision_name(precision))
    found = evaluation.evaluate(fitted, read_split(source, "test", label_column), embedder)
    print(json.dumps(found.as_json(), indent=2) if as_json else summary.describe_evaluation(found))
    if found.verdict == "missed":
        raise Exit(TARGET_MISSED)


def pick(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A folder of images, or an embeddings file.")
    ],
    out: Annotated[Path, Option(help="The .html page to label them in.")],
    classes: options.Classes = None,
    count: Annotated[
        int | None,
        Option(
            min=1,
            max=10_000,
            help="How many images to pick. Default: 8 per class, and at least 50.",
        ),
    ] = None,
    prompt: options.Prompt = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    precision: options.Precision = "auto",
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = None,
) -> None:
    """Pick the first images worth labelling, from class names alone."""
    from misd.cli.outputs import unused_beside, write_predictions
    from misd.detector.assembly import FitSettings, fit_detector
    from misd.detector.model import LazyEmbedder
    from misd.detector.review.cards import PageOptions
    from misd.detector.review.examples import Examples
    from misd.detector.review.page import Command
    from misd.inputs.archives import is_archive
    from misd.inputs.sources import read_split

    if out.suffix.lower() != ".html":
        raise MisdError(f"{out} must end in .html, since it is a page to label in")
    options.check_output(out, source, classes, weights, backbone)
    options.choose_workers(jobs, scheduler)
    settings = FitSettings(method="label-free").with_options(
        class_names=options.class_names(classes), template=prompt
    )
    embedder = LazyEmbedder(backbone, weights, options.precision_name(precision))
    fitted, report = fit_detector(
        [read_split(source, "train").unlabelled()], [], embedder, settings
    )
    rows, by_classes = (
        report.merged.unlabelled,
        _PICKS_PER_CLASS * len(fitted.model.identity.classes),
    )
    count = count or min(max(by_classes, _FEWEST_PICKS), _MOST_PICKS)
    parts = (rows[at : at + _ROWS_PER_BLOCK] for at in range(0, len(rows), _ROWS_PER_BLOCK))
    streams = (fitted.on_features(fitted.model.stacked(p), [r.path for r in p]) for p in parts)
    shared, detector = fitted.model.identity.shared(), unused_beside(out, "my.detector")
    flags = _flags(
        ("--classes", _absolute(classes) if classes and os.path.isfile(classes) else classes),
        ("--prompt", prompt),
        ("--backbone", backbone and shared.backbone),
        ("--weights", shared.weights),
        ("--out", detector),
    )
    predict = []
    if os.path.isdir(source) or options.is_embeddings(source) or is_archive(Path(source)):
        outs = (("--out", unused_beside(out, name)) for name in ("predictions.csv", "review.html"))
        predict = [detector, _absolute(source), *_flags(*outs)]
    if options.is_embeddings(source):
        command = Command([_absolute(source)], flags, predict)
    else:
        command = Command([], ["--unlabelled", _absolute(source), *flags], predict)
    page = PageOptions(count, Examples(fitted, embedder), command, {r.path: r.read for r in rows})
    write_predictions([out], fitted, chain.from_iterable(streams), lambda: page)
    print(
        f"Picked {min(count, len(rows)):,} of {len(rows):,} images. Label them in {out} and save."
    )
    print("The page then shows the command that fits a detector on them.")
