"""TensorFlow checkpoints written by hand, for the damaged ones that TensorFlow would not write."""

import struct
from pathlib import Path

import google_crc32c


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def block(entries):
    body = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in entries)
    body += struct.pack("<IIB", 0, 1, 0)
    return body + masked_crc(body)


def table(entries):
    """With a block for each entry."""
    file, handles = b"", []
    for key, value in sorted(entries.items()):
        data = block([(key, value)])
        handles.append((key, varint(len(file)) + varint(len(data) - 5)))
        file += data
    index = block(handles)
    footer = b"\0\0" + varint(len(file)) + varint(len(index) - 5)
    return file + index + footer.ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")


def write_tf(prefix, arrays, rows=None):
    """Arrays of f32. Those in `rows` are saved as slices (start, count), all below 64."""
    data = bytearray()

    def described(array):
        return field(1, 1) + field(2, b"".join(field(2, field(1, n)) for n in array.shape))

    def stored(array):
        place = field(4, len(data)) + field(5, array.nbytes)
        data.extend(array.tobytes())
        return described(array) + place + b"\x35" + masked_crc(array.tobytes())

    entries = {b"": field(1, 1) + field(3, field(1, 1))}
    for name, array in arrays.items():
        key, others = name.encode(), array.ndim - 1
        entries[key] = described(array) if name in (rows or {}) else stored(array)
        for start, count in (rows or {}).get(name, []):
            extents = field(1, field(1, start) + field(2, count)) + field(1, b"") * others
            entries[key] += field(7, extents)
            place = bytes([0, 1, 1, array.ndim, 128 + start, 128 + count]) + b"\x80\x7f" * others
            entries[b"\0" + key + place] = stored(array[start : start + count])
    Path(f"{prefix}.index").write_bytes(table(entries))
    Path(f"{prefix}.data-00000-of-00001").write_bytes(data)
    return f"{prefix}.index"
