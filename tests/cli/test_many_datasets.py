"""`misd benchmark` on several datasets, and `misd versus` on its results."""

import shlex
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from misd import run_benchmark
from misd.benchmark import runner
from misd.benchmark.results import Results
from misd.benchmark.sources import expanded
from misd.benchmark.versus import versus
from misd.report.versus_table import versus_table
from tests.support.docs import code_blocks
from tests.support.made_up import made_up_embeddings
from tests.support.project import ROOT

NAMES = ["a_1 & 5%", "b", "c"]
GRID = {"seeds": 2, "shots": [4], "report": False}


def compare_two(folder, *question):
    results = Results.load(folder)
    return versus_table(versus(results, *question), results)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "data").mkdir()
    for seed, name in enumerate(NAMES):
        made_up_embeddings(seed=seed, dataset=name).save(tmp_path / f"data/{seed}.npz")
    return sorted((tmp_path / "data").iterdir())


@pytest.fixture
def fits(monkeypatch):
    """Each (method, dataset, seed) as it is fitted. A `None` in the list stops the next fit."""
    done, real = [], runner.fit_seed

    def counted(spec, data, ranks, seed, *more):
        if done[:1] == [None] and len(done) > 3:
            raise KeyboardInterrupt
        done.append((spec.name, data.dataset, seed))
        return real(spec, data, ranks, seed, *more)

    monkeypatch.setattr(runner, "fit_seed", counted)
    return done


def test_many_datasets_give_the_rows_that_each_gives_alone(files):
    methods = ["zero-shot", "linear-probe"]
    together = run_benchmark([files[0].parent, files[1]], methods=methods, **GRID)
    alone = [run_benchmark(file, methods=methods, **GRID) for file in files]
    pd.testing.assert_frame_equal(together, pd.concat(alone, ignore_index=True))


def test_two_datasets_of_one_name_stay_apart(embeddings):
    other = replace(embeddings, test_labels=embeddings.test_labels[::-1])
    runs = run_benchmark([embeddings, other], methods=["zero-shot"], **GRID)
    assert list(runs["dataset"].unique()) == ["made-up (1)", "made-up (2)"]


def test_a_later_call_fits_only_what_is_missing_or_changed(files, fits, tmp_path):
    def call(*methods):
        fits.clear()
        return run_benchmark(files, tmp_path / "out", methods=methods, **GRID)

    fits.append(None)
    with pytest.raises(KeyboardInterrupt):
        run_benchmark(files, tmp_path / "out", methods=["temperature"], **GRID)
    resumed = call("temperature")
    assert len(fits) == 6 - 3
    pd.testing.assert_frame_equal(resumed, run_benchmark(files, methods=["temperature"], **GRID))

    mine = tmp_path / "mine.py"
    code = "from misd import Method\nclass M(Method):\n def score(s, i): return i.logits.max(1)"
    for text in (code, code.replace("max", "min")):
        mine.write_text(text)
        assert len(call("temperature", str(mine))) == 12
        assert [method for method, *_ in fits] == ["mine"] * 6
    made_up_embeddings(seed=9, dataset="b").save(files[1])
    call("temperature")
    assert sorted(fits) == [("temperature", "b", 0), ("temperature", "b", 1)]


def test_versus_gives_the_paired_differences_of_metrics_csv(files, tmp_path):
    out, pair = tmp_path / "out", ("linear-probe", "zero-shot")
    runs = run_benchmark(files, out, methods=pair, **GRID)
    auroc = runs.pivot_table("auroc", ["dataset", "seed"], "method")
    by_seed = (auroc[pair[0]] - auroc[pair[1]]).unstack()
    differences = by_seed.mean(axis=1)

    table = compare_two(out, pair)
    *cells, mean = table.data.to_dict("records")
    np.testing.assert_allclose(
        table.data["difference"], [*differences, differences.mean()], atol=1e-5
    )
    assert all(row["low"] < row["difference"] < row["high"] for row in (*cells, mean))
    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    across = min(low, mean["low"]), max(high, mean["high"])
    np.testing.assert_allclose([mean["across_low"], mean["across_high"]], across, atol=1e-4)
    assert f"wins on {sum(row['low'] > 0 for row in cells)} of 3" in table.caption
    assert "bootstrap" in table.caption

    shutil.rmtree(out / "kept_runs")
    table, student = compare_two(out, pair), stats.ttest_1samp(by_seed.loc["b"], 0)
    np.testing.assert_allclose(
        table.data.loc[1, ["low", "high"]].astype(float), student.confidence_interval(), atol=1e-4
    )
    assert "over seeds alone" in table.caption


