"""The benchmark without DVC.

`run` is `misd benchmark`, `full_grid` is `misd leaderboard`, and `versus` is `misd versus`.
"""
