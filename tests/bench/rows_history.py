"""Checkpoints of real training in one file: their size, and the time to commit and read them."""

import os
import shutil
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from inputs import Inputs, remove
from measure import MIB, Amount, Baseline, Gauge, Race, Row, cached, run, timed

RAW, PLANES, DELTA = "zt=2", "compress,planes", "compress,planes,delta"


def size_of(*paths: Path) -> int:
    return sum(path.stat().st_size for path in paths)


def changed_share(before: Path, after: Path) -> float:
    return float(np.mean(np.fromfile(before, np.uint16) != np.fromfile(after, np.uint16)))


def rows(inputs: Inputs) -> Iterator[Row]:
    program = inputs.mount.program

    def checkpoints(name: str) -> list[Path]:
        python, script = program.parents[1] / "torch/bin/python", Path(__file__).parent / "train.py"
        train = partial(run, python, script, name, inputs.scale.name)
        return sorted(inputs._kept(f"trained-{name}", train).iterdir())

    def commit(file: Path, checkpoint: Path, options: str) -> None:
        run(program, "commit", "-o", options, "--name", f"step{checkpoint.stem}", file, checkpoint)

    def history(name: str, options: str, count: int | None = None) -> Path:
        def make(file: Path) -> None:
            for checkpoint in checkpoints(name)[:count]:
                commit(file, checkpoint, options)

        return inputs._kept(f"history-{name}-{options}-{count}.zt", make, by_us=True)

    @cache
    def apart(checkpoint: Path) -> int:
        """Its size in a file of its own, with planes."""
        file = inputs.scratch("apart.zt")
        run(program, "convert", "-o", PLANES, checkpoint, file)
        size = size_of(file)
        remove(file)
        return size

    def zstd_long(name: str) -> int:
        script = 'out=$1; shift; cat "$@" | zstd -q -3 -T0 --long=31 | wc -c > "$out"'
        files = checkpoints(name)
        size = inputs._kept(
            f"trained-{name}.zstd", lambda p: run("sh", "-c", script, "", p, *files)
        )
        return int(size.read_text())

    def shares(row: str, raw: int, *sizes: tuple[str, int, float | None]) -> list[Amount]:
        return [Amount(row, what, 100 * size / raw, "%", limit) for what, size, limit in sizes]

    def others(row: str, name: str) -> list[Amount]:
        files = checkpoints(name)
        planes = "planes alone", sum(map(apart, files)), None
        return shares(row, size_of(*files), ("zstd --long=31", zstd_long(name), None), planes)

    def frozen(row: str) -> list[Amount]:
        return others(row, "frozen") + shares(
            row,
            size_of(*checkpoints("frozen")),
            ("commit", size_of(history("frozen", RAW)), 56),
            ("with planes", size_of(history("frozen", PLANES)), None),
            ("and delta", size_of(history("frozen", DELTA)), None),
        )

    def sparse(row: str) -> list[Amount]:
        files = checkpoints("sparse")
        changed = Amount(
            row, "values a step", 100 * max(map(changed_share, files, files[1:])), "%", 5
        )
        ours = shares(
            row,
            size_of(*files),
            ("delta", size_of(history("sparse", "delta")), 18),
            ("with planes", size_of(history("sparse", DELTA)), 12),
        )
        return [changed, *others(row, "sparse"), *ours]

    def tuned(row: str) -> list[Amount]:
        base, last = checkpoints("tuned")
        run("zstd", "-q", "-T0", "--long=31", base, "-o", packed := inputs.scratch("base.zst"))
        zstd = zstd_long("tuned") - size_of(packed)
        remove(packed)
        delta = size_of(history("tuned", DELTA)) - size_of(history("tuned", DELTA, 1))
        sizes = ("zstd --long=31", zstd, None), ("planes alone", apart(last), None)
        return shares(row, size_of(last), *sizes, ("delta", delta, 50))

    yield from (Gauge(f"history-{gauge.__name__}", gauge) for gauge in (frozen, sparse, tuned))

    def reading(name: str, options: str, step: int, peaks: list[int] | None = None) -> float:
        state = f"state=step{step}"
        with inputs.mount.ours(cached(history(name, options)), state) as mount:
            seconds = timed(partial(run, "cat", *mount.path.iterdir()))
            if peaks is not None:
                peaks.append(mount.peak_memory())
        return seconds

    def slowest_state(row: str) -> list[Amount]:
        peaks: list[int] = []
        planes = min(reading("sparse", PLANES, 1) for _ in range(3))
        ours = [min(reading("sparse", DELTA, step, peaks) for _ in range(3)) for step in range(10)]
        return [
            Amount(row, "over planes", max(ours) / planes, "times", 2),
            Amount(row, "peak memory", max(peaks) / MIB, "MiB", 350),
        ]

    yield Gauge("history-read-sparse", slowest_state)
    planes = Baseline("planes", partial(reading, "tuned", PLANES, 1), 0.5)
    yield Race("history-read-tuned", partial(reading, "tuned", DELTA, 1), [planes])

    # Both sides sync.
    def committing(name: str, options: str, step: int) -> float:
        file, checkpoint = inputs.scratch("committed.zt"), cached(checkpoints(name)[step])
        shutil.copy(history(name, options, step), file)
        os.sync()
        seconds = timed(partial(commit, file, checkpoint, options), size_of(checkpoint))
        remove(file)
        return seconds

    def zstd(name: str, step: int) -> float:
        file, checkpoint = inputs.scratch("committed.zst"), cached(checkpoints(name)[step])
        script = 'zstd -q -3 -T0 "$1" -o "$2" && sync "$2"'
        seconds = timed(partial(run, "sh", "-c", script, "", checkpoint, file), size_of(checkpoint))
        remove(file)
        return seconds

    for row, name, options, step in [
        ("commit-frozen", "frozen", RAW, 1),
        ("commit-planes", "tuned", PLANES, 1),
        ("commit-sparse", "sparse", DELTA, 4),
        ("commit-tuned", "tuned", DELTA, 1),
    ]:
        baseline = Baseline("zstd -3 -T0", partial(zstd, name, step), 1.0)
        yield Race(row, partial(committing, name, options, step), [baseline])
