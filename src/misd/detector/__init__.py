"""The detector for a user's own images. `estimator.Detector.fit_sources` shows a whole fit."""
