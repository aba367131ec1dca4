"""The verdicts on the paper's claims and on its published numbers."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from misd.benchmark.about import About, CellInfo, MethodInfo
from misd.benchmark.comparison import Estimate
from misd.benchmark.estimates import Arm, from_runs
from misd.benchmark.evaluation import metrics_table
from misd.datasets.catalog import family_of
from misd.datasets.classes import PLAIN_TEMPLATE
from misd.methods.lmn import MetaNetwork
from misd.paper.claims import claims_table
from misd.paper.experiment import (
    FIVE_METRICS,
    FPC_ONLY,
    LMN,
    SCT_LOSS,
    Pair,
    Study,
    comparison_rows,
)
from misd.paper.midpoint import midpoint_for
from misd.paper.network import parameter_count
from misd.paper.published import (
    PAPERS_DATASETS,
    PAPERS_TABLES,
    how_test_set_differs,
    published_table,
    single_draws,
)
from misd.paper.sensitivity import FUSIONS, with_released_fusion
from misd.paper.verdicts import Check, verdict
from tests.support.made_up_runs import CELL, run_with

L14 = ("clip-l14", "dtd")


def info(cell, test_images=10**6, prompt=PLAIN_TEMPLATE):
    sizes = {"classes": 2, "pool_images": 1, "test_images": test_images}
    return CellInfo(backbone=cell[0], dataset=cell[1], provenance={"prompt": prompt}, **sizes)


def study_of(runs, lmn=None, **changes):
    """`lmn` holds fields of the LMN's record, such as its settings."""
    methods = [MethodInfo(name=LMN, title=LMN, group="paper", sees=[], **lmn or {})]
    cells = [info(cell) for cell in dict.fromkeys(run.cell for run in runs)]
    # The run has all of the paper's datasets, though these methods have rows for only some.
    families = {family_of(cell.dataset) for cell in cells}
    cells += [info(("clip-b32", name)) for name in PAPERS_DATASETS if name not in families]
    grid = {"cells": cells, "shots": [16], "main_shots": 16, "seeds": 1, "resamples": 50}
    about = About(name="", methods=methods, **grid | changes)
    return Study(
        about, {"metrics": metrics_table(runs)}, from_runs(runs, lambda _: FIVE_METRICS, 50)
    )


def claims_of(runs, **changes):
    study = study_of(runs, **changes)
    study.tables["published"] = published_table(study)
    return claims_table(study)


def verdicts_of(runs, **changes):
    return claims_of(runs, **changes).groupby("claim")["verdict"].first()


@pytest.mark.parametrize(
    ("low", "high", "outcome"), [(1, 2, "holds"), (-1, 2, "inconclusive"), (-2, -1, "fails")]
)
def test_a_check_is_decided_by_its_whole_interval(low, high, outcome):
    gain = replace(Estimate.exact((low + high) / 2), resamples=np.linspace(low, high, 99))
    assert Check("gain", {CELL: gain}, {CELL: Estimate.exact(0)}).row["outcome"] == outcome
    assert Check("gain", {CELL: gain}, {}).row["outcome"] == "not run"


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ("holds,holds", "holds"),
        ("holds,not run", "holds where run"),
        ("holds,fails", "partly holds"),
        ("holds,remark", "holds"),
        ("holds,not judged", "not judged"),
        ("inconclusive,fails", "fails"),
        ("not comparable,not comparable", "not comparable"),
        ("not run,remark", "not run"),
    ],
)
def test_a_claims_verdict(outcomes, expected):
    assert verdict(outcomes.split(",")) == expected


