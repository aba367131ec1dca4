"""The commands around the pipeline and its results."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from misd.cli import options
from misd.errors import MisdError, unknown

ResultsFolder = Annotated[Path, Argument(help="A folder of results, such as results/local.")]
ParamsFile = Annotated[Path, Option(help="The pipeline's parameters.")]
LEAST_COSINE = 0.9999


def report(
    results: ResultsFolder,
    out: Annotated[
        Path | None, Option(help="Default: paper_tables/NAME for results/NAME, else in place.")
    ] = None,
) -> None:
    """Rebuild the tables, figures and report from results, with no download."""
    from misd.benchmark.results import Results
    from misd.cli.overwriting import refuse_to_replace_report
    from misd.report.build import write_everything

    in_project = results.parent.name == "results" and (results.parents[1] / "dvc.yaml").exists()
    out = out or (results.parents[1] / "paper_tables" / results.name if in_project else results)
    options.check_output(out, folder=True)
    refuse_to_replace_report(out)
    write_everything(Results.load(results), out)
    print(f"Wrote {out / 'report.html'}.")


def compare(
    results: ResultsFolder,
    tolerance: Annotated[float, Option(min=0, help="The largest difference allowed.")] = 0.02,
    metric: Annotated[str | None, Option(metavar="NAME", help="Default: all.")] = None,
    method: Annotated[str | None, Option(metavar="NAME", help="Default: all.")] = None,
    exact: Annotated[
        bool, Option("--exact", help="Leave out cells with another split or prompt.")
    ] = False,
) -> None:
    """Hold results against the published numbers, and exit with 1 if any is too far off."""
    from misd.benchmark.results import Results

    table = Results.load(results)["published"]
    if table.empty:
        raise MisdError(f"{results} has no published.csv; dvc repro writes one")
    for column, wanted in (("metric", metric), ("method", method)):
        if wanted and wanted not in set(table[column]):
            raise unknown(column, wanted, table[column].unique())
        table = table[table[column] == wanted] if wanted else table
    table = table[~table["verdict"].isin(["not run", *["near setting"] * exact])]
    if table.empty:
        raise MisdError(
            f"no published number has a counterpart in {results}; run the paper profile"
        )
    table = table.assign(within=table["difference"].abs() <= tolerance)
    columns = ["table", "backbone", "our_dataset", "method", "metric", "published", "ours"]
    shown = table.filter([*columns, "difference", "verdict", "within", "quoted_from"])
    print(shown.to_string(index=False, float_format="{:.3f}".format, na_rep=""))
    if beyond := int((~table["within"]).sum()):
        raise MisdError(f"{beyond} of {len(table)} numbers differ by more than {tolerance:g}")
    print(f"All {len(table)} numbers are within {tolerance:g}.")


def estimate(
    profile: Annotated[str | None, Argument(help="Default: the one that params.yaml runs.")] = None,
    params: ParamsFile = Path("params.yaml"),
) -> None:
    """Estimate a profile's download, disk and time on this machine, before it starts."""
    _require_pipeline()
    from misd.pipeline.estimate import estimate

    print(estimate(params, profile))


def update_params(params: ParamsFile = Path("params.yaml")) -> None:
    """Bring a params.yaml that says `run: *NAME` up to date, and keep a copy of it."""
    _require_pipeline()
    from misd.pipeline.earlier_params import update_file
    from misd.pipeline.params import load_params

    load_params(params, quietly=True)
    kept = update_file(params)
    print(
        f"{params} is up to date."
        + f" Its earlier form, with its comments, is {kept}." * bool(kept)
    )


def _require_pipeline() -> None:
    if not find_spec("ruamel"):
        raise MisdError("this needs the pipeline: pip install 'misd-bench[pipeline]'")


def reembed(
    cells: Annotated[
        list[str] | None, Argument(help="Such as siglip-b16-eurosat. Default: all.")
    ] = None,
    sample: Annotated[
        int | None, Option(min=1, help="Images from each split; tuned bases are then left out.")
    ] = None,
    precision: Annotated[str, Option(metavar="NAME", help="fp32 or int16.")] = "fp32",
    out: Annotated[Path | None, Option(help="A folder for the new files.")] = None,
    jobs: options.Jobs = None,
) -> None:
    """Make the shipped embeddings again from pixels, and say how far the shipped copy is.

    It exits with 1 if an untuned vector is under cosine 0.9999 to its shipped copy.
    """
    from misd.datasets import shipped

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

    from misd.tuning.remake import remake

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
