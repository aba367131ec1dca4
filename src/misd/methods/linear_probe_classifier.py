"""The fit of `linear-probe`, which answers with its own best class."""

from misd.methods.linear_probe import LinearProbe


class LinearProbeClassifier(LinearProbe):
    title = "Linear probe, as a classifier"
    keeps_predictions = False
