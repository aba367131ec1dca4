"""The wheel, among other installed packages and away from the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pydantic
import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
BENCHMARK = """
import sys
from pathlib import Path
from misd import run_benchmark
from misd.benchmark import fitting
from misd.kit.imports import PACKAGE, reachable
assert PACKAGE.parent.name == "site-packages"
assert all(PACKAGE in file.parents for file in reachable(Path(fitting.__file__)))
run_benchmark(sys.argv[1], methods=["zero-shot", "lmn"], seeds=1, shots=[4], out="out")
"""


@pytest.mark.slow
def test_the_wheel_runs_a_benchmark(tmp_path, embeddings_file):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site-packages")
    (site / "pydantic").symlink_to(Path(pydantic.__file__).parent)
    command = [sys.executable, "-c", BENCHMARK, embeddings_file]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert list(pd.read_csv(tmp_path / "out/metrics.csv")["status"]) == ["ok", "ok"]
