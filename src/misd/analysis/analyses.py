"""The one list of what is measured from runs. Each entry gives CSV files of a results folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import pandas as pd

from misd.analysis.answering import answering_table, contenders
from misd.analysis.calibration import calibration_tables, diagram_methods
from misd.analysis.claims import claims_table
from misd.analysis.held_out import main_runs
from misd.analysis.label_smoothing import smoothing_table
from misd.analysis.leaderboard import intervals_table, leaderboard_table
from misd.analysis.leads import leads_table, messy_leads_table, stream_leads_table
from misd.analysis.midpoint import cost_table
from misd.analysis.published import OUR_METHOD, published_table
from misd.analysis.smoothing_statements import statements
from misd.analysis.tau import tau_table
from misd.analysis.thresholds import risk_coverage_table, thresholds_table
from misd.arrays import Floats
from misd.benchmark.evaluation import PROTOCOLS_OF_TABLE, metrics_table, timings_table
from misd.benchmark.protocols import USUAL_PROTOCOLS
from misd.benchmark.resampling import Bootstrap, Cell
from misd.benchmark.results import About
from misd.benchmark.runs import Run
from misd.metrics.calibration import ECE_BINS

Tables = Sequence[pd.DataFrame]
EXPERIMENTS = ("prompt_tuning", "sensitivity", "midpoint", "label_smoothing")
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
        """In the paper's experiments, those of the first backbone alone."""
        runs = main_runs(self.runs, self.about.main_shots)
        first = self.about.cells[0].backbone
        return [run for run in runs if run.backbone == first or self.about.kind != "paper"]

    @property
    def every_run(self) -> list[Run]:
        return [*self.runs, *(run for runs in self.experiments.values() for run in runs)]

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
    kind: str = ""
    """With one, only results of that kind have it: `paper` or `benchmark`."""
    across_cells: bool = False
    """It needs all cells at once. The others are made cell by cell, and joined."""
    title: str = ""
    """With one, the report shows its files as they are, and needs no code for them."""


def _metrics(protocols: Sequence[str], study: Study) -> Tables:
    """Where every run has one other protocol, metrics.csv holds those too."""
    runs = [run for run in study.runs if run.protocol in protocols]
    return [metrics_table(runs or (study.runs if "standard" in protocols else ()))]


def _calibration(study: Study) -> Tables:
    drawn = diagram_methods(study.about)
    return [*calibration_tables(study.halved, study.class_names, study.ece_bins, drawn).values()]


def _thresholds(study: Study) -> Tables:
    runs = study.halved
    return [thresholds_table(runs, study.targets, study.delta), risk_coverage_table(runs)]


def _leaderboards(study: Study) -> Tables:
    boards = (leaderboard_table(study.bootstrap, study.methods, cells) for cells in study.sets)
    return [*boards, intervals_table(study.bootstrap, study.methods, USUAL_PROTOCOLS, ["auroc"])]


def _paper_intervals(study: Study) -> Tables:
    """For the tables that stand beside the paper's."""
    added = [method.name for method in study.about.methods if method.group == "added"]
    methods = [*OUR_METHOD.values(), "lmn", *added]
    bootstrap = Bootstrap(
        study.main, study.about.main_shots, study.about.resamples, study.known_draws
    )
    return [intervals_table(bootstrap, methods, ["standard"], ["auroc", "fpr90_error"])]


def _answering(study: Study) -> Tables:
    methods = contenders(study.bootstrap, study.about.methods)
    return [answering_table(study.bootstrap, methods, cells) for cells in study.sets]


def _leads(table: Callable[..., pd.DataFrame], study: Study) -> Tables:
    return [table(study.bootstrap, study.methods, cells) for cells in study.sets]


def _verdicts(study: Study) -> Tables:
    claims = claims_table(study.bootstrap, study.judged, study.about)
    changed = [method.name for method in study.about.methods if method.settings]
    return [claims, published_table(study.bootstrap, study.about.cells, changed)]


def _of_experiment(name: str, study: Study) -> Tables:
    return [metrics_table(study.experiments[name])]


def _tau(study: Study) -> Tables:
    return [tau_table(run for run in study.main if run.method == study.about.lmn)]


def _midpoint(study: Study) -> Tables:
    runs = [run for run in study.experiments["midpoint"] if run.test_size > 1]  # to halve
    return [cost_table(runs, study.cost_ratios)]


def _smoothing(study: Study) -> Tables:
    if not (runs := study.experiments["label_smoothing"]):
        return [pd.DataFrame()] * 2
    return [table := smoothing_table(runs), statements(table)]


_PAPERS_PROTOCOLS = ("metrics", "open_vocabulary", "templates")
ANALYSES = [
    *(
        Analysis(
            (table,),
            partial(_metrics, protocols),
            "" if table in _PAPERS_PROTOCOLS else "benchmark",
        )
        for table, protocols in PROTOCOLS_OF_TABLE.items()
    ),
    Analysis(("timings",), lambda study: [timings_table(study.main)]),
    Analysis(("calibration", "reliability", "per_class"), _calibration),
    Analysis(("thresholds", "risk_coverage"), _thresholds),
    Analysis(
        ("leaderboard", "leaderboard_confirmation", "intervals"), _leaderboards, "benchmark", True
    ),
    Analysis(("answering", "answering_confirmation"), _answering, "benchmark", True),
    *(
        Analysis((name, f"{name}_confirmation"), partial(_leads, table), "benchmark", True)
        for name, table in LEADS.items()
    ),
    Analysis(("claims", "published"), _verdicts, "paper", True),
    Analysis(("intervals",), _paper_intervals, "paper"),
    Analysis(("tau",), _tau, "paper"),
    Analysis(("prompt_tuning",), partial(_of_experiment, "prompt_tuning"), "paper"),
    Analysis(("sensitivity",), partial(_of_experiment, "sensitivity"), "paper"),
    Analysis(("midpoint",), _midpoint, "paper"),
    Analysis(("label_smoothing", "label_smoothing_statements"), _smoothing, "paper"),
]


def analyses_of(kind: str) -> list[Analysis]:
    return [analysis for analysis in ANALYSES if analysis.kind in ("", kind)]
