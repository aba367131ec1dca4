"""What a profile will cost on this machine, from two short measurements. Expect a factor of two."""

import time
import timeit
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from misd.backbones.int16 import Int16Linear
from misd.backbones.threads import on_threads, usable_cores
from misd.classifier import Classifier
from misd.datasets.catalog import catalog, classes_of
from misd.errors import unknown
from misd.kit.registry import make_method
from misd.method import Task
from misd.pipeline.params import Params, Profile, load_params
from misd.pipeline.sources import source_plans
from misd.runtime import hardware
from misd.runtime.defaults import DEFAULT_BACKBONE
from misd.runtime.parallel import worker_count


class _Model(NamedTuple):
    megabytes: int
    gigaflop_an_image: float
    gigaflop_a_text: float


_MODELS = {
    "clip-b32": _Model(605, 8.8, 6),
    "clip-l14": _Model(1710, 162, 13),
    "siglip-b16": _Model(815, 35, 11),
    "dinov2-small": _Model(88, 12, 0),
}
# The usual size of one image file, for each family of datasets and for copies that differ.
_KILOBYTES = {"dtd": 110, "flowers102": 42, "eurosat": 3.5, "resisc45": 14, "mnist": 0.3, "cub": 96}
_KILOBYTES |= {"dtd-part": 20, "cub-crops": 18}
_MEGABYTES_A_READY_MADE_CELL = 100
"""Git brings the whole commit that holds it."""
_SHARE_OF_PEAK = 0.8
"""How much of a bare matrix product's rate an encoder reaches."""
_LMN_FITS_A_SEED = 120
"""A seed of the default grid of methods and sweeps costs about as much as this many LMN fits."""
_TRIAL_CLASSES = 50


def estimate(path: Path, name: str | None = None) -> str:
    params = load_params(path)
    if name is not None and name not in params.profiles:
        raise unknown("profile", name, params.profiles)
    params = params.model_copy(update={"profile": name or params.profile})
    profile, sources = params.grid, source_plans(params)
    in_catalog = [dataset for dataset in profile.datasets if dataset in catalog()]
    known = [dataset for dataset in in_catalog if dataset in sources["download"]["datasets"]]
    models = [_MODELS.get(backbone, _MODELS[DEFAULT_BACKBONE]) for backbone in profile.backbones]
    seconds = [dataset for dataset in known if profile.datasets[dataset].second_encoder]
    images = {dataset: _images_kept(dataset, profile) for dataset in known}
    weights = bool(sources["download"]["datasets"]) * sum(model.megabytes for model in models)
    weights += bool(seconds) * 88 + len(profile.embeddings) * _MEGABYTES_A_READY_MADE_CELL
    offered = sum(sum(catalog()[d].sizes.values()) * _megabytes_an_image(d) for d in known)
    kept = sum(count * _megabytes_an_image(d) for d, count in images.items())
    # Each image has a vector in the cache and in a file, and a few hundred scores. DVC copies them.
    derived = sum(_images_kept(d, profile) for d in in_catalog) * len(models) * 0.024

    device = "cpu" if profile.precision == "int16" else hardware.best_device()
    precision = (
        hardware.best_precision(device) if profile.precision == "auto" else profile.precision
    )
    rate = _SHARE_OF_PEAK * matrix_product_rate(device, precision)
    embedding = sum(images.values()) * sum(model.gigaflop_an_image for model in models)
    embedding += sum(images[d] for d in seconds) * _MODELS["dinov2-small"].gigaflop_an_image
    tuned = [dataset for dataset in profile.prompt_tuning.datasets if dataset in known]
    tuning = sum(_tuning_gigaflop(d, model, profile, params) for d in tuned for model in models)
    sizes = [len(classes_of(d).names) for d in in_catalog for _ in models]
    sizes += [_TRIAL_CLASSES] * len(profile.embeddings)
    fits = sum(0.5 + size / _TRIAL_CLASSES / 2 for size in sizes) * params.seeds * _LMN_FITS_A_SEED
    fits *= 1 - len(params.methods.keys() & profile.skip) / len(params.methods)
    times = {
        "embedding": embedding / rate,
        "prompt tuning": tuning / rate,
        "fits and report": fits * _lmn_seconds() / worker_count() + 90,
    }
    lines = [
        f"Profile {params.profile} on {hardware.describe(device)}, in {precision}, from nothing:",
        f"  {'images':<17}{sum(images.values()):,} for each of {len(models)} backbone(s)",
        f"  {'download':<17}{(weights + offered) / 1000:.1f} GB",
        f"  {'disk':<17}{(weights + 2 * offered + kept + derived) / 1000:.1f} GB",
        *(f"  {what:<17}{_duration(spent)}" for what, spent in times.items() if spent),
        f"  {'in all':<17}{_duration(sum(times.values()))}",
        "These are estimates, within about a factor of two. A git source can be a larger download.",
    ]
    if own := [dataset for dataset in profile.datasets if dataset not in in_catalog]:
        lines.append(f"Your own datasets are not counted: {', '.join(own)}.")
    return "\n".join(lines)


def _megabytes_an_image(dataset: str) -> float:
    return _KILOBYTES.get(dataset, _KILOBYTES[catalog()[dataset].classes]) / 1000


def _images_kept(dataset: str, profile: Profile) -> int:
    entry = catalog()[dataset]
    offered = entry.first_train_rows or sum(entry.sizes.values()) - entry.sizes["test"]
    return entry.sizes["test"] + min(
        offered, profile.datasets[dataset].pool or entry.pool or offered
    )


def _tuning_gigaflop(dataset: str, model: _Model, profile: Profile, params: Params) -> float:
    """A step costs a forward and a backward pass. A text step encodes every class name."""
    budget, classes = profile.prompt_tuning, len(classes_of(dataset).names)
    shots_seen = budget.epochs_for(dataset, "text-prompt") * classes * params.main_shots
    texts = 2 * shots_seen / 16 * (0.5 * classes + 0.62 * (2 * 0.62 * classes + 16))
    images = shots_seen + (budget.visual_test_images or catalog()[dataset].sizes["test"])
    a_seed = texts * model.gigaflop_a_text + images * model.gigaflop_an_image
    return a_seed * (budget.seeds or params.seeds)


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


def _lmn_seconds() -> float:
    random, labels = np.random.default_rng(0), np.arange(_TRIAL_CLASSES).repeat(16)
    text = random.normal(size=(_TRIAL_CLASSES, 768))
    shots = Classifier(text, 100).see(0.1 * text[labels] + random.normal(size=(len(labels), 768)))
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        make_method("lmn").fit(Task(shots, labels, shots[:0]))
    return time.perf_counter() - start


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds > 5400 else f"{max(seconds / 60, 1):.0f} min"
