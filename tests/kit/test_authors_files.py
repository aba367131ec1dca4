"""A method's file as authors write it: with helpers beside it, an exit or a slip."""

import os
import sys

import numpy as np
import pytest

from misd import MisdError, check_method, run_benchmark
from misd.kit.imports import PACKAGE, reachable
from misd.kit.registry import find_method

SIGNED = """from misd import Method
{above}

class Signed(Method):
    {declared}
    def fit(self, task):
        {in_fit}
        return self

    def score(self, images):
        from helpers import SIGN
        return SIGN * images.logits.max(1)
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(name, sign="+1", **parts):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        (folder / "helpers.py").write_text(f"SIGN = {sign}")
        parts = {"above": "", "declared": "", "in_fit": ""} | parts
        (folder / f"{name}.py").write_text(SIGNED.format(**parts))
        return str(folder / f"{name}.py")

    yield write
    sys.modules.pop("helpers", None)


def runs_of(embeddings, *methods, **options):
    return run_benchmark(embeddings, methods=methods, seeds=2, shots=[4], **options)


@pytest.mark.parametrize("above", ["", "import helpers"])
def test_two_folders_may_hold_helpers_of_one_name(write, embeddings, above):
    runs = runs_of(embeddings, write("up", above=above), write("down", "-1", above=above))
    up, down = (runs["auroc"][runs["method"] == name].to_numpy() for name in ("up", "down"))
    assert up.min() > 0.55
    np.testing.assert_allclose(up + down, 1, atol=1e-5)


@pytest.mark.parametrize("in_package", [False, True])
def test_an_edited_helper_is_read_again_and_refitted(write, embeddings, tmp_path, in_package):
    path = write("mine")
    if in_package:
        (tmp_path / "mine/__init__.py").touch()
    before = runs_of(embeddings, path, out=tmp_path / "out", report=False)["auroc"]
    (tmp_path / "mine/helpers.py").write_text("SIGN = -1")
    after = runs_of(embeddings, path, out=tmp_path / "out", report=False)["auroc"]
    np.testing.assert_allclose(before + after, 1, atol=1e-5)


def test_an_installed_method_is_held_to_its_own_package_alone(tmp_path):
    files = {"mine/__init__.py": "", "mine/a.py": "import other, mine.b", "mine/b.py": ""}
    for name, text in (files | {"other.py": "", "mine-1.dist-info/METADATA": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    found = {file.name for file in reachable(tmp_path / "mine/a.py") if PACKAGE not in file.parents}
    assert found == {"a.py", "b.py"}


def test_an_exit_in_a_fit_is_a_failure(write, embeddings):
    path = write("quits", above="import sys", in_fit="sys.exit()")
    with pytest.raises(MisdError, match="called exit"):
        check_method(path)
    with pytest.warns(UserWarning, match="quits .* failed.*called exit"):
        runs = runs_of(embeddings, path, "zero-shot")
    assert dict(zip(runs["method"], runs["status"], strict=True)) == {
        "quits": "failed",
        "zero-shot": "ok",
    }


@pytest.mark.parametrize("body", ["import sys; sys.exit(2)", "x = 1"])
def test_a_script_named_as_a_module_is_told_the_way_out(tmp_path, body):
    (tmp_path / "script.py").write_text(f"#!/usr/bin/env python{os.linesep}{body}")
    with pytest.raises(MisdError, match=r"name the file without \.py"):
        find_method(str(tmp_path / "script.py"))


def test_sees_may_lack_its_comma(write, embeddings):
    runs = runs_of(embeddings, write("slip", declared='sees = ("labels")'))
    assert set(runs["status"]) == {"ok"}


def test_a_new_methods_name_leads_to_its_file(misd, refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    misd("new-method", "my-idea")
    assert refusal("check-method", "my-idea").strip().endswith("write my_idea.py")
