"""Real `dvc repro` on a small project. The tests share it, and run in this order."""

import inspect
import json
import re
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest

from misd.pipeline.code_digest import PACKAGE, reachable
from misd.storage.versions import VERSIONS
from tests.support.docs import code_blocks
from tests.support.made_up import made_up_embeddings
from tests.support.project import ROOT, Project

pytestmark = pytest.mark.slow

# Records each file that a stage really imports or reads, to hold against what it declares.
TRACER = """
import atexit, json, os, sys
read = set()
def note(event, arguments):
    if event == "open" and isinstance(arguments[0], (str, os.PathLike)) and not arguments[2] & 3:
        read.add(os.path.abspath(arguments[0]))
def record():
    if sys.argv[0].startswith("stages/") and sys.argv[1:]:
        names = [n for n in sys.modules if n.split(".")[0] == "misd"]
        used = sorted(read | {sys.modules[name].__file__ for name in names})
        with open(os.path.join("traces", os.path.basename(sys.argv[1])), "w") as trace:
            json.dump({"used": used, "torch": "torch" in sys.modules}, trace)
sys.addaudithook(note)
atexit.register(record)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny_siglip):
    small = Project.small(tmp_path_factory.mktemp("project"), tiny_siglip)
    (small.folder / "src/sitecustomize.py").write_text(TRACER)
    (small.folder / "traces").mkdir()
    assert len(small.repro()) == len(small.stages())
    small.run("git add -A && git commit -qm results")
    return small


def test_a_second_run_does_nothing(project):
    assert list(project.folder.glob("src/misd/__pycache__/*"))
    assert project.repro() == set()


def test_stages_are_named_for_their_profile_and_work(project):
    assert {"embed@small", "fit@small-lmn"} <= {s.name for s in project.stages()}


def test_each_stage_declares_all_the_code_and_data_that_it_really_uses(project):
    package, methods = project.folder / "src/misd", PACKAGE / "methods"
    for stage in project.stages()[1:]:
        _, script, plan = stage.cmd.split()
        trace = json.loads((project.folder / "traces" / Path(plan).name).read_text())
        used = [Path(f) for f in trace["used"] if not f.endswith(".pyc") and Path(f).is_file()]
        own = {"fit@small-lmn": ["lmn"], "fit@small-zero-shot": ["zero_shot"]}
        own["prompt_tuning@small"] = ["zero_shot", "lmn", "dac"]
        function = json.loads((project.folder / plan).read_text()).get("function")
        named = [Path(inspect.getfile(resolve_name(function)))] if function else []
        named += [methods / f"{name}.py" for name in own.get(stage.name, [])]
        declared = reachable(ROOT / script, *named) | {PACKAGE / "_moved.py"}
        code = {PACKAGE / f.relative_to(package) for f in used if f.is_relative_to(package)}
        if stage.name.split("@")[0] not in VERSIONS:
            assert {f for f in code - declared if f.name != "__init__.py"} == set(), stage.name
        watched = [Path(entry.fs_path) for entry in (*stage.deps, *stage.outs)]
        for file in used:
            if any(file.is_relative_to(project.folder / f) for f in ("artifacts", "results")):
                assert any(map(file.is_relative_to, watched)), (stage.name, file)
        assert trace["torch"] == stage.name.startswith(("embed", "tune")), stage.name


def test_dvc_shows_metrics_and_plots(project):
    assert "lmn" in project.run("dvc metrics show")
    project.run("dvc plots show")
    assert "Mean AUROC by shots" in (project.folder / "dvc_plots/index.html").read_text()


def test_a_folder_remote_carries_the_costly_outputs(project, tmp_path):
    project.run(f"dvc remote add --local -d shelf {tmp_path} && dvc push")
    for name in ("artifacts", ".dvc/cache", "cache/embeddings"):
        shutil.rmtree(project.folder / name)
    project.run("dvc pull --allow-missing")
    assert project.repro() <= {"plan@small"}


def test_an_experiment_changes_one_value_and_its_diffs_read(project):
    said = project.run("dvc exp run -S +methods.lmn.settings.beta=0.2")
    assert re.findall(r"Running stage '(fit.*?)'", said) == ["fit@small-lmn"]
    [_, changed] = project.run("dvc params diff").splitlines()
    assert changed.split()[1:] == ["methods.lmn.settings.beta", "-", "0.2"]
    assert [line.split()[1] for line in project.run("dvc metrics diff").splitlines()[1:]] == ["lmn"]


def test_the_tutorial_followed_to_the_letter(project):
    scaffold, code, entry, commands = steps = code_blocks("docs/new-method.md")[:4]
    assert "".join(steps).count("\n") < 30
    project.run(scaffold)
    (project.folder / "src/misd/methods/my_idea.py").write_text(code)
    params = project.folder / "params.yaml"
    params.write_text(params.read_text().replace("methods:\n", entry))
    ran = re.findall(r"Running stage '(.*?)'", project.run(" && ".join(commands.splitlines())))
    slow = ("download", "embed", "sample", "fit", "tune", "experiment", "prompt")
    assert [stage for stage in ran if stage.startswith(slow)] == ["fit@small-my-idea"]
    for table in (
        "main",
        "leaderboard",
        "shots",
        "open_vocabulary_together",
        "thresholds",
        "calibration",
    ):
        assert "my-idea" in (project.folder / f"paper_tables/small/tables/{table}.md").read_text()


def test_the_page_on_programs_followed_to_the_letter(project):
    script, trial, entry, command = code_blocks("docs/own-program.md")
    (project.folder / "stages/shot-record.sh").write_text(script)
    made_up_embeddings().save(project.folder / "embeddings/made-up.npz")
    assert "shot-record" in project.run(" && ".join(trial.splitlines()))
    params = project.folder / "params.yaml"
    params.write_text(params.read_text().replace("methods:\n", entry))
    assert re.findall(r"Running stage '(fit.*?)'", project.run(command)) == [
        "fit@small-shot-record"
    ]
    runs = pd.read_csv(project.folder / "results/small/metrics.csv").query(
        "method == 'shot-record'"
    )
    assert set(runs["status"]) == {"ok"}
    assert "shot-record" in (project.folder / "paper_tables/small/tables/main.md").read_text()


def test_a_removed_method_leaves_the_tables_though_its_scores_stay(project):
    project.set(methods={"zero-shot": {"group": "paper"}})
    project.run("dvc repro evaluate@small")
    assert (project.folder / "artifacts/small/scores/lmn").exists()
    assert "lmn" not in (project.folder / "results/small/metrics.csv").read_text()
