"""Every name, parameter and flag that a release offered. Never rewrite a list: add one."""

import pickle
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from misd._moved import MOVED
from tests.released.listing import commands, parameters

LINES = [line for file in Path(__file__).parent.glob("*.txt") for line in file.open()]


def takes(old, new):
    """Whether every call that fitted the old parameters fits the new."""
    by_place = [each.rstrip("=") for each in old[: [*old, "*"].index("*")]]
    now = [each.rstrip("=") for each in new]
    required = {each for each in new if not each.endswith("=")} - {"*"}
    named = {each.rstrip("=") for each in old} - {"*"}
    return now[: len(by_place)] == by_place and named <= set(now) and required <= set(old)


@pytest.mark.parametrize(
    ("new", "fits"),
    [("a b= c=", True), ("a= b=", True), ("b= a", False), ("a b", False), ("a * b=", False)],
)
def test_the_rule_for_parameters(new, fits):
    assert takes(["a", "b="], new.split()) == fits


def test_every_name_resolves_and_takes_its_parameters():
    found = [re.fullmatch(r"([\w.:]+)(?:\((.*)\))?\n", line) for line in LINES if line[0] != "$"]
    values = [(name, resolve_name(name), old) for name, old in (each.groups() for each in found)]
    assert len(values) > 700
    called = [(name, value, old) for name, value, old in values if old is not None]
    broken = [n for n, v, old in called if not takes(old.replace(",", "").split(), parameters(v))]
    assert broken == []


def test_every_command_keeps_its_flags():
    now = commands()
    for _, name, *flags in (line.split() for line in LINES if line[0] == "$"):
        assert set(flags) <= set(now[name]), name


def test_an_old_path_is_the_very_same_module_and_unpickles():
    assert all(resolve_name(old) is resolve_name(new) for old, new in MOVED.items())
    assert pickle.loads(b"cmisd.data.image_set\nSplit\n.").__module__ == "misd.inputs.image_set"


def test_every_way_to_import_an_old_path_works_in_a_new_process():
    program = """
from misd.data.names import fill
from misd.data import catalog
from misd.backbones import hardware
from misd import sampling
import misd.data.images
print(misd.files.inert("="), misd.data.images.BACKGROUND, sampling.__name__)
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.split() == ["'=", "white", "misd.datasets.sampling"]
