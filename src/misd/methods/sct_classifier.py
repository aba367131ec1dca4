"""The fit of `sct`, which answers with the tuned prompt's best class, as its source does."""

from misd.methods.sct import Sct


class SctClassifier(Sct):
    title = "SCT, as a classifier"
    keeps_predictions = False
