"""What the upstream ztensor libraries make of a file.

1.2 and 2.x cannot be installed together, so for a 1.2 file this module runs itself in the other
environment.
"""

import pickle
import subprocess
import sys
from pathlib import Path

import ztensor

PYTHON_ZT12 = Path(__file__).resolve().parents[2] / "build/venv-zt12/bin/python"

NAMES_IN_1_2 = {
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    "bfloat16": "bf16",
}


def read_version_2(path, verify):
    with ztensor.open(str(path)) as source:
        if verify:
            source.verify(deep=True)
        return {
            name: {
                "shape": tensor.shape,
                "layout": tensor.layout,
                "parts": {
                    part: (tensor[part].logical or tensor[part].dtype, tensor[part].tobytes())
                    for part in tensor.parts
                },
            }
            for name, tensor in source.items()
        }


def read_version_1_2(path):
    reader = ztensor.Reader(path)
    found = {}
    for name in reader:
        # A read that copies checks the digest.
        tensor = reader.read(name, copy=True)
        found[name] = {
            "shape": list(tensor.shape),
            "layout": tensor.format,
            "parts": {
                part: (NAMES_IN_1_2.get(array.dtype.name, array.dtype.name), array.tobytes())
                for part, array in tensor.components.items()
            },
        }
    return found


def in_1_2(code, *arguments):
    """Runs Python code, with `np` and `ztensor` imported, under upstream 1.2."""
    prelude = "import pickle, sys, numpy as np, ztensor, upstream\n"
    return subprocess.run(
        [PYTHON_ZT12, "-c", prelude + code, *(Path(path).absolute() for path in arguments)],
        cwd=Path(__file__).parent,
        stdout=subprocess.PIPE,
        stderr=sys.stderr,
        check=True,
        timeout=200,
    ).stdout


def read(path, verify=True):
    """{name: {"shape", "layout", "parts": {name: (dtype, bytes)}}}"""
    with open(path, "rb") as file:
        if file.read(4) != b"ZTEN":
            return read_version_2(path, verify)
    code = "pickle.dump(upstream.read_version_1_2(sys.argv[1]), sys.stdout.buffer)"
    return pickle.loads(in_1_2(code, path))


def dense(path):
    """{name: (dtype, shape, bytes)}"""
    return {
        name: (tensor["parts"]["data"][0], tensor["shape"], tensor["parts"]["data"][1])
        for name, tensor in read(path).items()
    }


def contents(path):
    """{name: bytes}"""
    return {name: data for name, (_, _, data) in dense(path).items()}
