"""Maximum concept matching (Ming et al., NeurIPS 2022): s = max softmax(cos(x, w) / T), T = 1.

It is plain confidence without the model's logit scale, so the top cosine counts against the mean
of all, and not against the runner-up. It always reads the text, even beside a network's own logits.
"""

from dataclasses import dataclass

from pydantic import PositiveFloat

from misd.arrays import Floats, log_odds
from misd.classifier import Images
from misd.method import Method


@dataclass
class Mcm(Method):
    title = "MCM"
    sees = ()

    temperature: PositiveFloat = 1.0

    def score(self, images: Images) -> Floats:
        cosines = images.unit @ images.classifier.unit_text.T
        return log_odds(cosines / self.temperature, cosines.argmax(1))
