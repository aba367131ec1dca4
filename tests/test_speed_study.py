"""The study of speed, with tiny models and the CPU standing in for a GPU."""

import open_clip
import pytest

from misd.encoders.embedder import Embedder
from studies.speed import embedding, made_up, tuning
from studies.speed.__main__ import Study
from tests.support import models


@pytest.fixture
def study(tmp_path, monkeypatch):
    folder = models.tiny_open_clip(tmp_path / "model")
    (config := tmp_path / "tiny.json").write_text(
        (folder / "open_clip_config.json").read_text()[len('{"model_cfg": ') : -1]
    )
    open_clip.add_model_config(config)
    monkeypatch.setenv("MISD_CACHE", str(tmp_path))
    monkeypatch.setattr(made_up, "ARCHITECTURES", dict.fromkeys(made_up.ARCHITECTURES, "tiny"))
    monkeypatch.setattr(made_up, "embedder", lambda *_: Embedder(str(folder), precision="fp32"))
    monkeypatch.setattr(embedding, "_TURNS", 1)
    monkeypatch.setattr(tuning, "STEPS_ON_A_GPU", 1)
    return Study(tmp_path, 14)


def test_every_row_of_embedding_has_a_ratio(study):
    rows = [*embedding.on_a_gpu("clip-b32", study.model("clip-b32"), study.files), *study.cores()]
    assert len(rows) == 4
    assert all(row.ratio > 0 for row in rows)


@pytest.mark.parametrize("kind", ["text-prompt", "visual-prompt"])
def test_a_stack_starts_with_the_gradient_of_the_plain_way(study, kind):
    model = study.model("clip-b32")
    model.device = "cpu:0"  # PyTorch reads this as the CPU, and misd as another device
    step, cosine, *_ = tuning.tuning_rows(kind, "clip-b32", model, study.files)
    assert step.ratio > 0
    assert float(cosine.ours) > 0.9999
