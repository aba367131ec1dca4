"""`sct-loss` with the text input of `lmn-as-released`, as the authors' code would run it."""

from misd.learning.lmn_family import AsReleased


class SctLossAsReleased(AsReleased):
    title = "SCT loss as released"
    objective = "sct"
