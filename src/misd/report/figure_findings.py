"""What to see in each figure, computed from the rows that it draws."""

from misd.benchmark.evaluation import mean_over_datasets
from misd.benchmark.results import Results
from misd.report.grid import select
from misd.report.leaderboard_tables import board_of, leader
from misd.report.paper_tables import auditors
from misd.report.wording import listed


def leaderboard(results: Results) -> str:
    return f"AUROC: {leader(results, board_of(results), 'auroc')}"


def shots(results: Results) -> str:
    runs = select(results["metrics"], protocol="standard")
    fewest, most = runs["shots"].min(), runs["shots"].max()
    means = mean_over_datasets(runs, ["method", "shots"], ["auroc"])["auroc"].unstack()
    both = means[[fewest, most]].dropna()
    shown = both.filter([results.about.lmn, "second-opinion"], axis=0)
    each = [
        f"from {few:.3f} to {many:.3f} for {results.title(method)}"
        for method, few, many in (shown if len(shown) else both[-2:]).itertuples()
    ]
    return f"From {fewest} to {most} shots, the mean AUROC goes {listed(each) or 'undefined'}."


def sensitivity(results: Results, parameter: str) -> str:
    runs = select(results["sensitivity"], parameter=parameter, fusion="sum")
    if (means := mean_over_datasets(runs, ["value"], ["auroc"])["auroc"].dropna()).empty:
        return "AUROC is undefined on these cells."
    return (
        f"With the sum, the mean AUROC is highest at {means.idxmax():g}, with "
        f"{means.max():.3f}, and lowest at {means.idxmin():g}, with {means.min():.3f}."
    )


def tau(results: Results) -> str:
    means = results["tau"].groupby(["backbone", "dataset", "prediction"])["tau"].mean().unstack()
    means = means.reindex(columns=["right", "wrong"])
    higher = (means["right"] > means["wrong"]).sum()
    return f"τ is higher on right predictions in {higher} of {len(means)} cells."


def theory(_results: Results) -> str:
    return "The smaller λ, the nearer Ψ is to a step, and the purer both ends of the scale."


def reliability(results: Results) -> str:
    gaps = select(results["calibration"], version="as is", seed=0).groupby("method")["signed_gap"]
    drawn = dict.fromkeys(select(results["reliability"], version="as is")["method"])
    each = listed(f"{gaps.mean()[method]:+z.3f} for {results.title(method)}" for method in drawn)
    return f"On average, confidence minus accuracy is {each}; above 0 is overconfident."


def label_smoothing(results: Results) -> str:
    runs = select(results["label_smoothing"], method="smoothing")
    ece = mean_over_datasets(runs, ["epsilon"], ["ece"])["ece"]
    return f"The mean ECE is lowest at ε = {ece.idxmin():g}, with {ece.min():.3f}."


def risk_coverage(results: Results) -> str:
    half = select(results["risk_coverage"], coverage=0.5)
    risk = mean_over_datasets(half, ["method"], ["risk"])["risk"]
    shown = risk.filter(["zero-shot", results.about.lmn, "linear-probe", "second-opinion"])
    shown = shown if len(shown) else risk.filter(auditors(results))[:3]
    each = listed(f"{value:.1%} for {results.title(method)}" for method, value in shown.items())
    return f"With half of the images accepted, the mean error rate is {each or 'not shown'}."
