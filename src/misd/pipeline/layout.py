"""Where a profile's files live. dvc.yaml names the same folders."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    profile: str
    root: Path = Path()

    def absolute(self) -> "Layout":
        """For a job on a cluster, whose workers start in other folders."""
        return Layout(self.profile, self.root.absolute())

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts" / self.profile

    @property
    def results(self) -> Path:
        return self.root / "results" / self.profile

    @property
    def paper_tables(self) -> Path:
        return self.root / "paper_tables" / self.profile

    def plan(self, stage: str) -> Path:
        return self.artifacts / "plan" / f"{stage}.json"

    def measures(self, cell: str) -> Path:
        return self.artifacts / "measures" / f"{cell}.npz"

    def images(self, dataset: str) -> Path:
        return self.artifacts / "data" / "images" / dataset

    def embeddings(self, cell: str) -> Path:
        return self.artifacts / "data" / "embeddings" / f"{cell}.npz"

    def shots(self, cell: str) -> Path:
        return self.artifacts / "shots" / f"{cell}.npz"

    def foreign(self, cell: str) -> Path:
        return self.artifacts / "shots" / "foreign" / f"{cell}.npz"

    def tuned(self, cell: str, kind: str, seed: int) -> Path:
        return self.artifacts / "tuned" / f"{cell}-{kind}-{seed}.npz"

    def scores(self, method: str, cell: str) -> Path:
        return self.artifacts / "scores" / method / f"{cell}.npz"

    def experiment_scores(self, experiment: str, cell: str) -> Path:
        return self.artifacts / "experiments" / experiment / f"{cell}.npz"