def test_the_better_is_bold_and_ties_are_marked(files, tmp_path, misd, refusal):
    out, tex = tmp_path / "out", tmp_path / "table.tex"
    run_benchmark(files, out, methods=["linear-probe", "knn-distance", "mcm", "sct"], **GRID)
    misd("versus", out, "knn-distance", "linear-probe", "--metric", "aurc", "--latex", tex)
    rows = [line.split(" & ") for line in tex.read_text().splitlines() if line.startswith("Mean")]
    assert [r"\textbf" in cell for cell in rows[0]] == [False, False, True, False]
    same = compare_two(out, ("mcm", "knn-distance"), "accuracy")
    assert all(row[1].endswith("†") for row in same.rows) and "ties on 3" in same.caption
    assert "sct: not run" in refusal("versus", out, "sct", "mcm")
    assert "did you mean 'mcm'" in refusal("versus", out, "mcn", "sct")


def test_versus_reads_the_committed_results():
    table = compare_two(ROOT / "leaderboard", ("linear-probe", "lmn"))
    assert table.data["difference"].min() > 0


def test_versus_counts_its_ties_and_agrees_with_the_leaderboard(misd):
    said = misd("versus", ROOT / "leaderboard", "second-opinion", "proker-inner").stdout
    duels = pd.read_csv(ROOT / "leaderboard/head_to_head.csv")
    duel = duels.query("board == 'clip-b32' and situation == '16 shots'").iloc[0]
    assert (duel["rival"], duel["ties"]) == ("proker-inner", said.count("† ") // 2)
    said = " ".join(said.split())
    assert f"wins on {duel['wins']} of 6 datasets and ties on {duel['ties']}" in said
    assert f"it is {duel['across_outcome']} [{duel['across_low']:+.3f}," in said


@pytest.mark.slow
def test_the_torch_tutorial_followed_to_the_letter(misd, files, tmp_path, monkeypatch):
    """The shipped datasets are made-up ones here, which take seconds."""
    code, commands = code_blocks("docs/new-method.md")[5:7]
    assert code.count("\n") < 40
    (files[0].parent / "tuned").mkdir()
    monkeypatch.setenv("MISD_SHIPPED", str(files[0].parent))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "adapter.py").write_text(code)
    for command in commands.splitlines():
        done = misd(*shlex.split(command)[1:])
        assert done.returncode == 0, done.stderr
    runs = pd.read_csv("comparison/metrics.csv").query("method == 'adapter'")
    assert len(runs) == 15 and runs["tuned"].str.startswith("prior=").all()
    assert f"{runs['auroc'].mean():.3f}" in (tmp_path / "comparison/report.md").read_text("utf-8")
    if not shutil.which("pdflatex"):
        pytest.skip("no pdflatex to compile the table with")
    paper = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{adapter}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", paper], check=True, capture_output=True)


def test_a_folder_of_embeddings_is_no_cause_for_a_warning(tmp_path, recwarn):
    (tmp_path / "a.npz").touch()
    assert expanded([tmp_path]) == [str(tmp_path / "a.npz")]
    assert not recwarn.list


@pytest.mark.slow
def test_the_first_tutorial_followed_to_the_letter(misd, tmp_path, monkeypatch):
    code, command = code_blocks("docs/new-method.md")[3:5]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "embeddings").symlink_to(ROOT / "embeddings")
    (tmp_path / "nearness.py").write_text(code)
    done = misd(*shlex.split(command.replace("\\\n", ""))[1:], "--seeds", 1)
    assert done.returncode == 0, done.stderr
    for name in ("ablation", "shift"):
        assert "Nearness (weight=100)" in (tmp_path / f"trial/tables/{name}.tex").read_text("utf-8")
    assert (tmp_path / "trial/figures/risk_coverage.pdf").exists()


@pytest.mark.parametrize(
    ("word", "backbone"), [("fields", "siglip-b16"), ("fields:clip-b32", "clip-b32")]
)
def test_one_word_names_the_other_fields(misd, tmp_path, word, backbone):
    options = ["--methods", "zero-shot", "--seeds", 1, "--no-report", "--out", tmp_path]
    assert misd("benchmark", word, *options).stderr == ""
    runs = pd.read_csv(tmp_path / "metrics.csv")
    assert set(runs["backbone"]) == {backbone}
    assert [*runs["dataset"]] == [
        "aptos",
        "blood-cells",
        "steel-defects",
        "gtsrb",
        "whurs19-images",
    ]


def test_a_shipped_natural_shift_goes_by_its_name(misd, tmp_path):
    options = ["--methods", "zero-shot", "--seeds", 1, "--no-report", "--out", tmp_path]
    file = ROOT / "embeddings/clip-b32-pacs.npz"
    assert misd("benchmark", file, "--shifted", "pacs-sketch", *options).returncode == 0
    runs = pd.read_csv(tmp_path / "metrics.csv", index_col="subset")
    assert runs.loc["pacs-sketch", "accuracy"] < runs.loc["all", "accuracy"]
