from dataclasses import replace

import pandas as pd
import pytest

from misd import run_benchmark
from tests.support.figures import unrendered_figures
from tests.support.made_up import made_up_embeddings

RIVALS = ["zero-shot", "knn-distance", "mahalanobis", "nearest-neighbours-classifier"]


@pytest.fixture(scope="module")
@unrendered_figures()
def folder(tmp_path_factory):
    data = made_up_embeddings()
    logits = {"train_logits": data.train.logits, "test_logits": data.test.logits}
    data = replace(data, text_features=None, logit_scale=None, **logits)
    foreign = made_up_embeddings(seed=1).test
    run_benchmark(
        data,
        folder := tmp_path_factory.mktemp("messy"),
        methods=[*RIVALS, "mcm", "second-opinion", "shot-classifier", "shot-classifier-stream"],
        shots=[4],
        seeds=2,
        foreign=data.classifier.see(foreign.features, logits=foreign.logits),
    )
    return folder


@pytest.fixture(scope="module")
def means(folder):
    runs = pd.read_csv(folder / "metrics.csv")
    return runs.groupby("method")[["auroc", "accepted", "ood_auroc"]].mean()


def test_every_method_has_its_mean_or_its_reason(folder, means):
    board = pd.read_csv(folder / "tables/messy_foreign_images.csv", index_col="method")
    assert board["accepted"].is_monotonic_decreasing
    assert board["ood_auroc"].to_dict() == pytest.approx(
        means["ood_auroc"].dropna().to_dict(), 1e-5
    )
    text = (folder / "report.md").read_text(encoding="utf-8")
    assert "| MCM | not applicable |" in text
    assert "a network whose logits came with the data" in text


@pytest.mark.parametrize(
    ("metric", "ours", "rivals"),
    [
        ("auroc", "second-opinion", RIVALS[:3]),
        ("accepted", "shot-classifier", RIVALS[3:]),
        ("ood_auroc", "shot-classifier", RIVALS),
    ],
)
def test_ours_stands_beside_the_strongest_rival(folder, means, metric, ours, rivals):
    leads = pd.read_csv(folder / "tables/leads_messy.csv").query("strongest")
    row, expected = leads.set_index("metric").loc[metric], means[metric]
    assert row["rival"] == expected[rivals].idxmax()
    assert row["lead"] == pytest.approx(expected[ours] - expected[rivals].max(), abs=1e-5)


def test_the_stream_is_held_against_the_same_method_without_it(folder, means):
    row = pd.read_csv(folder / "tables/leads_stream.csv").set_index("metric").loc["accepted"]
    both = means.loc[["shot-classifier-stream", "shot-classifier"], "accepted"]
    assert [row["ours"], row["theirs"]] == pytest.approx(both.tolist(), abs=1e-5)
