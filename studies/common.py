"""The development sets, draws from them, and what a detector makes of their test rows."""

import argparse
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from misd import Detector, Embeddings, MisdWarning, risk_coverage
from misd.arrays import Flags, Floats, Ints
from misd.data.catalog.ready_made import ready_made
from misd.data.sampling import duplicates_of_test, ranks_within_class
from misd.storage.files import local_copy

HERE, TARGET, SHOTS = Path(__file__).parent, 0.05, 16
SIGLIP = ["dtd-part", "eurosat", "mnist", "flowers102", "cub-crops"]
Record = dict[str, Any]


@cache
def load(name: str) -> Embeddings:
    if name in SIGLIP:
        return Embeddings.load(HERE.parent / f"embeddings/siglip-b16-{name}.npz")
    return ready_made("clip-b32", name, local_copy(f"clip-b32-{name}"))


def with_ranks(
    name: str, seed: int, without_test: bool, spare: int = SHOTS
) -> tuple[Embeddings, Ints]:
    """The data, and each pool row's rank in its class. Pool rows can stand in for the test set."""
    data = load(name)
    copies = duplicates_of_test(data.train_features, data.test_features)
    data = with_pool(data, ~copies)
    ranks = ranks_within_class(data.train_labels, seed)
    if without_test:
        rest = ranks >= spare
        features, labels = data.train_features[rest], data.train_labels[rest]
        return replace(with_pool(data, ~rest), test_features=features, test_labels=labels), ranks[
            ~rest
        ]
    return data, ranks


def with_pool(data: Embeddings, rows: Flags | Ints, labels: Ints | None = None) -> Embeddings:
    return replace(
        data,
        train_features=data.train_features[rows],
        train_labels=data.train_labels[rows] if labels is None else labels,
        train_second_features=None,
        test_second_features=None,
    )


@dataclass(frozen=True, eq=False)
class Outcome:
    rows: pd.DataFrame
    correct: Flags

    @classmethod
    def of(cls, detector: Detector, data: Embeddings) -> "Outcome":
        rows = assessed(detector, data.test_features, data.test_logits)
        rows["label"] = np.array([*data.class_names, None])[data.test_labels]
        return cls(rows, (rows["prediction"] == rows["label"]).to_numpy())

    @property
    def figures(self) -> Record:
        accept = self.rows["accept"].to_numpy()
        best = risk_coverage(self.rows["confidence"], self.correct).coverage_at_risk(TARGET)
        errors = 1 - self.correct[accept].mean() if accept.any() else np.nan
        return {"accepted": accept.mean(), "errors": errors, "hindsight": best}


def assessed(detector: Detector, features: Floats, logits: Floats | None = None) -> pd.DataFrame:
    return pd.DataFrame(detector.assess(features, logits))


def run(
    measure: Callable[[str, int, argparse.Namespace], Iterable[Record]],
    parser: argparse.ArgumentParser,
    datasets: list[str],
    file: str,
) -> tuple[pd.DataFrame, argparse.Namespace]:
    parser.add_argument("--datasets", nargs="+", default=datasets)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--without-test", action="store_true", help="judge on spare pool rows, to choose settings"
    )
    parser.add_argument("--out", type=Path, default=HERE / "results")
    given, records = parser.parse_args(), []
    given.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", MisdWarning)
    for name in given.datasets:
        for seed in range(given.seeds):
            print(name, seed, flush=True)
            records += [{"dataset": name, "seed": seed} | r for r in measure(name, seed, given)]
            pd.DataFrame(records).to_csv(given.out / file, index=False, float_format="%.4f")
    return pd.DataFrame(records), given
