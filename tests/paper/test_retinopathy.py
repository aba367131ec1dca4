from dataclasses import replace

import pytest

from misd import Embeddings
from misd.benchmark.evaluation import measure, select
from misd.benchmark.fitting import Dataset
from misd.benchmark.results import Results
from misd.datasets.sampling import draw_ranks, folds
from misd.learning.hidden_layer_head import fit_hidden_layer_head
from misd.method import Scores
from misd.paper import retinopathy
from misd.paper.pipeline.params import load_params
from misd.report.build import Report
from misd.report.page import Top
from tests.support.made_up import made_up_embeddings
from tests.support.project import ROOT


@pytest.fixture
def params(monkeypatch):
    monkeypatch.chdir(ROOT)
    return load_params().model_copy(update={"resamples": 20})


def runs_of(data, epsilons=(0, 0.1)):
    dataset = Dataset(data.dataset, data, {0: draw_ranks(data, 1)[0]})
    return retinopathy.fit_heads(epsilons, dataset, 0)


def section_of(tables, folder):
    about = Results.load(ROOT / "results").about.model_copy(update={"rows": {}})
    report = Report(Results(folder, about, tables), Top("", ""), [retinopathy.EXPERIMENT.section])
    report.write(folder / "report")
    return (folder / "report/report.md").read_text("utf-8")


@pytest.mark.parametrize(("epsilon", "ceiling"), [(0, 1), (0.5, 0.6)])
def test_the_head_memorises_its_images_at_the_confidence_it_aims_at(epsilon, ceiling):
    data = made_up_embeddings(width=200, noise=5)
    head = fit_hidden_layer_head(data.train_features, data.train_labels, 5, epsilon, seed=0)
    logits = head(data.train_features)
    confidence = Scores.of_logits(logits, data.train_labels).confidence
    assert confidence == pytest.approx(ceiling, abs=0.03)


def test_no_fit_or_choice_sees_the_test_labels(embeddings):
    other = replace(embeddings, test_labels=embeddings.test_labels[::-1])
    for mine, theirs in zip(runs_of(embeddings), runs_of(other), strict=True):
        assert mine.tags == theirs.tags
        assert mine.outcome.score.tolist() == theirs.outcome.score.tolist()


def test_the_validation_rows_set_the_temperature_and_do_not_train_the_head():
    data = made_up_embeddings(pool=100)
    validating = folds(data.train_labels, 5, 0) == 0
    features = data.train_features.copy()
    features[validating] += features[validating][::-1]
    plain, scaled = runs_of(data, [0])
    other_plain, other_scaled = runs_of(replace(data, train_features=features), [0])
    assert plain.outcome.score.tolist() == other_plain.outcome.score.tolist()
    assert scaled.outcome.score.tolist() != other_scaled.outcome.score.tolist()


def test_the_grades_share_out_the_predictions_even_if_one_is_never_predicted(params, tmp_path):
    data = made_up_embeddings()
    runs = runs_of(replace(data, train_labels=data.train_labels.clip(max=3)))
    tables = retinopathy.measure(runs, params).tables
    gaps = select(tables["retinopathy_intervals"], head="plain", metric="signed_gap")
    whole, grades = gaps.iloc[0], gaps.iloc[1:]
    assert (len(grades), grades["images"].sum()) == (4, whole["images"])
    assert grades["value"] @ grades["images"] == pytest.approx(whole["value"] * whole["images"])
    page = section_of(tables, tmp_path)
    assert "no medical evaluation" in page and "figures/retinopathy_reliability.png" in page


def test_without_its_embeddings_the_report_says_that_it_did_not_run(params, tmp_path, monkeypatch):
    (tmp_path / "tuned").mkdir()
    monkeypatch.setenv("MISD_SHIPPED", str(tmp_path))
    tables = retinopathy.measure(retinopathy.fit(params), params).tables
    assert "Not run" in section_of(tables, tmp_path)


def test_one_head_refitted_gives_the_committed_numbers():
    plain, scaled = runs_of(Embeddings.load(ROOT / "embeddings/clip-b32-aptos-all.npz"), [0])
    committed = select(Results.load(ROOT / "results")["retinopathy"], epsilon=0)
    for run in (plain, scaled):
        seeds = select(committed, method=run.method).set_index("seed")
        for metric in ("accuracy", "ece", "auroc"):
            close = pytest.approx(seeds.loc[0, metric], abs=3 * seeds[metric].std())
            assert measure(run.outcome)[metric] == close


def test_a_trial_leaves_it_out(params):
    assert retinopathy.fit(params.model_copy(update={"test_images": 500})) == []
