"""`misd embed`, `misd benchmark` and `misd metrics`."""

import json
from collections.abc import Sequence
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from misd.cli import options
from misd.errors import MisdError
from misd.runtime.defaults import DEFAULT_BACKBONE, DEFAULT_METHODS
from misd.views import INNER_IF_PRESENT, check_view_name, needs_model, views_in

if TYPE_CHECKING:
    import pandas as pd

    from misd.classifier import Images
    from misd.embeddings import Embeddings


def _embeddings(
    source: str,
    backbone: str | None,
    weights: Path | None,
    classes: str | None,
    prompt: str | None,
    label_column: str | None,
    precision: str,
    views: Sequence[str],
) -> "Embeddings":
    from misd.embeddings import Embeddings

    if options.is_embeddings(source):
        if weights or classes or prompt or label_column:
            raise MisdError(
                "embeddings fix the weights, labels, classes and prompt; embed the images again"
            )
        data = Embeddings.load(source)
        if backbone and backbone != data.backbone:
            raise MisdError(f"{source} is from {data.backbone}, not {backbone}; drop --backbone")
        return data

    from misd.data.classes import PLAIN_TEMPLATE, check_template
    from misd.data.sources import read_source
    from misd.data.splitting import as_dataset
    from misd.encoders.embed import embed
    from misd.encoders.embedder import Embedder

    template = check_template(PLAIN_TEMPLATE if prompt is None else prompt)
    images = as_dataset(read_source(source, label_column), options.class_names(classes))
    embedder = Embedder(backbone or DEFAULT_BACKBONE, weights, options.precision_name(precision))
    return embed(images, embedder, [template], views=[INNER_IF_PRESENT, *views])


def _asked_for_by(methods: Sequence[str]) -> list[str]:
    from misd.kit.registry import find_method

    return needs_model([each for name in methods for each in find_method(name).sees])


def _foreign_images(
    source: Path, data: "Embeddings", weights: Path | None, precision: str, views: Sequence[str]
) -> "Images":
    import numpy as np

    from misd.data.folders import find_images
    from misd.data.sources import file_row
    from misd.data.table import ImageTable
    from misd.encoders.embed import with_features
    from misd.encoders.embedder import Embedder
    from misd.encoders.views import make_views

    if not (rows := [file_row(path, None, "test") for path in find_images(source)]):
        raise MisdError(f"--foreign {source} holds no images; name a folder that does")
    embedder = Embedder(data.backbone, weights, options.precision_name(precision))
    table = with_features(ImageTable(str(source), rows), embedder.with_inner())
    features = np.array([row.features for row in table.rows])
    made = make_views(views_in([INNER_IF_PRESENT, *views]), embedder, table, features.shape[1])
    return data.classifier.see(features, views=made)


def embed(
    source: options.Source,
    out: Annotated[Path, Option(help="The embeddings file, .npz.")],
    classes: options.Classes = None,
    prompt: options.Prompt = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    precision: options.Precision = "auto",
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = None,
    methods: Annotated[
        str, Option(metavar="LIST", show_default=False, help="Also make the views that these need.")
    ] = "",
    views: Annotated[
        str,
        Option(
            metavar="LIST",
            show_default=False,
            help="Or name them: augmented, crops:COUNT, patches, encoder:MODEL. "
            "The view inner is always made.",
        ),
    ] = "",
    label_column: options.LabelColumn = None,
) -> None:
    """Embed labelled images. Without a test split, half of each class becomes one."""
    for view in options.listed(views):
        check_view_name(view)
    wanted = options.listed(views) + _asked_for_by(options.listed(methods))
    if wanted and options.is_embeddings(source):
        raise MisdError(f"views are made from images, and {source} holds embeddings; name those")
    if not options.is_embeddings(out):
        raise MisdError(f"--out {out} must end in .npz")
    options.check_output(out, source, classes, weights, backbone)
    options.choose_workers(jobs, scheduler)
    data = _embeddings(source, backbone, weights, classes, prompt, label_column, precision, wanted)
    data.save(out)
    sizes = f"{len(data.train_labels):,} training and {len(data.test_labels):,} test images"
    print(f"Wrote {out}: {len(data.class_names)} classes, {sizes}.")


