import os
import random
import re
import signal
import time
from collections import Counter

import pytest

from tests.support.project import Project

KILLS_A_STAGE = 3
VARIES = ("timings", "report.")  # the report quotes the timings


def outputs(project):
    files = [*project.folder.glob("results/**/*"), *project.folder.glob("paper_tables/**/*")]
    return {
        str(file.relative_to(project.folder)): file.read_bytes()
        for file in files
        if file.is_file() and not file.name.startswith(VARIES) and file.suffix != ".partial"
    }


def durations(process):
    starts = [(line, time.monotonic()) for line in process.stdout]
    pairs = zip(starts, [*starts[1:], ("", time.monotonic())], strict=True)
    return {line: end - start for (line, start), (_, end) in pairs if line.startswith("> python")}


@pytest.mark.exhaustive
def test_killed_at_random_moments_it_ends_with_the_same_bytes(tmp_path, tiny_siglip):
    calm, troubled = (Project.small(tmp_path / name, tiny_siglip) for name in ("calm", "troubled"))
    troubled.environment["MISD_JOBS"] = "2"
    for project in (calm, troubled):
        project.environment["PYTHONUNBUFFERED"] = "1"
    with calm.start("dvc repro") as process:
        seconds = durations(process)
    chance, kills = random.Random(0), Counter()
    while True:
        with troubled.start("exec dvc repro") as process:
            said = ""
            for line in process.stdout:
                said += line
                if line in seconds and kills[line] < KILLS_A_STAGE:
                    # Late, since a stage starts with its imports and ends with its writes.
                    time.sleep(seconds[line] * chance.triangular(0, 1.1, 1))
                    os.killpg(process.pid, chance.choice([signal.SIGKILL] * 3 + [signal.SIGINT]))
                    kills[line] += 1
                    process.communicate()
                    break
            else:
                assert process.wait() == 0, said
                break
    print(f"{kills.total()} kills in {len(kills)} of {len(seconds)} stages")
    assert kills.total() >= 50
    assert {re.search(r"\w+\.py", line)[0] for line in seconds if line not in kills} == set()
    assert outputs(troubled) == outputs(calm)
