"""Our method beside the linear probe and the strongest other rival, in each situation."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pandas as pd

from misd.analysis.across_datasets import ByCell, each_dataset, paired
from misd.analysis.leaderboard import draws_by_method, keeps_predictions, on_every_cell
from misd.benchmark.evaluation import PROTOCOLS_OF_TABLE
from misd.benchmark.protocols import MESSY, PROTOCOLS
from misd.benchmark.resampling import Arm, Bootstrap, Cell, mean_by_dataset

FEW_SHOTS = 4
_AUDITOR, _CLASSIFIER = Arm("second-opinion"), Arm("shot-classifier")
_OPEN = _AUDITOR._replace(protocol="open-vocabulary")
_SITUATIONS = [
    (_AUDITOR, "auroc"),
    (_AUDITOR._replace(shots=FEW_SHOTS), "auroc"),
    (_OPEN, "auroc"),
    (_OPEN._replace(subset="unseen"), "auroc"),
    *(
        (_CLASSIFIER._replace(shots=shots), metric)
        for shots in (None, FEW_SHOTS)
        for metric in ("accuracy", "accepted")
    ),
]
_MESSY_SITUATIONS = [
    (arm._replace(protocol=protocol), metric)
    for protocol in PROTOCOLS_OF_TABLE[MESSY]
    for arm, metric in ((_AUDITOR, "auroc"), (_CLASSIFIER, "accepted"), (_CLASSIFIER, "ood_auroc"))
    if metric != "ood_auroc" or PROTOCOLS[protocol].has_unknown_images
]
_WITH_STREAM = {arm.method: f"{arm.method}-stream" for arm in (_AUDITOR, _CLASSIFIER)}
_ALWAYS_SHOWN = ("linear-probe", "linear-probe-classifier")
# Our own, and a control that games the unseen subset.
_NO_RIVALS = (*_WITH_STREAM, *_WITH_STREAM.values(), "detector", "label-free", "distrust-seen")


def leads_table(
    bootstrap: Bootstrap, methods: Sequence[str], among: Collection[Cell]
) -> pd.DataFrame:
    return _against_rivals(bootstrap, methods, among, _SITUATIONS)


def messy_leads_table(
    bootstrap: Bootstrap, methods: Sequence[str], among: Collection[Cell]
) -> pd.DataFrame:
    return _against_rivals(bootstrap, methods, among, _MESSY_SITUATIONS)


def stream_leads_table(
    bootstrap: Bootstrap, methods: Sequence[str], among: Collection[Cell]
) -> pd.DataFrame:
    """What unlabelled images add: the rival is the same method without them."""
    rows = (
        row
        for arm, metric in (*_SITUATIONS, *_MESSY_SITUATIONS)
        if (name := _WITH_STREAM[arm.method]) in methods
        for row in _rows(bootstrap, [arm.method], among, arm._replace(method=name), metric)
    )
    return pd.DataFrame(rows).drop_duplicates()


def _against_rivals(
    bootstrap: Bootstrap,
    methods: Sequence[str],
    among: Collection[Cell],
    situations: Sequence[tuple[Arm, str]],
) -> pd.DataFrame:
    others = [each for each in methods if each not in _NO_RIVALS]
    if "detector" in methods:  # it is the classifier as users get it
        situations = [
            (arm._replace(method="detector") if arm.method == _CLASSIFIER.method else arm, metric)
            for arm, metric in situations
        ]
    rows = (row for case in situations for row in _rows(bootstrap, others, among, *case))
    return pd.DataFrame(rows).drop_duplicates()


def _rows(
    bootstrap: Bootstrap, others: list[str], among: Collection[Cell], arm: Arm, metric: str
) -> Iterator[dict[str, Any]]:
    if not (ours := draws_by_method(bootstrap, [arm.method], arm, among, metric).get(arm.method)):
        return
    if metric != "ood_auroc":  # that one does not depend on the answers, so all compete
        keeps = {each: keeps_predictions(bootstrap, Arm(each, arm.protocol)) for each in others}
        others = [each for each in others if keeps[each] == (metric == "auroc")]
    draws = draws_by_method(bootstrap, others, arm, among, metric)
    shown = (*_ALWAYS_SHOWN, "zero-shot") if arm.subset == "unseen" else _ALWAYS_SHOWN
    for place, rival in enumerate(on_every_cell(draws)):
        shared = [cell for cell in ours if cell in draws[rival]]
        if shared and (place == 0 or rival in shown):
            both = ({cell: each[cell] for cell in shared} for each in (ours, draws[rival]))
            case = arm._asdict() | {"shots": arm.shots or bootstrap.main_shots, "metric": metric}
            yield case | {"rival": rival, "strongest": place == 0} | _compared(*both)


def _compared(ours: ByCell, theirs: ByCell) -> dict[str, Any]:
    lead, (own, other) = paired("lead", ours, theirs), map(each_dataset, (ours, theirs))
    worst = min(own, key=lambda name: own[name] - other[name])
    side = "ahead" if lead["lead_low"] > 0 else "behind" if lead["lead_high"] < 0 else "level"
    is_general = lead["lead_across_low"] > 0 or lead["lead_across_high"] < 0
    return {
        "ours": mean_by_dataset(ours)[0],
        "theirs": mean_by_dataset(theirs)[0],
        **lead,
        "outcome": side if is_general or side == "level" else f"{side} on these datasets",
        "worst_dataset": worst,
        "worst_ours": own[worst],
        "worst_theirs": other[worst],
    }
