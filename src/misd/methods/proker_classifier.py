"""The fit of `proker`, which answers with its own best class."""

from misd.methods.proker import Proker


class ProkerClassifier(Proker):
    title = "ProKeR, as a classifier"
    keeps_predictions = False
