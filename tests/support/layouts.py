"""Making tensors of several parts in a writable mount."""

import os

import numpy as np

from harness import set_type


def add_tensor(path, layout, shape, parts, **attributes):
    path.mkdir()
    for name, (dtype, array) in parts.items():
        (path / name).write_bytes(array.tobytes())
        set_type(path / name, dtype=dtype)
    for key, value in attributes.items():
        os.setxattr(path, "user." + key, str(value).replace("'", '"').encode())
    set_type(path, shape=list(shape), layout=layout)


def add_sparse(m, dense):
    rows, columns = np.nonzero(dense)
    values, shuffled = dense[rows, columns], np.random.default_rng(5).permutation(len(rows))
    starts = np.searchsorted(rows, np.arange(len(dense) + 1)).astype("u4")
    parts = {
        "indptr": ("u32", starts),
        "indices": ("u32", columns.astype("u4")),
        "values": ("f32", values),
    }
    add_tensor(m / "csr", "sparse_csr", dense.shape, parts)
    coords = np.stack([rows, columns])[:, shuffled].astype("u8")
    add_tensor(
        m / "coo",
        "sparse_coo",
        dense.shape,
        {"coords": ("u64", coords), "values": ("f32", values[shuffled])},
    )
