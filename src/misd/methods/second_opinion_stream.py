"""The second opinion, taught by unlabelled images as well as the shots.

s is the probability that `StreamMixture` gives to the zero-shot prediction, which it keeps. It
gains most where shots are few. With no unlabelled image it is `second-opinion`.
"""

from typing import Self

from misd.classifier import Images
from misd.learning.shot_mixture import ShotMixture
from misd.learning.stream_mixture import StreamMixture
from misd.method import Method, Roles, Scores, Task
from misd.views import INNER_IF_PRESENT


class SecondOpinionStream(Method):
    title = "Second opinion with the stream"
    sees = ("labels", "unlabelled", INNER_IF_PRESENT)
    shared_fit = Roles("second-opinion-stream", "shot-classifier-stream")

    def fit(self, task: Task) -> Self:
        self.mixture = StreamMixture.fit(task) if len(task.unlabelled) else ShotMixture.fit(task)
        return self

    def score(self, images: Images) -> Scores:
        return Scores.of_logits(self.mixture.logits(images), images.prediction)
