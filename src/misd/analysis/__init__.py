"""One file an experiment. Each turns runs or embeddings into a table for results/."""
