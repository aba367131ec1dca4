"""Measure every run, judge the claims, and write the profile's results."""

from misd.pipeline.measuring import write_results
from misd.pipeline.stage import run_stage

if __name__ == "__main__":
    run_stage(write_results)
