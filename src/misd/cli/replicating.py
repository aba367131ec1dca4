"""The commands around the pipeline and its results."""

from importlib.util import find_spec
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from misd.cli import options
from misd.errors import MisdError, unknown

if TYPE_CHECKING:
    import pandas as pd

ResultsFolder = Annotated[Path, Argument(help="The pipeline's results/, or a benchmark's --out.")]
LEAST_COSINE = 0.9999


def report(
    results: ResultsFolder,
    out: Annotated[
        Path | None,
        Option(
            help="Where to write. Default: paper_tables for the pipeline's results, and "
            "otherwise the results folder."
        ),
    ] = None,
) -> None:
    """Rebuild the tables, figures and report from results, with no download."""
    out = out or _place_of_report(results)
    options.check_output(out, folder=True)
    _write_report(results, out)
    print(f"Wrote {out / 'report.html'}.")


def _write_report(folder: Path, out: Path) -> None:
    from misd.benchmark.results import Results
    from misd.report.benchmark_report import benchmark_report
    from misd.report.leaderboard_report import leaderboard_report

    results = Results.load(folder)
    if results.about.kind == "paper":
        from misd.paper.report import load_results, paper_report  # It imports every experiment.

        paper_report(load_results(folder)).write(out)
    elif results.about.kind == "leaderboard":
        leaderboard_report(results).write(out)
    else:
        benchmark_report(results).write(out)


def _place_of_report(results: Path) -> Path:
    for folder in (results, results.parent):
        if folder.name == "results" and (folder.parent / "dvc.yaml").exists():
            return folder.parent / "paper_tables" / results.relative_to(folder)
    return results


def compare(
    results: ResultsFolder,
    tolerance: Annotated[
        float | None, Option(min=0, help="Exit with 1 if a number is further off than this.")
    ] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="Compare only this metric.")] = None,
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="Compare only this method, such as lmn-as-released."),
    ] = None,
    exact: Annotated[
        bool,
        Option(
            "--exact",
            help="Compare only the results that have the paper's own test set and prompt.",
        ),
    ] = False,
    every: Annotated[
        bool, Option("--all", help="List every number, and not only those in the paper's setting.")
    ] = False,
) -> None:
    """Compare results with the published numbers."""
    from misd.paper.published import OUR_METHOD, PAPERS_TABLES, summary_of
    from misd.paper.report import load_results

    table = load_results(results)["published"]
    if method in OUR_METHOD and method != OUR_METHOD[method]:
        print(f"The paper's {method} is compared with {OUR_METHOD[method]}, as its code runs it.")
        method = OUR_METHOD[method]
    for column, kind, wanted in (("metric", "metric", metric), ("our_method", "method", method)):
        if wanted and wanted not in set(table[column]):
            raise unknown(kind, wanted, table[column].unique())
        table = table[table[column] == wanted] if wanted else table
    ran = table[table["verdict"] != "not run"]
    if ran.empty:
        needed = ", ".join(table["our_method"].unique())
        raise MisdError(
            f"no published number has a counterpart in {results}; that takes any of {needed}, "
            "with clip-b32 at 16 shots on one of the paper's datasets"
        )
    is_exact = ran["verdict"] != "near setting"
    if exact and not (is_exact & ran["table"].isin(PAPERS_TABLES)).any():
        reason = ran.loc[~is_exact, "reason"].mode().tolist() or ["none of them is the paper's"]
        raise MisdError(
            f"no number of the paper was run in its exact setting ({reason[0]}); drop --exact"
        )
    print(summary_of(table))
    if lacking := sorted(set(table["our_method"]) - set(ran["our_method"])):
        print(f"These results lack {', '.join(lacking)}.")
    compared = ran[is_exact] if exact else ran
    is_beyond = compared["difference"].abs() > (inf if tolerance is None else tolerance)
    is_papers = is_exact & ran["table"].isin(PAPERS_TABLES)
    wants_all = every or exact or method or metric or not is_papers.any()
    shown = compared if wants_all else compared[is_papers | is_beyond]
    _print_numbers(shown)
    if len(rest := compared.drop(shown.index)):
        near = rest["table"].isin(PAPERS_TABLES).sum()
        print(
            f"This lists {len(shown)} numbers. --all adds the paper's {near} in a near setting, "
            f"and {len(rest) - near} from other sources."
        )
    if is_beyond.any():
        raise MisdError(
            f"{is_beyond.sum()} of {len(compared)} numbers differ by more than {tolerance:g}"
        )
    if tolerance is not None:
        print(f"No difference is larger than the tolerance of {tolerance:g}.")


