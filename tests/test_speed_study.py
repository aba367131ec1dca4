"""The study of speed, with tiny models and the CPU standing in for a GPU."""

import open_clip
import pytest

from misd.backbones.embedder import Embedder
from misd.pipeline.params import load_params
from studies.speed import embedding, made_up, tuning, whole_profile
from studies.speed.__main__ import Study
from tests.support import models
from tests.support.project import ROOT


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
    monkeypatch.setattr(whole_profile, "_SAMPLE", 8)
    monkeypatch.setattr(tuning, "STEPS_ON_A_GPU", 1)
    return Study(tmp_path, 14)


def test_every_row_of_embedding_has_a_ratio(study):
    rows = [*embedding.on_a_gpu("clip-b32", study.model("clip-b32"), study.files), *study.cores()]
    assert len(rows) == 6
    assert all(row.ratio > 0 for row in rows)


@pytest.mark.parametrize("kind", ["text-prompt", "visual-prompt"])
def test_a_stack_starts_with_the_gradient_of_the_plain_way(study, kind):
    model = study.model("clip-b32")
    model.device = "cpu:0"  # PyTorch reads this as the CPU, and misd as another device
    step, cosine, *_ = tuning.tuning_rows(kind, "clip-b32", model, study.files)
    assert step.ratio > 0
    assert float(cosine.ours) > 0.9999


def test_the_whole_profile_is_added_up(study):
    params = load_params(ROOT / "params.yaml").model_copy(update={"profile": "paper"})
    budget = params.grid.prompt_tuning.model_copy(update={"datasets": ["mnist"]})
    small = {"backbones": {"clip-b32": params.grid.backbones["clip-b32"]}, "prompt_tuning": budget}
    params.profiles["paper"] = params.grid.model_copy(update=small)
    both = {name: study.model(name) for name in ("clip-b32", "dinov2-small")}
    *parts, timed, total = whole_profile.whole_profile(params, both, study.files)
    assert len(parts) == 3
    assert timed.ratio > 0
    assert total.ratio is None  # it holds the estimate itself
