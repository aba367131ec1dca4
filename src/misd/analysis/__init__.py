"""From runs to the CSV files of a results folder, which `misd.report` then reads.

Start at `analyses.py`: it lists every file with the function that makes it, and writes them.
"""
