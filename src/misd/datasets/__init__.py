"""The catalog of named datasets, their sources, and which rows a run gets."""
