"""The delta encoding as its manual page gives it, and checkpoints that suit it."""

import struct
from collections.abc import Iterator

import ml_dtypes
import numpy as np
import xxhash
import zstandard

ENCODING, KEY = "tensormount.delta/1", "tensormount.delta"
Arrays = dict[str, np.ndarray]


def weights(count: int, seed: int = 0, dtype: type = ml_dtypes.bfloat16) -> np.ndarray:
    return (np.random.default_rng(seed).standard_normal(count) * 0.05).astype(dtype)


def nudged(array: np.ndarray, share: float, seed: int = 0, reach: int = 2) -> np.ndarray:
    """A copy in which that share of the elements has moved a few units of the last place."""
    rng, bits = np.random.default_rng(seed), array.view(f"u{array.itemsize}")
    steps = rng.integers(1, reach + 1, bits.shape) * rng.choice([-1, 1], bits.shape)
    return (bits + (steps * (rng.random(bits.shape) < share)).astype(bits.dtype)).view(array.dtype)


def training(steps: int, share: float = 0.03, count: int = 150_000) -> list[Arrays]:
    run = [{"frozen": weights(count, 1), "trained": weights(count, 2)}]
    for step in range(1, steps):
        run.append(run[-1] | {"trained": nudged(run[-1]["trained"], share, step)})
    return run


def frames_of(blob: bytes) -> Iterator[tuple[bytes, int]]:
    """Each frame, with its decoded size."""
    (count,), start = struct.unpack("<I", blob[-9:-5]), 0
    for stored, size in struct.iter_unpack("<II", blob[-9 - 8 * count : -9]):
        yield blob[start : start + stored], size
        start += stored


def decode_frame(frame: bytes, base: bytes) -> bytes:
    width, base_checksum, checksum = struct.unpack_from("<BQQ", frame)
    assert xxhash.xxh3_64_intdigest(base) == base_checksum
    elements, rest = np.frombuffer(base, f"<u{width}").copy(), frame[17:]
    for plane in range(width):
        count, *lengths = struct.unpack_from("<III", rest)
        rest, lists = rest[12:], []
        for length, number in zip(lengths, [count % len(elements), count], strict=True):
            lists.append(rest[:length] if length == number else zstandard.decompress(rest[:length]))
            rest = rest[length:]
        gaps, digits = np.frombuffer(lists[0], "u1"), np.frombuffer(lists[1], "i1")
        places = np.cumsum(gaps.astype(int) + 1) - 1 if count < len(elements) else slice(None)
        elements[places] += (digits.astype(np.int64) << 8 * plane).astype(elements.dtype)
    assert not rest and xxhash.xxh3_64_intdigest(elements.tobytes()) == checksum
    return elements.tobytes()


def decode_part(file: bytes, part: dict) -> bytes:
    """For a delta whose last base is raw."""
    *deltas, (offset, length) = [part["blob"], *part[KEY]["bases"]]
    assert part["encoding"] == ENCODING and part[KEY]["at"] == part["blob"][0]
    data = file[offset : offset + length]
    for offset, length, *_ in reversed(deltas):
        base, data = data, b""
        for frame, size in frames_of(file[offset : offset + length]):
            data += decode_frame(frame, base[len(data) : len(data) + size])
    return data


def seeds() -> Iterator[bytes]:
    """For the fuzz target: the size of a base, the base, and a frame."""
    for width in (1, 2, 4, 8):
        base = weights(400 * width).tobytes()
        count, head = len(base) // width, struct.pack("<H", len(base)) + base
        digits = zstandard.compress(bytes(i % 3 for i in range(count)))
        dense = struct.pack("<III", count, 0, len(digits)) + digits
        sparse = struct.pack("<III", 3, 3, 3) + b"\x00\xff\x07\x01\x00\xfe"
        for first, others in (dense, sparse), (sparse, bytes(12)):
            yield head + struct.pack("<B16x", width) + first + others * (width - 1)
