"""The blobs of an overlay's patches, and seeds for fuzzing them."""

import struct
from collections.abc import Iterator
from typing import Any


def patch(
    ranges: list[tuple[int, int, int]], kept: int = 8, size: int = 8, count: int | None = None
) -> bytes:
    """A range is a start, a length, and a position in the two bytes of data."""
    trailer = kept, size, len(ranges) if count is None else count
    return b"ab" + b"".join(struct.pack("<QQQ", *each) for each in [*ranges, trailer])


def patched_entry(name: str, size: int, **described: Any) -> dict[str, Any]:
    """The entry of a tensor of the base whose object has one patch, "p"."""
    patches = {"blobs": ["p"], "size": size, "original_size": size, "dtype": "u8"} | described
    parts = {"data": {"tensor": name, "part": "data", "dtype": "u8"}}
    return {"layout": "dense", "shape": [size], "parts": parts, "patches": {"data": patches}}


def patch_object(blob: bytes) -> dict[str, Any]:
    """For a blob at 4096."""
    parts = {"p": {"dtype": "u8", "blob": [4096, len(blob)]}}
    return {"layout": "tensormount.parts/1", "shape": [], "parts": parts}


def patches() -> Iterator[bytes]:
    first = patch([(1, 1, 1), (98, 2, 0)], 100, 100)
    for blobs in [[first], [first, patch([(300, 2, 0)], 50, 400), patch([], 301, 301)]]:
        yield struct.pack("<H", 100) + b"".join(struct.pack("<H", len(b)) + b for b in blobs)
