"""What the LMN and its variants share: their settings, their losses and their fit.

Full-batch Adam trains the network on 80% of the shots, and the other 20% choose the epoch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from misd.classifier import Images
from misd.learning.lmn_settings import DEFAULT, Settings, released_settings
from misd.learning.losses import LmnLoss, sct_loss
from misd.learning.meta_network import Loss, MetaNetwork, Recipe, TextInput, train
from misd.method import Method, Scores, Task


@dataclass
class LmnFamily(Method):
    """A setting left as None is the released one on the paper's datasets, else the default."""

    objective: ClassVar[Literal["lmn", "fpc", "sct"]] = "lmn"
    """The paper's whole loss, its cross-entropy terms alone, or `sct_loss`."""

    epochs: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    beta: Annotated[float, Field(ge=0, le=1)] | None = None
    width: PositiveInt | None = None
    fusion: Literal["sum", "product"] | None = None
    lam: PositiveFloat | None = None
    midpoint: Annotated[float, Field(gt=0, lt=1)] | None = None
    per_dataset: bool = True
    text_input: TextInput = "predicted"

    def settings(self, task: Task) -> Settings:
        base = released_settings(task.dataset, task.protocol) if self.per_dataset else DEFAULT
        chosen: dict[str, Any] = {name: getattr(self, name) for name in Settings._fields}
        return base._replace(**{k: value for k, value in chosen.items() if value is not None})

    def loss(self, stack: Sequence[Settings]) -> Loss:
        if self.objective == "sct":
            return sct_loss
        columns = np.array([(s.beta, s.lam, s.fusion == "product", s.midpoint) for s in stack])
        beta, lam, product, midpoint = columns.T[..., None]
        return LmnLoss(beta, lam, product, midpoint, with_psi=self.objective == "lmn")

    def fit_stack(self, task: Task, changes: Sequence[dict[str, Any]]) -> list[MetaNetwork]:
        """One network for each change to the loss or the learning rate, trained together."""
        base = self.settings(task)
        stack = [base._replace(**change) for change in changes]
        rates = tuple(settings.learning_rate for settings in stack)
        on_tuned_base = task.protocol in ("text-prompt", "visual-prompt")
        recipe = Recipe(
            base.epochs, rates, base.width, validate=not on_tuned_base, text_input=self.text_input
        )
        return train(task, recipe, self.loss(stack))[0]

    def fit(self, task: Task) -> Self:
        [self.network] = self.fit_stack(task, [{}])
        return self

    def score(self, images: Images) -> Scores:
        return self.network.scores(images)

    def parameter_count(self) -> int:
        return self.network.parameter_count()


@dataclass
class AsReleased(LmnFamily):
    text_input: TextInput = "largest-dot-product"
