"""Where a profile's files live. dvc.yaml names the same folders."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    profile: str

    @property
    def artifacts(self) -> Path:
        return Path("artifacts", self.profile)

    @property
    def results(self) -> Path:
        return Path("results", self.profile)

    @property
    def paper_tables(self) -> Path:
        return Path("paper_tables", self.profile)

    def plan(self, stage: str) -> Path:
        return self.artifacts / "plan" / f"{stage}.json"

    def images(self, dataset: str) -> Path:
        return self.artifacts / "data" / "images" / dataset

    def embeddings(self, cell: str) -> Path:
        return self.artifacts / "data" / "embeddings" / f"{cell}.npz"

    def shots(self, cell: str) -> Path:
        return self.artifacts / "shots" / f"{cell}.npz"

    def tuned(self, cell: str, kind: str, seed: int) -> Path:
        return self.artifacts / "tuned" / f"{cell}-{kind}-{seed}.npz"

    def scores(self, method: str, cell: str) -> Path:
        return self.artifacts / "scores" / method / f"{cell}.npz"

    def experiment_scores(self, experiment: str, cell: str) -> Path:
        return self.artifacts / "experiments" / experiment / f"{cell}.npz"
