"""TrustVLM with prototypes from a second encoder: the mean of DINOv2's final tokens.

The source uses dinov2-base on CLIP's preprocessing. `embed` supplies dinov2-small on its own.
"""

from misd.arrays import Floats
from misd.classifier import Images
from misd.methods.trustvlm import Trustvlm


class TrustvlmDinov2(Trustvlm):
    title = "TrustVLM (DINOv2-S)"
    sees = ("labels", "encoder:dinov2-small")

    def embedding(self, images: Images) -> Floats:
        return images.view("encoder:dinov2-small")
