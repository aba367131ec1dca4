import os
import time

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images
from threadpoolctl import threadpool_limits


@pytest.fixture(scope="session")
def image_count():
    return int(os.environ.get("MISD_BENCHMARK_IMAGES", "1000"))


@pytest.fixture(scope="session")
def photographs(tmp_path_factory, image_count):
    """JPEG files of ImageNet's usual size, each a different crop of two real photographs."""
    folder, sources = tmp_path_factory.mktemp("photographs"), load_sample_images().images
    places = [(row, left, top) for row in (0, 1) for left in range(140) for top in range(52)]
    for index, place in enumerate(np.random.default_rng(0).permutation(places)[:image_count]):
        row, left, top = place
        crop = sources[row][top : top + 375, left : left + 500]
        Image.fromarray(crop).save(folder / f"{index}.jpg", quality=90)
    return sorted(folder.iterdir())


@pytest.fixture
def beside(benchmark, capsys):
    """Times our work and a peer's in one run, on one thread, and reports the ratio.

    The ratio is of processor time, so that other work on the machine does not enter it.
    """

    def compare(ours, peers, rounds=3, **times_the_work):
        def spent(work):
            start = time.process_time()
            result = work()
            return time.process_time() - start, result

        own, results = [], {}
        with threadpool_limits(1):
            benchmark.pedantic(lambda: own.append(spent(ours)), rounds=rounds)
            fastest, results["ours"] = min(own, key=lambda run: run[0])
            for name, peer in peers.items():
                runs = (spent(peer) for _ in range(rounds))
                seconds, results[name] = min(runs, key=lambda run: run[0])
                seconds *= times_the_work.get(name, 1)
                benchmark.extra_info[name] = seconds / fastest
                with capsys.disabled():
                    ratio = f"{fastest:.3f} s against {seconds:.3f} s, {seconds / fastest:.2f}x"
                    print(f"\n{benchmark.name} beside {name}: {ratio}")
        return results

    return compare
