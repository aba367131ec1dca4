"""The paper's ablation: the LMN with its two cross-entropy terms alone, and no Psi."""

from misd.learning.lmn_family import LmnFamily


class FpcOnly(LmnFamily):
    title = "FPC only"
    objective = "fpc"
