"""Fit the LMN with the step of its target curve where each cost ratio puts it."""

from functools import partial

from this_checkout import run

from misd.analysis.midpoint import fit_midpoints
from misd.benchmark.runner import fit_experiment
from misd.benchmark.runs import save_runs
from misd.pipeline import artifacts
from misd.pipeline.params import Params


def main(params: Params) -> None:
    own = params.midpoint
    fit = partial(fit_midpoints, shots=params.main_shots, cost_ratios=own.cost_ratios)
    datasets = artifacts.with_shots(params.backbones[:1], params.datasets)
    save_runs(artifacts.experiment("midpoint"), fit_experiment(fit, datasets, own.seeds))


if __name__ == "__main__":
    run(main)
