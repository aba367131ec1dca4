"""Several sources in one fit, the audit, and misd evaluate."""

import json
import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from misd import Detector, MisdWarning
from misd.detector import storage
from tests.support.made_up import colour_folders, made_up_embeddings, noisy


def table(path, rows, columns="path,label,audit"):
    pd.DataFrame(rows, columns=columns.split(",")).to_csv(path, index=False)
    return path


def of_test_rows(file, data, rows, audit):
    return [(f"{file}#{row}", data.test_labels[row], audit) for row in rows]


def test_a_later_source_overrides_adds_classes_and_embeds_only_the_new(
    misd, tiny_siglip, folders, tmp_path
):
    command = ["--backbone", tiny_siglip, "--out", tmp_path / "d"]
    assert "replaces" not in misd("fit", folders, *command).stdout
    shutil.copy(folders / "red/0.png", tmp_path / "renamed.png")
    rows = [("renamed.png", "Green", False), (folders / "red/1.png", "red", False)]
    for k in range(4):
        noisy((220, 220, 30), np.random.default_rng(k)).save(tmp_path / f"{k}.png")
        rows.append((f"{k}.png", "yellow" if k else "(none)", False))
    corrections = table(tmp_path / "corrections.csv", rows)
    detector = Detector(str(tiny_siglip)).fit_sources(folders, corrections)
    assert detector._embedder.get().images_encoded == 4
    assert detector.classes_.tolist() == ["blue", "green", "red", "yellow"]
    said = misd("fit", folders, corrections, *command).stdout
    assert "4 classes, 40 labelled and 0 unlabelled images" in said
    assert "overridden by a later source: 1." in said
    assert "renamed.png: red is now green" in said
    assert "labelled images 36 -> 40" in said
    assert "classes added: yellow" in said
    assert "green is now red" in misd("fit", corrections, folders, *command).stdout


def test_the_pages_command_names_a_batch_of_loose_files(misd, tiny_siglip, folders, tmp_path):
    misd("fit", folders, "--backbone", tiny_siglip, "--out", tmp_path / "d")
    more = colour_folders(tmp_path / "more", 3, seed=1)
    (notes := more / "red/notes.txt").write_text("no image")
    loose = [*more.glob("red/*.png"), notes, more / "blue/0.png", more / "blue/1.png"]
    misd("predict", tmp_path / "d", *loose, "--out", page := tmp_path / "review.html")
    shown = json.loads(re.search(r'"command": ?(\[.*?\])', page.read_text("utf-8"))[1])
    command = shlex.split(" ".join(shown[:2]))
    batch = [command[at + 1] for at, word in enumerate(command) if word == "--unlabelled"]
    assert batch == [str(more / name) for name in ("blue/0.png", "blue/1.png", "red")]
    assert "36 labelled and 5 unlabelled" in misd("fit", *command).stdout
    assert misd("predict", *shlex.split(shown[2])).stdout.startswith("5 images")


def test_embeddings_and_images_go_together(misd, refusal, tiny_siglip, folders, tmp_path):
    misd("embed", folders, "--backbone", tiny_siglip, "--out", file := tmp_path / "e.npz")
    more = colour_folders(tmp_path / "more", 3, seed=1)
    (more / "red").rename(more / "crimson")
    said = misd("fit", file, more, "--out", tmp_path / "d").stdout
    assert "4 classes, 27 labelled" in said
    for stream in (file, folders):
        assert misd("predict", tmp_path / "d", stream, "--out", tmp_path / "p.csv").returncode == 0
        assert "crimson" not in set(pd.read_csv(tmp_path / "p.csv")["zero_shot"])
    made_up_embeddings(backbone="clip-b32").save(tmp_path / "other.npz")
    assert "does not go with" in refusal("fit", file, tmp_path / "other.npz", "--out", "d")
    made_up_embeddings().save(tmp_path / "other.npz")
    assert "dimensions" in refusal("fit", file, tmp_path / "other.npz", "--out", "d")


def test_a_class_is_known_by_any_spelling_and_a_slip_is_pointed_out(misd, tmp_path):
    made_up_embeddings(2, class_names=["SeaLake", "forest"]).save(file := tmp_path / "e.npz")
    labels = ["sea lake", "Sea_Lake.", "\uff46orest", "forrest"]
    typed = table(tmp_path / "c.csv", [(f"{file}#{k}", x, False) for k, x in enumerate(labels)])
    said = misd("fit", file, typed, "--out", tmp_path / "d").stdout
    assert "3 classes, 44 labelled" in said
    assert "New classes from a later source: forrest (did you mean 'forest'?)." in said


def test_a_class_that_the_model_has_no_prompt_for_is_learnt(tmp_path):
    data = made_up_embeddings(noise=1)
    rows, file = data.train_labels < 4, tmp_path / "e.npz"
    shots = {"train_features": data.train_features[rows], "train_labels": data.train_labels[rows]}
    smaller = {"text_features": data.text_features[:4], "class_names": []}
    replace(data, **shots, **smaller, test_labels=0 * data.test_labels).save(file)
    corrections = table(tmp_path / "c.csv", of_test_rows(file, data, range(160, 170), False))
    Detector().fit_sources(file, corrections).save(tmp_path / "d")
    assert (Detector.load(tmp_path / "d").predict(data.test_features[170:]) == "4").mean() > 0.8


