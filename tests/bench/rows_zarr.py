"""Loading a Zarr array with zstd, in chunks of three shapes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from inputs import Inputs
from measure import Baseline, Race, Row, cached, timed

COLUMNS = 16384
LAYOUTS: dict[str, dict[str, Any]] = {
    "rows": {"chunks": (64, COLUMNS)},
    "tiles": {"chunks": (1024, 1024)},
    "shards": {"chunks": (256, 256), "shards": (2048, 2048)},
}


def rows(inputs: Inputs) -> Iterator[Row]:
    size = inputs.scale.size

    def store(layout: str) -> Path:
        def make(path: Path) -> None:
            weights = np.memmap(inputs.large() / "w", np.uint16, "r").reshape(-1, COLUMNS)
            zarr.create_array(path, shape=weights.shape, dtype="u2", **LAYOUTS[layout])[:] = weights

        path = inputs._kept(f"{layout}.zarr", make)
        for file in filter(Path.is_file, path.rglob("*")):
            cached(file)
        return path

    def ours(layout: str) -> float:
        with inputs.mount.ours(store(layout), "model") as mount:
            return timed(partial(np.fromfile, mount.path / "data", np.uint16), size)

    def theirs(layout: str) -> float:
        path = store(layout)
        return timed(lambda: zarr.open_array(path, mode="r")[:], size)

    for layout in LAYOUTS:
        baseline = Baseline("zarr", partial(theirs, layout), 1.0)
        yield Race(f"zarr-{layout}", partial(ours, layout), [baseline])
