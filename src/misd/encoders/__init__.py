"""Frozen models and their cache: `embed.embed` turns an `ImageTable` into `Embeddings`."""
