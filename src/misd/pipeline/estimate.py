"""What a profile will cost on this machine, from short measurements. Expect a factor of two."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from misd.datasets.catalog import catalog, classes_of
from misd.errors import unknown
from misd.pipeline.machine import TRIAL_CLASSES, lmn_seconds, matrix_product_rate
from misd.pipeline.params import Params, Profile, load_params
from misd.pipeline.sources import source_plans
from misd.pipeline.stage import Plan
from misd.pipeline.workload import images_embedded_anew, images_kept, tuning_steps
from misd.runtime import hardware
from misd.runtime.defaults import DEFAULT_BACKBONE
from misd.runtime.parallel import worker_count
from misd.tuning.budget import text_precision
from misd.tuning.nouns import all_nouns
from misd.views import PATCHES, copies_of, encoder_of


class _Model(NamedTuple):
    megabytes: int
    gigaflop_an_image: float
    gigaflop_a_text: float
    gigaflop_a_name: float
    """Behind a prompt. CLIP then reads the name's own few tokens alone."""
    patches: int


_MODELS = {
    "clip-b32": _Model(605, 8.8, 6, 0.4, 49),
    "clip-l14": _Model(1710, 162, 13, 0.9, 256),
    "siglip-b16": _Model(815, 35, 11, 11, 196),
    "dinov2-small": _Model(88, 12, 0, 0, 256),
}
# The usual size of one image file, for each family of datasets and for copies that differ.
_KILOBYTES = {"dtd": 110, "flowers102": 42, "eurosat": 3.5, "resisc45": 14, "mnist": 0.3, "cub": 96}
_KILOBYTES |= {"dtd-part": 125, "cub-crops": 18}
_MEGABYTES_A_READY_MADE_CELL = 10
_MEGABYTES_AN_IMAGE, _MEGABYTES_A_VECTOR = 0.024, 0.006
"""An image has vectors in the cache and in a file, and a few hundred scores. DVC copies them."""
_SHARE_OF_PEAK_ON_A_CPU, _SHARE_OF_PEAK_ON_A_GPU = 0.8, 0.45
"""How much of a bare matrix product's rate an encoder reaches."""
_FILES_A_CORE_DECODES, _SHORTEST_STEP_ON_A_GPU = 120, 0.025
"""In a second, and in seconds. A GPU waits for either, whatever its own speed."""
_LMN_FITS_A_SEED = 120
"""A seed of the default grid of methods and sweeps costs about as much as this many LMN fits."""


def estimate(path: Path, name: str | None = None) -> str:
    params = load_params(path)
    if name is not None and name not in params.profiles:
        raise unknown("profile", name, params.profiles)
    params = params.model_copy(update={"profile": name or params.profile})
    profile, sources = params.grid, source_plans(params)
    fetched = [dataset for dataset in sources["download"]["datasets"] if dataset in catalog()]
    cells = _from_pixels(sources)
    models = {name for cell in cells for name, _ in _passes(cell)}
    models |= {plan["encoder"]["backbone"] for plan in _to_tune(sources)}
    weights = sum(_model(name).megabytes for name in models)
    weights += len(profile.embeddings) * _MEGABYTES_A_READY_MADE_CELL
    offered = sum(sum(catalog()[d].sizes.values()) * _megabytes_a_file(d) for d in fetched)
    kept = sum(images_kept(d, profile) * _megabytes_a_file(d) for d in fetched)
    images = sum(images_kept(d, profile) for d in profile.datasets if d in catalog())
    derived = images * len(profile.backbones) * _MEGABYTES_AN_IMAGE
    derived += sum(images_kept(cell["dataset"], profile) * _view_megabytes(cell) for cell in cells)

    (device, precision), times = _placement(profile), seconds_of(params)
    images = sum(images_kept(dataset, profile) for dataset in fetched)
    views = sorted({view for cell in cells for view in cell.get("views", ())})
    lines = [
        f"Profile {params.profile} on {hardware.describe(device)}, in {precision}, from nothing:",
        f"  {'images':<17}{images:,} for each of {len(profile.backbones)} backbone(s)",
        *[f"  {'views':<17}{', '.join(views)}"] * bool(views),
        f"  {'download':<17}{(weights + offered) / 1000:.1f} GB",
        f"  {'disk':<17}{(weights + 2 * offered + kept + derived) / 1000:.1f} GB",
        *(f"  {what:<17}{duration(spent)}" for what, spent in times.items() if spent),
        f"  {'in all':<17}{duration(sum(times.values()))}",
        "These are estimates, within about a factor of two. A dataset can be a larger download.",
    ]
    if own := [dataset for dataset in profile.datasets if dataset not in catalog()]:
        lines.append(f"Your own datasets are not counted: {', '.join(own)}.")
    return "\n".join(lines)


