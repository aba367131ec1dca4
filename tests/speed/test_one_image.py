"""One image through `Detector.assess`, beside the encoder's own work on it."""

import time
from collections import defaultdict

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from misd import Detector
from misd.backbones.threads import usable_cores
from misd.inputs.images import decode
from misd.runtime import hardware


def test_one_image_at_a_time(benchmark, siglip, shipped, photographs, monkeypatch, tmp_path):
    """All three take each image in turn, so that a slow spell of the machine falls on all alike."""
    monkeypatch.setenv("MISD_CACHE", str(tmp_path))
    monkeypatch.delenv("MISD_JOBS")
    Detector().fit_embeddings(shipped("flowers102")).save(tmp_path / "d")
    cached, uncached = (Detector.load(tmp_path / "d", cache=c).warm_up() for c in (True, False))
    encoder = uncached._embedder.encoder = cached._embedder.encoder

    @torch.inference_mode()
    def bare(file):
        return encoder.encode_images(encoder.preprocess(decode(file))[None]).cpu().numpy()

    runners = [
        ("encoder", bare),
        ("cache=False", lambda file: [*uncached.assess(file)]),
        ("cache=True", lambda file: [*cached.assess(file)]),
    ]
    seconds, results = defaultdict(list), defaultdict(list)

    def take_turns():
        for turn, path in enumerate(photographs[:90]):
            file = path.read_bytes()
            for name, run in runners[turn % 3 :] + runners[: turn % 3]:
                start = time.perf_counter()
                results[name].extend(run(file))
                seconds[name].append(time.perf_counter() - start)

    with threadpool_limits(usable_cores()):
        benchmark.pedantic(take_turns)
    own = np.array(seconds.pop("encoder"))
    where = f"{hardware.describe(siglip.device)}, {usable_cores()} cores, {siglip.precision}"
    print(f"\nthe encoder takes {1000 * np.median(own):.1f} ms an image on {where}")
    for name, spent in seconds.items():
        benchmark.extra_info[name] = ratio = float(np.median(spent / own))
        print(f"{name}: {ratio:.3f}x the encoder's time")
        expected = cached.predict(np.array(results["encoder"]))
        assert [row.prediction for row in results[name]] == expected.tolist()
