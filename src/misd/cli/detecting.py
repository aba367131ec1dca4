"""`misd fit`, `predict`, `evaluate` and `pick`."""

import json
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from misd.cli import options
from misd.errors import MisdError
from misd.runtime.messages import say

if TYPE_CHECKING:
    from misd.detector.assessing import Seen
    from misd.detector.detector import Detector

_UNREADABLE_NAMED = 10
_DetectorFile = Annotated[Path, Argument(help="A file from misd fit.")]
_Method = Annotated[
    str | None, Option(metavar="NAME", help="Only for a method that is not installed.")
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
    review_budget: Annotated[
        str | None, Option(metavar="SHARE", help="The share to review, in place of a target.")
    ] = None,
    calibration: Annotated[
        str | None,
        Option(metavar="SOURCE", help="More labelled images, like those to come, to certify on."),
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
    from misd.data.names import PLAIN_TEMPLATE
    from misd.detector.detector import Detector
    from misd.detector.explanation import changes, explain
    from misd.detector.fitted import Fitted
    from misd.detector.outputs import kind_of, save_suspects
    from misd.detector.subject import anchored

    options.check_output(out, *source, calibration, classes, weights, backbone, embeddings=False)
    for path in suspects or ():
        options.check_output(path, *source, calibration, classes, flag="--suspects")
        kind_of(path)
        if path.resolve() == out.resolve():
            raise MisdError(f"--suspects {path} is also the --out; choose another name")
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
        unknown_share=options.share("--unknown-share", unknown_share) or 0,
        coverage=options.share("--coverage", coverage) or 0,
        guarantee_cost=options.share("--guarantee-cost", guarantee_cost) or 0,
        label_column=label_column,
    )
    fitted = detector.fit_sources(*source, calibration=calibration).fitted
    if any(map(options.is_embeddings, source)):
        fitted.subject.refuse_other(
            "model", backbone and anchored(backbone), fitted.subject.backbone
        )
    said = [explain(fitted, detector.findings.overridden)]
    with suppress(MisdError):  # what lies there may be nothing, or no detector
        said.append(changes(Fitted.load(out), fitted))
    detector.save(out)
    for path in suspects or ():
        save_suspects(path, fitted, detector.findings, page_size)
    print(*said, f"Saved {', '.join(map(str, [out, *(suspects or ())]))}.", sep="\n\n")


def predict(
    detector: _DetectorFile,
    images: Annotated[list[Path], Argument(help="Image files, folders or embeddings files.")],
    out: Annotated[
        list[Path],
        Option(help="A .csv, a .jsonl, or an .html page to review. Repeat it for several."),
    ],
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
    from misd.data.image_files import find_images
    from misd.detector.assessing import ROWS_A_BLOCK, watched
    from misd.detector.detector import Detector
    from misd.detector.outputs import output
    from misd.detector.reviewing import Tally
    from misd.runtime.messages import progress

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
    tally = Tally()
    with ExitStack() as stack:
        writers = [stack.enter_context(output(path, loaded.fitted, page_size)) for path in out]
        with progress(None if feature_files else len(files), "predicting", "images") as bar:
            for row, vector, *_ in watched(loaded.fitted, _seen(loaded, files, feature_files)):
                tally.add(row)
                if row.error and tally["unreadable"] <= _UNREADABLE_NAMED:
                    say(f"warning: {row.path}: {row.error}")
                for write in writers:
                    write(row, vector)
                if not tally["images"] % ROWS_A_BLOCK:  # they arrive together
                    bar.update(ROWS_A_BLOCK)
            bar.update(tally["images"] % ROWS_A_BLOCK)
        if tally["images"] == tally["unreadable"]:
            raise MisdError(f"none of the {tally['images']} images could be read")
    print(f"{tally} Wrote {', '.join(map(str, out))}.")


def _seen(detector: "Detector", files: list[Path], feature_files: list[Path]) -> Iterator["Seen"]:
    from misd.detector.feature_file import see_file

    for path in feature_files:
        yield from see_file(detector.fitted, path)
    if files:
        yield from detector.see(files)


def evaluate(
    detector: _DetectorFile,
    source: options.Source,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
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
    """
    from misd.detector.detector import Detector
    from misd.detector.scorecard_text import describe

    options.choose_workers(jobs, scheduler)
    exact = options.precision_name(precision)
    loaded = Detector.load(
        detector, backbone=backbone, weights=weights, precision=exact, method=method
    )
    evaluation = loaded.set_params(label_column=label_column).evaluate(source)
    print(json.dumps(evaluation.as_json(), indent=2) if as_json else describe(evaluation))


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
    from misd.data.names import PLAIN_TEMPLATE
    from misd.detector.detector import Detector
    from misd.detector.first_picks import write_first_picks

    options.check_output(out, source, classes, weights, backbone)
    options.choose_workers(jobs, scheduler)
    detector = Detector(
        backbone,
        options.class_names(classes),
        PLAIN_TEMPLATE if prompt is None else prompt,
        "label-free",
        weights=weights,
        precision=options.precision_name(precision),
    )
    picked, total = write_first_picks(detector, source, out, count)
    given = {"--classes": classes, "--prompt": prompt, "--backbone": backbone, "--weights": weights}
    flags = [str(part) for flag in given.items() if flag[1] for part in flag]
    again = shlex.join([source, "labels.csv", *flags])
    print(f"Picked {picked:,} of {total:,} images. Label them in {out} and save. Then run:")
    print(f"  misd fit {again} --out my.detector")