@pytest.mark.parametrize(("separation", "expected"), [(1.5, "holds"), (0.5, "fails")])
def test_a_claim_follows_the_evidence(separation, expected):
    verdicts = verdicts_of([run_with("zero-shot", 1), run_with(LMN, separation)])
    assert (len(verdicts), verdicts[1], verdicts[2]) == (11, expected, "not run")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"lmn": {"settings": {"beta": 0.95}}}, "other settings"),
        ({"lmn": {"is_built_in": False}}, "other settings"),
        ({"cells": [info(CELL, prompt="a {}")]}, "another prompt"),
        ({"cells": [info(CELL), info(("clip-b32", "plants"))]}, "does not test plants"),
        ({"cells": [info(CELL)]}, "lacks 5 of the paper's 6 datasets"),
        ({"cells": [info(("clip-b32", name), 500) for name in PAPERS_DATASETS]}, "a sample of dtd"),
    ],
)
def test_with_other_settings_than_the_papers_a_claim_is_not_judged(changes, cause):
    runs = [run_with("zero-shot", 1), run_with(LMN, 1.01), run_with(FPC_ONLY, 1.2)]
    checks = claims_of(runs, **changes).query("claim in (1, 4)")
    assert set(checks["verdict"]) == {"not judged"} and checks["value"].isna().all()
    assert checks["reason"].str.contains(cause).all()


def test_the_lmns_settings_leave_a_claim_about_other_methods_judged():
    runs = [run_with(method, 1) for method in ("zero-shot", "temperature", "feature-clipping")]
    assert verdicts_of(runs, lmn={"settings": {"beta": 0.95}})[3] == "holds"


def test_a_rival_that_misses_its_published_numbers_is_not_comparable():
    checks = claims_of([run_with(LMN, 1.2), run_with("vilu", 3)]).query("claim == 2")
    assert set(checks["verdict"]) == {"not comparable"}
    assert checks["value"].iloc[0] == pytest.approx(100 * (0.802 / 0.983 - 1), abs=1.5)
    assert verdicts_of([run_with(LMN, 2), run_with("vilu", 1.07)])[2] == "holds"


def test_altered_datasets_alone_cannot_show_that_a_rival_is_the_papers():
    altered = ("clip-b32", "dtd-part")
    runs = [run_with(m, s, cell=altered) for m, s in (("zero-shot", 1), (LMN, 2), ("vilu", 3))]
    assert verdicts_of(runs)[[1, 2]].tolist() == ["holds", "not comparable"]


def test_too_small_a_pool_is_not_the_papers_setting():
    runs = [replace(run_with(m, s), fewest_shots=9) for m, s in (("zero-shot", 1), (LMN, 2))]
    assert verdicts_of(runs)[1] == "not judged"


def test_a_method_with_its_own_predictions_is_not_compared_by_auroc():
    runs = [run_with(LMN, 1), run_with("same", 2)]
    runs.append(replace(run_with("own", 2), keeps_predictions=False))
    pairs = [Pair("main", Arm(name), Arm(LMN), "", "") for name in ("same", "own")]
    assert [row["method"] for row in comparison_rows(study_of(runs), pairs)] == ["same"]


def test_the_sweeps_are_judged_with_each_datasets_released_fusion():
    runs = pd.DataFrame(product(["mnist", "cub-crops"], FUSIONS), columns=["dataset", "fusion"])
    assert with_released_fusion(runs)["fusion"].tolist() == ["sum", "product"]


@pytest.mark.parametrize(("cell", "expected"), [(CELL, "holds where run"), (L14, "partly holds")])
def test_sct_counts_only_on_a_backbone_that_the_claim_names(cell, expected):
    runs = [run_with(m, s, cell=c) for c in (CELL, L14) for m, s in ((LMN, 2), (SCT_LOSS, 1))]
    assert verdicts_of([*runs, run_with("sct", 3, cell=cell, protocol="sct")])[7] == expected


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [("authors-text-prompt", "holds where run"), ("text-prompt", "not run")],
)
def test_only_the_authors_prompts_decide_the_claim_about_tuned_bases(protocol, expected):
    runs = [run_with(m, s, protocol=protocol) for m, s in (("zero-shot", 1), (LMN, 2))]
    assert verdicts_of(runs)[6] == expected


def published_auroc(runs, **changes):
    wanted = "table == 'main' and dataset == 'dtd' and method == 'lmn' and metric == 'auroc'"
    return published_table(study_of(runs, **changes)).query(wanted).iloc[0]


