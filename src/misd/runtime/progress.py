"""Progress with time left: a bar on a terminal, an occasional line in a log."""

import sys

from tqdm import tqdm


def progress(total: int | None, description: str, unit: str) -> "tqdm[None]":
    on_terminal = sys.stderr.isatty()
    return tqdm(
        total=total,
        desc=description,
        unit=f" {unit}",
        delay=1 if on_terminal else 20,
        mininterval=0.2 if on_terminal else 20,
        maxinterval=60,
        smoothing=0.05,
    )
