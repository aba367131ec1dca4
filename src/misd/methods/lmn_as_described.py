"""The LMN as the paper describes it: tau = softplus(a), no activation, a uniform target, SGD.

The description offers 100, 150 or 200 epochs and a rate of 0.001, 0.002 or 0.005. The loss on 20%
of the shots chooses among those nine. It names no batch size or momentum: this uses the full
batch, as the release does, and none.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt

from misd.classifier import Images
from misd.learning.losses import LmnLoss
from misd.learning.meta_network import Recipe, train
from misd.method import Method, Scores, Task

EPOCHS = (100, 150, 200)
LEARNING_RATES = (0.001, 0.002, 0.005)


@dataclass
class LmnAsDescribed(Method):
    title = "LMN as described"

    beta: Annotated[float, Field(ge=0, le=1)] = 0.6
    lam: PositiveFloat = 0.05
    width: PositiveInt = 16
    fusion: Literal["sum", "product"] = "sum"

    def fit(self, task: Task) -> Self:
        recipe = Recipe(
            max(EPOCHS),
            LEARNING_RATES,
            self.width,
            optimiser="sgd",
            weight_decay=0,
            dropout=0,
            relu=False,
            offset=1,
            stops=EPOCHS,
        )
        loss = LmnLoss(self.beta, self.lam, self.fusion == "product", as_released=False)
        networks, validation_losses = train(task, recipe, loss)
        self.network = networks[validation_losses.argmin()]
        return self

    def score(self, images: Images) -> Scores:
        return self.network.scores(images)

    def parameter_count(self) -> int:
        return self.network.parameter_count()
