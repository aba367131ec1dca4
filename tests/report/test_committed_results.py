"""The committed results follow from the code, and the committed tables from the results."""

import shutil
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image, ImageChops, ImageStat

from misd import Embeddings, run_benchmark
from misd.benchmark.evaluation import metrics_table
from misd.benchmark.fitting import fit_seed
from misd.benchmark.leaderboard import LeaderboardGrid
from misd.benchmark.results import Results
from misd.datasets.sampling import draw_ranks
from misd.paper.pipeline.params import load, load_params
from misd.paper.published import PAPERS_TABLES, SAME
from tests.support.docs import code_blocks
from tests.support.made_up import made_up_embeddings
from tests.support.pages import open_page
from tests.support.project import ROOT
from tests.support.reports import write_report

FOLDERS = {"results": "paper_tables", "leaderboard": "leaderboard"}
RUN = ["dataset", "backbone", "method", "shots", "seed", "subset", "protocol"]


@pytest.mark.parametrize(
    ("folder", "cell"),
    [
        ("results", "clip-b32-eurosat"),
        pytest.param("leaderboard", "siglip-b16-dtd-part", marks=pytest.mark.slow),
        pytest.param("leaderboard", "siglip-b16-eurosat", marks=pytest.mark.slow),
    ],
)
def test_one_seed_refitted_gives_the_committed_numbers(folder, cell, monkeypatch):
    monkeypatch.chdir(ROOT)
    grid = (
        load_params() if folder == "results" else load(LeaderboardGrid, ROOT / folder / "grid.yaml")
    )
    data, results = Embeddings.load(ROOT / f"embeddings/{cell}.npz"), Results.load(ROOT / folder)
    assert results.about.names() == list(grid.methods)
    ranks, runs = draw_ranks(data, 1)[0], []
    for name in grid.methods:
        usual = [(protocol, grid.main_shots) for protocol in ("standard", "open-vocabulary")]
        schedule = [step for step in grid.schedule(name) if step in usual]
        runs += fit_seed(grid.spec(name), data, ranks, 0, schedule)
    committed = pd.concat([results["metrics"], results["open_vocabulary"]]).set_index(RUN)
    found = metrics_table(runs).set_index(RUN)[["accuracy", "auroc", "aurc"]]
    for key, row in found.iterrows():
        expected = committed.loc[key, found.columns].to_numpy(float)
        # ViLU's long chain of float32 steps takes another course on another processor.
        is_vilu = "vilu" in key or "vilu-augmented" in key
        close = pytest.approx(expected, abs=0.03 if is_vilu else 0.002, nan_ok=True)
        assert row.to_numpy() == close, f"{key}: make {folder}/ again"


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    @cache
    def folder_of(results):
        folder = tmp_path_factory.mktemp(results)
        write_report(ROOT / results, folder)
        return folder

    return folder_of


@pytest.mark.slow
@pytest.mark.parametrize("results", ["results", "leaderboard"])
def test_the_tables_and_figures_rebuild_from_the_results(results, rebuilt):
    fresh, committed = rebuilt(results), ROOT / FOLDERS[results]
    built, kept = ({p.relative_to(root) for p in root.glob("*/*.*")} for root in (fresh, committed))
    assert built == kept
    built.add(Path("report.md"))
    same_drawing = (
        f"matplotlib=={version('matplotlib')}\n" in (ROOT / "constraints.txt").read_text()
    )
    for name in built:
        if name.suffix in (".md", ".tex", ".csv", ".html"):
            assert (fresh / name).read_bytes() == (committed / name).read_bytes(), name
        elif name.suffix == ".png" and same_drawing:
            pair = (Image.open(root / name).convert("L") for root in (fresh, committed))
            assert ImageStat.Stat(ImageChops.difference(*pair)).mean[0] < 0.05, name


@pytest.mark.slow
@pytest.mark.parametrize("width", [400, 1400])
def test_the_papers_report_opens_with_the_verdicts_and_hides_nothing(browser, rebuilt, width):
    page = open_page(browser, rebuilt("results") / "report.html", width)
    assert page.locator("nav a").all_inner_texts() == page.locator("h2").all_inner_texts()
    assert "but not its full text" in page.locator("header").inner_text()
    claims, main = page.locator("table").all()[:2]
    claims.get_by_text("The paper says").click()
    numbers = [
        text.partition(".")[0] for text in claims.locator("td:first-child").all_inner_texts()
    ]
    assert numbers == [str(number) for number in range(1, 12)]
    assert main.locator("xpath=../../p").filter(has_text="Scroll").is_visible() == (width < 1000)
    widths = "images => images.map(image => image.naturalWidth)"
    assert (max(page.locator("main img").evaluate_all(widths)) < 600) == (width < 1000)
    assert {"0.864", "0.886"} <= set(main.locator("td").all_inner_texts())  # published
    assert page.locator("details").count() == 0
    main.evaluate("table => table.parentElement.scrollLeft = 1000")
    assert 0 <= main.locator("td").first.bounding_box()["x"] < width / 4
    overflowing = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length"
    assert width < 1000 or page.locator(".scroll").evaluate_all(overflowing) == 0


@pytest.mark.slow
def test_every_table_of_the_papers_report_fits_a_printed_page(browser, rebuilt):
    page = open_page(browser, rebuilt("results") / "report.html", 1400)
    page.set_viewport_size({"width": 700, "height": 1000})  # A4, less its margins
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 700


