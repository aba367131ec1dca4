"""The committed results follow from the code, and the committed tables from the results."""

import hashlib
import json
import shutil
import subprocess
from importlib.metadata import version

import pytest
from PIL import Image, ImageChops, ImageStat
from ruamel.yaml import YAML

from misd.files import write_json
from misd.pipeline.params import load_params
from misd.pipeline.planning import plans
from misd.results import Results
from tests.support.pages import open_page
from tests.support.project import ROOT

PROFILES = ["quick", "local"]


@pytest.mark.parametrize("profile", PROFILES)
def test_the_lock_file_records_this_code_and_these_results(profile, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    params = load_params(ROOT / "params.yaml")
    stages = YAML(typ="safe").load(ROOT / "dvc.lock")["stages"].values()
    entries = [entry for stage in stages for entry in (*stage["deps"], *stage["outs"])]
    files = {
        f"results/{profile}/{path.name}": path for path in (ROOT / "results" / profile).iterdir()
    }
    for name, plan in plans(params.model_copy(update={"run": params.profiles[profile]})).items():
        write_json(tmp_path / name, plan)
        files[f"artifacts/{profile}/plan/{name}.json"] = tmp_path / name
    locked = {entry["path"]: entry["md5"] for entry in entries}
    stale = [
        k for k, f in files.items() if locked.get(k) != hashlib.md5(f.read_bytes()).hexdigest()
    ]
    assert stale == [], f"set `run: *{profile}` in params.yaml, then run dvc repro"


@pytest.mark.parametrize("profile", PROFILES)
def test_the_tables_and_figures_rebuild_from_the_results(profile, tmp_path, misd):
    committed = ROOT / "paper_tables" / profile
    assert misd("report", ROOT / "results" / profile, "--out", tmp_path).returncode == 0
    built, kept = (
        {p.relative_to(root) for p in root.rglob("*.*")} for root in (tmp_path, committed)
    )
    assert built == kept
    same_drawing = (
        f"matplotlib=={version('matplotlib')}\n" in (ROOT / "constraints.txt").read_text()
    )
    for name in built:
        if name.suffix in (".md", ".tex", ".csv"):
            assert (tmp_path / name).read_bytes() == (committed / name).read_bytes(), name
        elif name.suffix == ".png" and same_drawing:
            pair = (Image.open(root / name).convert("L") for root in (tmp_path, committed))
            assert ImageStat.Stat(ImageChops.difference(*pair)).mean[0] < 0.05, name


@pytest.mark.parametrize("width", [375, 1400])
def test_the_report_in_a_browser(browser, width):
    page = open_page(browser, ROOT / "paper_tables/local/report.html", width)
    headings = page.locator("h2").all_inner_texts()
    assert (headings[0], headings[-1]) == ("Verdicts", "Provenance")
    assert page.locator("table").first.locator("tbody tr").count() == 11


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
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


def test_the_readme_quotes_the_committed_results():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    results = Results.load(ROOT / "results/local")
    auroc = json.loads((results.folder / "auroc.json").read_text())
    for method in ("zero-shot", "lmn", "vilu", "label-free", "second-opinion"):
        [row] = [line for line in readme.splitlines() if line.startswith(f"| `{method}`")]
        quoted = [float(cell.strip(" *")) for cell in row.split("|")[-7:-1]]
        assert quoted == pytest.approx([cell[method] for cell in auroc.values()], abs=0.00056)
    for claim in results["claims"].drop_duplicates("claim").itertuples():
        assert f"| {claim.statement} | {claim.verdict} |" in readme
