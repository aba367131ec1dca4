"""A stage depends on its plan, so the plans that an edit changes are the stages that it reruns."""

import re
import shutil
from pathlib import Path

import pytest
import yaml

from misd import MisdError, MisdWarning
from misd.pipeline import code_digest, estimate, planning
from misd.pipeline.params import load_params
from misd.pipeline.stamps import Stamp
from misd.storage.versions import VERSIONS
from tests.support.project import ROOT

PARAMS = ROOT / "params.yaml"


@pytest.fixture
def plans(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)

    def after(old="", new="", profile="quick"):
        text = re.sub(r"(?m)^profile: .*", f"profile: {profile}", PARAMS.read_text())
        assert old in text
        (tmp_path / "params.yaml").write_text(text.replace(old, new, 1))
        return planning.plans(load_params(tmp_path / "params.yaml"))

    return after


def changed(before, after):
    return {stage for stage in after if before.get(stage) != after[stage]}


@pytest.mark.parametrize(
    ("old", "new", "stages"),
    [
        ("template: a photo of a {}", "template: a {}", {"embed"}),
        ("per_dataset: false", "beta: 0.5", {"fit-lmn-one-default"}),
        ("title: LMN, one default", "title: Other", {"evaluate"}),
        ("betas:\n  - 0.2", "betas:\n  - 0.1", {"sensitivity"}),
        ("delta: 0.1", "delta: 0.2", {"evaluate"}),
        ("shipped: true", "shipped: false", set()),
    ],
)
def test_a_parameter_reruns_the_stages_that_use_it(plans, old, new, stages):
    assert changed(plans(), plans(old, new)) == stages


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("methods/doctor.py", {"fit-doctor"}),
        ("methods/trustvlm.py", {"fit-trustvlm", "fit-trustvlm-dinov2"}),
        ("report/paper_figures.py", {"report"}),
        ("report/report.html.j2", {"report"}),
        ("experiments/published.csv", {"evaluate", "report"}),
        ("backbones/embedder.py", set()),
        ("tuning/tune.py", set()),
        ("datasets/download.py", set()),
        ("cli/main.py", set()),
    ],
)
def test_an_edit_reruns_the_stages_that_import_it_but_no_costly_one(
    plans, monkeypatch, file, stages
):
    before, digest = plans(), code_digest._file_digest
    edited = code_digest.PACKAGE / file
    assert edited.exists()
    monkeypatch.setattr(code_digest, "_file_digest", lambda f: digest(f) + "edit" * (f == edited))
    assert changed(before, plans()) == stages


def test_the_models_code_refits_only_a_method_that_runs_the_text_tower(plans, monkeypatch):
    with_sct = ("  doctor: {", "  sct: {}\n  doctor: {")
    before, digest = plans(*with_sct), code_digest._file_digest
    edited = code_digest.PACKAGE / "backbones/embedder.py"
    monkeypatch.setattr(code_digest, "_file_digest", lambda f: digest(f) + "edit" * (f == edited))
    assert changed(before, plans(*with_sct)) == {"fit-sct"}


@pytest.mark.parametrize("stage", VERSIONS)
def test_a_new_version_reruns_its_costly_stage(plans, monkeypatch, stage):
    before = plans(profile="paper")
    monkeypatch.setitem(VERSIONS, stage, 99)
    assert changed(before, plans(profile="paper")) - {"evaluate"} == {stage}


def test_the_default_profile_needs_no_image_and_no_model(plans):
    found = plans(profile="default")
    assert found["download"]["datasets"] == {}
    assert {cell["origin"] for cell in found["embed"]["cells"].values()} == {"shipped"}
    assert [len(cell["shipped"]) for cell in found["tune"]["cells"].values()] == [4, 4]


def test_what_is_not_shipped_starts_from_pixels_and_says_so(plans):
    with pytest.warns(MisdWarning, match="nothing is shipped for these settings of siglip-b16-eur"):
        assert list(plans("epochs: 3", "epochs: 4", "default")["download"]["datasets"])
    assert len(plans("shipped: true", "shipped: false", "default")["download"]["datasets"]) == 5


@pytest.mark.parametrize("change", ["profile=paper", "seeds=2", "methods.lmn.settings.beta=0.5"])
def test_dvcs_override_changes_that_line_and_no_other(tmp_path, change):
    from dvc.utils.hydra import apply_overrides

    apply_overrides(copy := shutil.copy(PARAMS, tmp_path), [change])
    pairs = zip(*(Path(file).read_text().splitlines() for file in (PARAMS, copy)), strict=True)
    key, value = change.split("=")
    assert [new.strip() for old, new in pairs if old != new] == [f"{key.split('.')[-1]}: {value}"]


def test_a_method_is_held_to_the_code_behind_an_old_import_path(tmp_path):
    (tmp_path / "mine.py").write_text("from misd import sampling")
    reached = code_digest.reachable(tmp_path / "mine.py")
    assert code_digest.PACKAGE / "datasets/sampling.py" in reached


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
        ("mnist-mini:", "mnist-mimi:", "unknown dataset 'mnist-mimi'.*choose from: dtd"),
        ("source: git", "precision: int4", "precision: 'int4' is not allowed.*'fp32'"),
        ("- vilu", "- vliu", "to skip 'vliu'"),
        ("profile: quick", "profile: quik", "did you mean 'quick'"),
        ("seeds: 5", "seeds: 0", "seeds: 0 is not allowed"),
        ("seeds: 5", "seeds: 5\nseeds: 3", "not valid YAML"),
        ("main_shots: 16", "main_shots: 15", "choose from: 4, 8"),
        ("a photo of a {}", "a photo", "needs {}"),
        ("per_dataset: false", "fusion: mean", "'sum' or 'product'"),
    ],
)
def test_a_mistake_is_named_with_the_valid_choices(plans, old, new, cause):
    with pytest.raises(MisdError, match=cause):
        plans(old, new, "default" if old == "- vilu" else "quick")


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


def test_the_estimate_counts_the_views_that_a_profiles_methods_ask_for(tmp_path, monkeypatch):
    monkeypatch.setattr(estimate, "matrix_product_rate", lambda *_: 100)
    monkeypatch.setattr(estimate, "lmn_seconds", lambda: 1)
    plain = yaml.safe_load(PARAMS.read_text("utf-8")) | {"profile": "quick"}
    more = plain | {"methods": plain["methods"] | {"tta-agreement": {}, "sct": {}}}
    seconds = []
    for params in (plain, more):
        (path := tmp_path / "params.yaml").write_text(yaml.safe_dump(params))
        seconds.append(estimate.seconds_of(load_params(path))["embedding"])
    assert "augmented, patches" in estimate.estimate(path)
    assert seconds[1] == pytest.approx(seconds[0] * (1 + 5 + 1))