def seconds_of(params: Params) -> dict[str, float]:
    """For each part of the profile, downloads aside."""
    profile, sources = params.grid, source_plans(params)
    device, precision = _placement(profile)
    share = _SHARE_OF_PEAK_ON_A_CPU if device == "cpu" else _SHARE_OF_PEAK_ON_A_GPU
    rate = cache(lambda precision: share * matrix_product_rate(device, precision))

    gigaflop, files = 0.0, {}
    for cell in _from_pixels(sources):
        count, passes = images_kept(cell["dataset"], profile), list(_passes(cell))
        gigaflop += count * sum(times * _model(name).gigaflop_an_image for name, times in passes)
        files[cell["dataset"]] = count
    embedding = gigaflop / rate(precision) if gigaflop else 0
    if device != "cpu":
        embedding = max(embedding, sum(files.values()) / _FILES_A_CORE_DECODES / worker_count())

    tuning, shortest = 0.0, _SHORTEST_STEP_ON_A_GPU * (device != "cpu")
    for plan in _to_tune(sources):
        model, dataset = _model(plan["encoder"]["backbone"]), plan["dataset"]
        image = model.gigaflop_an_image / rate(precision)
        name = model.gigaflop_a_name / rate(text_precision(device, precision))
        for steps in tuning_steps(dataset, params):
            one = image if "visual-prompt" in steps.kinds else name
            tuning += steps.total * max(shortest, 2 * steps.prompts * steps.inputs * one)
        tuning += images_embedded_anew(dataset, params) * image
    for backbone in {plan["encoder"]["backbone"] for plan in _to_tune(sources)}:
        nouns = profile.prompt_tuning.nouns_searched or len(all_nouns())
        tuning += nouns * _model(backbone).gigaflop_a_text / rate("fp32")
    return {"embedding": embedding, "prompt tuning": tuning, "fits and report": _fits(params)}


def _fits(params: Params) -> float:
    profile = params.grid
    sizes = [len(classes_of(d).names) for d in profile.datasets if d in catalog()]
    sizes = sizes * len(profile.backbones) + [TRIAL_CLASSES] * len(profile.embeddings)
    fits = sum(0.5 + size / TRIAL_CLASSES / 2 for size in sizes) * params.seeds * _LMN_FITS_A_SEED
    fits *= 1 - len(params.methods.keys() & profile.skip) / len(params.methods)
    return fits * lmn_seconds() / worker_count() + 90


def _placement(profile: Profile) -> tuple[str, hardware.Precision]:
    wanted = profile.precision
    device = hardware.device_for(wanted)
    return device, hardware.best_precision(device) if wanted == "auto" else wanted


def _from_pixels(sources: dict[str, Plan]) -> list[Plan]:
    cells = sources["embed"]["cells"].values()
    return [cell for cell in cells if cell["origin"] == "pixels" and cell["dataset"] in catalog()]


def _to_tune(sources: dict[str, Plan]) -> list[Plan]:
    cells = sources["tune"]["cells"].values()
    return [cell for cell in cells if not cell["shipped"] and cell["dataset"] in catalog()]


def _passes(cell: Plan) -> Iterator[tuple[str, int]]:
    """Each model, and how often it sees each image."""
    views = cell.get("views", ())
    yield cell["encoder"]["backbone"], 1 + (PATCHES in views) + sum(map(copies_of, views))
    yield from ((name, 1) for name in map(encoder_of, views) if name)
    yield from [("dinov2-small", 1)] * cell["second_encoder"]


def _view_megabytes(cell: Plan) -> float:
    views = cell.get("views", ())
    patches = (PATCHES in views) * _model(cell["encoder"]["backbone"]).patches
    return (patches + sum(map(copies_of, views))) * _MEGABYTES_A_VECTOR


def _model(name: str) -> _Model:
    return _MODELS.get(name, _MODELS[DEFAULT_BACKBONE])


def _megabytes_a_file(dataset: str) -> float:
    return _KILOBYTES.get(dataset, _KILOBYTES[catalog()[dataset].classes]) / 1000


def duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds > 5400 else f"{max(seconds / 60, 1):.0f} min"
