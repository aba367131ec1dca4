"""The one runner of the pipeline and of `misd benchmark`: every seed of every dataset is a job."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from misd.arrays import Ints
from misd.benchmark.fitting import Fits, announce, fit_seed
from misd.benchmark.kept_runs import KeptRuns
from misd.benchmark.runs import Run
from misd.benchmark.shifts import Shift
from misd.benchmark.specs import MethodSpec
from misd.classifier import Images
from misd.embeddings import Embeddings
from misd.runtime.messages import progress, say
from misd.runtime.parallel import run_all

Schedule = Sequence[tuple[str, int]]
"""The protocol and the shots of each run of one seed."""
SeedFit = Callable[[Embeddings, Ints, int], list[Run]]
"""It is given the embeddings, one seed's ranks, and that seed."""


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    """In the results. A fit is told the one that the embeddings have."""
    data: Embeddings
    ranks: Ints
    """From `draw_ranks`: one row per seed."""
    foreign: Images | None = None
    shifts: Sequence[Shift] = ()


@dataclass(frozen=True)
class Job:
    fit: SeedFit
    dataset: Dataset
    seed: int

    def __call__(self) -> list[Run]:
        # On a copy, so that what the fit caches is not sent to the workers with the next job.
        runs = self.fit(replace(self.dataset.data), self.dataset.ranks[self.seed], self.seed)
        return [replace(run, dataset=self.dataset.name) for run in runs]


def fit_methods(
    work: Sequence[tuple[Dataset, MethodSpec, Schedule]],
    keep_in: Path | None = None,
    refit: bool = False,
) -> list[Run]:
    """The runs, in order. Each is kept in `keep_in` once it is done, and a later call uses it."""
    runs: dict[tuple[str, str, str, int, str, int], Run | None] = {}
    stores, groups = {}, defaultdict(list)
    for dataset, spec, schedule in work:
        key, fit_name = (dataset.data.backbone, dataset.name, spec.name), spec.fit_name
        more = (dataset.foreign, dataset.shifts)
        kept = stores[key] = keep_in and KeptRuns(keep_in, dataset.name, spec, dataset.data, *more)
        for seed in range(len(dataset.ranks)):
            for step in schedule:
                runs[*key, seed, *step] = kept.find(*step, seed) if kept and not refit else None
            if left := [step for step in schedule if not runs[*key, seed, *step]]:
                groups[dataset, fit_name, seed].append((spec, left))
    if done := sum(run is not None for run in runs.values()):
        say(f"{done} of {len(runs)} runs are kept from an earlier call; --refit fits them again")
    jobs = [
        Job(partial(_fit_twins, twins, dataset.foreign, dataset.shifts), dataset, seed)
        for (dataset, _, seed), twins in groups.items()
    ]
    for _, finished in _finished(jobs, any(spec.debug for _, spec, _ in work)):
        for run in finished:
            runs[*run.cell, run.method, run.seed, run.protocol, run.shots] = run
            if kept := stores[*run.cell, run.method]:
                kept.keep(run)
    announce(found := [run for run in runs.values() if run])
    return found


def fit_experiment(fit: SeedFit, datasets: Sequence[Dataset], seeds: int) -> list[Run]:
    jobs = [Job(fit, each, seed) for each in datasets for seed in range(len(each.ranks))[:seeds]]
    found = dict(_finished(jobs))
    return [run for place in sorted(found) for run in found[place]]


def _finished(
    jobs: Sequence[Job], in_this_process: bool = False
) -> Iterator[tuple[int, list[Run]]]:
    """Each job's place in `jobs`, and its runs."""
    # A quick one first, since it runs alone. Then the slowest, so that no core idles at the end.
    order = sorted(range(len(jobs)), key=lambda place: -len(jobs[place].dataset.data.class_names))
    order = order[-1:] + order[:-1]
    ordered = [jobs[place] for place in order]
    with progress(len(jobs), "fitting", "seeds") as bar:
        finished = map(_run_here, ordered) if in_this_process else run_all(ordered)
        for pair in zip(order, finished, strict=True):
            yield pair
            bar.update()


def _run_here(job: Job) -> list[Run]:
    with threadpool_limits(1):
        return job()


def _fit_twins(
    twins: Sequence[tuple[MethodSpec, Schedule]],
    foreign: Images | None,
    shifts: Sequence[Shift],
    data: Embeddings,
    ranks: Ints,
    seed: int,
) -> list[Run]:
    # The slices are copies, for the same reason as in `Job`.
    more = foreign and foreign[:], [shift._replace(images=shift.images[:]) for shift in shifts]
    fits: Fits = {}
    return [
        run
        for spec, schedule in twins
        for run in fit_seed(spec, data, ranks, seed, schedule, *more, fits)
    ]
