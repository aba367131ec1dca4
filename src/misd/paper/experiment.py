"""What an experiment is made of, and the names that all experiments share.

The methods of params.yaml are fitted once, for every experiment. An experiment that needs fits of
its own also defines `fit(params)` and `measure(runs, params)`, and has a stage in dvc.yaml.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from misd.benchmark.about import About
from misd.benchmark.comparison import ByCell, compare_by
from misd.benchmark.estimates import Arm, Estimates
from misd.benchmark.evaluation import Tables, select, with_own_predictions
from misd.benchmark.results import Results
from misd.report.build import Section
from misd.report.wording import standing, tally

BACKBONE, SHOTS = "clip-b32", 16
FIVE_METRICS = ("auroc", "aupr_success", "aupr_error", "fpr90_success", "fpr90_error")
TWO_METRICS = ("auroc", "fpr90_error")
# The paper's methods, as the authors' code runs them.
ZERO_SHOT, VILU, LMN = "zero-shot", "vilu", "lmn-as-released"
FPC_ONLY, SCT_LOSS = "fpc-only-as-released", "sct-loss-as-released"
CORRECTED_LMN, PROBE, SECOND_OPINION = "lmn", "linear-probe", "second-opinion"


@dataclass(frozen=True, eq=False)
class Study:
    """Everything that was measured."""

    about: About
    tables: Tables
    estimates: Estimates

    @property
    def first_backbone(self) -> str:
        return self.about.cells[0].backbone

    def of(self, arm: Arm, metric: str = "auroc", backbone: str = "") -> ByCell:
        """Return a metric on each dataset, by default at the main shots on the first backbone."""
        arm = arm._replace(shots=arm.shots or self.about.main_shots)
        found = self.estimates.get((arm, metric), {})
        return {c: each for c, each in found.items() if c[0] == (backbone or self.first_backbone)}


class Pair(NamedTuple):
    """Two arms whose AUROC a table's finding compares, with their names in that sentence."""

    table: str
    mine: Arm
    theirs: Arm
    subject: str
    rival: str
    backbone: str = ""


class Experiment(NamedTuple):
    section: Section
    pairs: Callable[[About], Iterable[Pair]] = lambda _: ()
    tables: Callable[[Study], Tables] = lambda _: {}
    """`tables` returns the files of results/ that follow from the measurements."""


def comparison_rows(study: Study, pairs: Iterable[Pair]) -> Iterator[dict[str, Any]]:
    """Yield a row for each pair that ran. AUROC cannot compare methods with other mistakes."""
    own_predictions = with_own_predictions(study.tables.get("metrics", pd.DataFrame()))
    for pair in pairs:
        if own_predictions & {pair.mine.method, pair.theirs.method}:
            continue
        mine, theirs = (study.of(arm, "auroc", pair.backbone) for arm in (pair.mine, pair.theirs))
        if (comparison := compare_by("auroc", mine, theirs)).by_dataset:
            where = {"table": pair.table, "backbone": pair.backbone or study.first_backbone}
            where |= {"protocol": pair.mine.protocol, "subset": pair.mine.subset}
            who = {"method": pair.mine.method, "rival": pair.theirs.method}
            words = {"subject": pair.subject, "object": pair.rival}
            yield where | who | words | comparison.row()


def findings(results: Results, table: str) -> str:
    """Return a sentence for each of a table's pairs that ran."""
    sentences = []
    for row in select(results["comparisons"], table=table).to_dict("records"):
        means = f"mean AUROC {row['mine']:.3f} against {row['theirs']:.3f}"
        details = f"{means}; it {tally(row)}" if row["of"] > 1 else means
        sentences.append(f"{standing(row, row['subject'], row['object'])} ({details}).")
    return " ".join(sentences)


def has_other_settings(about: About, method: str) -> bool:
    """Return whether a method of this name runs with other settings or code than its own."""
    return any(m.name == method and (m.settings or not m.is_built_in) for m in about.methods)


def featured(results: Results) -> Results:
    """Return the first backbone's results of the few methods that a figure has room for."""
    names = [ZERO_SHOT, LMN, PROBE, SECOND_OPINION, *results.about.names("added")]
    first = results.on_first_backbone()
    return first.of_methods(names) if results.titles(names) else first
