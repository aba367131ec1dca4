"""The fit of `nearest-neighbours`, which answers with its own best class."""

from misd.methods.nearest_neighbours import NearestNeighbours


class NearestNeighboursClassifier(NearestNeighbours):
    title = "Nearest neighbours, as a classifier"
    keeps_predictions = False
