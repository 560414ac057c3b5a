"""What a row is, and how its ratio is found."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# Prepares one run, does it, and returns the seconds of the part that counts.
Trial = Callable[[], float]


@dataclass(frozen=True)
class Baseline:
    name: str
    trial: Trial
    floor: float | None = None
    goal: float | None = None


@dataclass(frozen=True)
class Ratio:
    """Our throughput over a baseline's."""

    row: str
    baseline: str
    baseline_seconds: float
    seconds: float
    ratio: float
    pairs: list[float]
    best: float  # of the two fastest runs, which says more on a noisy machine
    floor: float | None
    goal: float | None

    @property
    def misses(self) -> bool:
        return self.floor is not None and self.ratio < self.floor


@dataclass(frozen=True)
class Amount:
    """A size, of which less is better."""

    row: str
    what: str
    value: float
    unit: str
    limit: float | None = None

    @property
    def misses(self) -> bool:
        return self.limit is not None and self.value > self.limit


@dataclass(frozen=True)
class Race:
    """A row that times the mount against each of its baselines."""

    name: str
    ours: Trial
    baselines: Sequence[Baseline]

    def measure(self, patience: float) -> list[Ratio]:
        """Three rounds, and up to nine while the row has taken less than `patience` seconds."""
        trials = [self.ours, *(baseline.trial for baseline in self.baselines)]
        times: list[list[float]] = [[] for _ in trials]
        turns = list(zip(trials, times, strict=True))
        deadline = time.monotonic() + patience
        for done in range(9):
            if done >= 3 and done % 2 and time.monotonic() > deadline:
                break
            for trial, found in reversed(turns) if done % 2 else turns:
                found.append(trial())
        ratios = []
        for baseline, theirs in zip(self.baselines, times[1:], strict=True):
            pairs = [their / our for their, our in zip(theirs, times[0], strict=True)]
            medians = map(statistics.median, (theirs, times[0], pairs))
            their_median, our_median, ratio = medians
            rest = pairs, min(theirs) / min(times[0]), baseline.floor, baseline.goal
            ratios.append(Ratio(self.name, baseline.name, their_median, our_median, ratio, *rest))
        return ratios


@dataclass(frozen=True)
class Gauge:
    """A row that measures sizes."""

    name: str
    amounts: Callable[[str], list[Amount]]

    def measure(self, patience: float) -> list[Amount]:
        return self.amounts(self.name)


Row = Race | Gauge


def run(*command: str | Path, cwd: Path | None = None) -> None:
    # Python's own timeout polls, which would round a short time up.
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=cwd)


def timed(action: Callable[[], object], allocates: int = 0) -> float:
    """A virtual machine is slow to hand out memory that has been idle, so this first touches as
    much as the action `allocates`, in the page cache or elsewhere."""
    if allocates:
        np.empty(allocates + allocates // 4, np.uint8)[:: 4 * KIB] = 1
    start = time.perf_counter()
    kept = action()
    seconds = time.perf_counter() - start
    del kept
    return seconds


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached(path: Path) -> Path:
    run("cat", path)
    return path