def test_none_of_these_teaches_unfamiliar(shipped):
    data = shipped("eurosat")
    x, y = data.train_features, data.train_labels
    known = np.concatenate([np.flatnonzero(y == label)[:16] for label in range(9) if label != 3])
    roads, labels = np.flatnonzero(y == 3), y[known].tolist()
    before = Detector().fit(x[known], labels)
    after = Detector().fit(x[np.r_[known, roads[:16]]], labels + ["(none)"] * 16)
    unfamiliar = [
        np.mean([row.unfamiliar for row in detector.assess(x[roads[100:400]])])
        for detector in (before, after)
    ]
    assert unfamiliar[1] > unfamiliar[0] + 0.25
    assert len(after.classes_) == 8


def test_only_audit_rows_certify(misd, tmp_path):
    data, file = made_up_embeddings(pool=14, test=200, noise=1.1), tmp_path / "e.npz"
    data.save(file)

    def refit(rows, audit):
        corrections = table(tmp_path / "c.csv", of_test_rows(file, data, rows, audit))
        return misd("fit", file, corrections, "--out", tmp_path / "d").stdout

    chosen, few = refit(range(0, 999, 3), False), refit(range(0, 999, 50), True)
    assert "Images chosen for review (not a random sample): 333" in chosen
    for said in (chosen, few):
        assert "not a guarantee" in said
        assert "more images drawn at random" in said
    needed = Detector.load(tmp_path / "d").summary_.audit_needed
    many = refit(np.linspace(0, 999, 20 + needed, dtype=int), True)
    assert "guaranteed with 90% confidence" in many


def test_a_small_audit_does_not_undo_the_review(misd, refusal, tmp_path):
    data, file = made_up_embeddings(pool=14, test=1000, noise=1.6), tmp_path / "e.npz"
    data.save(file)
    order = np.random.default_rng(0).permutation(5000)

    def refit(audited, *flags):
        rows = of_test_rows(file, data, order[:200], False)
        rows += of_test_rows(file, data, order[200 : 200 + audited], True)
        sources = file, table(tmp_path / "c.csv", rows)
        said = misd("fit", *sources, *flags, "--out", tmp_path / "d").stdout
        detector = Detector.load(tmp_path / "d")
        accepted = detector.confidence(data.test_features) >= detector.threshold_.value
        return said, accepted.mean(), detector.summary_.audit_needed

    said, usual, _ = refit(700, "--guarantee-cost", "1%")
    assert "The audit could give one now" in said
    said, safe, _ = refit(700, "--guarantee-cost", "100%")
    assert "guaranteed with 90% confidence" in said
    assert safe < 0.95 * usual
    said, _, needed = refit(500)
    assert needed > 5000
    assert "For a guarantee" not in said  # Nobody could follow that advice.
    said, usual, needed = refit(500, "--guarantee-cost", "30%")
    assert "For a guarantee that accepts nearly as many" in said
    said, later, _ = refit(500 + needed, "--guarantee-cost", "30%")
    assert "guaranteed with 90% confidence" in said
    assert later > 0.7 * usual
    assert "guarantee's cost" in refusal("fit", file, "--guarantee-cost", "2", "--out", "d")


def test_suspects_as_a_table_that_fit_reads_back(misd, refusal, tmp_path):
    data, file = made_up_embeddings(noise=0.7), tmp_path / "e.npz"
    labels = data.train_labels.copy()
    labels[[3, 50, 77]] = [4, 0, 1]
    replace(data, train_labels=labels).save(file)
    misd("fit", file, "--suspects", tmp_path / "s.csv", "--out", tmp_path / "d")
    ranked = pd.read_csv(tmp_path / "s.csv")
    assert (list(ranked.columns[:3]), len(ranked)) == (["path", "label", "suggested"], 100)
    assert set(zip(ranked["path"][:3], ranked["suggested"], strict=False)) == {
        (f"{file}#train#{row}", data.train_labels[row]) for row in (3, 50, 77)
    }
    mended = table(tmp_path / "c.csv", ranked[["path", "suggested"]][:3].to_numpy(), "path,label")
    said = misd("fit", file, mended, "--out", tmp_path / "d").stdout
    assert "100 labelled" in said
    assert "It suspects" not in said
    table(mended, [(f"{file}#200", 1)], "path,label")
    assert "200 test rows" in refusal("fit", file, mended, "--out", "d")
    assert "also an input" in refusal("fit", file, mended, "--suspects", mended, "--out", "d")


