"""Running tensormount, and looking at what a mount shows."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

TOP = Path(__file__).resolve().parents[2]
BUILDS = {name: TOP / "build" / name / "tensormount" for name in ("asan", "tsan", "release")}
# ./dev coverage has the tests run its counting build in place of ASan's.
BUILDS["asan"] = TOP / "build" / os.environ.get("TENSORMOUNT_TEST_BUILD", "asan") / "tensormount"
PROGRAM = BUILDS["asan"]
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
NOBODY = 65534


def run(*arguments, status=0, text=True, **options):
    result = subprocess.run(
        [PROGRAM, *arguments], capture_output=True, text=text, timeout=120, **options
    )
    assert "Sanitizer" not in str(result.stderr), result.stderr
    assert result.returncode == status, result.stderr
    return result


def refusal(*arguments):
    """The one line with which a command fails."""
    lines = run(*arguments, status=1).stderr.splitlines()
    assert len(lines) == 1, lines
    return lines[0]


def sh(script, status=0, timeout=200):
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script], capture_output=True, text=True, timeout=timeout
    )
    assert result.returncode == status, result.stderr
    return result


def free_space(disk):
    sh(f"sync -f {disk}")
    return shutil.disk_usage(disk).free


def nobody_can(script):
    """Whether a shell script succeeds for a user who owns nothing and is in no group."""
    options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "capture_output": True}
    return subprocess.run(["timeout", "20", "sh", "-c", script], **options).returncode == 0


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.003)


def is_mounted(path):
    return f" {path} fuse.tensormount " in Path("/proc/self/mounts").read_text()


def detach(path):
    if is_mounted(path):
        subprocess.run(["fusermount3", "-uz", path], check=True, timeout=30)


class Mount:
    """A daemon in the foreground. `mount / "name"` is a path in it."""

    lifetime = 280

    def __init__(self, source, path, options, build):
        self.source, self.path = Path(source), path
        self.log = path.with_suffix(".log")
        command = [BUILDS[build], "-f", source, path]
        command += ["-w"] if options == "-w" else ["-o", options] if options else []
        if build == "tsan":
            # Older ThreadSanitizers cannot cope with the address randomization of new kernels.
            command = ["setarch", "-R", *command]
        path.mkdir()
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log, stdin=subprocess.DEVNULL)
        # A request to a stuck daemon cannot be interrupted, so the timeout has to end the daemon.
        self.watchdog = subprocess.Popen(
            ["bash", "-c", f"read -t {self.lifetime} || kill -9 {self.process.pid}"],
            stdin=subprocess.PIPE,
        )

    def __truediv__(self, name):
        return self.path / name

    def __str__(self):
        return str(self.path)

    def __fspath__(self):
        return str(self.path)

    def wait_until_serving(self):
        wait_until(lambda: is_mounted(self.path) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def wait_for_exit(self, status=0):
        found = self.process.wait(timeout=self.lifetime)
        if self.watchdog.returncode is None:
            self.watchdog.communicate(b"\n")
        log = self.log.read_text(errors="replace")
        assert "Sanitizer" not in log and "runtime error" not in log, log
        assert found == status, log

    def unmount(self, status=0):
        """Returns what the command printed."""
        stderr = run("unmount", self.path, status=status).stderr
        self.wait_for_exit(status)
        return stderr

    def kill(self):
        self.process.kill()
        self.wait_for_exit(-signal.SIGKILL)
        detach(self.path)

    def close(self):
        try:
            if self.process.returncode is None:
                # Lazily, since a failed test may have left files open.
                detach(self.path)
                self.process.terminate()
                self.wait_for_exit()
        finally:
            self.process.kill()
            detach(self.path)
            if self.watchdog.returncode is None:
                self.watchdog.communicate(b"\n")

    def meta(self, name):
        return json.loads((self / ".meta" / name).read_text())

    def errors(self):
        return (self / ".meta/errors").read_text()

    def paths(self):
        """Each tensor's path, by its name."""
        return {entry["name"]: self / entry["path"] for entry in self.meta("index.json")["tensors"]}

    def status(self, field):
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * KIB for line in lines if line.startswith(field + ":"))

    def children(self):
        """Each one's directory in /proc, by its name."""
        lines = sh(f"pgrep -l -P {self.process.pid}").stdout.splitlines()
        return {name: Path("/proc", pid) for pid, name in map(str.split, lines)}

    def io_count(self, field):
        lines = Path(f"/proc/{self.process.pid}/io").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field + ":"))

    def bytes_written(self):
        """By the daemon, to anything but the kernel's FUSE device."""
        return self.io_count("wchar")


class Workspace(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.count = 0

    def mount(self, source, options="", build="asan"):
        self.count += 1
        mounted = Mount(source, self.directory / f"mount{self.count}", options, build)
        self.callback(mounted.close)
        mounted.wait_until_serving()
        return mounted


def xattr(path, name):
    return os.getxattr(path, "user." + name).decode()


def set_type(path, **values):
    for name, value in values.items():
        os.setxattr(path, "user.tensor." + name, str(value).encode())


def type_of(path):
    return xattr(path, "tensor.dtype"), json.loads(xattr(path, "tensor.shape"))


def sha256(path):
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(MIB):
            digest.update(chunk)
    return digest.hexdigest()


def tensors_of(mounted):
    """{name: (dtype, shape, bytes)}, with a part under NAME/PART."""
    files = {}
    for name, path in mounted.paths().items():
        parts = {f"{name}/{part.name}": part for part in path.iterdir()} if path.is_dir() else None
        files |= parts or {name: path}
    return {name: (*type_of(path), path.read_bytes()) for name, path in files.items()}


def skipped_by(mounted):
    return {entry["name"]: entry["why"] for entry in mounted.meta("index.json")["skipped"]}


def fails_with(code):
    return pytest.raises(OSError, check=lambda error: error.errno == code)


def under_torch(script, *arguments, cwd=None):
    """Runs a script of this directory where PyTorch and transformers are installed."""
    command = [TOP / "build/torch/bin/python", Path(__file__).with_name(script), *arguments]
    subprocess.run(command, cwd=cwd, check=True, timeout=250)


def index_of(source, options=""):
    return json.loads(run("ls", "--json", source, *(["-o", options] if options else [])).stdout)


def names_in(source, options=""):
    return [tensor["name"] for tensor in index_of(source, options)["tensors"]]
