"""The detector for a user's own images. Start at `fitting.fit_detector`, then `prediction`."""
