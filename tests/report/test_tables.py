import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from misd import Method, Scores, run_benchmark
from misd.report.latex import Cell, latex_table
from misd.report.table import number, with_interval
from tests.support.figures import unrendered_figures
from tests.support.made_up import made_up_embeddings
from tests.support.project import ROOT

NAME = "=<i>50%_$x|y&"


@pytest.fixture(scope="module")
@unrendered_figures()
def folder(tmp_path_factory):
    embeddings = made_up_embeddings()
    pool = {k: getattr(embeddings, k)[15:] for k in ("train_features", "train_labels")}
    data = replace(embeddings, dataset=NAME, **pool)
    methods = ["zero-shot", "second-opinion", "trustvlm-dinov2", "shot-classifier"]
    run_benchmark(
        data, folder := tmp_path_factory.mktemp("report"), methods=methods, shots=[8], seeds=3
    )
    return folder


def test_cells_hold_the_mean_and_spread_and_mark_the_best(folder):
    runs = pd.read_csv(folder / "metrics.csv").query("method == 'second-opinion'")
    text = (folder / "tables/main.md").read_text(encoding="utf-8")
    for metric in ("auroc", "fpr95_success"):
        assert f"Second opinion | **{runs[metric].mean():.3f} ± {runs[metric].std():.3f}†**" in text
    assert "gives all it has: as few as 5" in text
    assert "the second encoder was not run" in text


def test_a_users_name_stays_text_everywhere(folder):
    def read(name):
        return (folder / name).read_text(encoding="utf-8")

    assert r"=\<i\>50%\_\$x\|y\&" in read("tables/main.md")
    assert r"=\textless{}i\textgreater{}50\%\_\$x\textbar{}y\&" in read("tables/main.tex")
    assert "=&lt;i&gt;50%_$x|y&amp;" in read("report.html")
    assert "<i>" not in read("report.html")
    for table in ("metrics.csv", "tables/main.csv"):
        assert set(pd.read_csv(folder / table)["dataset"]) == {f"'{NAME}"}


def test_each_task_ranks_its_own_methods(folder):
    detection, selective = (
        pd.read_csv(folder / f"tables/{name}.csv")
        for name in ("leaderboard", "leaderboard_selective")
    )
    ranked = detection.dropna(subset="mean_rank")
    assert ranked["method"].tolist() == ["second-opinion", "zero-shot"]
    assert selective["method"].iloc[0] == "shot-classifier"
    runs = pd.read_csv(folder / "metrics.csv").groupby("method")["accuracy"].mean()
    assert selective["accuracy"].tolist() == pytest.approx(
        runs[selective["method"]].tolist(), 1e-5, nan_ok=True
    )


def test_the_sentences_follow_the_results(folder):
    auroc = pd.read_csv(folder / "metrics.csv").groupby("method")["auroc"].mean()
    text = (folder / "report.md").read_text(encoding="utf-8")
    assert f"Its AUROC is {auroc['second-opinion']:.3f} against {auroc['zero-shot']:.3f}" in text
    assert "Add lmn to --methods" in text.partition("\n## ")[0]


@unrendered_figures()
def test_a_tie_has_no_bold_winner(tmp_path):
    (tmp_path / "twin.py").write_text(
        "from misd.methods.zero_shot import ZeroShot\n\n\nclass Twin(ZeroShot):\n    pass\n"
    )
    cells = [made_up_embeddings(seed=seed, dataset=f"set-{seed}") for seed in (0, 1)]
    run_benchmark(
        cells, tmp_path / "out", methods=["zero-shot", f"{tmp_path}/twin.py"], seeds=1, shots=[4, 8]
    )
    assert "wins on 0 of 2 datasets and ties on 2" in (tmp_path / "out/report.md").read_text(
        "utf-8"
    )
    for name in ("main", "shots"):
        assert "| **0." not in (tmp_path / f"out/tables/{name}.md").read_text("utf-8")


