"""PyTorch checkpoints put together without PyTorch, which is too large for every test run."""

import io
import pickle
import struct
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np

STORAGES = {"f4": "Float", "f8": "Double", "i8": "Long", "u1": "Byte", "c8": "ComplexFloat"}
LEGACY_START = pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2) + pickle.dumps({}, 2)


@dataclass
class Global:
    name: str


@dataclass
class Call:
    function: str
    arguments: tuple[Any, ...] = ()
    state: Any = None


@dataclass
class Storage:
    values: np.ndarray
    kind: str | None = None


def tensor(storage, shape=None, strides=None, offset=0, more=(), function="_rebuild_tensor_v2"):
    """A view of `storage`, or with none given all of an array."""
    if shape is None:
        shape, strides = storage.shape, [step // storage.itemsize for step in storage.strides]
    if not isinstance(storage, Storage):
        storage = Storage(storage)
    rest = more or (False, Call("collections.OrderedDict"))
    return Call("torch._utils." + function, (storage, offset, tuple(shape), tuple(strides), *rest))


def encode(value, storages):
    """Protocol 2, without its start and end. Adds the arrays of storages to `storages`."""

    def each(values):
        return b"(" + b"".join(encode(item, storages) for item in values)

    match value:
        case Global(name):
            return b"c" + "\n".join([*name.rsplit(".", 1), ""]).encode()
        case Call(function, arguments, state):
            call = encode(Global(function), storages) + each(arguments) + b"tR"
            return call if state is None else call + encode(state, storages) + b"b"
        case Storage(values, kind):
            storages.append(values)
            kind = Global(f"torch.{kind or STORAGES[values.dtype.str[1:]]}Storage")
            return each(["storage", kind, str(len(storages) - 1), "cpu", values.size]) + b"tQ"
        case tuple():
            return each(value) + b"t"
        case list():
            return b"]" + each(value) + b"e"
        case dict():
            return b"}" + each(item for pair in value.items() for item in pair) + b"u"
    return pickle.dumps(value, 2)[2:-1]


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def checkpoint(value, method=zipfile.ZIP_STORED):
    storages = []
    members = {"m/data.pkl": b"\x80\x02" + encode(value, storages) + b".", "m/byteorder": "little"}
    return zipped(members | {f"m/data/{i}": s.tobytes() for i, s in enumerate(storages)}, method)


def legacy_checkpoint(value):
    storages = []
    content = LEGACY_START + b"\x80\x02" + encode(value, storages) + b"."
    content += pickle.dumps([str(i) for i in range(len(storages))], 2)
    return content + b"".join(struct.pack("<Q", s.size) + s.tobytes() for s in storages)
