"""The one list of what is measured from runs. Each entry gives CSV files of a results folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import pandas as pd

from misd.arrays import Floats
from misd.benchmark.evaluation import PROTOCOLS_OF_TABLE, metrics_table, timings_table
from misd.benchmark.resampling import Bootstrap, Cell
from misd.benchmark.results import About
from misd.benchmark.runs import Run
from misd.experiments.answering import answering_table, contenders
from misd.experiments.calibration import calibration_tables
from misd.experiments.claims import claims_table
from misd.experiments.held_out import main_runs
from misd.experiments.label_smoothing import smoothing_table
from misd.experiments.leaderboard import intervals_table, leaderboard_table
from misd.experiments.leads import leads_table, messy_leads_table, stream_leads_table
from misd.experiments.midpoint import cost_table
from misd.experiments.published import published_table
from misd.experiments.smoothing_statements import statements
from misd.experiments.tau import tau_table
from misd.experiments.thresholds import risk_coverage_table, thresholds_table
from misd.metrics.calibration import ECE_BINS

Tables = Sequence[pd.DataFrame]
LEADS = {"leads": leads_table, "leads_messy": messy_leads_table, "leads_stream": stream_leads_table}


@dataclass(frozen=True, eq=False)
class Study:
    """All that an analysis may read."""

    about: About
    runs: Sequence[Run]
    class_names: Mapping[Cell, list[str]]
    experiments: Mapping[str, Sequence[Run]] = field(default_factory=dict)
    known_draws: dict[str, Floats] = field(default_factory=dict)
    ece_bins: int = ECE_BINS
    targets: Sequence[float] = (0.01, 0.05, 0.1)
    delta: float = 0.1
    cost_ratios: Sequence[float] = ()

    @property
    def methods(self) -> list[str]:
        return [method.name for method in self.about.methods]

    @property
    def sets(self) -> list[list[Cell]]:
        """The cells of the leaderboard, then the confirmation cells."""
        return [self.about.cells_where(confirmation) for confirmation in (False, True)]

    @property
    def main(self) -> list[Run]:
        return main_runs(self.runs, self.about.main_shots)

    @property
    def halved(self) -> list[Run]:
        """The main runs whose test sets have two halves."""
        return [run for run in self.main if run.test_size > 1]

    @cached_property
    def judged(self) -> list[Run]:
        """The runs that the paper makes claims about."""
        more = (self.experiments.get(name, ()) for name in ("sensitivity", "prompt_tuning"))
        return [*self.runs, *(run for runs in more for run in runs)]

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.judged, self.about.main_shots, self.about.resamples, self.known_draws)


class Analysis(NamedTuple):
    files: tuple[str, ...]
    make: Callable[[Study], Tables]
    by_method: bool = False
    """Its rows on one method and cell need no other runs, so the pipeline can keep them."""
    resamples: bool = False
    """It uses the bootstrap, whose draws the pipeline keeps."""
    pipeline_only: bool = False
    """It needs the paper's grid, so `misd benchmark` leaves it out."""
    experiment: str = ""
    """The stage whose runs it reads, if those of the methods are not enough."""
    title: str = ""
    """With one, the report shows its files as they are, and needs no code for them."""


def _metrics(protocols: Sequence[str], study: Study) -> Tables:
    return [metrics_table(run for run in study.runs if run.protocol in protocols)]


def _calibration(study: Study) -> Tables:
    return [*calibration_tables(study.halved, study.class_names, study.ece_bins).values()]


def _thresholds(study: Study) -> Tables:
    runs = study.halved
    return [thresholds_table(runs, study.targets, study.delta), risk_coverage_table(runs)]


def _leaderboards(study: Study) -> Tables:
    boards = (leaderboard_table(study.bootstrap, study.methods, cells) for cells in study.sets)
    return [*boards, intervals_table(study.bootstrap, study.methods)]


def _answering(study: Study) -> Tables:
    methods = contenders(study.bootstrap, study.about.methods)
    return [answering_table(study.bootstrap, methods, cells) for cells in study.sets]


def _leads(table: Callable[..., pd.DataFrame], study: Study) -> Tables:
    return [table(study.bootstrap, study.methods, cells) for cells in study.sets]


def _verdicts(study: Study) -> Tables:
    about, bootstrap = study.about, study.bootstrap
    prompts = {(cell.backbone, cell.dataset): cell.provenance.get("prompt") for cell in about.cells}
    claims = claims_table(bootstrap, study.judged, prompts, about.prompt_tuning.get("epochs"))
    return [claims, published_table(bootstrap, prompts)]


def _of_experiment(name: str, study: Study) -> Tables:
    return [metrics_table(study.experiments[name])]


def _midpoint(study: Study) -> Tables:
    return [cost_table(study.experiments["midpoint"], study.cost_ratios)]


def _smoothing(study: Study) -> Tables:
    if not (runs := study.experiments["label_smoothing"]):
        return [pd.DataFrame()] * 2
    return [table := smoothing_table(runs), statements(table)]


ANALYSES = [
    *(
        Analysis((table,), partial(_metrics, protocols), by_method=True)
        for table, protocols in PROTOCOLS_OF_TABLE.items()
    ),
    Analysis(("timings",), lambda study: [timings_table(study.main)], by_method=True),
    Analysis(("calibration", "reliability", "per_class"), _calibration, by_method=True),
    Analysis(("thresholds", "risk_coverage"), _thresholds, by_method=True),
    Analysis(
        ("leaderboard", "leaderboard_confirmation", "intervals"), _leaderboards, resamples=True
    ),
    Analysis(("answering", "answering_confirmation"), _answering, resamples=True),
    *(
        Analysis((name, f"{name}_confirmation"), partial(_leads, table), resamples=True)
        for name, table in LEADS.items()
    ),
    Analysis(("tau",), lambda study: [tau_table(study.main)], by_method=True, pipeline_only=True),
    Analysis(("claims", "published"), _verdicts, resamples=True, pipeline_only=True),
    *(
        Analysis((name,), partial(_of_experiment, name), experiment=name)
        for name in ("prompt_tuning", "sensitivity")
    ),
    Analysis(("midpoint",), _midpoint, experiment="midpoint"),
    Analysis(
        ("label_smoothing", "label_smoothing_statements"), _smoothing, experiment="label_smoothing"
    ),
]
EXPERIMENT_OF = {name: a.experiment for a in ANALYSES if a.experiment for name in a.files}


def analyse(study: Study, wanted: Callable[[Analysis], bool]) -> dict[str, pd.DataFrame]:
    chosen = filter(wanted, ANALYSES)
    return {k: table for a in chosen for k, table in zip(a.files, a.make(study), strict=True)}
