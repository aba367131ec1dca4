"""The last round of a review: once all that is flagged has a label, the batch is finished."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pytest

from misd import Detector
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


@pytest.mark.parametrize("change", ["one is left", "another target", "a new class", "a new label"])
def test_any_other_fit_trains_on_the_answers(batch, change):
    answers, options = batch.flagged(), []
    if change == "one is left":
        answers = answers[1:]
    elif change == "another target":
        options = ["--target-error", "4%"]
    elif change == "a new class":
        answers["label"] = ["yak", *answers["label"][1:]]
    else:
        shot = answers[:1].assign(path=f"{batch.folder / 'e.npz'}#train#0", label="1")
        answers = pd.concat([answers, shot])
    batch.refit(answers, options=options)
    assert not Detector.load(batch.folder / "d").summary_.batch_is_finished
