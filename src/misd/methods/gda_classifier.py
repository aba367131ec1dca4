"""The fit of `gda`, which answers with its own best class."""

from misd.methods.gda import Gda


class GdaClassifier(Gda):
    title = "GDA, as a classifier"
    keeps_predictions = False
