"""in-torch: its source, then its formula.

As a start: a small network on the embeddings, which corrects the classifier's logits.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from misd.classifier import Images
from misd.method import Method, Scores, Task
from misd.tensors import device, tensor


@dataclass
class InTorch(Method):
    # The kit chooses among these on the shots, and seeds torch before each fit.
    tuning_grid: ClassVar[dict[str, Any]] = {"weight_decay": [0.01, 1.0]}

    weight_decay: float = 0.01
    width: int = 32
    steps: int = 40

    def fit(self, task: Task) -> Self:
        x, z, y = tensor(task.shots.unit), tensor(task.shots.logits), tensor(task.labels)
        self.centre = x.mean(0)
        layers = nn.Linear(x.shape[1], self.width), nn.GELU(), nn.Linear(self.width, z.shape[1])
        self.network = nn.Sequential(*layers).to(device())
        optimiser = torch.optim.AdamW(
            self.network.parameters(), 0.03, weight_decay=self.weight_decay
        )
        for _ in range(self.steps):
            optimiser.zero_grad()
            nn.functional.cross_entropy(self.corrected(x, z), y).backward()
            optimiser.step()
        self.network.eval()
        return self

    def corrected(self, x: Tensor, z: Tensor) -> Tensor:
        return z + self.network(x - self.centre)

    @torch.no_grad()
    def score(self, images: Images) -> Scores:
        logits = self.corrected(tensor(images.unit), tensor(images.logits))
        return Scores.of_logits(logits, images.prediction)
