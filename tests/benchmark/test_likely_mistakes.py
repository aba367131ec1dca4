"""Data that would give a false result: leaks, classes in another order, and damaged results."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from misd import Embeddings, Method, MisdError, MisdWarning, run_benchmark
from misd.benchmark.chance import label_mistake
from misd.benchmark.shots import draw_shots
from misd.datasets.sampling import NEVER
from tests.support.made_up import made_up_embeddings
from tests.support.project import ROOT

GRID = {"shots": [8], "seeds": 1}


def scenes(copied):
    """Return data with meaningless labels, of whose 120 training scenes some are also tested."""
    random = np.random.default_rng(0)
    train, labels = random.normal(size=(120, 64)), np.arange(120) % 3
    test = np.r_[train[:copied], random.normal(size=(120 - copied, 64))]
    return Embeddings(train, labels, test + 0.1 * random.normal(size=test.shape), labels)


def test_near_copies_of_test_rows_are_never_shots():
    with pytest.warns(MisdWarning, match="90 training row"):
        runs = run_benchmark(scenes(90), methods=["nearest-neighbours-classifier"], shots=["all"])
    assert runs["accuracy"].mean() < 0.45


def test_a_group_with_a_near_copy_is_left_out_whole():
    data = replace(scenes(3), train_groups=np.arange(120) // 6)
    with pytest.warns(MisdWarning, match="6 training row"):
        assert np.flatnonzero(draw_shots(data, 1)[0] == NEVER).tolist() == [*range(6)]


def test_the_same_rows_in_both_splits_are_refused():
    data = made_up_embeddings()
    data = replace(data, test_features=data.train_features, test_labels=data.train_labels)
    with pytest.raises(MisdError, match="is a test row too"):
        run_benchmark(data, methods=["zero-shot"], **GRID)


def easy(classes):
    random = np.random.default_rng(0)
    text, labels = random.normal(size=(classes, 64)), np.arange(classes).repeat(20)
    train, test = (text[labels] + 2 * random.normal(size=(len(labels), 64)) for _ in range(2))
    return Embeddings(train, labels, test, labels, text, 100.0)


@pytest.mark.parametrize(
    ("classes", "order", "mistake"),
    [
        (12, np.argsort(np.arange(12).astype(str)), "ImageFolder"),
        (30, np.argsort(np.argsort(np.arange(30).astype(str))), "ImageFolder"),
        (5, [1, 2, 3, 4, 0], "different orders"),
        (2, [1, 0], "different orders"),
    ],
)
def test_classes_in_another_order_are_named(classes, order, mistake):
    data = easy(classes)
    assert label_mistake(data) == ""
    data = replace(data, text_features=data.text_features[order], dataset="imagenet")
    assert mistake in label_mistake(data)


def test_a_result_at_chance_is_explained_in_the_terminal_and_the_report(misd, tmp_path):
    data = easy(4)
    shuffled = np.random.default_rng(0).permutation(data.test_labels)
    replace(data, test_labels=shuffled).save(tmp_path / "data.npz")
    options = ["--methods", "zero-shot", "--seeds", 1, "--out", tmp_path / "out"]
    done = misd("benchmark", tmp_path / "data.npz", *options)
    assert done.returncode == 0 and "not clearly better than chance" in done.stderr
    assert "not clearly better than chance" in (tmp_path / "out/report.md").read_text("utf-8")


def test_a_published_dataset_and_a_bad_rival_get_no_such_line(monkeypatch):
    assert label_mistake(Embeddings.load(ROOT / "embeddings/clip-b32-blood-cells.npz")) == ""

    class Reversed(Method):
        def score(self, images):
            return -images.logits.max(1)

    with pytest.warns(MisdWarning, match="reversed has an AUROC of 0.\\d+, which is below chance"):
        run_benchmark(made_up_embeddings(), methods=[Reversed], debug=True, **GRID)
    monkeypatch.setattr("misd.methods.zero_shot.ZeroShot.score", Reversed.score)
    with warnings.catch_warnings(action="error"):
        run_benchmark(made_up_embeddings(), methods=["zero-shot"], debug=True, **GRID)


def test_the_probability_of_one_class_as_a_confidence_is_named(misd, tmp_path):
    random = np.random.default_rng(0)
    chance_of_one = random.uniform(size=4000)
    correct = (random.uniform(size=4000) < chance_of_one) == (chance_of_one > 0.5)
    pd.DataFrame({"confidence": chance_of_one, "correct": correct}).to_csv(tmp_path / "s.csv")
    done = misd("metrics", tmp_path / "s.csv")
    assert "auroc" in done.stdout and "one fixed class" in done.stderr


@pytest.mark.parametrize("cut", ["at a line's end", "within the last line", "to nothing"])
def test_a_table_that_was_cut_short_is_refused(refusal, tmp_path, cut):
    run_benchmark(
        made_up_embeddings(), tmp_path, methods=["zero-shot", "gda"], report=False, **GRID
    )
    content = (file := tmp_path / "metrics.csv").read_bytes()
    ends = {"at a line's end": content.rindex(b"\n", 0, -1) + 1, "within the last line": -9}
    file.write_bytes(content[: ends.get(cut, 0)])
    assert "copy it again in full" in refusal("versus", tmp_path, "gda", "zero-shot")
    assert "copy it again in full" in refusal("report", tmp_path)


def test_training_labels_in_another_order_are_named():
    data = easy(5)
    mistake = label_mistake(replace(data, train_labels=(data.train_labels + 1) % 5))
    assert "training images" in mistake and "different orders" in mistake
    shuffled = np.random.default_rng(0).permutation(data.train_labels)
    assert "not clearly better than chance" in label_mistake(replace(data, train_labels=shuffled))


def test_a_shifted_test_set_in_another_order_is_named():
    data, order = easy(12), np.argsort(np.arange(12).astype(str))
    shifted = replace(data, test_labels=order[data.test_labels], dataset="v2")
    with pytest.warns(MisdWarning, match="On v2 .* ImageFolder"):
        run_benchmark(data, methods=["zero-shot"], shifted=shifted, **GRID)


def test_corruptions_are_not_taken_for_mistakes():
    with warnings.catch_warnings(action="error"):
        file = ROOT / "embeddings/clip-b32-eurosat.npz"
        run_benchmark(file, methods=["zero-shot"], corruptions=True, **GRID)


def test_labels_from_which_nothing_is_learnt_are_named():
    with pytest.warns(MisdWarning, match="best method .* not clearly better than chance"):
        run_benchmark(scenes(0), methods=["nearest-neighbours-classifier"], **GRID)


def test_a_shifted_test_set_loses_its_training_images_and_keeps_its_numbers(tmp_path):
    data, grid = made_up_embeddings(3, 20, 20), GRID | {"report": False}
    both = {
        "test_features": np.r_[data.train_features, data.test_features],
        "test_labels": np.r_[data.train_labels, data.test_labels],
    }
    with pytest.warns(MisdWarning, match="60 image.* training images too"):
        runs = run_benchmark(data, tmp_path, methods=["gda"], shifted=both, **grid)
        table = [str(tmp_path / "scores.parquet")]
        again = run_benchmark(data, methods=table, shifted=both, **grid)
    assert [*runs["auroc"], *again["auroc"]] == pytest.approx([runs["auroc"][0]] * 4)
    rows = pd.read_parquet(tmp_path / "scores.parquet").query("subset == 'shifted'")["row"]
    assert rows.tolist() == [*range(60, 120)]
    with pytest.raises(MisdError, match="every image of shifted is a training image"):
        run_benchmark(data, shifted={key: value[:60] for key, value in both.items()}, **grid)


def test_a_result_above_chance_on_few_images_says_why_it_is_in_doubt():
    predicted = np.arange(20) % 4
    labels = np.r_[predicted[:8], (predicted[8:] + np.arange(12) // 4 + 1) % 4]
    features = np.eye(4)[predicted]
    data = Embeddings(features, labels, features, labels, np.eye(4), 100.0)
    said = "40% of the test images, which with 20 images is not clearly better than chance (25%)"
    assert said in label_mistake(data)
