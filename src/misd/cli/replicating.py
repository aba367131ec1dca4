"""`misd report`, `misd compare` and `misd estimate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from misd.cli import options
from misd.errors import MisdError, unknown

ResultsFolder = Annotated[Path, Argument(help="A folder of results, such as results/local.")]


def report(
    results: ResultsFolder,
    out: Annotated[
        Path | None, Option(help="Default: paper_tables/NAME for results/NAME, else in place.")
    ] = None,
) -> None:
    """Rebuild the tables, figures and report from results, with no download."""
    from misd.report.build import write_everything
    from misd.results import Results

    in_project = results.parent.name == "results" and (results.parents[1] / "dvc.yaml").exists()
    out = out or (results.parents[1] / "paper_tables" / results.name if in_project else results)
    options.check_output(out, folder=True)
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
    from misd.results import Results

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
    shown = table[[*columns, "difference", "verdict", "within"]]
    print(shown.to_string(index=False, float_format="{:.3f}".format))
    if beyond := int((~table["within"]).sum()):
        raise MisdError(f"{beyond} of {len(table)} numbers differ by more than {tolerance:g}")
    print(f"All {len(table)} numbers are within {tolerance:g}.")


def estimate(
    profile: Annotated[str | None, Argument(help="Default: the one that params.yaml runs.")] = None,
    params: Annotated[Path, Option(help="The pipeline's parameters.")] = Path("params.yaml"),
) -> None:
    """Estimate a profile's download, disk and time on this machine, before it starts."""
    try:
        from misd.pipeline.estimate import estimate
    except ModuleNotFoundError as error:
        raise MisdError("this needs the pipeline: pip install 'misd-bench[pipeline]'") from error
    print(estimate(params, profile))
