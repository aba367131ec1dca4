"""Whether a run gave the committed numbers, and what a profile may quote from another."""

import shutil
import subprocess

import pandas as pd
import pytest

from misd import MisdWarning
from misd.benchmark.results import Results
from misd.pipeline.quoting import quote
from misd.pipeline.reproduction import verdict_on
from tests.support.project import ROOT


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(ROOT / "results/default", tmp_path / "results").relative_to(tmp_path)


def shift(folder, by):
    runs = pd.read_csv(folder / "metrics.csv")
    runs.loc[(runs["method"] == "lmn") & (runs["dataset"] == "mnist"), "auroc"] -= by
    runs.to_csv(folder / "metrics.csv", index=False)


def test_the_last_line_of_a_run_names_the_largest_gap(folder):
    assert "No numbers are committed" in verdict_on(folder)
    commit = "git -c user.name=test -c user.email=t@example.org commit -qm results"
    subprocess.run(f"git init -q && git add . && {commit}", shell=True, check=True)
    assert verdict_on(folder).startswith("Reproduced")
    shift(folder, 0.003)
    assert verdict_on(folder).startswith("Did not reproduce")
    assert "0.0030 (AUROC of lmn on siglip-b16-mnist" in verdict_on(folder)
    assert "Gaps beyond that: 5;" in verdict_on(folder)


def test_nothing_is_quoted_once_the_papers_methods_give_other_numbers(folder):
    shutil.rmtree(folder / "quoted")
    shutil.copy(ROOT / "results/local/claims.csv", folder)  # as before any quoting
    shift(folder, 0.05)
    with pytest.warns(MisdWarning, match="give other numbers"):
        quote(Results.load(folder), ROOT / "results/local")
    assert not (folder / "quoted").exists()
