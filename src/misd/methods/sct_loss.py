"""The LMN trained with a loss in the style of SCT (Yu et al., NeurIPS 2024).

SCT itself, which is `sct`, tunes prompts on patch features. The paper's code holds this loss,
unused, so it is probably the paper's "SCT" row. See `sct_loss` for the formula.
"""

from collections.abc import Sequence

from misd.learning.lmn_settings import Settings
from misd.learning.losses import sct_loss
from misd.learning.meta_network import Loss
from misd.methods.lmn import Lmn


class SctLoss(Lmn):
    title = "SCT-style loss"

    def loss(self, stack: Sequence[Settings]) -> Loss:
        return sct_loss
