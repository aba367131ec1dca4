"""From a method and embeddings to per-image scores, and from those to metrics with intervals.

In order: `grid` lists the methods, which `misd.kit.registry` finds. `runner` makes a job of each
seed. `protocols` picks the rows that a fit may see. `fitting` fits and scores, which gives a `Run`
(`runs`). `evaluation` and `resampling` measure runs. `misd.analysis` writes the measurements to a
folder, which `results` reads back for `misd.report`.
"""
