"""Maps safetensors files from many threads at once, as loaders do, and prints a CRC of each piece.
Threads of one process share the lock of its mappings, which one holds while it waits for a page."""

import json
import mmap
import random
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PIECE = 300_000


def check(job):
    path, start = job
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE)
    # zlib lets go of the GIL while it touches the pages.
    return f"{path.name}@{start}", zlib.crc32(memoryview(mapped)[start : start + PIECE])


paths = Path(sys.argv[1]).glob("*.safetensors")
jobs = [(path, start) for path in paths for start in range(0, path.stat().st_size, PIECE)]
random.Random(0).shuffle(jobs)
with ThreadPoolExecutor(24) as pool:
    print(json.dumps(dict(pool.map(check, jobs)), sort_keys=True))
