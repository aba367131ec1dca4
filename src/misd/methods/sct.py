"""Self-Calibrated Tuning (Yu et al., NeurIPS 2024): a text prompt, tuned through the text encoder.

The loss is mean (1 - p_y) * CE - gamma * mean over R of p_y * H(p_r). p_r is the distribution over
classes of patch r, and R holds the patches whose K likeliest classes lack the label. As in its
code: 16 vectors, gamma = 0.25, 25 epochs of SGD in batches of 32, at a cosine decay from 0.002.

Adapted:
- K is a fifth of the classes, since the source's 200 of 1,000 would leave R empty.
- The shots are embedded once, where the source crops and mirrors them anew in each epoch.
- SigLIP's patches are those of `encoders/views.py`; the source has CLIP alone.
- The score is the probability of the model's own answer. `sct-classifier` gives the tuned prompt's.
- A class without shots is left out of the tuning, and then gets the tuned prompt like any other.
"""

from dataclasses import dataclass
from math import cos, pi
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from misd.arrays import Floats, unit
from misd.classifier import Images
from misd.learning.few_shot import FewShot
from misd.method import Roles, Task
from misd.tensors import as_array, tensor

if TYPE_CHECKING:
    from torch import Tensor

_BATCH, _MOMENTUM, _WEIGHT_DECAY, _FIRST_EPOCHS_RATE = 32, 0.9, 5e-4, 1e-5


@dataclass
class Sct(FewShot):
    title = "SCT"
    sees = ("labels", "patches", "text encoder")
    shared_fit = Roles("sct", "sct-classifier")

    gamma: NonNegativeFloat = 0.25
    top_share: Annotated[float, Field(gt=0, le=1)] = 0.2
    epochs: PositiveInt = 25
    learning_rate: PositiveFloat = 0.002

    def fit(self, task: Task) -> Self:
        import torch
        from torch.nn.functional import normalize

        assert task.text_encoder is not None
        prompt, random = task.text_encoder.prompt(task.seed), np.random.default_rng(task.seed)
        classes, labels = np.unique(task.labels, return_inverse=True)
        top, scale = max(1, round(self.top_share * len(classes))), task.classifier.logit_scale
        patches = task.shots.view("patches")
        optimiser = torch.optim.SGD([prompt.vectors], 1, _MOMENTUM, weight_decay=_WEIGHT_DECAY)
        for epoch in range(self.epochs):
            rate = self.learning_rate * (1 + cos(pi * epoch / self.epochs)) / 2
            optimiser.param_groups[0]["lr"] = rate if epoch else _FIRST_EPOCHS_RATE
            order = random.permutation(len(labels))
            for rows in np.split(order, range(_BATCH, len(order), _BATCH)):
                text = scale * normalize(prompt()[tensor(classes)]).T
                whole = tensor(task.shots.unit[rows]) @ text
                local = normalize(tensor(patches[rows]), dim=-1) @ text
                optimiser.zero_grad()
                self_calibrated_loss(whole, local, tensor(labels[rows]), top, self.gamma).backward()
                optimiser.step()
        with torch.no_grad():
            self.text = unit(as_array(prompt()))
        self.tuned_parameters = prompt.vectors.numel()
        return self

    def logits(self, images: Images) -> Floats:
        return images.classifier.logit_scale * (images.unit @ self.text.T)

    def parameter_count(self) -> int:
        return self.tuned_parameters


def self_calibrated_loss(
    logits: "Tensor", patch_logits: "Tensor", labels: "Tensor", top: int, gamma: float
) -> "Tensor":
    """Of N x C and N x P x C logits. p_y keeps its gradient, as in the source."""
    log_p = logits.log_softmax(-1).gather(1, labels[:, None])
    log_local = patch_logits.log_softmax(-1)
    entropy = -(log_local.exp() * log_local).sum(-1)
    irrelevant = (patch_logits.topk(top).indices != labels[:, None, None]).all(-1)
    spread = (log_p.exp() * entropy * irrelevant).sum() / irrelevant.sum().clamp(min=1)
    return (-(1 - log_p.exp()) * log_p).mean() - gamma * spread
