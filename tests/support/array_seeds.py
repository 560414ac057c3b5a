"""Seeds for the fuzz targets of Zarr, Orbax and TensorFlow. Each is the files of a folder."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tf_files import write_tf

ARRAY = np.arange(30, dtype="f4").reshape(5, 6)


def take_folder() -> bytes:
    paths = sorted(path for path in Path("m").rglob("*") if path.is_file())
    seed = b"".join(f"<FILE {p.relative_to('m')}>".encode() + p.read_bytes() for p in paths)
    shutil.rmtree("m")
    return seed


def zarrs() -> Iterator[bytes]:
    import numcodecs
    import zarr
    from zarr import codecs

    cases = [
        {"zarr_format": 2, "order": "F", "compressors": numcodecs.Blosc(), "fill_value": np.nan},
        {"zarr_format": 2, "filters": [numcodecs.Delta("<f4"), numcodecs.Shuffle(4)]},
        {"zarr_format": 2, "filters": [numcodecs.LZ4()], "compressors": numcodecs.Zlib()},
        {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()], "dtype": "c8"},
        {"shards": (6, 8), "filters": [codecs.TransposeCodec(order=(1, 0))], "dtype": "i2"},
        {"compressors": None, "serializer": codecs.BytesCodec(endian="big"), "dtype": "f2"},
    ]
    for options in cases:
        options = {"shape": ARRAY.shape, "chunks": (3, 4), "dtype": "f4"} | options
        zarr.create_array("m", **options)[:3] = ARRAY[:3]
        yield take_folder()
    for zarr_format in (2, 3):
        group = zarr.open_group("m", mode="w", zarr_format=zarr_format, attributes={"a": [1]})
        group.create_array("b/w", data=ARRAY, attributes={"c": "d"})
        yield take_folder()


def orbaxes() -> Iterator[bytes]:
    from orbax_files import write_orbax

    tree = {("a", "w"): ARRAY, ("step",): np.array(1), ("name",): "text", ("none",): None}
    for options in [
        {"compression": None},
        {"compression": None, "max_decoded_node_bytes": 200, "max_inline_value_bytes": 0},
        {"zarr3": True},
        {"ocdbt": False},
    ]:
        write_orbax("m", tree, **options)
        yield take_folder()
    write_orbax("m/default", tree, compression=None)
    Path("m/_CHECKPOINT_METADATA").write_text("{}")
    yield take_folder()


def tensorflows() -> Iterator[bytes]:
    arrays = {"w/.ATTRIBUTES/VARIABLE_VALUE": ARRAY, "b": ARRAY[0], "s": ARRAY[0, 0]}
    os.mkdir("m")
    write_tf("m/ckpt", arrays | {"cut": ARRAY}, {"cut": [(0, 2), (2, 3)]})
    Path("m/checkpoint").write_text('model_checkpoint_path: "/a/ck\\160t"')
    yield take_folder()
    os.makedirs("m/variables")
    write_tf("m/variables/variables", arrays)
    Path("m/saved_model.pb").write_bytes(b"\x08\x01")
    yield take_folder()
