"""Run every method on every simulated data set."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from tqdm import tqdm

from ..comparison.methods import Named
from ..errors import caution, listing
from ..reports.credibility import check_coverage
from .checkpoint import Checkpoint, Key
from .data import DataSet, simulate
from .scoring import Outcome, Record, score_all
from .settings import Setting
from .tally import tally

# Data sets in one task of an executor: enough to outweigh the cost of sending it.
BATCH = 8

type Method = Callable[[DataSet], Any]
type Finished = list[tuple[Key, Record]]


@dataclass(frozen=True)
class _Job:
    """All that a worker needs for one setting."""

    name: str
    setting: Setting
    methods: dict[str, Method]
    coverage: float
    seed: int
    count_failures: bool

    def __call__(self, replications: Sequence[int]) -> Finished:
        return [((self.name, number), self._replicate(number)) for number in replications]

    def data(self, number: int) -> DataSet:
        # A data set depends on nothing else, so neither workers nor other settings can change it.
        stream = int.from_bytes(sha256(self.name.encode()).digest()[:8])
        seeds = np.random.SeedSequence(self.seed, spawn_key=(stream, number))
        return simulate(self.setting, seeds, self.coverage)

    def _replicate(self, number: int) -> Record:
        data = self.data(number)
        return {name: self._apply(name, data, number) for name in self.methods}

    def _apply(self, name: str, data: DataSet, number: int) -> Outcome:
        start = data.clock()
        try:
            answer = self.methods[name](data)
        except Exception as error:
            if self.count_failures:
                return Outcome({}, np.nan, f"{type(error).__name__}: {error}")
            error.add_note(f"In the method {name!r}, on data set {number} of {self.name!r}.")
            raise
        seconds = data.clock() - start
        return Outcome(score_all(name, answer, data), seconds, None)


def run(
    settings: Mapping[str, Setting],
    methods: Mapping[str, Method | str] | Sequence[str],
    replications: int = 1000,
    *,
    coverage: float = 0.95,
    seed: int = 0,
    reference: str | None = None,
    executor: Any = None,
    checkpoint: str | os.PathLike | None = None,
    count_failures: bool = False,
    progressbar: bool = True,
) -> xr.Dataset:
    """Measure coverage, length, selection and time by simulation.

    Parameters
    ----------
    settings
        The ways to make data sets, by name.
    methods
        By name, each a `Pipeline`, a `Named`, a name that `compare` knows, or a function of a
        `DataSet`. A function returns a trace, a table from `summary` or `selective.intervals`, a
        region from `credible_region`, or a dict of those, whose entries are scored as "method/key".
    replications
        The number of data sets in each setting; all methods see the same ones.
    coverage
        The level that the methods aim for.
    seed
        With a setting's name and a data set's number, it fixes that data set.
    reference
        The method against which `relative_length` is measured.
    executor
        A `concurrent.futures` executor or a Dask client; it changes no number but the times.
    checkpoint
        A folder that gets a file for each finished data set. A later call resumes from it, and may
        ask for more replications.
    count_failures
        Whether a method's exception is counted, with a warning, or stops the study.
    progressbar
        Whether a long run shows one.

    Returns
    -------
    Dataset
        A dataset along `setting` and `procedure`, which has an entry for each scored output of each
        method. A variable `x_mcse` is the Monte Carlo error of `x`.

        - along `coefficient`: `truth`, `coverage`, `length`, `inclusion` and `selected`
        - along `subset` (all, signals, zeros): `mean_coverage`, `mean_length`, `relative_length`,
          `mean_inclusion` and `mean_selected`
        - `joint_coverage`, `radius`, `false_share`, `seconds`, `median_seconds` and `failures`

    Examples
    --------
    >>> setting = ni.studies.Setting(ni.studies.RandomDesign(n=50, p=4), truth=[1, -1])
    >>> study = ni.studies.run({"small": setting}, ["immersion", "least_squares"], replications=3)
    >>> study["coverage"].shape
    (1, 2, 4)
    """
    known = _read_methods(methods)
    _check(settings, replications, coverage, seed, executor)
    if reference is not None and reference.split("/")[0] not in {n.split("/")[0] for n in known}:
        raise ValueError(f"reference must be one of {listing(known)}; got {reference!r}.")
    jobs = [
        _Job(name, setting, known, float(coverage), int(seed), count_failures)
        for name, setting in settings.items()
    ]
    store = Checkpoint(checkpoint, {} if checkpoint is None else _identity(jobs))

    def is_done(key: Key) -> bool:
        record = store.records.get(key)
        return bool(record and (count_failures or not any(o.failure for o in record.values())))

    pending = [
        (job, [number for number in range(replications) if not is_done((job.name, number))])
        for job in jobs
    ]
    total = len(settings) * replications
    done = total - sum(len(numbers) for _, numbers in pending)
    bar = tqdm(
        total=total, initial=done, desc="Simulating", unit="set", delay=1, disable=not progressbar
    )

    def keep(finished: Finished) -> None:
        for key, record in finished:
            store.add(key, record)
        bar.update(len(finished))

    with bar:
        _execute(pending, executor, keep)
    records = {
        name: [store.records[name, number] for number in range(replications)] for name in settings
    }
    _report_failures(records)
    result = tally(settings, list(known), records, reference)
    return result.assign_attrs(coverage=float(coverage), replications=replications, seed=seed)


def _identity(jobs: list[_Job]) -> dict[str, Any]:
    """What a checkpoint must share with a study. A setting counts by its first data set."""
    first = jobs[0]
    parts: dict[str, Any] = {"seed": first.seed, "coverage": first.coverage}
    parts["release"] = version("numpyro-immersion")
    parts |= {f"method {name}": method for name, method in first.methods.items()}
    for job in jobs:
        data = job.data(0)
        # In single precision, since the last bits can differ from one machine to another.
        arrays = [np.asarray(a, "float32") for a in (data.table.values, data.y, data.beta)]
        parts[f"setting {job.name}"] = arrays, data.family, data.table.coding.names
    return parts


def _execute(
    pending: list[tuple[_Job, list[int]]], executor: Any, keep: Callable[[Finished], None]
) -> None:
    if executor is None:
        for job, numbers in pending:
            for number in numbers:
                keep(job([number]))
        return
    pool = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
    waiting = set()
    try:
        for job, numbers in pending:
            for first in range(0, len(numbers), BATCH):
                waiting.add(pool.submit(job, numbers[first : first + BATCH]))
        for future in as_completed(waiting):
            keep(future.result())
            waiting.remove(future)
    finally:
        # After an interruption, leave the user's executor free and keep what it has finished.
        for future in [future for future in waiting if not future.cancel()]:
            if future.done() and future.exception() is None:
                keep(future.result())


def _read_methods(methods: Mapping[str, Method | str] | Sequence[str]) -> dict[str, Method]:
    names = [methods] if isinstance(methods, str) else list(methods)
    given = methods if isinstance(methods, Mapping) else dict(zip(map(str, names), names))
    if not names or not all(
        isinstance(name, str) and (isinstance(given[name], str) or callable(given[name]))
        for name in names
    ):
        raise ValueError(
            "methods must be a list of names, or a dict such as {'lasso': Pipeline()} with at "
            "least one entry."
        )
    return {name: Named(m) if isinstance(m, str) else m for name, m in given.items()}


def _check(settings: Any, replications: int, coverage: float, seed: int, executor: Any) -> None:
    if not (
        isinstance(settings, Mapping)
        and settings
        and all(isinstance(k, str) and isinstance(v, Setting) for k, v in settings.items())
    ):
        raise ValueError("settings must be a dict such as {'name': Setting(...)}, and not empty.")
    for name, value, least in (("replications", replications, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    check_coverage(coverage)
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(
            f"executor must be a concurrent.futures executor or a Dask client; got {executor!r}."
        )


def _report_failures(records: dict[str, list[Record]]) -> None:
    for setting, rows in records.items():
        for method in rows[0]:
            if failures := [row[method].failure for row in rows if row[method].failure]:
                caution(
                    f"{method!r} failed on {len(failures)} of {len(rows)} data sets of "
                    f"{setting!r}, and its figures leave those out. The first: {failures[0]}"
                )