@pytest.mark.slow
@pytest.mark.parametrize("width", [400, 1400])
def test_the_leaderboard_in_a_browser(browser, rebuilt, width):
    page = open_page(browser, rebuilt("leaderboard") / "report.html", width)
    assert page.locator("nav a").all_inner_texts() == page.locator("h2").all_inner_texts()
    leads = page.locator("header table")
    assert leads.bounding_box()["y"] < 800 and page.locator("main img").count() == 1
    cells = leads.locator("td:not(:first-child)").all_inner_texts()
    assert len(cells) == 24 and all(text.count("(ours)") == 1 for text in cells)
    assert all(text.endswith(("a real lead", "these datasets only", "a tie")) for text in cells)
    table = page.locator("main table").first
    table.get_by_text("4 shots", exact=True).click()
    cells = table.locator("td:nth-child(3)").all_inner_texts()
    assert "leads" in cells[0] and all("[" in text for text in cells[1:])
    column = [float(text.split()[0]) for text in cells]
    assert len(column) > 30 and column in (sorted(column), sorted(column, reverse=True))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.slow
def test_the_latex_compiles(tmp_path):
    tables = [file for name in FOLDERS.values() for file in (ROOT / name).glob("tables/*.tex")]
    body = "\\clearpage\n".join(table.read_text(encoding="utf-8") for table in tables)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "all"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout[-1000:]
    log = (tmp_path / "all.log").read_text("latin-1")
    assert tables and "Overfull" not in log and "too large" not in log


def test_every_number_of_the_paper_has_one_of_ours_beside_it():
    numbers = Results.load(ROOT / "results")["published"].query(f"table in {PAPERS_TABLES}")
    assert len(numbers) == 52
    assert numbers["ours"].notna().all()


def test_zero_shot_on_the_papers_own_test_sets_gives_the_published_numbers():
    numbers = Results.load(ROOT / "results")["published"].query("method == 'zero-shot'")
    auroc = numbers[numbers["test_set"] == SAME].query("table == 'main' and metric == 'auroc'")
    assert auroc["difference"].abs().tolist() == pytest.approx([0, 0], abs=0.005)
    siglip = numbers.query("backbone == 'siglip-b16' and our_dataset in ('mnist', 'eurosat')")
    assert siglip["inside_interval"].tolist() == [True, True]


def test_the_tolerance_check_sets_the_exit_status(misd):
    plain = misd("compare", ROOT / "results")
    assert plain.returncode == 0 and plain.stdout.startswith("Of the paper's 52 numbers: ")
    assert (
        len(plain.stdout.splitlines())
        < 25
        < len(misd("compare", ROOT / "results", "--all").stdout.splitlines())
    )
    assert "16 numbers. --all adds the paper's 36 in a near setting, and 20 from" in plain.stdout
    assert "`differs` means outside our spread" in plain.stdout
    for name in ("lmn", "lmn-as-released"):
        check = ["compare", ROOT / "results", "--method", name, "--metric", "auroc", "--tolerance"]
        assert [misd(*check, tolerance).returncode for tolerance in (0.2, 0.0001)] == [0, 1]


def test_the_docs_example_of_a_tolerance_passes(misd, monkeypatch):
    monkeypatch.chdir(ROOT)
    command = code_blocks("docs/replication.md", "sh")[-1]
    assert "--tolerance" in command and misd(*command.split()[1:]).returncode == 0


def test_compare_names_the_methods_that_it_needs(refusal, tmp_path):
    data = made_up_embeddings(dataset="eurosat", backbone="clip-b32")
    run_benchmark(data, tmp_path, methods=["lmn(epochs=2)"], seeds=1, report=False)
    assert "lmn-as-released" in refusal("compare", tmp_path)


def test_no_cell_of_the_authors_prompts_is_missing():
    runs = Results.load(ROOT / "results")["prompt_tuning"]
    runs = runs[runs["protocol"].str.startswith("authors-")]
    assert runs.groupby(["protocol", "dataset", "method"]).size().tolist() == [5] * 2 * 6 * 4
    assert runs["auroc"].notna().all()


def test_the_ablations_sentence_and_the_claim_count_the_same_wins():
    results = Results.load(ROOT / "results")
    sentence = results["comparisons"].query("table == 'ablation'").iloc[-1]
    check = results["claims"].query("check == 'with Ψ, AUROC'").iloc[0]
    assert (sentence["wins"], sentence["of"]) == (check["wins"], check["of"])


def test_the_corrected_lmn_is_never_called_plain_lmn():
    for results in FOLDERS:
        assert Results.load(ROOT / results).about.title("lmn") == "LMN, corrected"


def test_the_main_table_is_one_float_whose_label_names_its_results():
    text = (ROOT / "paper_tables/tables/main.tex").read_text("utf-8")
    assert (text.count(r"\begin{table}"), text.count(r"\toprule")) == (1, 1)
    assert r"\label{tab:results-main}" in text


@pytest.mark.slow
def test_a_link_to_a_table_opens_a_table(browser, rebuilt):
    page = open_page(browser, rebuilt("results") / "report.html", 1400)
    links = page.locator("main a").evaluate_all("links => links.map(a => a.getAttribute('href'))")
    assert {Path(link).suffix for link in links} == {".html", ".png"}
    page.get_by_role("link", name="Every check").click()
    assert page.locator("table td").count() > 100


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not installed")
def test_a_printed_table_repeats_its_column_names_on_each_page(browser, rebuilt, tmp_path):
    page = open_page(browser, rebuilt("results") / "tables/published.html", 1400, pictures=False)
    page.pdf(path=tmp_path / "table.pdf")
    text = subprocess.check_output(["pdftotext", tmp_path / "table.pdf", "-"], text=True)
    assert ["Difference" in each for each in text.split("\f")[:2]] == [True, True]
