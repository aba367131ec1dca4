"""What `./run` asks of pip, with a stand-in for Python that only notes it."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.project import ROOT

PYTHON = """#!/bin/sh
case "$*" in
*venv*) mkdir -p .venv/bin && cp "$0" .venv/bin/python ;;
*whl/cpu*) echo cpu >>asked && exit $CPU_INDEX_STATUS ;;
*editable*) echo misd >>asked ;;
esac
"""


@pytest.mark.skipif(sys.platform != "linux" or shutil.which("nvidia-smi"), reason="no choice here")
@pytest.mark.parametrize(
    ("status", "with_cuda", "asked"),
    [("0", "", ["cpu", "misd"]), ("1", "", ["cpu", "misd"]), ("0", "1", ["misd"])],
)
def test_the_build_for_cpus_is_tried_first_and_may_fail(tmp_path, status, with_cuda, asked):
    for name in ("run", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (python := tmp_path / "python").write_text(PYTHON)
    python.chmod(0o755)
    given = {"PYTHON": str(python), "CPU_INDEX_STATUS": status, "MISD_WITH_CUDA": with_cuda}
    subprocess.run([tmp_path / "run", "true"], env=os.environ | given, check=True)
    assert (tmp_path / "asked").read_text().split() == asked
