"""A real Dask scheduler with two worker processes, on loopback."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest

from misd import MisdError, run_benchmark
from misd.encoders.embedder import Embedder
from misd.runtime.parallel import run_all
from tests.support.made_up import noise_images

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

QUIET = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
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
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **QUIET) as started:
        yield started


def test_fits_equal_the_local_ones_though_a_worker_is_killed(
    cluster, embeddings, tmp_path, monkeypatch
):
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
    np.testing.assert_array_equal(driver.images(files, 36, "colours"), local)
    assert driver.images_encoded == 36
    assert "encoder" not in vars(driver)


def test_embedding_outlives_a_killed_worker(cluster, tiny_siglip, tmp_path, monkeypatch):
    files = noise_images(2048)
    local = Embedder(str(tiny_siglip), precision="fp32").images(files, len(files), "noise")
    monkeypatch.setenv("MISD_SCHEDULER", cluster.scheduler_address)
    monkeypatch.setenv("MISD_CACHE", str(tmp_path / "other cache"))
    driver, killed = Embedder(str(tiny_siglip), precision="fp32"), []
    store = driver.cache.put

    def kill_a_busy_worker(vectors):
        busy = [worker for worker in cluster.scheduler.workers.values() if worker.processing]
        if busy and not killed:
            killed.append(busy[0].pid)
            os.kill(busy[0].pid, signal.SIGKILL)
        store(vectors)

    monkeypatch.setattr(driver.cache, "put", kill_a_busy_worker)
    np.testing.assert_array_equal(driver.images(files, len(files), "noise"), local)
    assert killed


def test_work_waits_for_a_queued_worker_and_says_so(monkeypatch, capsys):
    with distributed.LocalCluster(n_workers=0, processes=False, protocol="tcp", **QUIET) as empty:
        monkeypatch.setenv("MISD_SCHEDULER", empty.scheduler_address)
        with ThreadPoolExecutor() as pool:
            results = pool.submit(list, run_all([partial(abs, -3)]))
            while not empty.scheduler.tasks and not results.done():
                time.sleep(0.01)
            empty.scale(1)
            assert results.result(60) == [3]
    assert "no workers yet" in capsys.readouterr().err


def test_a_scheduler_that_does_not_answer_is_named(embeddings, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MISD_SCHEDULER", f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setattr("misd.runtime.parallel._CONNECT_SECONDS", 0.2)
        with pytest.raises(MisdError, match="no Dask scheduler answers"):
            run_benchmark(embeddings, methods=["zero-shot"])


def test_a_lost_scheduler_is_named(monkeypatch):
    with ThreadPoolExecutor() as pool:
        with distributed.LocalCluster(
            n_workers=0, processes=False, protocol="tcp", **QUIET
        ) as lost:
            monkeypatch.setenv("MISD_SCHEDULER", lost.scheduler_address)
            results = pool.submit(list, run_all([partial(abs, -3)]))
            while not lost.scheduler.tasks and not results.done():
                time.sleep(0.01)
        with pytest.raises(MisdError, match="was lost; start it again"):
            results.result(90)


def test_a_local_worker_that_is_killed_is_named(monkeypatch):
    monkeypatch.setenv("MISD_JOBS", "2")
    monkeypatch.setattr("misd.runtime.parallel._WORTH_STARTING_WORKERS", -1)
    with pytest.raises(MisdError, match="killed, most likely for lack of memory"):
        list(run_all(2 * [partial(signal.raise_signal, signal.SIGKILL)]))
