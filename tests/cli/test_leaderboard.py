"""`misd leaderboard` on a small grid of its own."""

import pandas as pd
import pytest

from tests.support.figures import unrendered_figures
from tests.support.made_up import made_up_embeddings

GRID = """
embeddings: [a.npz, b.npz]
shots: [2, 4]
main_shots: 4
seeds: 2
resamples: 20
methods:
  zero-shot: {group: paper}
  short: {use: lmn, settings: {epochs: 3}, shots: main, protocols: [standard]}
"""


@pytest.fixture
def grid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("ab"):
        made_up_embeddings(seed=seed, dataset=name, backbone="tiny").save(f"{name}.npz")
    (tmp_path / "leaderboard").mkdir()
    (path := tmp_path / "leaderboard/grid.yaml").write_text(GRID)
    return path


@unrendered_figures()
def test_it_runs_every_protocol_and_a_later_call_fits_only_what_changed(grid, misd, monkeypatch):
    assert misd("leaderboard").returncode == 0
    board = pd.read_csv("leaderboard/leaderboard.csv")
    assert board.groupby("method")["protocol"].nunique().to_dict() == {"short": 1, "zero-shot": 7}
    assert (grid.parent / "tables/messy_foreign_images.md").exists()
    monkeypatch.setattr("misd.leaderboard.full_grid.write_folder", lambda *_: None)
    grid.write_text(GRID.replace("epochs: 3", "epochs: 4"))
    assert "32 of 36 runs are kept" in misd("leaderboard").stderr


@unrendered_figures()
def test_shot_counts_that_no_method_runs_do_not_stop_the_report(grid, misd):
    grid.write_text(GRID.replace("{group: paper}", "{shots: main, protocols: [standard]}"))
    assert misd("leaderboard").returncode == 0
    assert not (grid.parent / "figures/shots.png").exists()


def test_a_mistake_is_named_before_any_fit(grid, refusal):
    grid.write_text(GRID.replace("b.npz", "siglip-b16-eurosta"))
    assert "did you mean 'siglip-b16-eurosat'" in refusal("leaderboard")
    assert "elsewhere/grid.yaml does not exist" in refusal("leaderboard", "elsewhere")
