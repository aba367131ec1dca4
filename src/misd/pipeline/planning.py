"""One small plan for each stage: the parameters that it uses, and a digest of its code.

Each stage depends on its plan. So it reruns when any of those changes, and not otherwise.
"""

import hashlib
import inspect
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from misd.benchmark.evaluation import PROTOCOLS_OF_TABLE
from misd.code_digest import PACKAGE, code_digest
from misd.data.catalog import catalog
from misd.errors import MisdWarning
from misd.files import local_copy
from misd.pipeline.params import Params
from misd.pipeline.stage import Plan
from misd.registry import find_method
from misd.results import MethodInfo

STAGES = Path("stages")
TUNED_BASE_METHODS = ("zero-shot", "lmn", "dac")


def plans(params: Params) -> dict[str, Plan]:
    planner = _Planner(params)
    return dict([*planner.data(), *planner.fits(), *planner.analyses()])


def _method_file(name: str) -> Path:
    path = Path(inspect.getfile(find_method(name))).resolve()
    if not path.is_relative_to(PACKAGE):
        _warn_if_unwatched(path)
    return path


def _warn_if_unwatched(path: Path) -> None:
    if not path.absolute().is_relative_to(Path("local_copies").absolute()):
        warnings.warn(
            f"DVC does not watch {path}: after changing it, delete artifacts/PROFILE/plan",
            MisdWarning,
            stacklevel=2,
        )


def _stamp(location: str | Path | None) -> str | None:
    """Changes when one of the user's files does."""
    if location is None or not (root := Path(location)).exists():
        return None
    _warn_if_unwatched(root)
    # A table of labels points at images beside it.
    folder = root.parent if root.is_file() and root.suffix != ".npz" else root
    files = sorted(folder.rglob("*")) if folder.is_dir() else [root]
    listing = [(str(f), f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()]
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:16]


class _Planner:
    def __init__(self, params: Params) -> None:
        self.params, self.run = params, params.run

    def plan(
        self, script: str, item: str = "", code: tuple[Path, ...] = (), /, **values: Any
    ) -> tuple[str, Plan]:
        digest = code_digest(STAGES / f"{script}.py", *code)
        name = f"{script}-{item}" if item else script
        return name, {"profile": self.run.name, "code": digest, **values}

    def data(self) -> Iterator[tuple[str, Plan]]:
        run, params = self.run, self.params
        for name, dataset in run.datasets.items():
            entry = catalog().get(name)
            from_git = entry and entry.git and (run.source == "git" or not entry.hub)
            has_checksums = entry and (from_git or entry.pixel_sha256)
            stamp = None if has_checksums else _stamp(dataset.path or local_copy(name))
            values: Plan = {"path": dataset.path, "pool": dataset.pool, "files": stamp}
            yield self.plan("download", name, dataset=name, source=run.source, **values)
        encoders = {
            name: {
                "backbone": name,
                "model": backbone.model or name,
                "weights": backbone.weights,
                "files": _stamp(backbone.weights or local_copy(name)),
                "precision": run.precision,
            }
            for name, backbone in run.backbones.items()
        }
        tuned = {}
        for backbone, encoder in encoders.items():
            for name, dataset in run.datasets.items():
                cell = f"{backbone}-{name}"
                template = dataset.template or params.template
                values = {"template": template, "second_encoder": dataset.second_encoder}
                if dataset.second_encoder:
                    values["second_encoder_files"] = _stamp(local_copy("dinov2-small"))
                yield self.plan("embed", cell, cell=cell, dataset=name, encoder=encoder, **values)
                if name in run.prompt_tuning.datasets:
                    tuned[cell] = {"dataset": name, "encoder": encoder}
        for cell, file in run.embeddings.items():
            stamp = _stamp(file.path or local_copy(cell))
            yield self.plan("adopt", cell, cell=cell, path=file.path, files=stamp)
        yield self.plan("sample", cells=run.cells, seeds=params.seeds)

        budget = run.prompt_tuning.model_dump(exclude={"datasets"})
        shared = {"seeds": self.seeds(run.prompt_tuning.seeds), "shots": params.main_shots}
        yield self.plan("tune", cells=tuned, budget=budget, **shared)
        code = tuple(map(_method_file, TUNED_BASE_METHODS))
        yield self.plan("prompt_tuning", "", code, cells=list(tuned), **shared)

    def seeds(self, wanted: int | None) -> int:
        return min(wanted or self.params.seeds, self.params.seeds)

    def fits(self) -> Iterator[tuple[str, Plan]]:
        params, cells = self.params, self.run.cells
        for name, entry in params.methods.items():
            use = entry.use or name
            schedule = [("standard", shots) for shots in params.shots if entry.shots == "all"]
            schedule += [(protocol, params.main_shots) for protocol in entry.protocols]
            yield self.plan(
                "fit",
                name,
                (_method_file(use),),
                entrant={"name": name, "use": use, "settings": entry.settings},
                schedule=list(dict.fromkeys(schedule)),
                cells=cells,
                seeds=params.seeds,
            )
        sweep, smoothing = params.sensitivity, params.label_smoothing
        shared: dict[str, Any] = {"cells": cells, "shots": params.main_shots}
        seeds = self.seeds(sweep.seeds)
        yield self.plan(
            "sensitivity", lambdas=sweep.lambdas, betas=sweep.betas, seeds=seeds, **shared
        )
        yield self.plan(
            "midpoint", cost_ratios=params.thresholds.cost_ratios, seeds=seeds, **shared
        )
        yield self.plan(
            "label_smoothing",
            epsilons=sorted(set(smoothing.epsilons)),
            seeds=self.seeds(smoothing.seeds),
            **shared,
        )

    def analyses(self) -> Iterator[tuple[str, Plan]]:
        params, run = self.params, self.run
        grid: dict[str, Any] = {"cells": run.cells, "methods": list(params.methods)}
        main = grid | {"shots": params.main_shots}
        tuned = [f"{b}-{dataset}" for b in run.backbones for dataset in run.prompt_tuning.datasets]
        for table, protocols in PROTOCOLS_OF_TABLE.items():
            yield self.plan("evaluate", table, table=table, protocols=protocols, **grid)
        yield self.plan("tau", **main)
        yield self.plan("calibration", bins=params.ece_bins, **main)
        thresholds = params.thresholds
        yield self.plan("thresholds", targets=thresholds.targets, delta=thresholds.delta, **main)
        yield self.plan("compare", tuned=tuned, resamples=params.resamples, **main)
        methods = [
            MethodInfo.of(name, find_method(entry.use or name), entry.group, entry.title)
            for name, entry in params.methods.items()
        ]
        yield self.plan(
            "describe",
            about={
                "all_code": code_digest(*sorted(STAGES.glob("*.py")), *self.method_files()),
                "methods": [method.model_dump() for method in methods],
                "shots": params.shots,
                "main_shots": params.main_shots,
                "seeds": params.seeds,
                "resamples": params.resamples,
                "prompt_tuning": run.prompt_tuning.model_dump(),
            },
            **main,
        )
        for script in ("tables", "figures", "report"):
            yield self.plan(script)

    def method_files(self) -> list[Path]:
        return [_method_file(entry.use or name) for name, entry in self.params.methods.items()]
