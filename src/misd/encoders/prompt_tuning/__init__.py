"""Prompt tuning through the frozen encoder. Each base that it makes is another `Embeddings`."""
