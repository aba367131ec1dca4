"""The recipe in docs/performance.md, on a real SLURM queue. It submits two one-core jobs."""

import os

import numpy as np
import pandas as pd
import pytest

from misd import run_benchmark
from misd.encoders.embedder import Embedder
from tests.support.made_up import noise_images

INTERFACE = os.environ.get("MISD_TEST_SLURM_INTERFACE")


@pytest.mark.skipif(not INTERFACE, reason="MISD_TEST_SLURM_INTERFACE names no network to the nodes")
def test_results_from_slurm_jobs_equal_the_local_ones(
    embeddings, tiny_siglip, tmp_path, monkeypatch
):
    from dask_jobqueue import SLURMCluster

    def work():
        vectors = Embedder(str(tiny_siglip), precision="fp32").images(noise_images(99), 99, "noise")
        return vectors, run_benchmark(embeddings, methods=["lmn", "second-opinion"], seeds=4)

    local = work()
    monkeypatch.setenv("MISD_CACHE", str(tmp_path / "other cache"))
    with SLURMCluster(
        cores=1,
        memory="4GB",
        interface=INTERFACE,
        log_directory=str(tmp_path),
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        cluster.scale(jobs=2)
        cluster.wait_for_workers(2, timeout=300)
        monkeypatch.setenv("MISD_SCHEDULER", cluster.scheduler_address)
        remote = work()
        assert cluster.scheduler.n_tasks == 4 + 8  # shards and fits
    np.testing.assert_array_equal(remote[0], local[0])
    pd.testing.assert_frame_equal(remote[1], local[1], check_exact=True)
