"""The plans of the costly stages: where each cell's images, embeddings and tuned bases come from.

They hold declared versions and no digest of code, so a refactoring reruns none of them.
"""

import hashlib
from dataclasses import asdict
from itertools import product
from pathlib import Path

from misd.backbones.weights import BACKBONES, SECOND_ENCODERS
from misd.datasets import shipped
from misd.datasets.catalog import catalog, classes_of, manifest_path, ready_made_cells
from misd.errors import warn
from misd.pipeline.params import Params
from misd.pipeline.stage import Plan
from misd.storage.checksums import content_digest
from misd.storage.files import local_copy
from misd.storage.versions import VERSIONS
from misd.tuning.budget import KINDS
from misd.views import SECOND_ENCODER, encoder_of


def source_plans(params: Params) -> dict[str, Plan]:
    grid = params.grid
    pairs = {f"{b}-{name}": (b, name) for b, name in product(grid.backbones, grid.datasets)}
    views = params.views
    embedded = {cell: _embedding(params, views, cell, *pair) for cell, pair in pairs.items()}
    tuned = {cell: _tuning(params, cell, embedded[cell]) for cell in grid.tuned_cells}
    slow = {cell: plan for cell, plan in embedded.items() if plan["origin"] == "pixels"}
    slow |= {cell: plan for cell, plan in tuned.items() if not plan["shipped"]}
    if grid.shipped and slow:
        warn(
            f"nothing is shipped for these settings of {', '.join(slow)}, so the model and the "
            "images are needed"
        )
    files = {cell: _embeddings_file(cell, entry.path) for cell, entry in grid.embeddings.items()}
    datasets = dict.fromkeys(plan["dataset"] for plan in slow.values())
    return {
        "download": {"datasets": {name: _download(params, name) for name in datasets}},
        "embed": {"cells": files | embedded},
        "tune": {"cells": tuned, "seeds": params.seeds_for(grid.prompt_tuning.seeds)},
    }


def _download(params: Params, name: str) -> Plan:
    dataset, source, entry = params.grid.datasets[name], params.grid.source, catalog().get(name)
    from_git = entry and entry.git and (source == "git" or not entry.hub)
    has_checksums = entry and (from_git or entry.pixel_sha256)
    return {
        "version": VERSIONS["download"],
        "source": source,
        "path": dataset.path,
        "pool": dataset.pool,
        "catalog": _catalog_digest(name),
        "files": None if has_checksums else _users_files(dataset.path or local_copy(name)),
    }


def _embedding(params: Params, views: list[str], cell: str, backbone: str, name: str) -> Plan:
    grid = params.grid
    dataset, model = grid.datasets[name], grid.backbones[backbone]
    second = SECOND_ENCODER in views if dataset.second_encoder is None else dataset.second_encoder
    others = [view for view in views if view != SECOND_ENCODER]
    plan: Plan = {
        "version": VERSIONS["embed"],
        "dataset": name,
        "template": dataset.template or params.template,
        "second_encoder": second,
        "encoder": {
            "backbone": backbone,
            "model": model.model or backbone,
            "weights": model.weights,
            "precision": grid.precision,
        },
    }
    as_named = not (model.model or model.weights or dataset.path or dataset.pool)
    if grid.shipped and as_named and (file := shipped.cell_file(cell)).exists():
        has_second = "second_encoder" in shipped.provenance(file)
        if has_second or not dataset.second_encoder:
            plan["second_encoder"] = second and has_second
            return plan | {"origin": "shipped", "files": content_digest(file)}
    models = {model.model or backbone: model.weights}
    models |= dict.fromkeys(SECOND_ENCODERS if second else ())
    models |= {other: None for other in map(encoder_of, others) if other and other not in models}
    plan |= {"views": others} if others else {}
    pinned = BACKBONES | SECOND_ENCODERS
    return plan | {
        "origin": "pixels",
        "pinned": [asdict(pinned[each]) for each in models if each in pinned],
        "files": [
            _users_files(folder or (each if Path(each).is_dir() else local_copy(each)))
            for each, folder in models.items()
        ],
        "benchmark_templates": classes_of(name).benchmark_templates if name in catalog() else [],
    }


def _tuning(params: Params, cell: str, embedding: Plan) -> Plan:
    tuning = params.grid.prompt_tuning
    recipe = {
        "shots": params.main_shots,
        "budget": tuning.model_dump(exclude={"datasets", "seeds"}),
    }
    plan = {key: embedding[key] for key in ("dataset", "encoder")} | recipe
    digests = []
    if embedding["origin"] == "shipped":
        bases = product(KINDS, range(params.seeds_for(tuning.seeds)))
        files = [shipped.tuned_file(cell, kind, seed) for kind, seed in bases]
        if all(_was_tuned_so(file, recipe, embedding["template"]) for file in files):
            digests = [content_digest(file) for file in files]
    return plan | {"version": VERSIONS["tune"], "shipped": digests}


def _was_tuned_so(file: Path, recipe: Plan, template: str) -> bool:
    made = shipped.provenance(file) if file.exists() else {}
    return made.get("prompt") == template and all(made["tuning"][k] == recipe[k] for k in recipe)


def _embeddings_file(cell: str, path: str | None) -> Plan:
    copy, dataset = path or local_copy(cell), ready_made_cells().get(cell, ("", ""))[1]
    if dataset and len(catalog()[dataset].ready_made) == 1:
        copy = copy or local_copy(dataset)
    return {
        "version": VERSIONS["download"],
        "origin": "file",
        "path": copy and str(copy),
        "catalog": _catalog_digest(dataset),
        "files": _users_files(copy),
    }


def _catalog_digest(dataset: str) -> str | None:
    """Of this dataset's own entry, so that an edit to another's costs it nothing."""
    if dataset not in catalog():
        return None
    entry, classes = catalog()[dataset], classes_of(dataset)
    facts = [entry.model_dump(exclude_defaults=True), classes.names, classes.aliases]
    facts += [content_digest(manifest_path(dataset))] if entry.git else []
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _users_files(location: str | Path | None) -> str | None:
    """By content, so that another clone of the project can pull what was made from them."""
    if location is None or not (root := Path(location)).exists():
        return None
    warn_if_unwatched(root)
    is_table = root.is_file() and root.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx")
    return content_digest(root.parent if is_table else root)  # a table points at images beside it


def warn_if_unwatched(path: Path) -> None:
    if not path.absolute().is_relative_to(Path("local_copies").absolute()):
        warn(f"DVC does not watch {path}: after changing it, delete artifacts/PROFILE/plan")
