"""Times `tensormount convert` against `ztensor.convert` on one model, and takes its memory.

Usage: convert.py PROGRAM [GIB]

The model has 10 GiB unless GIB says otherwise, and needs three times that on the disk. Both
programs sync what they write, and must write the same bytes.
"""

import filecmp
import json
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import ztensor

MIB = 1 << 20
TENSOR = 64 * MIB
PAIRS = 5


def write_model(path: Path, count: int) -> None:
    """bf16 tensors that all differ, so that none is stored once for two."""
    entries = {
        f"layer.{i}.weight": {
            "dtype": "BF16",
            "shape": [4096, TENSOR // 2 // 4096],
            "data_offsets": [i * TENSOR, (i + 1) * TENSOR],
        }
        for i in range(count)
    }
    header = json.dumps(entries).encode()
    values = np.random.default_rng(0).integers(0, 1 << 16, TENSOR // 2, dtype=np.uint16)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for _ in range(count):
            values += 1
            file.write(values.tobytes())
        os.fsync(file.fileno())


def convert_with_ours(program: str, peaks: list[int], source: Path, target: Path) -> None:
    """Polls the peak, since the one that wait4() gives would include this process's own."""
    peak = 0
    with subprocess.Popen([program, "convert", source, target]) as process:
        while True:
            words = Path(f"/proc/{process.pid}/status").read_text().split()
            if "VmHWM:" not in words:
                break
            peak = int(words[words.index("VmHWM:") + 1]) * 1024
            time.sleep(0.01)
    if process.returncode != 0:
        sys.exit("tensormount convert failed")
    peaks.append(peak)


def convert_with_theirs(source: Path, target: Path) -> None:
    ztensor.convert(str(source), str(target))


def timed(convert: Callable[[Path, Path], None], source: Path, target: Path) -> float:
    target.unlink(missing_ok=True)
    os.sync()
    start = time.perf_counter()
    convert(source, target)
    seconds = time.perf_counter() - start
    # Otherwise it would push the source out of memory for the next run.
    with target.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return seconds


def main(program: str, gib: str = "10") -> None:
    peaks: list[int] = []
    converters: dict[str, Callable[[Path, Path], None]] = {
        "theirs": convert_with_theirs,
        "ours": partial(convert_with_ours, program, peaks),
    }
    times: dict[str, list[float]] = {name: [] for name in converters}
    with tempfile.TemporaryDirectory(dir=Path(program).parent) as name:
        directory = Path(name)
        source = directory / "model.safetensors"
        write_model(source, int(float(gib) * 1024 * MIB) // TENSOR)
        for pair in range(PAIRS):
            for who in sorted(converters, reverse=pair % 2 == 1):
                times[who].append(timed(converters[who], source, directory / f"{who}.zt"))
        if not filecmp.cmp(directory / "theirs.zt", directory / "ours.zt", shallow=False):
            sys.exit("the two files differ")
    ratios = [theirs / ours for theirs, ours in zip(times["theirs"], times["ours"], strict=True)]
    print(
        f"{gib} GiB: ztensor.convert {statistics.median(times['theirs']):.2f}s, "
        f"ours {statistics.median(times['ours']):.2f}s, ratio {statistics.median(ratios):.2f} "
        f"({min(ratios):.2f} to {max(ratios):.2f}); our peak memory {max(peaks) / MIB:.1f} MiB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
