"""Every result in docs/leaderboard.md, made again from the committed tables that it links to."""

import re

import pandas as pd
import pytest

from tests.support.project import ROOT

DATASETS = ["dtd-coop", "dtd-part", "eurosat", "mnist", "flowers102", "cub-crops"]
METHODS = {
    "zero-shot": "the model's own confidence",
    "vilu": "the paper's strongest baseline",
    "lmn": "the paper's method, corrected",
    "label-free": "ours, with no labels",
    "icpe": "a Gaussian for each class",
    "linear-probe": "logistic regression",
    "second-opinion": "ours",
}
MESSY = ["unknown_classes", "foreign_images", "wrong_labels"]
ON_MESSY_DATA = {
    "zero-shot": "the model's own confidence",
    "lmn": "the paper's method, corrected",
    "mcm": "a softmax of cosines",
    "knn-distance": "to the nearest shot",
    "mahalanobis": "to the nearest class",
    "linear-probe-classifier": "the strongest rival in share",
    "shot-classifier": "ours",
    "shot-classifier-stream": "ours, with unlabelled images",
}
PAGE = " ".join((ROOT / "docs/leaderboard.md").read_text(encoding="utf-8").split())


def table(name):
    return pd.read_csv(ROOT / f"leaderboard/tables/{name}.csv")


def by_dataset(name):
    rows = table(name).query("metric == 'auroc'")
    return rows.pivot(index="method", columns="dataset", values="mean")[DATASETS]


def row(*cells):
    return f"| {' | '.join(cells)} |"


def auroc():
    means = by_dataset("leaderboard_by_dataset").loc[list(METHODS)].map("{:.3f}".format)
    means = means.mask(means == means.max(), "**" + means + "**")
    return "\n".join(row(f"`{name}`", text, *means.loc[name]) for name, text in METHODS.items())


def probe():
    board, apart = (table(f"leaderboard{s}").set_index("method") for s in ("", "_confirmation"))
    own, means = board.loc["linear-probe"], apart["auroc"]
    return (
        f"The probe beats the LMN by {own['over_lmn']:.3f} on average, and on "
        f"{own['over_lmn_wins']:.0f} of {own['over_lmn_of']:.0f} datasets. On the confirmation "
        f"sets, mean AUROC is {means['zero-shot']:.3f} for `zero-shot`, {means['lmn']:.3f} for "
        f"`lmn`, {means['linear-probe']:.3f} for the probe and "
        f"{means['second-opinion']:.3f} for ours."
    )


def answering():
    board = table("leaderboard_answering").set_index("method")
    said = [
        f"{board.loc[name, 'accuracy']:.1%} and {board.loc[name, 'accepted']:.1%} for `{name}`"
        for name in ("zero-shot", "linear-probe-classifier", "shot-classifier")
    ]
    return f"Accuracy and that share are {said[0]}, {said[1]}, and {said[2]}, which is ours."


def lead(each):
    return f"{each.lead:+.3f} [{each.lead_low:+.3f}, {each.lead_high:+.3f}]"


def leads():
    lines = []
    for own, apart in zip(
        *(table(f"leads{s}").query("strongest").itertuples() for s in ("", "_confirmation")),
        strict=True,
    ):
        metric = {"auroc": "AUROC", "accuracy": "Accuracy", "accepted": "Share accepted"}[
            own.metric
        ]
        where = "some classes without shots" if own.subset == "all" else "those classes alone"
        where = f"{own.shots} shots" if own.protocol == "standard" else where
        assert own.lead_across_low < 0 < own.lead_across_high  # as the text above the table says
        across = f"[{own.lead_across_low:+.3f}, {own.lead_across_high:+.3f}]"
        wins, rival = f"{own.lead_wins} of {own.lead_of}", own.rival.removesuffix("-classifier")
        lines.append(row(f"{metric}, {where}", f"`{rival}`", lead(own), across, wins, lead(apart)))
    return "\n".join(lines)


def unseen():
    means = by_dataset("open_vocabulary_unseen")["eurosat"]
    assert means["second-opinion"] < means["zero-shot"] - 0.1
    return f"{means['second-opinion']:.3f} against {means['zero-shot']:.3f} on EuroSAT"


def messy():
    boards = [table(f"messy_{name}").set_index("method") for name in MESSY]
    columns = [board["accepted"] for board in boards] + [board["ood_auroc"] for board in boards[:2]]
    assert {column.idxmax() for column in columns} <= set(ON_MESSY_DATA)
    means = pd.concat(columns, axis=1, ignore_index=True).loc[list(ON_MESSY_DATA)]
    means = means.map("{:.3f}".format)
    means = means.mask(means == means.max(), "**" + means + "**")
    return "\n".join(row(f"`{n}`", text, *means.loc[n]) for n, text in ON_MESSY_DATA.items())


def messy_leads():
    own, apart = (
        table(f"leads_messy{s}").query("strongest and metric == 'accepted'")
        for s in ("", "_confirmation")
    )
    assert set(own["rival"]) == {"linear-probe-classifier"}
    for rows in (own, apart):
        assert rows["lead_high"].iloc[0] < 0 < rows["lead_low"].iloc[2]
    unknown, foreign, wrong = map(lead, own.itertuples())
    return (
        f"trails the probe with unknown classes, {unknown}, is level with foreign images, "
        f"{foreign}, and leads with wrong labels, {wrong}. The confirmation sets repeat the first "
        "and the last."
    )


def stream():
    rows = table("leads_stream").set_index(["protocol", "subset", "shots", "metric"])
    few, alone = (
        "from {theirs:.3f} to {ours:.3f}".format(**rows.loc[case])
        for case in (("standard", "all", 4, "accuracy"), ("open-vocabulary", "unseen", 16, "auroc"))
    )
    return f"raise our accuracy at 4 shots {few}, but cut AUROC on classes without shots {alone}."


PASSAGES = [auroc, probe, answering, leads, unseen, stream, messy, messy_leads]


@pytest.mark.parametrize("passage", PASSAGES)
def test_a_passage_follows_from_its_table(passage):
    assert " ".join(passage().split()) in PAGE, f"docs/leaderboard.md must now read:\n{passage()}"


def test_no_other_figure_stands_in_it():
    rest = PAGE
    for passage in PASSAGES:
        rest = rest.replace(" ".join(passage().split()), "")
    assert re.findall(r"\d\.\d{3}|\d\.\d%|\d of \d", rest) == []
