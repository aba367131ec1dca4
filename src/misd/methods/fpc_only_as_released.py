"""`fpc-only` with the text input of `lmn-as-released`, as in the paper's ablation table."""

from misd.learning.lmn_family import AsReleased


class FpcOnlyAsReleased(AsReleased):
    title = "FPC only, as released"
    objective = "fpc"
