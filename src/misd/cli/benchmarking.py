"""`misd benchmark`, `misd versus` and `misd metrics`."""

import json
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from misd.cli import options
from misd.cli.embedding import Reader, views_asked_for
from misd.errors import MisdError, warn
from misd.runtime.defaults import DEFAULT_METHODS

if TYPE_CHECKING:
    import pandas as pd

    from misd.benchmark.estimates import Arm
    from misd.benchmark.results import Results
    from misd.benchmark.shifts import Shifted
    from misd.embeddings import Embeddings


def benchmark(
    source: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="Embeddings files, class folders, CSV or xlsx tables of path and label, hub "
            "datasets, or datasets of the catalog, such as cifar10. In a checkout, the words "
            "shipped and fields name SigLIP embeddings of the paper's datasets and of other "
            "fields. For another backbone, write fields:clip-b32.",
        ),
    ],
    out: Annotated[Path, Option(help="A folder for metrics.csv and the report.")],
    methods: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="Names from misd methods, files, programs, import paths or tables of scores. "
            "Settings go in brackets, as lmn(beta=0.3), and a list of values makes a sweep. "
            f"Default: {', '.join(DEFAULT_METHODS)}; three classifiers if the data have no text "
            "or logits.",
        ),
    ] = None,
    shots: Annotated[
        str,
        Option(
            metavar="LIST",
            help="The numbers of labelled images per class to try, such as 4,16, or the word all.",
        ),
    ] = "16",
    seeds: Annotated[int, Option(help="How many times to draw the labelled images.")] = 5,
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
            help="The evaluation protocol: standard, open-vocabulary, long-tail, "
            "absent-classes, unknown-classes, foreign-images, wrong-labels or "
            "benchmark-templates.",
        ),
    ] = "standard",
    foreign: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH",
            help="Out-of-distribution images to add to the test set: a folder or an embeddings "
            "file. May be repeated. Implies --protocol foreign-images.",
        ),
    ] = None,
    shifted: Annotated[
        list[str] | None,
        Option(
            metavar="OTHER",
            help="Also test on this source, which has the same classes or some of them. May be "
            "repeated.",
        ),
    ] = None,
    corruptions: Annotated[
        bool,
        Option(
            "--corruptions",
            help="Also test on blurred, noisy, JPEG-compressed, low-contrast and pixelated copies "
            "of the test images.",
        ),
    ] = False,
    severities: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="The severities of the corruptions, from 1 to 5 as in ImageNet-C. Default: 3.",
        ),
    ] = None,
    refit: Annotated[
        bool,
        Option(
            "--refit",
            help="Fit everything again, even the runs that --out holds from an earlier call.",
        ),
    ] = False,
    debug: Annotated[
        bool,
        Option(
            "--debug",
            help="Run in one process and stop at the first error, so that a debugger works.",
        ),
    ] = False,
    label_column: options.LabelColumn = None,
) -> None:
    """Compare methods on one dataset or on several."""
    from misd.benchmark import run
    from misd.benchmark.sources import expanded, shipped_shift
    from misd.benchmark.specs import split_entries
    from misd.inputs.archives import member_name

    names = None if methods is None else split_entries(methods)
    counts = [int(part) if part.isdecimal() else part for part in options.listed(shots)]
    foreign, others = foreign or [], expanded(shifted or [])
    levels = _severities(corruptions, severities)
    run.check_grid(DEFAULT_METHODS if names is None else names, counts, seeds)
    protocol = run.check_protocol(protocol, bool(foreign), bool(others or levels))
    sources = expanded(source)
    files = [each for each in sources if options.is_embeddings(each)]
    for path in foreign:
        if not path.exists():
            raise MisdError(f"--foreign {path}: no such file or folder")
        if files and not options.is_embeddings(path):
            raise MisdError(f"{files[0]} holds embeddings, so --foreign must name an .npz file too")
    if files and severities:
        raise MisdError(f"{files[0]} holds embeddings, and --severities needs the images")
    options.check_output(out, folder=True)
    run.check_folder(out, report=report)
    options.choose_workers(jobs, scheduler)

    if files != sources:
        from misd.inputs.sources import check_label_column

        check_label_column([*sources, *others], label_column)
    views = views_asked_for(names or ())
    reader = Reader(backbone, weights, classes, prompt, label_column, precision, views)
    of_files = reader if files == sources else reader.for_files_among_images()
    # The files first, so that a fault in one shows before any image is embedded.
    loaded = {each: of_files.dataset(each) for each in files}
    loaded |= {each: reader.dataset(each) for each in sources if each not in files}
    images_of = dict(loaded.values())

    def shifts_of(data: "Embeddings") -> list["Shifted"]:
        found: list[Shifted] = [
            shipped_shift(other, data) or reader.shifted(other, data) for other in others
        ]
        if levels and (images := images_of[data]) is not None:
            from misd.encoders.corruptions import corrupted_tables

            return found + [reader.test_set(t, data) for t in corrupted_tables(images.test, levels)]
        return [*found, *(run.shipped_corruptions(data) if levels else ())]

    first = loaded[sources[0]][0]
    paths = {
        data: [member_name(row.path) for row in images.rows]
        for data, images in images_of.items()
        if images
    }
    table = run.run_benchmark(
        {each: loaded[each][0] for each in sources},
        out,
        methods=names,
        shots=counts,
        seeds=seeds,
        protocol=protocol,
        report=report,
        foreign=[p if options.is_embeddings(p) else reader.foreign(p, first) for p in foreign],
        shifted=shifts_of if others or levels else (),
        refit=refit,
        debug=debug,
        paths=paths,
    )
    _print_means(table)
    and_report = f" and {out / 'report.html'}" if report else ""
    print(f"\nWrote {out / 'metrics.csv'}{and_report}.")
    if failed := list(dict.fromkeys(table.loc[table["status"] == "failed", "method"])):
        raise MisdError(f"{', '.join(failed)} failed, as warned above; the other results are kept")