@unrendered_figures()
def test_few_accepted_images_do_not_win_on_errors_and_every_mean_has_an_interval(tmp_path):
    class Timid(Method):
        def score(self, images):
            best = images.logits.max(1)
            return Scores(best, accept=best >= np.sort(best)[-2])

    data = made_up_embeddings()
    shifted = replace(data, test_features=data.test_features + 0.1, dataset="moved")
    run_benchmark(data, tmp_path, methods=[Timid, "gda-classifier"], seeds=2, shifted=shifted)
    blocks = (tmp_path / "tables/shift.md").read_text("utf-8").split("| **")
    [errors] = [block for block in blocks if block.startswith("Errors")]
    timid, other = errors.splitlines()[1:3]
    assert (timid.count("‡"), other.count("<br>")) == (2, 2)


def test_a_block_that_crosses_floats_repeats_its_heading():
    body = [[Cell(f"row {number}"), Cell("1")] for number in range(60)]
    rows = [[Cell("Method"), Cell("Value")], [Cell("The block")], *body]
    floats = latex_table("a", "A", "A.", rows, [False, True], False).split(r"\begin{table}")[1:]
    assert [text.count("The block") for text in floats] == [1, 1]
    assert "".join(floats).count("row ") == 60


def test_a_block_that_fits_a_float_is_not_split():
    block = [[Cell("The block")], *[[Cell("row"), Cell("1")]] * 15]
    rows = [[Cell("Method"), Cell("Value")], *block * 4]
    floats = latex_table("a", "A", "A.", rows, [False, True], False).split(r"\begin{table}")[1:]
    assert [(text.count("The block"), text.count("row &")) for text in floats] == [(2, 30)] * 2


def test_a_number_that_rounds_to_zero_has_no_sign():
    assert with_interval(-0.0002, -0.01, 0.0001, "+.3f") == "0.000 [-0.010, 0.000]"
    assert (number(-0.0002), number(-np.inf), number(np.nan)) == ("0.000", "-inf", "")


SWEPT = """
from dataclasses import dataclass
from misd import Method

@dataclass
class Swept(Method):
    title = "Ours"
    sign: int = 1

    def score(self, images):
        return self.sign * images.logits.max(1)
"""


@pytest.fixture(scope="module")
@unrendered_figures()
def swept(tmp_path_factory):
    """A sweep with a title, beside a copy of a built-in method, on six shifted test sets."""
    folder, data = tmp_path_factory.mktemp("swept"), made_up_embeddings()
    (folder / "my_sweep.py").write_text(SWEPT)
    shutil.copy(ROOT / "src/misd/methods/zero_shot.py", folder / "copied.py")
    methods = [f"{folder}/my_sweep.py(sign=[1,-1])", f"{folder}/copied.py", "gda", "entropy"]
    shifted = [
        replace(data, test_features=data.test_features + level / 10, dataset=f"noise-{level}")
        for level in range(1, 7)
    ]
    with pytest.warns(match="chance"):
        run_benchmark(data, folder / "out", methods=methods, seeds=2, shifted=shifted)
    return folder / "out"


def test_an_ablation_names_its_own_worst_and_best_setting(swept):
    auroc = pd.read_csv(swept / "metrics.csv").query("subset == 'all'").groupby("method")["auroc"]
    worst, best = auroc.mean()[["my-sweep(sign=-1)", "my-sweep(sign=1)"]]
    finding = (swept / "tables/ablation.md").read_text("utf-8").splitlines()[0]
    assert finding.endswith(f"{worst:.3f} for Ours (sign=-1) to {best:.3f} for Ours (sign=1).")


def test_a_class_has_its_own_title_but_not_a_built_in_one(swept):
    main = (swept / "tables/main.md").read_text("utf-8")
    assert "| Ours (sign=1) |" in main and "| copied |" in main and "Zero-shot" not in main


def test_many_test_sets_print_as_one_table_and_the_page_keeps_the_intervals(swept):
    printed = (swept / "tables/shift.tex").read_text("utf-8")
    assert (printed.count(r"\toprule"), printed.count("Every method")) == (1, 1)
    assert "scriptsize" not in printed and "<br>" in (swept / "tables/shift.md").read_text("utf-8")


def test_versus_takes_a_method_as_the_benchmark_did(swept, misd):
    assert (
        "Ours (sign=1) is ahead"
        in misd("versus", swept, "my_sweep.py(sign=1)", "my-sweep(sign=-1)").stdout
    )
