"""Fit the LMN across lambda and beta."""

from functools import partial

from this_checkout import run

from misd.analysis.sensitivity import sweep
from misd.benchmark.runner import fit_experiment
from misd.benchmark.runs import save_runs
from misd.pipeline import artifacts
from misd.pipeline.params import Params


def main(params: Params) -> None:
    own = params.sensitivity
    fit = partial(sweep, shots=params.main_shots, lambdas=own.lambdas, betas=own.betas)
    datasets = artifacts.with_shots(params.backbones[:1], params.datasets)
    save_runs(artifacts.experiment("sensitivity"), fit_experiment(fit, datasets, own.seeds))


if __name__ == "__main__":
    run(main)
