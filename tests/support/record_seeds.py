"""Seeds for the fuzz target of the records behind a manifest."""

import struct
from collections.abc import Iterator

import cbor2

SYNCED = 2**64 - 1


def record(*edits: list[object], status: bytes = b"") -> bytes:
    return cbor2.dumps([8200, SYNCED, bytes(40) + status, list(edits)], canonical=True)


def seeds() -> Iterator[bytes]:
    in_2 = {"shape": [2], "layout": "dense", "parts": {"data": {"blob": [4096, 8], "dtype": "f32"}}}
    part = {"offset": 8192, "length": 8, "dtype": "f32"}
    in_1_2 = {"shape": [2], "format": "dense", "components": {"data": part}}
    added, removed = (struct.pack("<QQQB", 7, 10**18, 1, removes) for removes in (0, 1))
    for entry in (in_2, in_1_2):
        yield b"<RECORD>".join(
            [
                record([["objects", "a"], entry], [["attributes", "k"], [1, "two"]], status=added),
                record([["objects", "a"]], [["objects", "b/c"], entry], status=removed + added),
                record([["objects", "b/c", "attributes", "note"], "deep"], [["attributes", "k"]]),
            ]
        )
