"""Fit a linear head with each amount of label smoothing."""

from functools import partial

from this_checkout import run

from misd.analysis.label_smoothing import fit_heads
from misd.benchmark.runner import fit_experiment
from misd.benchmark.runs import save_runs
from misd.pipeline import artifacts
from misd.pipeline.params import Params


def main(params: Params) -> None:
    own = params.label_smoothing
    fit = partial(fit_heads, shots=params.main_shots, epsilons=sorted(set(own.epsilons)))
    datasets = artifacts.with_shots(params.backbones[:1], params.datasets)
    save_runs(artifacts.experiment("label_smoothing"), fit_experiment(fit, datasets, own.seeds))


if __name__ == "__main__":
    run(main)
