"""The studies of speed run, with tiny models and the CPU standing in for a GPU."""

import itertools
from pathlib import Path

import open_clip
import pytest
from typer.main import get_command

from misd.cli.main import app
from misd.encoders.embedder import Embedder
from studies.speed import table
from studies.speed.gpu import embedding, made_up, tuning
from studies.speed.gpu import table as gpu_table
from studies.speed.inputs import INPUTS, photographs
from studies.speed.jobs import JOBS, WRITERS
from studies.speed.timing import Timer
from tests.support import models

JOB = {job.name: job for job in JOBS}
SECONDS = {"misd_call": 1, "script_call": 3, "misd_command": 2, "script_command": 4}


def test_every_job_reads_what_is_made_and_has_a_command_line():
    commands = get_command(app).commands
    for job in JOBS:
        assert all(name in WRITERS or Path(name).parts[0] in INPUTS for name in job.reads)
        command, *words = job.arguments(job.paths(Path("in"), Path("out")))
        commands[command].make_context(command, words)


@pytest.mark.slow
def test_a_row_is_measured_alone_after_the_job_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("MISD_CACHE", str(tmp_path / "cache"))
    timer = Timer(tmp_path, itertools.count().__next__, None)
    assert timer.measure(JOB["predict-small"]) == dict.fromkeys(SECONDS, 1)
    for side in ("misd", "script"):
        assert len((tmp_path / side / "small-predictions.csv").read_text().splitlines()) == 1001


def test_the_table_keeps_other_rows_but_never_mixes_machines(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "RESULTS", tmp_path / "speed.csv")
    for name in ("metrics-small", "fit-small", "metrics-small"):
        table.keep(JOB[name], {"machine": "one", "earlier": ""}, SECONDS)
    fit, metrics, _, caption = table.speed().splitlines()[2:]
    assert (fit[:7], caption) == ("| `fit`", "Measured on one.")
    assert metrics == "| `metrics` | 1,000 scores | 2.00 | 2.00× | 1.00 | 3.00× |"

    other = {"machine": "another", "earlier": "0123456"}
    table.keep(JOB["fit-small"], other, SECONDS | {"earlier_command": 5})
    titles, _, fit, _, caption = table.speed().splitlines()
    assert "`0123456`" in titles
    assert (fit[-9:], caption) == ("| 2.50× |", "Measured on another.")


@pytest.fixture
def model(tmp_path, monkeypatch):
    folder = models.tiny_open_clip(tmp_path / "model")
    (config := tmp_path / "tiny.json").write_text(
        (folder / "open_clip_config.json").read_text()[len('{"model_cfg": ') : -1]
    )
    open_clip.add_model_config(config)
    monkeypatch.setitem(made_up.ARCHITECTURES, "clip-b32", "tiny")
    monkeypatch.setattr(tuning, "TIMED_STEPS", 1)
    return Embedder(str(folder), precision="fp32")


def test_the_row_of_embedding_reaches_the_table(model, tmp_path, monkeypatch):
    row = embedding.embedding_row("clip-b32", model, photographs(tmp_path, 14))
    assert min(row.ours, row.plain, row.model_alone) > 0
    monkeypatch.setattr(gpu_table, "RESULTS", tmp_path / "speed_gpu.csv")
    gpu_table.keep([row._replace(ours=3000, plain=1200, model_alone=4000)], "one GPU")
    line = gpu_table.speed_on_a_gpu().splitlines()[2]
    assert line == "| Embedding JPEG files | `clip-b32` | 3,000 | 1,200 | 2.5× | 4,000 |  |"


@pytest.mark.parametrize("kind", ["text-prompt", "visual-prompt"])
def test_a_stack_starts_with_the_gradient_of_the_plain_way(model, kind, tmp_path):
    model.device = "cpu:0"  # PyTorch reads this as the CPU, and misd as another device
    row = tuning.tuning_row(kind, "clip-b32", model, photographs(tmp_path, 14))
    assert min(row.ours, row.plain) > 0
    assert row.gradient_cosine > 0.9999