def _print_numbers(rows: "pd.DataFrame") -> None:
    from misd.report.table import number

    names = {"our_dataset": "dataset", "our_method": "method"}
    columns = ["table", "backbone", *names, "metric", "published", "ours", "difference", "verdict"]
    shown = rows[columns].rename(columns=names)
    print(f"\n{shown.to_string(index=False, float_format=number)}\n")
    if "differs" in set(rows["verdict"]):
        print("`differs` means outside our spread over draws of the shots, however small the gap.")


def leaderboard(
    folder: Annotated[
        Path, Argument(help="The folder that holds grid.yaml. The results are written there.")
    ] = Path("leaderboard"),
    methods: Annotated[
        str, Option(metavar="LIST", show_default=False, help="Fit only these methods.")
    ] = "",
    refit: Annotated[
        bool, Option("--refit", help="Also fit the rows that the folder already holds.")
    ] = False,
    check: Annotated[
        Path | None,
        Option(
            metavar="EARLIER",
            help="Write nothing, but recompute a sample of the rows that differ from those in "
            "this earlier copy of the folder.",
        ),
    ] = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Run the methods that are new or changed on the leaderboard, and write its page."""
    if not find_spec("ruamel"):
        raise MisdError("this needs the pipeline: pip install 'misd-bench[pipeline]'")
    from misd.benchmark.leaderboard import Leaderboard

    if check:
        print("\n".join(Leaderboard(folder).check(check)) or "No row has changed.")
        return
    options.choose_workers(jobs, scheduler)
    failed = Leaderboard(folder).run(options.listed(methods), refit)
    _write_report(folder, folder)
    print(f"Wrote {folder / 'metrics.csv'} and {folder / 'report.html'}.")
    if failed:
        raise MisdError(f"{', '.join(failed)} failed, as warned above; the other rows are kept")


def reembed(
    cells: Annotated[
        list[str] | None, Argument(help="Which files, such as clip-b32-eurosat. Default: all.")
    ] = None,
    sample: Annotated[
        int | None,
        Option(min=1, help="Check only this many images of each split, and no tuned prompts."),
    ] = None,
    precision: Annotated[str, Option(metavar="NAME", help="fp32 or int16.")] = "fp32",
    out: Annotated[Path | None, Option(help="A folder for the new files.")] = None,
    jobs: options.Jobs = None,
) -> None:
    """Recompute the shipped embeddings from the images, and compare the two.

    It exits with 1 if a cosine similarity is below 0.9999, except for the tuned prompts.
    """
    from misd.datasets.catalog import shipped

    for cell in (cells := cells or shipped.cells()):
        if cell not in shipped.cells():
            raise unknown("shipped cell", cell, shipped.cells())
    if precision not in ("fp32", "int16"):
        raise unknown("precision for shipped embeddings", precision, ("fp32", "int16"))
    if out and sample:
        raise MisdError("--out writes whole files; drop it, or --sample")
    if out:
        options.check_output(out, folder=True)
    options.choose_workers(jobs, None)

    from misd.paper.pipeline.reembed import remake

    print(f"{'File':<44}{'Vectors':>8}{'Lowest cosine':>15}{'Largest change in length':>26}")
    lowest = 1.0
    for cell in cells:
        for file, tuned, count, cosine, change in remake(
            cell, sample, options.precision_name(precision), out
        ):
            print(f"{file:<44}{count:>8,}{cosine:>15.6f}{change:>26.3%}", flush=True)
            lowest = lowest if tuned else min(lowest, cosine)
    if lowest < LEAST_COSINE:
        raise MisdError(
            f"a vector is at cosine {lowest:.6f} to its shipped copy, under {LEAST_COSINE}"
        )
    print(f"Every untuned vector is at cosine {LEAST_COSINE} or more to its shipped copy.")
