"""What the tests of diff share: its ratios as NumPy works them out, and its output on a screen."""

import fcntl
import os
import pty
import struct
import subprocess
import termios
from contextlib import suppress

import numpy as np
import pytest

from harness import PROGRAM


def ratios(a, b):
    a, b = (np.asarray(side).astype("f8").ravel() for side in (a, b))
    norm = np.linalg.norm
    return {
        "relative": pytest.approx(norm(a - b) / norm(a), rel=1e-9),
        "cosine": pytest.approx(a @ b / (norm(a) * norm(b)), rel=1e-11),
    }


def ratios_in(result):
    return {
        tensor["name"]: {key: tensor["values"][key] for key in ("relative", "cosine")}
        for tensor in result["tensors"]
    }


def on_screen(rows, columns, *arguments):
    """The lines that a command prints to a terminal of that size, without colour."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    variables = os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
    with subprocess.Popen([PROGRAM, *arguments], stdout=theirs, env=variables):
        os.close(theirs)
        output = b""
        with suppress(OSError):
            while more := os.read(ours, 65536):
                output += more
    os.close(ours)
    return output.decode().splitlines()
