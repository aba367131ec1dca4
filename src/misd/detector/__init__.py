"""A detector for one set of classes: fit it, keep it, and apply it to new images."""
