"""Round the loop in a real browser: label by keyboard, reload, save, and fit again."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from misd import Detector
from tests.detector.review.test_page import enter, press, text
from tests.support.made_up import colour_folders, made_up_embeddings


@pytest.fixture
def desk(tmp_path, monkeypatch, folders):
    monkeypatch.chdir(tmp_path)
    colour_folders(tmp_path / "stream", 10, seed=1, spread=45)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


def label_truly(page, count):
    for _ in range(count):
        truth = Path(text(page, "#path")).parent.name
        press(page, "Enter") if text(page, "#prediction") == truth else enter(page, truth)


def download(page, folder):
    with page.expect_download() as saving:
        press(page, "Control+s")
    saving.value.save_as(path := folder / "Downloads" / saving.value.suggested_filename)
    return path


def run_commands(page, misd):
    """Run what the page shows, and return what each command printed."""
    lines = page.locator("#saved code").all_text_contents()
    runs = [misd(*shlex.split(line)[1:]) for line in lines]
    assert [run.returncode for run in runs] == [0, 0]
    return [run.stdout for run in runs]


def test_label_reload_save_and_refit(desk, page, misd, tiny_siglip, tmp_path, monkeypatch):
    misd("fit", "colours", "--backbone", tiny_siglip, "--out", "d")
    # The stream is noisier than the shots. A budget withholds nothing for that drift.
    misd("predict", "d", "stream", "--review-budget", "50%", "--out", "review.html")
    page.goto((tmp_path / "review.html").as_uri())
    assert page.locator("#examples img").count() == 3
    label_truly(page, 10)
    page.reload()
    enter(page, "purple", "Shift+Enter")
    press(page, "-", "Enter", "Control+z")
    saved = download(page, tmp_path)
    rows = pd.read_csv(saved)
    truth = [Path(path).parent.name for path in rows["path"][:10]]
    assert (rows["label"].tolist(), rows["audit"].sum()) == ([*truth, "purple", "(none)"], 2)

    monkeypatch.chdir(tmp_path / "stream")
    fit = misd("fit", "../colours", saved, "--backbone", tiny_siglip, "--out", "../d")
    assert "4 classes, 48 labelled and 0 unlabelled images" in fit.stdout
    summary = Detector.load("../d").summary_
    assert (summary.audit, summary.chosen, summary.no_class) == (2, 10, 1)


def test_suspects_are_mended_in_the_page(desk, page, misd, tiny_siglip, tmp_path):
    easy = colour_folders(tmp_path / "easy", spread=5)
    shutil.move(easy / "red/0.png", easy / "blue/misplaced.png")
    command = ["--backbone", tiny_siglip, "--out", "d"]
    misd("fit", "easy", "--suspects", "suspects.html", *command)
    page.goto((tmp_path / "suspects.html").as_uri())
    assert (Path(text(page, "#path")).name, text(page, "#label")) == ("misplaced.png", "blue")
    enter(page, "red")
    press(page, "=")
    said = misd("fit", "easy", download(page, tmp_path), *command).stdout
    assert "36 labelled" in said
    assert "misplaced.png: blue is now red" in said


def test_enter_does_not_keep_a_label_that_the_other_images_contradict(page, misd, tmp_path):
    made_up_embeddings(3, noise=1.5).save(tmp_path / "e.npz")
    misd("fit", tmp_path / "e.npz", "--suspects", tmp_path / "s.html", "--out", tmp_path / "d")
    page.goto((tmp_path / "s.html").as_uri())
    assert "0 of 60 labels look wrong. The other images cast doubt on" in text(page, "#summary")
    press(page, "Enter")
    assert (text(page, "#reason"), text(page, "#position")) == ("doubtful label", "1 of 60")
    press(page, "=")
    assert text(page, "#progress") == "1 of 60 answered"


def test_a_second_round_asks_for_no_image_again(desk, page, misd, tiny_siglip, tmp_path):
    options = ["--backbone", tiny_siglip, "--classes", "red=tomato,green=grass,blue=sky"]
    tables = []
    for _ in range(2):
        assert misd("fit", "colours", *tables, *options, "--out", "d").returncode == 0
        misd("predict", "d", "stream", "--out", "review.html")
        page.goto((tmp_path / "review.html").as_uri())
        assert text(page, "#position") == f"1 of {30 - 15 * len(tables)}"
        assert "tomato (red)" in text(page, "#options")
        label_truly(page, 15)
        tables.append(download(page, tmp_path).rename(f"{len(tables)}.csv"))
    rows = pd.concat(map(pd.read_csv, tables))
    assert rows["path"].nunique() == 30
    assert rows["label"].tolist() == [Path(path).parent.name for path in rows["path"]]


def test_a_batch_that_has_drifted_starts_with_a_random_round(page, misd, tmp_path):
    data = made_up_embeddings(3, pool=40, test=60, noise=0.8)
    data.save(tmp_path / "old.npz")
    noise = np.random.default_rng(0).normal(size=data.test_features.shape).astype(np.float32)
    replace(data, test_features=data.test_features + 0.8 * noise).save(tmp_path / "new.npz")
    misd("fit", tmp_path / "old.npz", "--out", tmp_path / "d")
    misd("predict", tmp_path / "d", tmp_path / "new.npz", "--out", tmp_path / "p.html")
    page.goto((tmp_path / "p.html").as_uri())
    assert "The images have changed. Label the first 40" in text(page, "#summary")
    assert "drift" in text(page, "#reason-filter")
    assert page.locator(".tile:nth-child(-n+40).audit").count() == 40


@pytest.mark.parametrize(
    ("test", "of_fit", "of_page"),
    [
        (30, "label all that it flags", "Label all the flagged"),
        (100, "label the first 40", "Label the first 40"),
    ],
)
def test_the_fit_and_its_page_give_the_same_advice(page, misd, tmp_path, test, of_fit, of_page):
    made_up_embeddings(4, pool=10, test=test, noise=1.8).save(file := tmp_path / "e.npz")
    assert of_fit in misd("fit", file, "--unlabelled", file, "--out", tmp_path / "d").stdout
    misd("predict", tmp_path / "d", file, "--out", tmp_path / "p.html")
    page.goto((tmp_path / "p.html").as_uri())
    assert of_page in text(page, "#summary")


def test_the_pages_commands_finish_the_batch(page, misd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = made_up_embeddings(4, pool=10, test=30, noise=1.6)
    data.save("e.npz")
    misd("fit", "e.npz", "--unlabelled", "e.npz", "--out", "d")
    misd("predict", "d", "e.npz", "--out", "table.csv", "--out", "p.html")
    page.goto((tmp_path / "p.html").as_uri())
    while page.locator("#batch-done").is_hidden():
        press(page, str(data.test_labels[int(text(page, "#path").rpartition("#")[2])]))
    monkeypatch.chdir(download(page, tmp_path).parent)
    fit, predict = run_commands(page, misd)
    assert "the batch is finished" in fit
    assert "Every image has its label" in predict
    assert pd.read_csv(tmp_path / "table.csv")["accept"].all()


def test_starting_from_class_names_alone(desk, page, misd, tiny_siglip, tmp_path, monkeypatch):
    options = ["--classes", "red,green,blue,black", "--backbone", tiny_siglip]
    (tmp_path / "predictions.csv").write_text("of another batch")
    picked = misd("pick", "stream", *options, "--count", 15, "--out", "first.html")
    assert "Picked 15 of 30 images" in picked.stdout
    page.goto((tmp_path / "first.html").as_uri())
    label_truly(page, 15)
    saved = download(page, tmp_path)
    assert set(pd.read_csv(saved)["label"]) == {"red", "green", "blue"}
    monkeypatch.chdir(saved.parent)
    assert "4 classes, 15 labelled" in run_commands(page, misd)[0]
    assert [*saved.parent.iterdir()] == [saved]
    assert all((tmp_path / name).exists() for name in ("my.detector", "review.html"))
    assert pd.read_csv(tmp_path / "predictions-2.csv")["labelled"].sum() == 15


def test_the_pages_command_fits_the_same_detector(
    desk, page, misd, tiny_siglip, tmp_path, monkeypatch
):
    options = ["--backbone", tiny_siglip, "--prompt", "some {}", "--target-error", "20%"]
    options += ["--classes", "red,green,blue,black", "--keep-predictions", "--seed", 3]
    misd("fit", "colours", *options, "--out", "my d")
    misd("predict", "my d", "stream", "--out", "review.html")
    page.goto((tmp_path / "review.html").as_uri())
    label_truly(page, 6)
    saved = download(page, tmp_path)
    misd("fit", "colours", saved, *options, "--out", "by hand")
    monkeypatch.chdir(saved.parent)
    run_commands(page, misd)
    assert pd.read_csv(tmp_path / "predictions.csv")["labelled"].sum() == 6
    shown, by_hand = (Detector.load(tmp_path / name) for name in ("my d", "by hand"))
    assert (shown.summary_.labelled, shown.threshold_) == (42, by_hand.threshold_)
    assert [*shown.assess(tmp_path / "stream")] == [*by_hand.assess(tmp_path / "stream")]