def _severities(corruptions: bool, text: str | None) -> list[int]:
    """Return the severities of the corruptions. Naming any asks for the corruptions too."""
    if text is None:
        return [3] if corruptions else []
    levels = options.whole_numbers("--severities", text)
    if not (levels and {*levels} <= {1, 2, 3, 4, 5}):
        raise MisdError(f"--severities is {text!r}; they run from 1 to 5")
    return sorted({*levels})


def _print_means(table: "pd.DataFrame") -> None:
    import pandas as pd

    from misd.benchmark.estimates import means_by

    shown = ["accuracy", "auroc", "fpr90_error", "aurc", "accepted"]
    shown += [*table.filter(["ood_auroc", "errors_at_threshold"]).dropna(axis=1, how="all")]
    parts = []
    for (shots, subset), runs in table.groupby(["shots", "subset"], sort=False):
        part = pd.DataFrame({"shots": shots, "subset": subset}, runs["method"].unique())
        part = part.assign(**{metric: means_by(runs, "method", metric) for metric in shown})
        if table["dataset"].nunique() > 1:
            ran = runs["dataset"].where(runs["status"] == "ok")
            part["datasets"] = ran.groupby(runs["method"]).nunique()
        parts.append(part)
    means = pd.concat(parts).loc[table["method"].unique()].reset_index(names="method")
    print(means.to_string(index=False, float_format="{:.3f}".format, na_rep="-"))
    print("\n`accepted` is the largest share that a threshold accepts at 5% errors. A method that")
    print("only scores the model's predictions has the model's accuracy.")
    skipped = table[~table["status"].isin(["ok", "failed"])]
    for (status, reason), runs in skipped.groupby(["status", "notes"], sort=False):
        print(f"{', '.join(runs['method'].unique())}: {status}: {reason}.")


