"""A batch: its threshold, its drift, the labels drawn from it, and the finished table."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info, threadpool_limits

from misd import Detector, MisdWarning
from misd.benchmark.protocols import with_classes
from misd.datasets.catalog.shipped import with_rows
from misd.datasets.sampling import ranks_within_class
from misd.datasets.table import ImageRow, ImageTable
from misd.detector import prediction
from misd.detector.summary import describe_fit
from tests.support.made_up import made_up_embeddings

pytestmark = pytest.mark.filterwarnings("ignore::misd.MisdWarning")


def table(features, labels=None, audit=None):
    labels = [None] * len(features) if labels is None else [str(label) for label in labels]
    pairs = enumerate(zip(features, labels, strict=True))
    return ImageTable("t", [ImageRow(str(at), y, audit=audit, features=x) for at, (x, y) in pairs])


def outcome(detector, features, labels, logits=None):
    rows = pd.DataFrame(detector.assess(features, logits))
    return rows.assign(wrong=rows["prediction"].astype(str) != labels.astype(str))


def errors(rows):
    return rows.query("accept and not labelled")["wrong"].mean()


@pytest.fixture(scope="module")
def data():
    whole = made_up_embeddings(pool=16, test=120, width=32)
    return with_rows(whole, slice(None), np.random.default_rng(0).permutation(600))


@pytest.fixture(scope="module")
def changed(data):
    """The test images, all moved in one direction."""
    return data.test_features + 2.2 * np.random.default_rng(1).normal(size=32).astype(np.float32)


def eurosat_shots(shipped, counts, seed=0):
    data = shipped("eurosat")
    is_shot = ranks_within_class(data.train_labels, seed) < np.array(counts)[data.train_labels]
    return with_rows(data, np.flatnonzero(is_shot), slice(None, None, 6))


def test_the_threshold_is_chosen_on_the_batch_and_fit_says_what_is_left(data):
    detector = Detector().fit_sources(data, table(data.test_features))
    rows, said = outcome(detector, data, data.test_labels), describe_fit(detector.fitted_)
    assert rows["accept"].mean() == pytest.approx(detector.threshold_.coverage)
    assert errors(rows) <= 0.05
    assert f"about {(~rows['accept']).sum()} are left to check" in said
    assert (rows["reason"].isna() == rows["accept"]).all()


def test_another_round_is_advised_only_while_many_images_are_flagged():
    def said(noise):
        data = made_up_embeddings(pool=6, test=100, noise=noise)
        return describe_fit(Detector().fit_sources(data, table(data.test_features)).fitted_)

    assert "is likely to save more labels" in said(2)
    assert "is likely to save more labels" not in said(0.8)


def test_a_labelled_image_keeps_its_label_and_is_not_counted_as_accepted(misd, data, tmp_path):
    data.save(file := tmp_path / "e.npz")
    labels = [str((data.test_labels[0] + 1) % 5), "(none)"]
    answers = {"path": [f"{file}#0", f"{file}#1"], "label": labels, "audit": False}
    pd.DataFrame(answers).to_csv(saved := tmp_path / "c.csv", index=False)
    said = misd("fit", file, saved, "--unlabelled", file, "--out", tmp_path / "d").stdout
    assert "82 labelled and 598 unlabelled" in said
    said = misd("predict", tmp_path / "d", file, "--out", tmp_path / "p.csv").stdout
    rows = pd.read_csv(tmp_path / "p.csv").set_index("labelled")
    assert rows.loc[True, ["prediction", "accept"]].to_numpy().tolist() == [
        [y, True] for y in labels
    ]
    assert f"2 labelled by hand, {rows.loc[False, 'accept'].sum()} accepted" in said
    assert Detector.load(tmp_path / "d").predict_proba(file)[0, int(labels[0])] == 1


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_batch_may_be_a_file_of_test_rows_alone(misd, refusal, shipped, tmp_path, has_labels):
    data = eurosat_shots(shipped, [4] * 10)
    data = with_rows(data, slice(None), slice(None, None, 10))
    data.save(whole := tmp_path / "whole.npz")
    arrays = {k: v for k, v in data.arrays().items() if "train" not in k and "labels" not in k}
    np.savez(part := tmp_path / "part.npz", **arrays)
    np.savez(bare := tmp_path / "bare.npz", test_features=data.test_features)
    fit = ["fit", *([whole] if has_labels else []), "--out", tmp_path / "d", "--unlabelled"]

    def rows_after_fit(batch):
        assert f"{len(data.test_labels)} unlabelled" in misd(*fit, batch).stdout
        return [*Detector.load(tmp_path / "d").assess(part)]

    assert rows_after_fit(part) == rows_after_fit(whole)
    if has_labels:
        assert rows_after_fit(bare)
    else:
        assert "name a labelled source too" in refusal(*fit, bare)


def test_a_drifted_batch_is_withheld_from_its_first_row(data, changed):
    detector = Detector().fit(data)
    with pytest.warns(MisdWarning, match="drift.*label about 40 of them"):
        rows = outcome(detector, changed, data.test_labels)
    passes = (rows["confidence"] >= detector.threshold_.value) & ~rows["unfamiliar"]
    assert ((rows["reason"] == "drift") == (passes & ~rows["accept"])).all()
    assert "drift" in set(rows["reason"][:10])
    assert rows["accept"].any()
    assert errors(rows) <= 0.05 < rows["wrong"][passes].mean()


def test_a_long_stream_is_judged_in_parts(data, changed, monkeypatch, tmp_path):
    monkeypatch.setattr(prediction, "_IMAGES_PER_VERDICT", 1000)
    features = np.r_[np.tile(data.test_features, (6, 1)), np.tile(changed, (6, 1))]
    np.savez(tmp_path / "e.npz", test_features=features)
    reasons = [row.reason for row in Detector().fit(data).assess(tmp_path / "e.npz")]
    assert len(reasons) == 7200
    assert "drift" not in reasons[:3000]
    assert "drift" in reasons[4100:4200]


def test_long_batches_get_the_same_answers_on_two_threads(data, monkeypatch, tmp_path):
    detector, many = Detector().fit(data), with_rows(data, slice(None), np.arange(2400) % 600)
    many.save(file := tmp_path / "e.npz")

    def answers():
        return [*detector.assess(file)], [*detector.assess(many)], detector.evaluate(file).as_json()

    monkeypatch.setenv("MISD_JOBS", "1")
    with threadpool_limits(1):
        on_one = answers()
    monkeypatch.setenv("MISD_JOBS", "2")
    assert answers() == on_one


def test_two_files_can_be_assessed_side_by_side(data, monkeypatch, tmp_path):
    monkeypatch.setenv("MISD_JOBS", "2")
    monkeypatch.setattr(prediction, "_IMAGES_PER_VERDICT", 1000)
    np.savez(file := tmp_path / "e.npz", test_features=np.tile(data.test_features, (6, 1)))
    detector = Detector().fit(data)
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        pairs = zip(detector.assess(file), detector.assess(file), strict=True)
        assert all(one == other for one, other in pairs)
        assert threadpool_info() == before


def test_a_service_withholds_while_its_drift_lasts(data, changed):
    service = Detector().fit(data)

    def reasons(features):
        return [row.reason for each in features for row in service.assess(each[None])]

    assert "drift" not in reasons(data.test_features[:60])
    assert "drift" in reasons(changed[:120])[-30:]
    assert "drift" not in reasons(data.test_features[60:300])[-30:]
    assert service.drift_ is None


def test_another_mix_of_the_classes_is_not_drift(shipped):
    data = eurosat_shots(shipped, [16] * 10)
    detector = Detector().fit(data)
    with warnings.catch_warnings(action="error"):
        for first in range(0, 10, 2):
            mix = (data.test_labels // 2 == first // 2) | (np.arange(900) % 10 == 0)
            detector.predict(with_rows(data, slice(None), np.flatnonzero(mix)))


def test_a_batch_of_doubtful_images_gets_a_higher_threshold(data):
    detector = Detector(target_error=0.02).fit(data)
    rows = outcome(detector, data, data.test_labels).query("accept").nsmallest(12, "confidence")
    doubtful = np.tile(rows.index, 5)
    again = outcome(detector, data.test_features[doubtful], data.test_labels[doubtful])
    assert again["accept"].mean() < 0.5


@pytest.mark.parametrize("start", [0, 40], ids=["within the batch", "apart from it"])
def test_a_drifted_batch_is_calibrated_only_on_its_own_labels(data, changed, start):
    without = Detector().fit_sources(data, table(changed))
    assert "unlike the labelled ones" in describe_fit(without.fitted_)
    assert without.threshold_.value == Detector().fit(data).threshold_.value
    labels = table(changed[:40], data.test_labels[:40], audit=True if start else None)
    detector = Detector().fit_sources(data, labels, table(changed[start:]))
    rows = outcome(detector, changed, data.test_labels)
    assert detector.summary_.set_aside == pytest.approx(80, abs=5)
    assert detector.drift_ is None
    assert (
        rows["accept"].mean() > 1.5 * outcome(without, changed, data.test_labels)["accept"].mean()
    )
    assert errors(rows) <= 0.06


def test_a_network_that_was_trained_on_the_labelled_rows_gets_nothing_accepted():
    data = made_up_embeddings(6, 16, 80, width=64, noise=5)
    x, y = data.train_features, data.train_labels
    network = LogisticRegression(C=1).fit(x, y).decision_function
    detector = Detector(keep_predictions=True).fit(x, y, logits=network(x))
    rows = outcome(detector, data.test_features, data.test_labels, network(data.test_features))
    assert rows["wrong"].mean() > 0.25
    assert not rows["accept"].any()


def test_skipped_audit_images_count_as_errors():
    data = made_up_embeddings(test=200, noise=2.2)
    x, y = data.test_features, data.test_labels
    wrong = outcome(Detector().fit(data), x, y)["wrong"].to_numpy()
    answered, skipped = table(x[~wrong], y[~wrong], True), table(x[wrong], audit=True)
    flattered = Detector().fit_sources(data, answered)
    detector = Detector().fit_sources(data, answered, skipped, skipped)
    assert errors(outcome(detector, x + 0.1, y)) <= 0.05 < errors(outcome(flattered, x + 0.1, y))
    assert f"skipped, which count as errors: {wrong.sum()}." in describe_fit(detector.fitted_)


def test_two_unknown_classes_of_ten_bring_few_errors(shipped):
    data = with_classes(eurosat_shots(shipped, [16] * 10), ~np.isin(np.arange(10), [3, 6]))
    data = with_rows(data, np.flatnonzero(data.train_labels >= 0), slice(None))
    assert Detector().fit(data).evaluate(data).scorecard.errors.value <= 0.1


@pytest.mark.parametrize(("counts", "least"), [([16] * 9 + [1], 0.4), ([8] * 6 + [0] * 4, 0.03)])
def test_classes_with_labels_are_accepted_beside_those_without(shipped, counts, least):
    draws = [eurosat_shots(shipped, np.roll(counts, 3 * seed), seed) for seed in range(10)]
    cards = [Detector().fit(data).evaluate(data).scorecard for data in draws]
    accepted, wrong = (sum(c.total(key) for c in cards) for key in ("accepted", "accepted_wrong"))
    assert accepted > least * 10 * 900
    assert wrong <= 0.07 * accepted  # Without labels for four classes, it is near 6%.
    assert np.mean([card.coverage.value for card in cards]) > 0.93


def test_without_labels_alike_classes_stay_within_the_target(shipped):
    whole = shipped("eurosat")
    words = ("industrial", "pasture", "permanent")
    data = with_classes(
        whole, np.array([any(w in n.lower() for w in words) for n in whole.class_names])
    )
    data = with_rows(
        data, np.flatnonzero(data.train_labels >= 0), np.flatnonzero(data.test_labels >= 0)
    )
    card = Detector(method="label-free").fit(data).evaluate(data).scorecard
    assert card.total("accepted_wrong") <= 0.05 * card.total("accepted")


def test_a_flawless_calibration_set_is_certified_at_the_size_that_fit_names():
    data = made_up_embeddings(test=22, noise=0.3)

    def threshold(count):
        sample = data.test_features[:count], data.test_labels[:count]
        return Detector().fit(data, calibration=sample).threshold_

    assert threshold(110).guaranteed
    assert "takes 110 accepted rows" in threshold(109).why_not_guaranteed


def test_a_fit_after_a_review_names_the_labels_that_count(data):
    chosen = table(data.test_features[:50], data.test_labels[:50], audit=False)
    assert "cross-validation on 130 labelled" in describe_fit(
        Detector().fit_sources(data, chosen).fitted_
    )


def test_three_plainly_wrong_labels_among_fifty_are_suspected(shipped):
    is_kept = np.isin(np.arange(10), [1, 3, 4, 7, 9])
    data = with_classes(eurosat_shots(shipped, 10 * is_kept), is_kept)
    labels, wrong = data.train_labels.copy(), [3, 20, 41]
    labels[wrong] = (labels[wrong] + 2) % 5
    suspects = Detector().fit(replace(data, train_labels=labels)).suspects_
    assert {int(entry.path) for entry in suspects if entry.suspect} >= {*wrong}
    assert Detector().fit(data).summary_.suspects == 0


def test_labels_at_chance_are_pointed_out(misd, data, tmp_path):
    random = np.random.default_rng(0)
    replace(data, train_labels=random.permutation(data.train_labels)).save(tmp_path / "a.npz")
    replace(data, test_labels=random.permutation(data.test_labels)).save(tmp_path / "b.npz")
    assert (
        "than chance"
        in misd("fit", tmp_path / "a.npz", "--keep-predictions", "--out", tmp_path / "d").stdout
    )
    assert "than chance" not in misd("fit", tmp_path / "b.npz", "--out", tmp_path / "d").stdout
    assert "than chance" in misd("evaluate", tmp_path / "d", tmp_path / "b.npz").stdout
    replace(data, test_labels=(data.test_labels + 1) % 5).save(tmp_path / "c.npz")
    assert "is right on only" in misd("evaluate", tmp_path / "d", tmp_path / "c.npz").stderr


def test_the_second_of_two_pages_cannot_drop_the_firsts_answers(misd, refusal, data, tmp_path):
    data.save(file := tmp_path / "e.npz")
    first, second, again = tmp_path / "a.csv", tmp_path / "b.csv", ["--like", tmp_path / "d"]
    for row, saved in enumerate((first, second)):
        saved.write_text(f"path,label,audit\n{file}#{row},{data.test_labels[row]},false\n")
    out = ["--out", tmp_path / "d"]
    misd("fit", file, *out)
    misd("fit", file, first, *again, *out)
    assert f"labels of {first}, which this fit would lose" in refusal(
        "fit", file, second, *again, *out
    )
    assert "82 labelled" in misd("fit", file, first, second, *again, *out).stdout


def test_a_clone_of_a_loaded_detector_fits_the_same(data, tmp_path):
    detector = Detector(keep_predictions=True, seed=3, target_error=0.1).fit(data)
    detector.save(tmp_path / "d")
    again = clone(Detector.load(tmp_path / "d"))
    assert again.get_params() == detector.get_params()
    assert [*again.fit(data).assess(data)] == [*detector.assess(data)]


def test_rounding_does_not_flag_the_image_that_set_the_threshold(data):
    detector = Detector().fit_sources(data, table(data.test_features))
    confidence, threshold = detector.confidence(data), detector.threshold_.value
    lowest = confidence[confidence >= threshold].min()
    assert lowest - threshold > 1e-5 * (1 - lowest)


def test_no_round_is_advised_under_a_review_budget(data):
    detector = Detector(review_budget=0.5).fit_sources(data, table(data.test_features))
    assert "misd predict with" not in describe_fit(detector.fitted_)


def test_a_fit_that_accepts_nothing_asks_for_the_batch():
    def said(*sources):
        return describe_fit(Detector(target_error=0.01).fit_sources(*sources).fitted_)

    hard = made_up_embeddings(pool=10, test=10, noise=8)
    assert "name them with --unlabelled" in said(hard)
    assert "name them with --unlabelled" not in said(hard, table(hard.test_features))
    assert "name them with --unlabelled" not in said(made_up_embeddings(pool=2))


def test_a_drifted_batch_may_have_the_inner_view_in_part(shipped, misd, tmp_path):
    data = with_rows(eurosat_shots(shipped, [8] * 10), slice(None), slice(None, None, 20))
    data.save(shots := tmp_path / "e.npz")
    noise = 0.3 * np.random.default_rng(0).normal(size=data.test_features.shape)
    drifted = replace(data, test_features=data.test_features + data.test_features.std() * noise)
    drifted.save(first := tmp_path / "a.npz")
    replace(drifted, views={}).save(second := tmp_path / "b.npz")
    misd("fit", shots, "--method", "gda", "--out", tmp_path / "d")
    said = misd("predict", tmp_path / "d", first, second, "--out", tmp_path / "p.csv")
    assert "accepts only the safest" in said.stderr


def test_a_batch_in_which_nothing_is_familiar_has_drifted(shipped):
    data, foreign = eurosat_shots(shipped, [8] * 10), shipped("flowers102").test_features[:600:10]
    detector = Detector().fit_sources(data, table(foreign))
    assert detector.summary_.batch_has_drifted
    assert all(row.unfamiliar for row in detector.assess(foreign))
    assert "100% are unfamiliar" in detector.drift_
    assert outcome(detector, data, data.test_labels)["accept"].any()


def test_a_detector_without_labels_does_not_blame_its_own_images():
    hard = made_up_embeddings(4, pool=30, noise=3)
    detector = Detector(method="label-free").fit(replace(hard, logit_scale=hard.logit_scale / 10))
    with pytest.warns(MisdWarning, match="without labels, this detector is not sure enough"):
        assert not any(row.accept for row in detector.assess(hard.train_features))
