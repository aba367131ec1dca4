"""From embeddings to per-image scores, and from those to metrics with intervals."""