def versus(
    results: Annotated[Path, Argument(help="A benchmark's --out, or the pipeline's results/.")],
    mine: Annotated[str, Argument(help="The name of a method in those results.")],
    rival: Annotated[str, Argument(help="The method to compare it with.")],
    latex: Annotated[
        Path | None, Option("--latex", "--out", help="Also write a booktabs table, .tex.")
    ] = None,
    metric: Annotated[str, Option(metavar="NAME", help="A column of metrics.csv.")] = "auroc",
    shots: Annotated[
        int | None, Option(min=1, help="Labelled images per class. Default: as in the main tables.")
    ] = None,
    protocol: Annotated[
        str | None,
        Option(metavar="NAME", help="The evaluation protocol. Default: the one in metrics.csv."),
    ] = None,
    subset: Annotated[
        str,
        Option(
            metavar="NAME",
            help="Which test images: all, unseen, or the name of a shifted test set.",
        ),
    ] = "all",
    backbone: Annotated[
        str | None,
        Option(metavar="NAME", help="Only this one. Default: all, but the pipeline's first."),
    ] = None,
) -> None:
    """Say whether one method beats another: paired differences, intervals and wins."""
    import textwrap

    import pandas as pd

    from misd.benchmark import versus as comparing
    from misd.benchmark.results import Results
    from misd.report.table import parts_of
    from misd.report.versus_table import versus_table
    from misd.storage.files import write_text

    if latex and latex.suffix.lower() != ".tex":
        raise MisdError(f"--latex {latex} must end in .tex")
    if latex:
        options.check_output(latex, flag="--latex")
    loaded = comparing.in_scope(Results.load(results), backbone, subset)
    question = ((mine, rival), metric, protocol, shots, subset)
    table = versus_table(comparing.versus(loaded, *question, _score_files), loaded)
    rows = [[f"*{cell}" if parts_of(cell).is_bold else cell for cell in row] for row in table.rows]
    print(f"{table.title}\n{pd.DataFrame(rows, columns=[*table.header]).to_string(index=False)}")
    caption = table.caption.replace("is in bold", "has a *")
    print(textwrap.fill(" ".join([caption, *table.notes]), 100))
    if latex:
        write_text(latex, table.latex(f"{results.resolve().name}-{latex.stem}"))
        print(f"Wrote {latex}.")


def _score_files(results: "Results", arm: "Arm") -> list[Path]:
    """Return where the per-image scores lie. As on its page, the leaderboard goes without."""
    from misd.benchmark.versus import kept_score_files
    from misd.paper.pipeline import artifacts

    if results.about.kind == "paper":
        return [results.folder.absolute().parent / artifacts.scores(arm.method)]
    return kept_score_files(results, arm) if results.about.kind == "benchmark" else []


def metrics(
    file: Annotated[
        Path, Argument(help="A table of confidence, and either correct or y_true and y_pred.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    bins: Annotated[
        int, Option(min=1, max=10**6, help="The number of bins for the expected calibration error.")
    ] = 20,
    target_error: Annotated[
        str | None, Option(metavar="SHARE", help="Also certify a threshold for this error rate.")
    ] = None,
) -> None:
    """Measure how well any confidence scores rank mistakes, and how calibrated they are."""
    from misd.inputs.score_table import are_percentages, read_runs

    target, runs = options.share("--target-error", target_error), read_runs(file)
    whole = 100 if are_percentages(file, runs) else 1
    measured = [_metrics_of_run(file, run, whole, bins, target) for run in runs]
    if as_json:
        print(json.dumps(measured if len(runs) > 1 else measured[0], indent=2))
        return
    print("\n\n".join("\n".join(_metric_line(*pair) for pair in run.items()) for run in measured))
    if whole > 1:
        print("The confidences are read as percentages.")
    if any(run["brier"] is None for run in measured):
        print("Calibration is undefined where the confidences are not all from 0 to 1.")


def _metrics_of_run(
    file: Path, run: "pd.DataFrame", whole: int, bins: int, target: float | None
) -> dict[str, Any]:
    """Return the run's name and metrics. `whole` is the confidence that stands for certainty."""
    from misd.inputs.score_table import RUN_COLUMNS
    from misd.metrics.calibration import calibration_metrics
    from misd.metrics.ranking import ranking_metrics, why_at_chance

    score, correct = run["score"].to_numpy(float), run["correct"].to_numpy(bool)
    confidence = run.get("confidence", run["score"]) / whole
    name = {column: run[column].head(1).item() for column in RUN_COLUMNS if column in run}
    found: dict[str, Any] = {**name, "rows": len(score), **ranking_metrics(score, correct)}
    calibration = calibration_metrics(confidence.fillna(0).clip(0, 1).to_numpy(), correct, bins)
    found |= calibration if confidence.between(0, 1).all() else dict.fromkeys(calibration)
    if target is not None:
        from misd.metrics.selective import threshold_for_risk  # SciPy takes a while to import

        cut = threshold_for_risk(score, correct, target)
        found |= {"threshold": max(cut.value, float(score.min())), "coverage": cut.coverage}
        found |= {"guarantee": cut.explanation}
    # In a benchmark's table, a method may simply be bad.
    if "confidence" not in run and (reason := why_at_chance(found["auroc"])):
        warn(f"{file} has {reason}")
    return {k: None if isinstance(v, float) and not isfinite(v) else v for k, v in found.items()}


def _metric_line(name: str, value: object) -> str:
    text = f"{value:.4f}" if isinstance(value, float) and name != "threshold" else value
    return f"{name:<16}{'undefined' if value is None else text}"
