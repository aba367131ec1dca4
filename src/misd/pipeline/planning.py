"""One small plan for each stage: the parameters that it uses, and what stands for its code.

Each stage depends on its plan. So it reruns when any of those changes, and not otherwise.
"""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from misd.benchmark.protocols import PROTOCOLS
from misd.benchmark.results import MethodInfo
from misd.errors import MisdError
from misd.experiments.label_smoothing import fit_heads
from misd.experiments.midpoint import fit_midpoints
from misd.experiments.sensitivity import sweep
from misd.kit.registry import find_method, source_of
from misd.pipeline.code_digest import PACKAGE, code_behind, code_digest
from misd.pipeline.layout import Layout
from misd.pipeline.params import Params
from misd.pipeline.sources import source_plans, warn_if_unwatched
from misd.pipeline.stage import Plan
from misd.storage.checksums import content_digest
from misd.storage.versions import VERSIONS

STAGES = Path("stages")
TUNED_BASE_METHODS = ("zero-shot", "lmn", "dac")


def plans(params: Params) -> dict[str, Plan]:
    found = source_plans(params)
    fits, experiments = dict(_fits(params)), dict(_experiments(params))
    foreign = any(plan["foreign"] for plan in fits.values())
    found["sample"] = _plan("sample", cells=params.grid.cells, seeds=params.seeds, foreign=foreign)
    found |= fits | experiments
    found |= {"evaluate": _evaluation(params, experiments), "report": _plan("report")}
    return {stage: {"profile": params.profile} | plan for stage, plan in found.items()}


def _plan(script: str, *methods: str, **values: Any) -> Plan:
    files = [file for name in methods for file in _method_files(name)]
    return {"code": code_digest(STAGES / f"{script}.py", *files), **values}


def _method_files(name: str) -> list[Path]:
    if (path := source_of(kind := find_method(name))) is None:
        raise MisdError(f"the method {name} must be defined in a file")
    if not any(path.is_relative_to(folder) for folder in (PACKAGE, STAGES.resolve())):
        warn_if_unwatched(path)
    return [path, *code_behind(kind.sees)]


def _fits(params: Params) -> Iterator[tuple[str, Plan]]:
    for name, entry in params.methods.items():
        use, skip = entry.use or name, params.grid.skip
        wanted = entry.shots if isinstance(entry.shots, list) else []
        schedule = [("standard", k) for k in params.shots if entry.shots == "all" or k in wanted]
        schedule += [(p, params.main_shots) for p in entry.protocols if p not in skip]
        plan = _plan(
            "fit",
            use,
            entrant={"name": name, "use": use, "settings": entry.settings},
            schedule=list(dict.fromkeys(schedule)),
            foreign=any(PROTOCOLS[protocol].foreign for protocol, _ in schedule),
            cells=[] if name in skip else params.grid.cells,
            seeds=params.seeds,
        )
        yield f"fit-{name}", plan


def _experiments(params: Params) -> Iterator[tuple[str, Plan]]:
    grid, shots = params.grid, params.main_shots
    swept, smoothing = params.sensitivity, params.label_smoothing

    def plan(
        name: str, fit: Callable[..., object], seeds: int, **settings: Any
    ) -> tuple[str, Plan]:
        return name, {
            "code": code_digest(STAGES / "experiment.py", Path(inspect.getfile(fit))),
            "name": name,
            "function": f"{fit.__module__}:{fit.__name__}",
            "settings": {"shots": shots, **settings},
            "cells": [] if name in grid.skip else grid.cells,
            "seeds": params.seeds_for(seeds),
        }

    tuned = {"cells": grid.tuned_cells, "seeds": params.seeds_for(grid.prompt_tuning.seeds)}
    yield "prompt_tuning", _plan("prompt_tuning", *TUNED_BASE_METHODS, shots=shots, **tuned)
    yield plan("sensitivity", sweep, swept.seeds, lambdas=swept.lambdas, betas=swept.betas)
    yield plan("midpoint", fit_midpoints, swept.seeds, cost_ratios=params.thresholds.cost_ratios)
    epsilons = sorted(set(smoothing.epsilons))
    yield plan("label_smoothing", fit_heads, smoothing.seeds, epsilons=epsilons)


def _evaluation(params: Params, experiments: dict[str, Plan]) -> Plan:
    grid = params.grid
    methods = [
        MethodInfo.of(name, find_method(entry.use or name), entry.group, entry.title)
        for name, entry in params.methods.items()
    ]
    source = Layout(grid.quote).results if grid.quote else None
    return _plan(
        "evaluate",
        cells=grid.cells,
        methods=[name for name in params.methods if name not in grid.skip],
        experiments={name: plan["cells"] for name, plan in experiments.items()},
        settings={"ece_bins": params.ece_bins, **params.thresholds.model_dump()},
        about={
            "methods": [method.model_dump() for method in methods],
            "shots": params.shots,
            "main_shots": params.main_shots,
            "seeds": params.seeds,
            "resamples": params.resamples,
            "prompt_tuning": grid.prompt_tuning.model_dump(),
            "versions": VERSIONS,
            "skipped": grid.skip,
        },
        quote=grid.quote,
        quoted_files=content_digest(source) if source and source.exists() else None,
    )
