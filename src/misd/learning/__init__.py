"""Models and losses that several methods share."""