def benchmark(
    source: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="Embeddings files, class folders, CSV or xlsx tables of path and label, or hub "
            "datasets. In a checkout, the word shipped names five SigLIP datasets, and "
            "shipped:clip-b32 those of another backbone.",
        ),
    ],
    out: Annotated[Path, Option(help="A folder for metrics.csv and the report.")],
    methods: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="Names from misd methods, files, programs or import paths. Default: "
            f"{', '.join(DEFAULT_METHODS)}; three classifiers if the data have no text or logits.",
        ),
    ] = None,
    shots: Annotated[str, Option(metavar="LIST", help="Labelled images a class.")] = "16",
    seeds: Annotated[int, Option(help="How many draws of the shots.")] = 5,
    report: Annotated[bool, Option(help="Also write tables, figures and the report.")] = True,
    classes: options.Classes = None,
    prompt: options.Prompt = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    precision: options.Precision = "auto",
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    protocol: Annotated[
        str,
        Option(
            metavar="NAME",
            help="Which images fit and judge: standard, open-vocabulary, long-tail, "
            "absent-classes, unknown-classes, foreign-images, wrong-labels or benchmark-templates.",
        ),
    ] = "standard",
    foreign: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH",
            help="Images of none of the classes, to join the test set: a folder or an embeddings "
            "file. May be repeated. Implies --protocol foreign-images.",
        ),
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="Also fit the runs that --out holds from an earlier call.")
    ] = False,
    debug: Annotated[
        bool,
        Option("--debug", help="Fit all in this process, and stop at an error: for a debugger."),
    ] = False,
    label_column: options.LabelColumn = None,
) -> None:
    """Compare methods on one dataset or on several."""
    from misd.cli.overwriting import refuse_to_replace_report
    from misd.leaderboard.datasets import expanded
    from misd.leaderboard.run import check_folder, check_grid, check_protocol, run_benchmark

    names = None if methods is None else options.listed(methods)
    counts, foreign = options.whole_numbers("--shots", shots), foreign or []
    check_grid(DEFAULT_METHODS if names is None else names, counts, seeds)
    protocol = check_protocol(protocol, bool(foreign))
    sources = expanded(source)
    files = [each for each in sources if options.is_embeddings(each)]
    for path in foreign:
        if not path.exists():
            raise MisdError(f"--foreign {path}: no such file or folder")
        if files and not options.is_embeddings(path):
            raise MisdError(f"{files[0]} holds embeddings, so --foreign must name an .npz file too")
    options.check_output(out, folder=True)
    check_folder(out)
    refuse_to_replace_report(out)
    options.choose_workers(jobs, scheduler)
    views, data = _asked_for_by(names or ()), {}
    # The files first, so that a fault in one shows before any image is embedded.
    for each in sorted(sources, key=lambda each: each not in files):
        for_images = each not in files or files == sources
        settings = (weights, classes, prompt, label_column) if for_images else (None,) * 4
        data[each] = _embeddings(
            each, backbone if for_images else None, *settings, precision, views
        )
    table = run_benchmark(
        {each: data[each] for each in sources},
        out,
        methods=names,
        shots=counts,
        seeds=seeds,
        protocol=protocol,
        report=report,
        foreign=[
            path
            if options.is_embeddings(path)
            else _foreign_images(path, data[sources[0]], weights, precision, views)
            for path in foreign
        ],
        refit=refit,
        debug=debug,
    )
    _print_means(table)
    print(f"\nWrote {out / 'metrics.csv'}" + f" and {out / 'report.html'}" * report + ".")
    if failed := list(dict.fromkeys(table.loc[table["status"] == "failed", "method"])):
        raise MisdError(f"{', '.join(failed)} failed, as warned above; the other results are kept")


