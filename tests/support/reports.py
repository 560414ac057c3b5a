"""What verify, stats and diff print with --json, and inputs that their tests share."""

import json

import samples
from harness import MIB, run

# Enough values to be shared out among threads, and not a whole number of blocks.
MANY = 9 * MIB + 13


def report(*arguments, status=0, **options):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    output = run(*arguments, "--json", status=status, **options).stdout
    return json.loads(output, parse_constant=refuse)


def by_name(result):
    return {tensor["name"]: tensor for tensor in result["tensors"]}


def with_unknown_type(path, data):
    part = {"dtype": "u8", "type": "posit8", "blob": [4096, len(data)]}
    tensor = {"shape": [len(data)], "layout": "dense", "parts": {"data": part}}
    return samples.write_zt2(path, {"objects": {"w": tensor}}, [data])
