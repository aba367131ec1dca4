"""Our recommended detector: ask a classifier made from the shots about the model's answer.

s is the probability that `ShotMixture` gives to the zero-shot prediction, which it keeps. It has
no settings, and covers classes with many shots, one or none. docs/methods.md has the design.
"""

from typing import Self

from misd.classifier import Images
from misd.learning.shot_mixture import ShotMixture
from misd.method import Method, Roles, Scores, Task
from misd.views import INNER_IF_PRESENT


class SecondOpinion(Method):
    title = "Second opinion"
    sees = ("labels", INNER_IF_PRESENT)
    shared_fit = Roles("second-opinion", "shot-classifier")

    def fit(self, task: Task) -> Self:
        self.mixture = ShotMixture.fit(task)
        return self

    def score(self, images: Images) -> Scores:
        return Scores.of_logits(self.mixture.logits(images), images.prediction)
