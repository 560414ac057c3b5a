"""Streams one tensor from a slow server. tensormount-remote(7) gives the method.

Usage: remote.py PROGRAM RCLONE [ROUNDS]
"""

import hashlib
import json
import os
import re
import statistics
import struct
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from measure import MIB, run, timed

SIZE = 512 * MIB
DELAY = 0.030
RATE = 25e6
PIECE = 256 * 1024
NAME = "model.safetensors"


class Handler(BaseHTTPRequestHandler):
    """Waits before each answer, and sends no piece before RATE would have delivered it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    model: Path

    def begin(self) -> range:
        time.sleep(DELAY)
        size = self.model.stat().st_size
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        part = range(size)
        if wanted:
            part = range(int(wanted[1]), min(int(wanted[2] or size) + 1, size))
        self.send_response(206 if wanted else 200)
        if wanted:
            self.send_header("Content-Range", f"bytes {part.start}-{part.stop - 1}/{size}")
        self.send_header("Content-Length", str(len(part)))
        self.send_header("ETag", '"only"')
        self.end_headers()
        return part

    def do_HEAD(self) -> None:
        self.begin()

    def do_GET(self) -> None:
        if self.path == "/":
            page = f'<a href="{NAME}">{NAME}</a>'
            head = f"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: {len(page)}"
            self.wfile.write(f"{head}\r\n\r\n{page}".encode())
            return
        part, started = self.begin(), time.monotonic()
        with self.model.open("rb") as file:
            for offset in part[::PIECE]:
                count = min(PIECE, part.stop - offset)
                due = started + (offset + count - part.start) / RATE
                time.sleep(max(due - time.monotonic(), 0))
                self.connection.sendfile(file, offset, count)

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


def write_model(path: Path) -> str:
    """Returns the digest of its tensor."""
    entry = {"dtype": "U8", "shape": [SIZE], "data_offsets": [0, SIZE]}
    header, data = json.dumps({"w": entry}).encode(), os.urandom(SIZE)
    with path.open("wb") as file:
        file.writelines([struct.pack("<Q", len(header)), header, data])
    return hashlib.sha256(data).hexdigest()


@dataclass
class Clients:
    """Each starts with nothing cached, and gives the seconds that it takes to read."""

    program: Path
    rclone: Path
    url: str
    digest: str

    def curl(self, directory: Path) -> float:
        return timed(lambda: run("curl", "--silent", "--fail", f"{self.url}/{NAME}"))

    def read(self, mountpoint: Path, name: str) -> float:
        try:
            command = "dd", f"if={mountpoint / name}", "bs=1M", "status=none"
            seconds = timed(lambda: run("timeout", "600", *command), allocates=SIZE)
            if name == "w":
                assert hashlib.sha256((mountpoint / name).read_bytes()).hexdigest() == self.digest
            return seconds
        finally:
            run("fusermount3", "-uz", mountpoint)

    def tensormount(self, directory: Path) -> float:
        run(self.program, "-o", f"cache_dir={directory}", f"{self.url}/{NAME}", directory / "m")
        return self.read(directory / "m", "w")

    def rclone_mount(self, directory: Path, *flags: str) -> float:
        command = ["mount", ":http:", "--config=", f"--http-url={self.url}", "--daemon", *flags]
        run(self.rclone, *command, f"--cache-dir={directory}", directory / "m")
        return self.read(directory / "m", NAME)

    def rclone_in_parallel(self, directory: Path) -> float:
        flags = "--vfs-read-chunk-streams=16", "--vfs-read-chunk-size=4M"
        return self.rclone_mount(directory, *flags)


def measure(clients: Clients, rounds: int) -> None:
    rows: dict[str, Callable[[Path], float]] = {
        "curl": clients.curl,
        "tensormount": clients.tensormount,
        "rclone mount": clients.rclone_mount,
        "rclone mount, 16 streams": clients.rclone_in_parallel,
    }
    times: dict[str, list[float]] = {name: [] for name in rows}
    for _ in range(rounds):
        for name, row in rows.items():
            with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
                Path(directory, "m").mkdir()
                times[name].append(row(Path(directory)))
    for name, found in times.items():
        ratios = [curl / own for curl, own in zip(times["curl"], found, strict=True)]
        print(
            f"{name:26}{SIZE / statistics.median(found) / 1e6:6.1f} MB/s"
            f"{statistics.median(ratios):7.2f} times curl ({min(ratios):.2f} to {max(ratios):.2f})"
        )
    pairs = zip(times["rclone mount, 16 streams"], times["tensormount"], strict=True)
    ratio = statistics.median(theirs / ours for theirs, ours in pairs)
    print(f"tensormount over those 16 streams: {ratio:.2f} (floor 1.0, goal 1.3)")


def main() -> None:
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    os.environ["no_proxy"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as directory, Server(("127.0.0.1", 0), Handler) as server:
        Handler.model = Path(directory, NAME)
        digest = write_model(Handler.model)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        rounds = int(sys.argv[3]) if sys.argv[3:] else 3
        measure(Clients(Path(sys.argv[1]), Path(sys.argv[2]), url, digest), rounds)
        server.shutdown()


if __name__ == "__main__":
    main()
