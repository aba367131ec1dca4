"""A real Dask scheduler with two worker processes, on loopback."""

import os
import signal
import socket
import time

import numpy as np
import pandas as pd
import pytest

from misd import MisdError, run_benchmark
from misd.backbones.embedder import Embedder

distributed = pytest.importorskip("distributed")

SLOW_LMN = """
import os, pathlib, time
from misd.methods import lmn
class SlowLmn(lmn.Lmn):
    def fit(self, task):
        pathlib.Path(__file__).with_name(f"{os.getpid()}.pid").touch()
        time.sleep(0.3)
        return super().fit(task)
"""


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as started:
        yield started


def test_fits_equal_the_local_ones_though_a_worker_is_killed(
    cluster, embeddings, tmp_path, monkeypatch
):
    from concurrent.futures import ThreadPoolExecutor

    (tmp_path / "lmn.py").write_text(SLOW_LMN)
    local = run_benchmark(embeddings, methods=["lmn"], seeds=6)
    monkeypatch.setenv("MISD_SCHEDULER", cluster.scheduler_address)
    with ThreadPoolExecutor() as pool:
        remote = pool.submit(run_benchmark, embeddings, methods=[str(tmp_path / "lmn.py")], seeds=6)
        while not (busy := list(tmp_path.glob("*.pid"))) and not remote.done():
            time.sleep(0.01)
        assert int(busy[0].stem) in [worker.pid for worker in cluster.workers.values()]
        os.kill(int(busy[0].stem), signal.SIGKILL)
        pd.testing.assert_frame_equal(remote.result(120), local, check_exact=True)


def test_embedding_shards_equal_the_local_ones(
    cluster, tiny_siglip, folders, tmp_path, monkeypatch
):
    files = [path.read_bytes() for path in sorted(folders.rglob("*.png"))]
    local = Embedder(str(tiny_siglip), precision="fp32").images(files, 36, "colours")
    monkeypatch.setenv("MISD_SCHEDULER", cluster.scheduler_address)
    monkeypatch.setenv("MISD_CACHE", str(tmp_path / "other cache"))
    driver = Embedder(str(tiny_siglip), precision="fp32")
    np.testing.assert_allclose(driver.images(files, 36, "colours"), local, atol=1e-6)
    assert driver.images_encoded == 36
    assert "encoder" not in vars(driver)


def test_a_scheduler_that_does_not_answer_is_named(embeddings, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MISD_SCHEDULER", f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setattr("misd.parallel._CONNECT_SECONDS", 0.2)
        with pytest.raises(MisdError, match="no Dask scheduler answers"):
            run_benchmark(embeddings, methods=["zero-shot"])
