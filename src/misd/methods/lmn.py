"""The Lightweight Meta Network as released (Huang et al., ICLR 2026): s = max softmax(tau * z).

tau = ln(e^a + 1.1), where a comes from z, x and the predicted class's text embedding. The loss is
`LmnLoss`. Full-batch Adam trains on 80% of the shots, and the other 20% choose the epoch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from misd.classifier import Images
from misd.learning.lmn_settings import DEFAULT, Settings, released_settings
from misd.learning.losses import LmnLoss
from misd.learning.meta_network import Loss, MetaNetwork, Recipe, train
from misd.method import Method, Scores, Task


@dataclass
class Lmn(Method):
    """A setting left as None is the released one on the paper's datasets, else the default."""

    title = "LMN"

    epochs: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    beta: Annotated[float, Field(ge=0, le=1)] | None = None
    width: PositiveInt | None = None
    fusion: Literal["sum", "product"] | None = None
    lam: PositiveFloat | None = None
    midpoint: Annotated[float, Field(gt=0, lt=1)] | None = None
    per_dataset: bool = True

    def settings(self, task: Task) -> Settings:
        base = released_settings(task.dataset, task.protocol) if self.per_dataset else DEFAULT
        chosen: dict[str, Any] = {name: getattr(self, name) for name in Settings._fields}
        return base._replace(**{k: value for k, value in chosen.items() if value is not None})

    def loss(self, stack: Sequence[Settings]) -> Loss:
        columns = np.array([(s.beta, s.lam, s.fusion == "product", s.midpoint) for s in stack])
        return LmnLoss(*columns.T[..., None])

    def fit_stack(self, task: Task, changes: Sequence[dict[str, Any]]) -> list[MetaNetwork]:
        """One network for each change to the loss or the learning rate, trained together."""
        base = self.settings(task)
        stack = [base._replace(**change) for change in changes]
        rates = tuple(settings.learning_rate for settings in stack)
        on_tuned_base = task.protocol in ("text-prompt", "visual-prompt")
        recipe = Recipe(base.epochs, rates, base.width, validate=not on_tuned_base)
        return train(task, recipe, self.loss(stack))[0]

    def fit(self, task: Task) -> Self:
        [self.network] = self.fit_stack(task, [{}])
        return self

    def score(self, images: Images) -> Scores:
        return self.network.scores(images)

    def parameter_count(self) -> int:
        return self.network.parameter_count()
