"""GGUF files, written and read by the gguf package."""

from pathlib import Path

import gguf
import numpy as np

ARRAYS = {
    code: np.arange(1, 7).astype(code).reshape(2, 3)
    for code in ["f2", "f4", "f8", "i1", "i2", "i4", "i8"]
}


def write_gguf(path, arrays, fill=lambda writer: None, **options):
    writer = gguf.GGUFWriter(Path(path), "test", **options)
    fill(writer)
    for name, array in arrays.items():
        writer.add_tensor(name, array.copy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def fields_of(path):
    fields = gguf.GGUFReader(path).fields
    return [
        (key, field.types, [part.tobytes() for part in field.parts])
        for key, field in fields.items()
    ]


def add_every_type(writer):
    writer.add_custom_alignment(128)
    for kind in [
        "uint8",
        "int8",
        "uint16",
        "int16",
        "uint32",
        "int32",
        "uint64",
        "int64",
        "float32",
        "float64",
    ]:
        getattr(writer, f"add_{kind}")(f"z.{kind}", 1)
        element = gguf.GGUFValueType[kind.upper()]
        writer.add_key_value(f"a.{kind}", [1, 2], gguf.GGUFValueType.ARRAY, sub_type=element)
    writer.add_bool("yes", True)
    writer.add_array("nested", [[1, -2], [0.5], ["x"]])
    writer.add_array("tokens", ["a", "b"])
    writer.add_tensor("blocks", np.ones((2, 34), "u1"), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
