"""What a command prints to a terminal of a given size."""

import fcntl
import os
import pty
import struct
import subprocess
import termios
import unicodedata
from contextlib import suppress

from harness import PROGRAM

SETTINGS = {"NO_COLOR", "COLORTERM", "COLUMNS", "LINES", "LC_ALL", "LC_CTYPE"}


def on_screen(*arguments, columns=80, lines=24, **variables):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
    environment = {key: value for key, value in os.environ.items() if key not in SETTINGS}
    environment |= {"TERM": "xterm", "LANG": "C.UTF-8"} | variables
    process = subprocess.Popen(
        ["timeout", "120", PROGRAM, *arguments], stdout=theirs, env=environment
    )
    os.close(theirs)
    output = b""
    # A terminal whose other end is closed gives EIO.
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(65536):
            output += piece
    assert process.wait() == 0
    return output.decode().replace("\r\n", "\n")


def columns_of(line):
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in line)
