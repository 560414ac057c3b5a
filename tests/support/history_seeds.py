"""Seeds of the fuzz target for states: a link, and then a manifest after each <STATE>."""

from collections.abc import Iterator
from typing import Any

import cbor2

LINKS: list[Any] = [
    {"last": 0},
    {"last": 7, "earlier": [4096, 10, 1], "removed": ["a", "3"]},
    {"last": 1, "states": [{"name": "old", "time": 5, "manifest": [8, 100, 2**63]}]},
]


def version_2(**blobs: tuple[int, int]) -> Any:
    return {
        "attributes": {"step": 1},
        "objects": {
            name: {
                "shape": [blob[1]],
                "layout": "dense",
                "parts": {"data": {"dtype": "u8", "blob": list(blob)}},
            }
            for name, blob in blobs.items()
        },
    }


def version_1_2(**blobs: tuple[int, int]) -> Any:
    return {
        "version": "1.2.0",
        "objects": {
            name: {
                "shape": [length],
                "format": "dense",
                "components": {"data": {"dtype": "u8", "offset": offset, "length": length}},
            }
            for name, (offset, length) in blobs.items()
        },
    }


def seeds() -> Iterator[bytes]:
    for link in LINKS:
        for make in (version_2, version_1_2):
            for name in ("x", "xy"):
                grown = make(w=(4096, 16), **{name: (8192, 8)})
                items = [link, make(w=(4096, 8)), make(), grown, make(v=(8192, 8))]
                yield b"<STATE>".join(cbor2.dumps(item, canonical=True) for item in items)
