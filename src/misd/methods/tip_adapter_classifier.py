"""The fit of `tip-adapter`, which answers with its own best class."""

from misd.methods.tip_adapter import TipAdapter


class TipAdapterClassifier(TipAdapter):
    title = "Tip-Adapter, as a classifier"
    keeps_predictions = False
