"""The examples in the docs run as they stand, with a tiny model in the place of SigLIP."""

import re
import shlex

import pytest

from tests.support.docs import code_blocks
from tests.support.made_up import colour_folders
from tests.support.project import ROOT


@pytest.fixture
def desk(tmp_path, monkeypatch, tiny_siglip):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local_copies").mkdir()
    (tmp_path / "local_copies/siglip-b16").symlink_to(tiny_siglip)
    for seed, name in enumerate(("labelled", "unlabelled", "sample")):
        colour_folders(tmp_path / name, seed=seed)
    (tmp_path / "photos").symlink_to(tmp_path / "sample/red")
    (tmp_path / "scores.csv").write_text("confidence,correct\n0.9,1\n0.4,0\n")


@pytest.mark.parametrize("page", ["docs/own-images.md", "docs/calibration.md", "docs/formats.md"])
def test_examples_run(desk, misd, page):
    commands = [line for block in code_blocks(page, "sh") for line in block.splitlines()]
    for command in commands:
        if command.startswith("misd"):
            done = misd(*shlex.split(command, comments=True)[1:])
            assert done.returncode == 0, (command, done.stderr)
    names = {}
    for program in code_blocks(page, "python"):
        exec(program, names)
    assert names


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "local_copies/README.md"):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
