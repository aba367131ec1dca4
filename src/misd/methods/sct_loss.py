"""The LMN trained with a loss in the style of SCT (Yu et al., NeurIPS 2024).

SCT itself, which is `sct`, tunes prompts on patch features. The paper's code holds this loss,
unused, so it is probably the paper's "SCT" row. See `sct_loss` for the formula.
"""

from misd.learning.lmn_family import LmnFamily


class SctLoss(LmnFamily):
    title = "SCT-style loss"
    objective = "sct"
