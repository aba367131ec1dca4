"""The last round of a review: once all that is flagged has a label, the batch is finished."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest

from misd import Detector, Embeddings
from tests.support.made_up import made_up_embeddings


@dataclass
class Batch:
    """A fitted batch, whose first predictions are `before`."""

    misd: Any
    folder: Path
    before: pd.DataFrame

    def flagged(self):
        return self.before[~self.before["accept"]].assign(audit=False)

    def accepted(self, count):
        return self.before[self.before["accept"]].sample(count, random_state=0).assign(audit=True)

    def refit(self, *answers, options=(), like=True):
        """Fit with these answers and predict. Return the fit's run, and the new predictions."""
        file, detector, saved = (self.folder / name for name in ("e.npz", "d", "answers.csv"))
        pd.concat(answers)[["path", "label", "audit"]].to_csv(saved, index=False)
        options = [*options, *(["--like", detector] if like else [])]
        fit = self.misd("fit", file, saved, "--unlabelled", file, *options, "--out", detector)
        assert fit.returncode == 0
        return fit, predictions(self.misd, self.folder)


def predictions(misd, folder):
    misd("predict", folder / "d", folder / "e.npz", "--out", folder / "p.csv")
    return pd.read_csv(folder / "p.csv")


@pytest.fixture
def batch(misd, tmp_path, request):
    data = made_up_embeddings(4, pool=10, test=getattr(request, "param", 30), noise=1.6)
    data.save(file := tmp_path / "e.npz")
    misd("fit", file, "--unlabelled", file, "--out", tmp_path / "d")
    return Batch(
        misd, tmp_path, predictions(misd, tmp_path).assign(label=data.test_labels.astype(str))
    )


def test_answering_all_that_is_flagged_finishes_the_batch(batch):
    answers = batch.flagged(), batch.accepted(4)
    for _ in range(2):
        fit, after = batch.refit(*answers)
        assert "the batch is finished" in fit.stdout
        assert after["accept"].all()
    labelled, columns = after["labelled"], ["prediction", "confidence"]
    assert labelled.sum() == sum(map(len, answers))
    assert after["prediction"][labelled].astype(str).equals(batch.before["label"][labelled])
    assert after[columns][~labelled].equals(batch.before[columns][~labelled])
    assert not batch.refit(*answers, like=False)[1]["accept"].all()


def test_an_audit_that_misses_the_target_reopens_the_batch(batch):
    audit = batch.accepted(4)
    fit, after = batch.refit(batch.flagged(), audit.assign(label=(audit["prediction"] + 1) % 4))
    assert "100% of the 4 accepted predictions that you checked were wrong" in fit.stderr
    assert not after["accept"].all()


def test_skipped_audit_images_count_as_errors_in_the_last_round(batch):
    assert batch.refit(batch.flagged(), batch.accepted(1).assign(label=None))[1]["accept"].all()
    fit, _ = batch.refit(batch.flagged(), batch.accepted(4).assign(label=None))
    assert "wrong or skipped, which misses the target" in fit.stderr


@pytest.mark.parametrize("batch", [100], indirect=True)
def test_a_repeated_fit_does_not_judge_the_skipped_images_alone(batch):
    audit = batch.accepted(40)
    audit["label"] = [None, None, *audit["prediction"][2:].astype(str)]
    for _ in range(2):
        fit, after = batch.refit(batch.flagged(), audit)
        assert "the batch is finished" in fit.stdout
        assert after["accept"].all()


def test_the_details_of_a_finished_batch_are_those_of_the_earlier_fit(batch):
    before = Detector.load(batch.folder / "d").summary_
    fit, _ = batch.refit(batch.flagged(), options=["--details"])
    assert "These figures are from the earlier fit" in fit.stdout
    assert Detector.load(batch.folder / "d").summary_.unlisted_accepted == before.unlisted_accepted


def test_another_batch_trains_on_the_answers_even_if_none_of_it_is_flagged(batch, monkeypatch):
    batch.refit(batch.flagged())
    monkeypatch.chdir(batch.folder)
    easy = Embeddings.load("e.npz").test_features[batch.before["accept"]][:40]
    noise = 0.1 * easy.std() * np.random.default_rng(2).normal(size=easy.shape)
    np.savez("other.npz", test_features=easy + noise)
    sources = ["e.npz", "answers.csv", "--unlabelled", "other.npz"]
    assert "40 unlabelled" in batch.misd("fit", *sources, "--like", "d", "--out", "d").stdout


def test_a_drifted_batch_is_finished_only_if_no_more_of_it_is_flagged(misd, tmp_path):
    data = made_up_embeddings(4, pool=10, test=60, noise=1.6, seed=49)
    data.save(first := tmp_path / "first.npz")
    misd("fit", first, "--unlabelled", first, "--out", tmp_path / "d")
    features, random = data.test_features, np.random.default_rng(149)
    shift = random.normal(size=features.shape[1]) + random.normal(size=features.shape)
    replace(data, test_features=features + features.std() * shift / 2).save(tmp_path / "e.npz")
    before = predictions(misd, tmp_path).assign(label=data.test_labels.astype(str))
    assert "drift" in set(before["reason"])
    audit = before[before["accept"]].sample(24, random_state=149).assign(audit=True)
    batch = Batch(misd, tmp_path, before)
    fit, after = batch.refit(batch.flagged(), audit)
    assert after["accept"].all() or "the batch is finished" not in fit.stdout


@pytest.mark.parametrize("batch", [400], indirect=True)
def test_a_guarantee_reopens_the_batch_only_if_it_is_wanted_at_any_price(batch):
    audit = batch.before.sample(500, random_state=0).assign(audit=True)
    audit["label"] = audit["label"].mask(audit["accept"], audit["prediction"].astype(str))
    fit, after = batch.refit(batch.flagged(), audit)
    assert after["accept"].all()
    assert "to take it, add --guarantee-cost 100%" in fit.stderr
    for _ in range(2):
        fit, _ = batch.refit(batch.flagged(), audit, options=["--guarantee-cost", "100%"])
        assert "guaranteed with 90% confidence" in fit.stdout


@pytest.mark.parametrize(
    "change",
    ["one is left", "another target", "a new class", "a new label", "calibration", "new prompts"],
)
def test_any_other_fit_trains_on_the_answers(batch, change):
    answers, options = batch.flagged(), []
    if change == "one is left":
        answers = answers[1:]
    elif change == "another target":
        options = ["--target-error", "4%"]
    elif change == "a new class":
        answers["label"] = ["yak", *answers["label"][1:]]
    elif change == "calibration":
        sample = batch.accepted(4).assign(label=lambda rows: rows["prediction"])
        sample[["path", "label"]].to_csv(batch.folder / "calibration.csv", index=False)
        options = ["--calibration", batch.folder / "calibration.csv"]
    elif change == "new prompts":
        data = Embeddings.load(batch.folder / "e.npz")
        text = data.text_features - 0.1 * data.text_features[::-1]
        replace(data, text_features=text).save(batch.folder / "e.npz")
    else:
        shot = answers[:1].assign(path=f"{batch.folder / 'e.npz'}#train#0", label="1")
        answers = pd.concat([answers, shot])
    batch.refit(answers, options=options)
    assert not Detector.load(batch.folder / "d").summary_.batch_is_finished