def test_evaluate_agrees_with_the_predictions(misd, embeddings, tmp_path):
    labels = np.where(np.arange(200) % 5, embeddings.test_labels, -1)
    replace(embeddings, test_labels=labels).save(file := tmp_path / "e.npz")
    misd("fit", file, "--target-error", "3%", "--out", tmp_path / "d")
    misd("predict", tmp_path / "d", file, "--out", tmp_path / "p.csv")
    rows = pd.read_csv(tmp_path / "p.csv")
    found = json.loads(misd("evaluate", tmp_path / "d", file, "--json").stdout)
    correct = rows["prediction"] == labels
    assert [found[key] for key in ("accuracy", "accepted", "errors", "auroc")] == pytest.approx(
        [
            correct.mean(),
            rows["accept"].mean(),
            1 - correct[rows["accept"]].mean(),
            roc_auc_score(correct, rows["confidence"]),
        ]
    )
    assert (found["verdict"], found["by_class"][0]["label"]) == ("missed", "(none)")
    done = misd("evaluate", tmp_path / "d", file)
    assert (done.returncode, done.stdout[:33]) == (3, "It misses its target of 3% errors")
    assert f"] of {rows['accept'].sum()} accepted" in done.stdout
    assert "] of 160 of known classes" in done.stdout
    assert misd("evaluate", tmp_path / "d", file, "--target-error", "40%").returncode == 0


def test_evaluate_takes_new_audit_rows_only(misd, embeddings, embeddings_file, tmp_path):
    misd("fit", embeddings_file, "--out", tmp_path / "d")
    rows = of_test_rows(embeddings_file, embeddings, range(30), True)
    rows += of_test_rows(embeddings_file, embeddings, range(30, 99), False)
    rows += [(f"{embeddings_file}#train#0", 0, True), (f"{embeddings_file}#100", "yak", True)]
    done = misd("evaluate", tmp_path / "d", table(tmp_path / "c.csv", rows), "--json")
    assert json.loads(done.stdout)["images"] == 31
    assert json.loads(done.stdout)["unknown_classes"] == {"yak": 1}
    said = misd("evaluate", tmp_path / "d", tmp_path / "c.csv").stdout
    assert "lacks these classes, so their images count as wrong: yak (1)" in said
    for caveat in ("audit rows count", "was fitted on"):
        assert caveat in done.stderr


def test_evaluate_gives_no_verdict_on_images_that_would_flatter(
    embeddings, embeddings_file, tmp_path
):
    reviewed = table(tmp_path / "c.csv", of_test_rows(embeddings_file, embeddings, range(9), False))
    detector = Detector().fit_sources(embeddings_file, reviewed)
    x, y = embeddings.train_features, embeddings.train_labels
    copies = x + 0.05 * np.random.default_rng(0).normal(size=x.shape)
    cases = {"easier ones remain": [embeddings], "near-copies": [copies, y], "on all of": [x, y]}
    for cause, given in cases.items():
        with pytest.warns(MisdWarning) as said:
            assert detector.evaluate(*given).verdict is None
        assert cause in str(said[-1].message)


def test_numbers_stand_for_named_classes_and_minus_one_for_none():
    data = made_up_embeddings(3, noise=0.5, class_names=["ant", "bee", "cat"])
    detector, x = Detector().fit(data), data.test_features
    labels = np.where(np.arange(120) < 30, -1, data.test_labels)
    assert detector.score(x, labels) == detector.evaluate(x, labels).metrics["accuracy"] == 0.75


def test_a_few_plain_labels_stay_a_sample_beside_chosen_rows(tmp_path):
    (data := made_up_embeddings(3, 6)).save(file := tmp_path / "e.npz")
    chosen = table(tmp_path / "c.csv", of_test_rows(file, data, range(0, 120, 3), False))
    assert Detector().fit_sources(file, chosen).summary_.cross_validated == 18
    assert Detector().fit_sources(chosen).scorecard_ is None
    assert (
        Detector(method="max-logit").fit_sources(chosen).fitted_.calibrated.rule.held_out.labels
        == 40
    )


def test_folders_that_are_no_classes_stay_unlabelled_beside_labels(misd, tiny_siglip, folders):
    labels = table(folders.parent / "c.csv", [(folders / "red/0.png", "cat", False)])
    options = ["--classes", "cat,dog,yak", "--backbone", tiny_siglip, "--out", folders.parent / "d"]
    assert (
        "3 classes, 1 labelled and 35 unlabelled" in misd("fit", folders, labels, *options).stdout
    )


def test_evaluate_knows_a_fitted_image_by_its_file_if_its_embedding_is_rounded_otherwise(
    misd, tiny_siglip, folders, tmp_path
):
    fitted = Detector(str(tiny_siglip)).fit(folders).fitted_
    stored = fitted.remembered.directions
    rounded = stored + np.float16(0.002) * np.random.default_rng(0).choice([-1, 1], stored.shape)
    remembered = replace(fitted.remembered, directions=rounded.astype(stored.dtype))
    assert (remembered.index.find(stored) < 0).all()
    storage.save(replace(fitted, remembered=remembered), tmp_path / "d")
    new = colour_folders(tmp_path / "new", 3, seed=1)
    shutil.copy(folders / "red/0.png", new / "red/renamed.png")
    run = misd("evaluate", tmp_path / "d", new, "--json")
    assert "1 image(s) that the detector was fitted on are left out" in run.stderr
    assert json.loads(run.stdout)["images"] == 9
