"""What small edits cost, in bytes."""

import os
import subprocess
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import remote
from inputs import Inputs, remove, safetensors_header
from measure import KIB, MIB, Amount, Gauge, Row


def on_disk(path: Path) -> int:
    return path.stat().st_blocks * 512


def edit_remote(inputs: Inputs, row: str) -> list[Amount]:
    """Changes 4 bytes in the middle of one large tensor, through an overlay."""
    sent = []

    class Counting(remote.Handler):
        def begin(self) -> range:
            part = super().begin()
            sent.append(len(part) * (self.command == "GET"))
            return part

    os.environ["no_proxy"] = "127.0.0.1"
    with TemporaryDirectory() as directory, remote.Server(("127.0.0.1", 0), Counting) as server:
        Counting.model, overlay = Path(directory, remote.NAME), Path(directory, "edits.zt")
        header, size = safetensors_header({"w": (inputs.scale.size // 2,)})
        Counting.model.write_bytes(header)
        os.truncate(Counting.model, len(header) + size)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{remote.NAME}"
        with inputs.mount.ours(url, f"overlay={overlay},cache_dir={directory}/cache") as mount:
            command = ["dd", f"of={mount.path / 'w'}", "bs=4", f"seek={size // 8}", "conv=notrunc"]
            subprocess.run([*command, "status=none"], input=b"1234", check=True, timeout=600)
        server.shutdown()
        return [
            Amount(row, "stored", overlay.stat().st_size / KIB, "KiB", 1024),
            Amount(row, "fetched", sum(sent) / MIB, "MiB", 16),
        ]


def fill(inputs: Inputs, row: str) -> list[Amount]:
    """Fills an np.memmap of 25 MiB, with a flush for each row."""
    container, shape = inputs.scratch("filled.zt"), (100, 256 * KIB)
    with inputs.mount.ours(container, "create") as mount:
        mapped = np.memmap(mount.path / "w", np.uint8, "w+", shape=shape)
        for i in range(len(mapped)):
            mapped[i] = np.frombuffer(os.urandom(shape[1]), np.uint8)
            mapped.flush()
        del mapped
        ratio = on_disk(container) / (shape[0] * shape[1])
    remove(container)
    return [Amount(row, "on disk", ratio, "times its size", 3)]


def append(inputs: Inputs, row: str) -> list[Amount]:
    """Appends 256 KiB in each of 60 mounts, and gives the worst ratio on the way."""
    container, ratios = inputs.scratch("appended.zt"), []
    for count in range(1, 61):
        with inputs.mount.ours(container, "create") as mount, (mount.path / "w").open("ab") as file:
            file.write(os.urandom(256 * KIB))
        ratios.append(on_disk(container) / (count * 256 * KIB))
    remove(container)
    return [Amount(row, "on disk", max(ratios), "times its size", 3)]


def rows(inputs: Inputs) -> Iterator[Row]:
    yield Gauge("edit-remote", partial(edit_remote, inputs))
    yield Gauge("edit-fill", partial(fill, inputs))
    yield Gauge("edit-append", partial(append, inputs))