def _print_means(table: "pd.DataFrame") -> None:
    from misd.benchmark.evaluation import mean_over_datasets

    shown = ["accuracy", "auroc", "fpr90_error", "aurc"]
    shown += [*table.filter(["accepted", "ood_auroc"]).dropna(axis=1, how="all")]
    means = mean_over_datasets(table, keys := ["method", "shots", "subset"], shown)
    if table["dataset"].nunique() > 1:
        ran = table["dataset"].where(table["status"] == "ok")
        means["datasets"] = table.assign(ran=ran).groupby(keys)["ran"].nunique()
    means = means.reset_index()
    print(means.to_string(index=False, float_format="{:.3f}".format, na_rep="-"))
    skipped = table[~table["status"].isin(["ok", "failed"])]
    for (status, reason), runs in skipped.groupby(["status", "notes"], sort=False):
        print(f"{', '.join(runs['method'].unique())}: {status}: {reason}.")


def versus(
    results: Annotated[Path, Argument(help="A benchmark's --out, or the pipeline's results/.")],
    mine: Annotated[str, Argument(help="A method of those results.")],
    rival: Annotated[str, Argument(help="Another.")],
    latex: Annotated[
        Path | None, Option("--latex", "--out", help="Also write a booktabs table, .tex.")
    ] = None,
    metric: Annotated[str, Option(metavar="NAME", help="A column of metrics.csv.")] = "auroc",
    shots: Annotated[int | None, Option(min=1, help="Default: the main count.")] = None,
    protocol: Annotated[
        str | None, Option(metavar="NAME", help="Default: that of metrics.csv.")
    ] = None,
    subset: Annotated[str, Option(metavar="NAME", help="all or unseen.")] = "all",
) -> None:
    """Say whether one method beats another: paired differences, intervals and wins."""
    import textwrap

    import pandas as pd

    from misd.leaderboard.versus import compare_two
    from misd.report.table import Best
    from misd.storage.files import write_text

    if latex and latex.suffix.lower() != ".tex":
        raise MisdError(f"--latex {latex} must end in .tex")
    if latex:
        options.check_output(latex, flag="--latex")
    table = compare_two(results, (mine, rival), metric, protocol, shots, subset)
    rows = [["*" * isinstance(cell, Best) + cell for cell in row] for row in table.rows]
    print(f"{table.title}\n{pd.DataFrame(rows, columns=[*table.header]).to_string(index=False)}")
    caption = table.caption.replace("is in bold", "has a *")
    print(textwrap.fill(" ".join([caption, *table.notes]), 100))
    if latex:
        write_text(latex, table.latex())
        print(f"Wrote {latex}.")


def metrics(
    file: Annotated[Path, Argument(help="A CSV or xlsx with the columns confidence and correct.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    bins: Annotated[int, Option(min=1, max=10**6, help="Of the ECE.")] = 20,
    target_error: Annotated[
        str | None, Option(metavar="SHARE", help="Also certify a threshold for this error rate.")
    ] = None,
) -> None:
    """Measure anyone's confidences: ranking, calibration and, if asked, a threshold."""
    from misd.data.score_table import read_scores
    from misd.metrics.calibration import calibration_metrics
    from misd.metrics.ranking import ranking_metrics

    target = options.share("--target-error", target_error)
    score, correct = read_scores(file)
    found: dict[str, Any] = {"rows": len(score), **ranking_metrics(score, correct)}
    calibration = calibration_metrics(score.clip(0, 1), correct, bins)
    is_probability = score.min() >= 0 and score.max() <= 1
    found |= calibration if is_probability else dict.fromkeys(calibration)
    if target is not None:
        from misd.metrics.selective import threshold_for_risk  # SciPy takes a while to import

        cut = threshold_for_risk(score, correct, target)
        found |= {"threshold": max(cut.value, float(score.min())), "coverage": cut.coverage}
        found |= {"guarantee": cut.explanation}
    found = {k: None if isinstance(v, float) and not isfinite(v) else v for k, v in found.items()}
    if as_json:
        print(json.dumps(found, indent=2))
        return
    for name, value in found.items():
        text = f"{value:.4f}" if isinstance(value, float) and name != "threshold" else value
        print(f"{name:<16}{'undefined' if value is None else text}")
    if not is_probability:
        print("Calibration is undefined, since the confidences are not all from 0 to 1.")
