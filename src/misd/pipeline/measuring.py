"""From a profile's scores to its results folder. Cells are measured side by side, and what was
measured of a method is kept until its scores change, so one more method costs only its own share.
"""

import json
from dataclasses import replace
from functools import partial

from misd.arrays import Floats
from misd.benchmark.results import About, CellInfo, Results
from misd.benchmark.runs import Run, load_runs
from misd.embeddings import Embeddings
from misd.experiments.analyses import Study, analyse
from misd.pipeline.layout import Layout
from misd.pipeline.quoting import quote
from misd.pipeline.stage import Plan
from misd.pipeline.stamps import Stamp, libraries_behind
from misd.pipeline.summary import write_summary
from misd.runtime.parallel import run_all
from misd.runtime.progress import progress
from misd.storage.archive import read_archive, write_archive
from misd.storage.checksums import content_digest
from misd.storage.files import csv_text, write_text

Texts = dict[str, str]
"""Tables as CSV, by name."""


def write_results(plan: Plan, layout: Layout) -> None:
    cells, texts, draws = plan["cells"], Texts(), dict[str, Floats]()
    jobs = [partial(_measure_cell, plan, layout.absolute(), cell) for cell in cells]
    with progress(len(cells), "measuring", "cells") as bar:
        for parts, of_cell in run_all(jobs, in_workers=True):
            draws |= of_cell
            for name, text in (item for part in parts for item in part.items()):
                texts[name] = texts[name] + text.partition("\n")[2] if name in texts else text
            bar.update()
    study = _study(plan, layout, cells, draws)
    texts |= _texts(study, by_method=False)
    for name, text in texts.items():
        write_text(layout.results / f"{name}.csv", text)
    scores = [layout.scores(method, cell) for method in plan["methods"] for cell in cells]
    about = study.about.model_copy(update={"libraries": libraries_behind(scores)})
    about.save(layout.results)
    write_summary(Results.load(layout.results))
    if plan["quote"]:
        quote(Results.load(layout.results), Layout(plan["quote"]).results)


def _texts(study: Study, by_method: bool) -> Texts:
    tables = analyse(study, lambda analysis: analysis.by_method == by_method)
    return {name: csv_text(table) for name, table in tables.items() if len(table)}


def _study(plan: Plan, layout: Layout, cells: list[str], draws: dict[str, Floats]) -> Study:
    infos, class_names, runs = [], {}, list[Run]()
    for cell in cells:
        data = Embeddings.load(layout.embeddings(cell))
        infos.append(CellInfo.of(data))
        class_names[data.backbone, data.dataset] = data.class_names
        runs += (run for m in plan["methods"] for run in load_runs(layout.scores(m, cell)))
    experiments = {
        name: [
            run
            for cell in cells
            if cell in ran_on
            for run in load_runs(layout.experiment_scores(name, cell))
        ]
        for name, ran_on in plan["experiments"].items()
    }
    about = About(profile=layout.profile, cells=infos, **plan["about"])
    return Study(about, runs, class_names, experiments, draws, **plan["settings"])


def _measure_cell(plan: Plan, layout: Layout, cell: str) -> tuple[list[Texts], dict[str, Floats]]:
    """Each method's own tables, and the bootstrap draws that the tables across cells will need."""
    about = plan["about"]
    settings = [plan["code"], plan["settings"], about["main_shots"], about["resamples"]]
    stamp = Stamp(layout.measures(cell), settings, [layout.embeddings(cell)])
    draws = read_archive(stamp.output, 1) if stamp.is_fresh() else {}
    kept = json.loads(draws.pop("tables").item()) if draws else {}
    study, parts = _study(plan, layout, [cell], draws), {}
    for method in plan["methods"]:
        scores = content_digest(layout.scores(method, cell))
        own = replace(study, runs=[run for run in study.runs if run.method == method])
        parts[scores] = kept.get(scores) or _texts(own, by_method=True)
    analyse(study, lambda analysis: analysis.resamples)
    used = {key: draws[key] for key in sorted(study.bootstrap.used)}
    write_archive(stamp.output, {"tables": json.dumps(parts), **used}, 1)
    stamp.write()
    return list(parts.values()), used
