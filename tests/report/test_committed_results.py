"""The committed results follow from the code, and the committed tables from the results."""

import shutil
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image, ImageChops, ImageStat

from misd.benchmark.evaluation import METRICS, PROTOCOLS_OF_TABLE, metrics_table
from misd.benchmark.fitting import Entrant, fit_seed
from misd.benchmark.protocols import draw_ranks
from misd.benchmark.results import Results
from misd.pipeline.params import load_params
from tests.support.pages import open_page
from tests.support.project import ROOT

PROFILES = ["default", *(pytest.param(name, marks=pytest.mark.slow) for name in ("quick", "local"))]
RUN = ["dataset", "backbone", "method", "shots", "seed", "subset", "protocol"]


@pytest.mark.parametrize("dataset", ["dtd-part", "eurosat"])
def test_one_seed_refitted_gives_the_committed_numbers(shipped, dataset):
    params, data = load_params(ROOT / "params.yaml"), shipped(dataset)
    results, ranks, runs = Results.load(ROOT / "results/local"), draw_ranks(data, 1)[0], []
    for name in results.methods():
        entry = params.methods[name]
        protocols = [each for each in entry.protocols if each in ("standard", "open-vocabulary")]
        schedule = [(protocol, results.about.main_shots) for protocol in protocols]
        runs += fit_seed(Entrant(name, entry.use or name, entry.settings), data, ranks, 0, schedule)
    committed = pd.concat([results["metrics"], results["open_vocabulary"]]).set_index(RUN)
    found = metrics_table(runs).set_index(RUN)[["accuracy", "auroc", "aurc"]]
    for key, row in found.iterrows():
        expected = committed.loc[key, found.columns].to_numpy(float)
        # ViLU's long chain of float32 steps takes another course on another processor.
        close = pytest.approx(expected, abs=0.03 if "vilu" in key else 0.002, nan_ok=True)
        assert row.to_numpy() == close, f"{key}: run dvc repro for local, default and quick"


def test_the_default_and_the_local_results_never_disagree():
    default, local = (Results.load(ROOT / "results" / name) for name in ("default", "local"))
    for name in (*PROTOCOLS_OF_TABLE, "prompt_tuning", "sensitivity"):
        ours, theirs = (r.with_quoted(name).set_index(RUN)[METRICS] for r in (default, local))
        theirs = theirs[theirs.index.get_level_values("backbone") == "siglip-b16"]
        pd.testing.assert_frame_equal(ours.sort_index(), theirs.sort_index(), check_exact=True)
    for name in ("claims", "published"):
        assert default[name]["verdict"].tolist() == local[name]["verdict"].tolist()


def test_what_is_quoted_is_marked():
    lines = (ROOT / "paper_tables/default/tables/main.md").read_text("utf-8").splitlines()
    rows = [line for line in lines if line.startswith("|")]
    assert {"§" in row for row in rows if "ViLU" in row} == {True}
    assert {"§" in row for row in rows if "ViLU" not in row} == {False}


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    @cache
    def folder_of(profile):
        folder = tmp_path_factory.mktemp(profile)
        command = ["misd", "report", ROOT / "results" / profile, "--out", folder]
        subprocess.run([sys.executable, "-m", *command], check=True)
        return folder

    return folder_of


@pytest.mark.parametrize("profile", PROFILES)
def test_the_tables_and_figures_rebuild_from_the_results(profile, rebuilt):
    fresh, committed = rebuilt(profile), ROOT / "paper_tables" / profile
    built, kept = ({p.relative_to(root) for p in root.rglob("*.*")} for root in (fresh, committed))
    assert built == kept | {Path("report.html")}
    same_drawing = (
        f"matplotlib=={version('matplotlib')}\n" in (ROOT / "constraints.txt").read_text()
    )
    for name in built:
        if name.suffix in (".md", ".tex", ".csv"):
            assert (fresh / name).read_bytes() == (committed / name).read_bytes(), name
        elif name.suffix == ".png" and same_drawing:
            pair = (Image.open(root / name).convert("L") for root in (fresh, committed))
            assert ImageStat.Stat(ImageChops.difference(*pair)).mean[0] < 0.05, name


@pytest.mark.parametrize("width", [400, 1400])
@pytest.mark.parametrize("profile", ["default", pytest.param("local", marks=pytest.mark.slow)])
def test_the_report_in_a_browser(browser, rebuilt, profile, width):
    page = open_page(browser, rebuilt(profile) / "report.html", width)
    headings = page.locator("h2").all_inner_texts()
    assert (headings[0], headings[-1]) == ("Verdicts", "Provenance")
    assert page.locator("nav a").all_inner_texts() == headings
    assert page.locator("table").first.locator("tbody tr").count() == 11
    assert (page.locator("header li").count(), page.locator("header img").count()) == (4, 1)
    assert width < 1000 or page.locator("nav").bounding_box()["y"] < 800
    pairs = zip(
        *(page.locator(each).all_text_contents() for each in ("summary", "summary b")), strict=True
    )
    assert [title for whole, title in pairs if len(whole) < len(title) + 20] == []
    assert page.locator("details[open]").count() < page.locator("details").count() / 4


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.slow
def test_the_latex_compiles(tmp_path):
    tables = sorted((ROOT / "paper_tables/local/tables").glob("*.tex"))
    body = "\\clearpage\n".join(table.read_text(encoding="utf-8") for table in tables)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "all"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout[-1000:]
    assert f"({len(tables)} pages".encode() in done.stdout


def test_siglip_has_its_published_accuracy_on_whole_test_sets():
    table = Results.load(ROOT / "results/local")["published"]
    rows = table.query("metric == 'accuracy' and our_dataset in ('mnist', 'eurosat')")
    assert rows["inside_interval"].tolist() == [True, True]


def test_the_tolerance_check_sets_the_exit_status(misd):
    check = [
        "compare",
        ROOT / "results/local",
        "--method",
        "lmn",
        "--metric",
        "auroc",
        "--tolerance",
    ]
    assert [misd(*check, tolerance).returncode for tolerance in (0.2, 0.0001)] == [0, 1]
