"""Detectors on top of a prompt-tuned classifier."""

from dataclasses import replace

import numpy as np

from misd.analysis.published import LMN_AS_RELEASED
from misd.benchmark.fitting import announce, fit_seed
from misd.benchmark.runs import Run
from misd.benchmark.specs import MethodSpec
from misd.embeddings import Embeddings

PLAIN_AND_LMN = [MethodSpec(name, name) for name in ("zero-shot", LMN_AS_RELEASED)]
_PROTOCOL_AND_METHODS = {
    "text-prompt": ("text-prompt", PLAIN_AND_LMN),
    "visual-prompt": ("visual-prompt", PLAIN_AND_LMN),
    "seen-text-prompt": (
        "open-vocabulary",
        [MethodSpec("seen-text-prompt", "zero-shot"), MethodSpec("seen-text-prompt-dac", "dac")],
    ),
    "dor": ("open-vocabulary", [MethodSpec("dor", "zero-shot")]),
}


def runs_on_base(base: Embeddings, dataset: str, kind: str, shots: int, seed: int) -> list[Run]:
    """The base's pool holds just the shots that a detector may use.

    `dataset` names the untuned set, whose released settings apply even to a part of its test set.
    """
    protocol, specs = _PROTOCOL_AND_METHODS[kind]
    whole_pool, named = np.zeros(len(base.train_labels), int), replace(base, dataset=dataset)
    losses = base.provenance["tuning_loss"]
    tags = {"first_tuning_loss": losses[0], "last_tuning_loss": losses[-1]}
    runs = [
        replace(run, dataset=base.dataset, tags=tags)
        for spec in specs
        for run in fit_seed(spec, named, whole_pool, seed, [(protocol, shots)])
    ]
    announce(runs)
    return runs
