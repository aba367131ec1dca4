"""A stage depends on its plan, so the plans that an edit changes are the stages that it reruns."""

import pytest

from misd import MisdError, code_digest
from misd.pipeline import planning
from misd.pipeline.params import load_params
from misd.pipeline.stamps import Stamp
from tests.support.project import ROOT


@pytest.fixture
def plans(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)

    def after(old="", new=""):
        text = (ROOT / "params.yaml").read_text().replace("run: *local", "run: *quick")
        assert old in text
        (tmp_path / "params.yaml").write_text(text.replace(old, new, 1))
        return planning.plans(load_params(tmp_path / "params.yaml"))

    return after


def changed(before, after):
    return {stage for stage in after if before.get(stage) != after[stage]} - {"describe"}


@pytest.mark.parametrize(
    ("old", "new", "stages"),
    [
        ("template: a photo of a {}", "template: a {}", {"embed-siglip-b16-mnist-mini"}),
        ("per_dataset: false", "beta: 0.5", {"fit-lmn-one-default"}),
        ("title: LMN, one default", "title: Other", set()),
        ("betas: [0.2,", "betas: [0.1,", {"sensitivity"}),
        ("delta: 0.1", "delta: 0.2", {"thresholds"}),
        ("ece_bins: 20", "ece_bins: 15", {"calibration"}),
        ("resamples: 1000", "resamples: 500", {"compare"}),
        ("precision: int16", "precision: auto", set()),
    ],
)
def test_a_parameter_reruns_the_stages_that_use_it(plans, old, new, stages):
    assert changed(plans(), plans(old, new)) == stages


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("methods/doctor.py", {"fit-doctor"}),
        ("methods/trustvlm.py", {"fit-trustvlm", "fit-trustvlm-dinov2"}),
        ("report/paper_figures.py", {"figures"}),
        ("report/report.html.j2", {"report"}),
        ("experiments/published.csv", {"compare"}),
        ("backbones/int16.c", {"embed-siglip-b16-mnist-mini", "tune"}),
        ("cli/main.py", set()),
    ],
)
def test_an_edit_reruns_the_stages_that_import_it(plans, monkeypatch, file, stages):
    before, digest = plans(), code_digest._file_digest
    edited = code_digest.PACKAGE / file
    monkeypatch.setattr(code_digest, "_file_digest", lambda f: digest(f) + "edit" * (f == edited))
    assert changed(before, plans()) == stages


def test_comments_and_docstrings_rerun_nothing(tmp_path):
    texts = ["x = 1", '"""About."""\nx = 1  # why', "x = 2"]
    for index, text in enumerate(texts):
        (tmp_path / f"{index}.py").write_text(text)
    plain, commented, other = (code_digest.code_digest(tmp_path / f"{i}.py") for i in range(3))
    assert plain == commented != other


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("main_shots:", "main_shot:", "unknown key 'main_shot' .*did you mean 'main_shots'"),
        ("energy:", "enrgy:", "unknown method 'enrgy'.*choose from: dac"),
        ("mnist-mini: {}", "mnist-mimi: {}", "unknown dataset 'mnist-mimi'.*choose from: dtd"),
        ("precision: int16", "precision: int4", "precision: 'int4' is not allowed.*'fp32'"),
        ("seeds: 5", "seeds: 0", "seeds: 0 is not allowed"),
        ("seeds: 5", "seeds: 5\nseeds: 3", "not valid YAML"),
        ("main_shots: 16", "main_shots: 15", "choose from: 4, 8"),
        ("a photo of a {}", "a photo", "needs {}"),
        ("per_dataset: false", "fusion: mean", "'sum' or 'product'"),
    ],
)
def test_a_mistake_is_named_with_the_valid_choices(plans, old, new, cause):
    with pytest.raises(MisdError, match=cause):
        plans(old, new)


def test_a_kept_output_is_stale_once_its_settings_inputs_or_bytes_change(tmp_path):
    source, output = tmp_path / "in", tmp_path / "out.npz"
    source.write_text("a"), output.write_text("b")
    Stamp(output, 1, [source]).write()
    assert Stamp(output, 1, [source]).is_fresh()
    assert not Stamp(output, 2, [source]).is_fresh()
    assert not Stamp(output, 1, [output]).is_fresh()
    output.write_text("damaged")
    assert not Stamp(output, 1, [source]).is_fresh()


def test_the_estimate_counts_a_profiles_images(misd):
    said = misd("estimate", "quick", "--params", ROOT / "params.yaml").stdout
    assert "940 for each of 1 backbone" in said
    assert "0.8 GB" in said
