"""Time each command beside a user's script, and write the table into docs/performance.md."""

import argparse
import os
import tempfile
import time
from pathlib import Path

from misd.encoders.weights import find_weights
from misd.runtime import hardware
from misd.runtime.parallel import worker_count
from studies import tables
from studies.speed import table
from studies.speed.jobs import JOBS
from studies.speed.timing import Timer, processor_time

_MODELS = {"SPEED_SIGLIP": "siglip-b16", "SPEED_CLIP": "clip-b32"}


def main() -> None:
    given, start = _options(), time.perf_counter()
    jobs = [job for job in JOBS if not given.rows or {job.name, job.command} & {*given.rows}]
    setting = {"machine": _machine(given.processor_time), "earlier": given.earlier}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MISD_CACHE"] = f"{scratch}/cache"
        if any("photographs" in job.input for job in jobs):
            _provide_models()
        clock = processor_time if given.processor_time else time.perf_counter
        timer = Timer(Path(scratch), clock, given.earlier)
        for job in jobs:
            seconds = timer.measure(job)
            print(job.name, *(f"{name}={value:.2f}" for name, value in seconds.items()), flush=True)
            table.keep(job, setting, seconds)
            tables.update(tables.SPEED_PAGE)
    print(f"\n{table.speed()}\nThis took {time.perf_counter() - start:.0f} s.")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m studies.speed", description=__doc__)
    names = sorted({name for job in JOBS for name in (job.command, job.name)})
    parser.add_argument("--rows", nargs="+", choices=names, help="measure only these again")
    parser.add_argument("--earlier", default="", metavar="REVISION", help="also time this one")
    parser.add_argument(
        "--processor-time", action="store_true", help="count user and system time, if it is busy"
    )
    return parser.parse_args()


def _machine(counts_processor_time: bool) -> str:
    processor = hardware.describe(hardware.best_device()).removesuffix(" (cpu)")
    bf16 = "with" if hardware.cpu_has_bf16() else "without"
    clock = "in processor time" if counts_processor_time else "by the clock"
    return f"{processor} {bf16} bf16, using {worker_count()} of its cores, {clock}"


def _provide_models() -> None:
    """Download and checksum the models before any timing, and tell the scripts where they are."""
    for variable, name in _MODELS.items():
        weights = find_weights(name)
        os.environ[variable] = str(weights.path)
        print(f"{name} has the checksum {weights.digest[:12]}")


if __name__ == "__main__":
    main()
