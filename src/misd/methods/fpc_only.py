"""The paper's ablation: the LMN with its two cross-entropy terms alone, and no Psi."""

from collections.abc import Sequence
from dataclasses import replace

from misd.learning.lmn_settings import Settings
from misd.learning.losses import LmnLoss
from misd.learning.meta_network import Loss
from misd.methods.lmn import Lmn


class FpcOnly(Lmn):
    title = "FPC only"

    def loss(self, stack: Sequence[Settings]) -> Loss:
        full = super().loss(stack)
        assert isinstance(full, LmnLoss)
        return replace(full, with_psi=False)
