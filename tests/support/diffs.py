"""What the tests of diff share: its ratios as NumPy works them out, its output on a screen, and
GGUF files as llama.cpp's converter lays them out."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress

import gguf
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


def as_converted(tensors, architecture, head_size):
    (kind,) = (k for k, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, len(tensors))
    for name, array in tensors.items():
        if architecture == "llama" and re.search("[qk]_proj", name):
            halves = array.reshape(-1, 2, head_size // 2, *array.shape[1:])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        if ".experts.0." in name:
            experts = (name.replace("ts.0.", f"ts.{i}.") for i in range(len(tensors)))
            array = np.stack([tensors[expert] for expert in experts if expert in tensors])
            name = name.replace("experts.0.", "experts.")
            name = re.sub(r"model\.(.*)block_sparse_moe", r"\1feed_forward", name)
        elif ".experts." in name:
            continue
        yield names.get_name(name, (".weight", ".bias")) or name, array


def write_as_llama_cpp(path, tensors, architecture, kind, heads, key_heads, head_size):
    writer = gguf.GGUFWriter(path, architecture)
    if heads:
        writer.add_head_count(heads)
        writer.add_head_count_kv(key_heads)
    for name, array in as_converted(tensors, architecture, head_size):
        if array.ndim == 1 or "ffn_gate_inp" in name:
            writer.add_tensor(name, array.astype("f4"))
        else:
            writer.add_tensor(name, gguf.quantize(array, kind) if kind else array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
