"""The examples in the docs run as they stand, with a tiny model in the place of SigLIP."""

import json
import re
import shlex
from contextlib import closing
from http.client import HTTPConnection
from importlib import import_module
from pkgutil import resolve_name
from threading import Thread
from wsgiref.simple_server import make_server

import pytest
from typer.main import get_command

import misd as package
from misd.cli.main import app
from studies import tables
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
    for name in ("corrections", "corrections-2", "labels", "checked-labels"):
        rows = "unlabelled/red/0.png,red,true\nunlabelled/blue/0.png,blue,false"
        (tmp_path / f"{name}.csv").write_text(f"path,label,audit\n{rows}\n")
    (tmp_path / "scores.csv").write_text("confidence,correct\n0.9,1\n0.4,0\n")


@pytest.mark.parametrize(
    "name",
    ["own-images", "calibration", "formats", "messy-data", "thresholds", "review", "method-kit"],
)
def test_examples_run(desk, misd, name):
    page = f"docs/{name}.md"
    commands = [line for block in code_blocks(page, "sh") for line in block.splitlines()]
    for command in commands:
        if command.startswith("misd"):
            done = misd(*shlex.split(command, comments=True)[1:])
            assert done.returncode == 0, (command, done.stderr)
    names = {}
    for program in code_blocks(page, "python"):
        exec(program, names)
    assert commands or names


def test_the_web_service_answers_on_loopback(desk, misd, tmp_path):
    misd("fit", "labelled", "--out", "my.detector")
    [program], names = code_blocks("docs/service.md", "python"), {"__name__": "service"}
    assert len([line for line in program.splitlines() if line]) <= 10
    exec(program, names)
    image = tmp_path / "unlabelled/red/0.png"
    with make_server("127.0.0.1", 0, names["app"]) as server:

        def post(content):
            Thread(target=server.handle_request).start()
            with closing(HTTPConnection(*server.server_address)) as connection:
                connection.request("POST", "/", content)
                return (response := connection.getresponse()).status, json.load(response)

        (status, row), (refused, reason) = post(image.read_bytes()), post(b"no image")
    assert (status, refused, reason["prediction"]) == (200, 400, None)
    assert row["confidence"] == pytest.approx(names["detector"].confidence(image)[0])


def test_the_studies_tables_are_those_of_their_results():
    assert tables.thresholds() in (ROOT / "docs/thresholds.md").read_text("utf-8")
    assert tables.design() in (ROOT / "docs/methods.md").read_text("utf-8")
    assert tables.review_loop() in (ROOT / "docs/review.md").read_text("utf-8")
    assert tables.views() in (ROOT / "docs/methods.md").read_text("utf-8")
    assert tables.single_draws() in (ROOT / "docs/replication.md").read_text("utf-8")
    for table in (tables.rivals(), *tables.leaderboard()):
        assert table in (ROOT / "docs/leaderboard.md").read_text("utf-8")


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "local_copies/README.md"):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_names_and_options_that_the_docs_show_exist():
    text = "".join(
        page.read_text("utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    )
    for module, names in re.findall(r"^from (misd[\w.]*) import (.+)", text, re.M):
        assert all(hasattr(import_module(module), name) for name in names.split(", ")), names
    for path in re.findall(r"`(misd(?:\.\w+)+)", text):
        resolve_name(path)
    assert all(getattr(package, name) for name in package.__all__)
    commands = get_command(app).commands
    code = "\n".join(re.findall(r"```sh.*?```|`misd [^`]*`", text, re.S))
    for command, rest in re.findall(r"(?:^ *|`)misd ([a-z][a-z-]+)([^`\n]*)", code, re.M):
        known = {flag for option in commands[command].params for flag in option.opts}
        assert set(re.findall(r" (--[a-z-]+)", rest)) <= known | {"--help"}, (command, rest)