@pytest.mark.parametrize(
    ("cell", "separation", "expected"),
    [
        (CELL, 1.2, "reproduced"),
        (CELL, 2, "differs"),
        (("clip-b32", "dtd-coop"), 1.2, "near setting"),
        (("siglip-b16", "dtd"), 1.2, "not run"),
    ],
)
def test_the_published_auroc_of_0_802(cell, separation, expected):
    found = published_auroc([run_with(LMN, separation, cell=cell)])
    assert (found["published"], found["verdict"]) == (0.802, expected)


def test_a_published_number_is_one_draw_so_more_seeds_do_not_make_it_differ():
    separations = np.random.default_rng(0).normal(1.35, 0.15, 40)
    runs = [run_with(LMN, separation, seed) for seed, separation in enumerate(separations)]
    aurocs = metrics_table(runs)["auroc"]
    assert stats.ttest_1samp(aurocs, 0.802).pvalue < 0.001
    assert published_auroc(runs)["verdict"] == "reproduced"
    margin = stats.t.ppf(0.975, 39) * aurocs.std() * (1 + 1 / 40) ** 0.5
    found = single_draws(Estimate(aurocs.mean(), aurocs.to_numpy(), np.empty(0)), True)
    assert found == pytest.approx((aurocs.mean() - margin, aurocs.mean() + margin))


def test_each_published_number_counts_once():
    table = published_table(study_of([run_with(LMN, 1)]))
    assert table["table"].isin(PAPERS_TABLES).sum() == 52


def test_changed_settings_are_not_the_published_setting():
    found = published_auroc([run_with(LMN, 1.2)], lmn={"settings": {"beta": 0.5}})
    assert (found["verdict"], found["reason"]) == ("near setting", "other settings")


def test_the_corrected_lmn_never_stands_for_the_published_one():
    assert set(published_table(study_of([run_with("lmn", 1.2)]))["verdict"]) == {"not run"}


def test_at_the_midpoint_accepting_costs_as_much_as_a_review():
    assert 20 * (1 - midpoint_for(20)) == pytest.approx(1)


def test_the_parameter_count_is_the_networks():
    assert parameter_count(47, 512, 16) == sum(
        p.numel() for p in MetaNetwork(47, 512, 16).parameters()
    )


@pytest.mark.parametrize("fpc", [0.5, 1.8])
def test_a_loss_is_no_gain_to_have_a_share_of(fpc):
    runs = [run_with("zero-shot", 2), run_with(LMN, 1), run_with(FPC_ONLY, fpc)]
    assert claims_of(runs).query("claim == 4")["outcome"].iloc[0] == "fails"


def first_claim(*cases):
    """Each case is a cell, and the LMN's separation there. Zero-shot's is 1."""
    runs = [run_with(m, s, cell=c) for c, own in cases for m, s in (("zero-shot", 1), (LMN, own))]
    return claims_of(runs).iloc[0]


@pytest.mark.parametrize(
    ("dataset", "test_images", "expected"),
    [
        ("mnist", 10_000, ("the paper's", "")),
        ("mnist", 500, ("another draw", "500 images")),
        ("eurosat", 5400, ("another draw", "")),
        ("cub-crops", 5794, ("an altered copy", "cropped to the bird")),
        ("plants", 10, ("not in the paper", "")),
    ],
)
def test_a_test_set_is_the_papers_only_if_it_is_whole_and_unaltered(dataset, test_images, expected):
    assert how_test_set_differs(info(("clip-b32", dataset), test_images)) == expected


def test_other_backbones_do_not_decide_a_claim_about_the_first():
    assert first_claim((CELL, 0.8), (("siglip-b16", "dtd"), 3))["verdict"] == "fails"


def test_a_verdict_that_one_dataset_decides_says_so():
    claim = first_claim((CELL, 0.9), (("clip-b32", "cub"), 0.9), (("clip-b32", "mnist"), 3))
    assert [*claim[["verdict", "hangs_on", "wins", "of"]]] == ["holds", "mnist", 1, 3]
    assert claim["across_low"] < 0 < claim["low"]
