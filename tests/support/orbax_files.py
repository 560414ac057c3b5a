"""Orbax's layout. TensorStore writes the arrays and the OCDBT database, as it does for Orbax."""

import json
from pathlib import Path

import tensorstore


def write_orbax(path, tree, *, ocdbt=True, zarr3=False, **config):
    """`tree` maps tuples of keys to arrays, strings or None. `config` is OCDBT's."""
    folder = Path(path).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    store = {"driver": "file", "path": f"{folder}/"}
    if ocdbt:
        store = {"driver": "ocdbt", "base": store, "config": config}
    leaves, strings = {}, {}
    for keys, value in tree.items():
        name = ".".join(keys)
        kind = "None" if value is None else "string" if isinstance(value, str) else "jax.Array"
        leaves[str(keys)] = {
            "key_metadata": [{"key": key, "key_type": 2} for key in keys],
            "value_metadata": {"value_type": kind, "skip_deserialize": value is None},
        }
        if kind == "string":
            strings[name] = value
        elif kind == "jax.Array":
            spec = {
                "driver": "zarr3" if zarr3 else "zarr",
                "kvstore": store,
                "path": name,
                "store_data_equal_to_fill_value": True,
            }
            layout = tensorstore.ChunkLayout(chunk_shape=[(n + 1) // 2 for n in value.shape])
            options = {"dtype": value.dtype, "shape": value.shape, "chunk_layout": layout}
            tensorstore.open(spec, create=True, **options).result().write(value).result()
    metadata = {
        "tree_metadata": leaves,
        "use_ocdbt": ocdbt,
        "use_zarr3": zarr3,
        "store_array_data_equal_to_fill_value": True,
    }
    (folder / "_METADATA").write_text(json.dumps(metadata))
    (folder / "_strings.json").write_text(json.dumps(strings))
    return path
