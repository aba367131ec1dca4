"""One small plan for each stage: the parameters that it uses, and what stands for its code.

Each stage depends on its plan. So it reruns when any of those changes, and not otherwise.
"""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from misd.checksums import content_digest
from misd.code_digest import PACKAGE, code_digest
from misd.pipeline.layout import Layout
from misd.pipeline.params import Params
from misd.pipeline.sources import source_plans, warn_if_unwatched
from misd.pipeline.stage import Plan
from misd.registry import find_method
from misd.results import MethodInfo
from misd.versions import VERSIONS

STAGES = Path("stages")
TUNED_BASE_METHODS = ("zero-shot", "lmn", "dac")


def plans(params: Params) -> dict[str, Plan]:
    found = source_plans(params)
    found["sample"] = _plan("sample", cells=params.run.cells, seeds=params.seeds)
    experiments = dict(_experiments(params))
    found |= dict(_fits(params)) | experiments
    found |= {"evaluate": _evaluation(params, experiments), "report": _plan("report")}
    return {stage: {"profile": params.profile} | plan for stage, plan in found.items()}


def _plan(script: str, *methods: str, **values: Any) -> Plan:
    return {"code": code_digest(STAGES / f"{script}.py", *map(_method_file, methods)), **values}


def _method_file(name: str) -> Path:
    path = Path(inspect.getfile(find_method(name))).resolve()
    if not path.is_relative_to(PACKAGE):
        warn_if_unwatched(path)
    return path


def _fits(params: Params) -> Iterator[tuple[str, Plan]]:
    for name, entry in params.methods.items():
        use, skip = entry.use or name, params.run.skip
        schedule = [("standard", shots) for shots in params.shots if entry.shots == "all"]
        schedule += [(p, params.main_shots) for p in entry.protocols if p not in skip]
        plan = _plan(
            "fit",
            use,
            entrant={"name": name, "use": use, "settings": entry.settings},
            schedule=list(dict.fromkeys(schedule)),
            cells=[] if name in skip else params.run.cells,
            seeds=params.seeds,
        )
        yield f"fit-{name}", plan


def _experiments(params: Params) -> Iterator[tuple[str, Plan]]:
    run, sweep, smoothing = params.run, params.sensitivity, params.label_smoothing

    def plan(name: str, seeds: int | None, *methods: str, **values: Any) -> tuple[str, Plan]:
        cells = [] if name in run.skip else run.tuned_cells if methods else run.cells
        shared = {"cells": cells, "shots": params.main_shots, "seeds": params.seeds_for(seeds)}
        return name, _plan(name, *methods, **shared, **values)

    yield plan("prompt_tuning", run.prompt_tuning.seeds, *TUNED_BASE_METHODS)
    yield plan("sensitivity", sweep.seeds, lambdas=sweep.lambdas, betas=sweep.betas)
    yield plan("midpoint", sweep.seeds, cost_ratios=params.thresholds.cost_ratios)
    yield plan("label_smoothing", smoothing.seeds, epsilons=sorted(set(smoothing.epsilons)))


def _evaluation(params: Params, experiments: dict[str, Plan]) -> Plan:
    run = params.run
    methods = [
        MethodInfo.of(name, find_method(entry.use or name), entry.group, entry.title)
        for name, entry in params.methods.items()
    ]
    source = Layout(run.quote).results if run.quote else None
    return _plan(
        "evaluate",
        cells=run.cells,
        methods=[name for name in params.methods if name not in run.skip],
        experiments={name: plan["cells"] for name, plan in experiments.items()},
        settings={"ece_bins": params.ece_bins, **params.thresholds.model_dump()},
        about={
            "methods": [method.model_dump() for method in methods],
            "shots": params.shots,
            "main_shots": params.main_shots,
            "seeds": params.seeds,
            "resamples": params.resamples,
            "prompt_tuning": run.prompt_tuning.model_dump(),
            "versions": VERSIONS,
            "skipped": run.skip,
        },
        quote=run.quote,
        quoted_files=content_digest(source) if source and source.exists() else None,
    )
