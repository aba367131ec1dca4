"""Two short measurements of this machine, from which `estimate` scales."""

import time
import timeit
import warnings

import numpy as np
import torch

from misd.backbones.int16 import Int16Linear
from misd.backbones.threads import on_threads, usable_cores
from misd.classifier import Classifier
from misd.kit.registry import make_method
from misd.method import Task
from misd.runtime import hardware

TRIAL_CLASSES = 50


def matrix_product_rate(device: str, precision: hardware.Precision) -> float:
    """GFLOP a second in a ViT-B's widest layer. On a CPU, each core runs its own at once."""
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision, torch.float32)
    rows, workers = (8 * 196, usable_cores()) if device == "cpu" else (128 * 196, 1)
    linear = torch.nn.Linear(768, 3072).requires_grad_(False).to(device, dtype)
    layer = Int16Linear(linear) if precision == "int16" else linear
    x = torch.randn(rows, 768).to(device, dtype)

    def best_rate(_worker: int) -> float:
        seconds = min(timeit.repeat(lambda: layer(x)[0, 0].item(), number=1, repeat=8))
        return 2 * rows * 768 * 3072 / seconds / 1e9

    with on_threads(best_rate, range(workers), workers) as rates:
        return sum(rates)


def lmn_seconds() -> float:
    random, labels = np.random.default_rng(0), np.arange(TRIAL_CLASSES).repeat(16)
    text = random.normal(size=(TRIAL_CLASSES, 768))
    shots = Classifier(text, 100).see(0.1 * text[labels] + random.normal(size=(len(labels), 768)))
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        make_method("lmn").fit(Task(shots, labels, shots[:0]))
    return time.perf_counter() - start
