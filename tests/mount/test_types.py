"""Giving tensors their types, layouts and attributes."""

import errno
import itertools
import json
import os
import struct

import numpy as np
import pytest

import samples
import upstream
from harness import fails_with, run, set_type, sh, type_of, xattr

SIX = np.arange(6, dtype="<f4").tobytes()


def test_type_shape_and_data_come_in_any_order(mount, version):
    m = mount("m.zt", f"create,zt={version}")
    orders = list(itertools.permutations(["dtype", "shape", "data"]))
    for order, closes in itertools.product(orders, [False, True]):
        path = m / f"{order}{closes}"
        with open(path, "wb", buffering=0) as file:
            for step in order:
                if step == "data":
                    file.write(SIX)
                else:
                    set_type(path, **{step: {"dtype": "float32", "shape": "2x3"}[step]})
                if closes:
                    os.close(os.dup(file.fileno()))
    assert m.errors() == m.unmount() == ""
    assert list(upstream.dense("m.zt").values()) == [("f32", [2, 3], SIX)] * 12


def test_a_type_that_does_not_fit_waits_and_is_reported(mount):
    m = mount("m.zt", "create")
    for name in ("later", "never"):
        (m / name).write_bytes(SIX)
        set_type(m / name, dtype="f32", shape="2,4")
        assert type_of(m / name) == ("f32", [6])
        assert f"{name}: stored as a flat array" in m.errors()
    sh(f"head -c 8 /dev/zero >> {m}/later")
    assert "later" not in m.errors()
    [warning, _] = m.unmount(status=1).splitlines()
    assert "never" in warning and "24 bytes" in warning
    assert upstream.dense("m.zt") == {
        "later": ("f32", [2, 4], SIX + bytes(8)),
        "never": ("f32", [6], SIX),
    }


def test_an_inferred_dimension_follows_appends(mount):
    m = mount("m.zt", "create")
    (m / "rows").touch()
    set_type(m / "rows", dtype="f32", shape="-1,3")
    for count in (2, 4, 6):
        with open(m / "rows", "ab") as file:
            file.write(SIX)
        assert type_of(m / "rows") == ("f32", [count, 3])


@pytest.mark.parametrize(
    ("size", "in_place", "renamed_over"),
    [
        (24, ("f32", [2, 3]), ("f32", [2, 3])),
        (8, ("f32", [2]), ("f32", [2])),
        (36, ("f32", [3, 3]), ("f32", [9])),
        (7, ("u8", [7]), ("u8", [7])),
    ],
)
def test_new_bytes_keep_the_type_if_it_fits(mount, size, in_place, renamed_over):
    m = mount("m.zt", "create")
    for name in ("a", "b", "c"):
        (m / name).write_bytes(SIX)
        set_type(m / name, dtype="f32", shape="2,3")
    m.unmount()

    m = mount("m.zt", "-w")
    for name in ("a", "untyped", "typed"):
        (m / name).write_bytes(bytes(size))
    set_type(m / "typed", dtype="u8")
    os.replace(m / "untyped", m / "b")
    os.replace(m / "typed", m / "c")
    misfits = {24: 0, 36: 1}.get(size, 2)
    assert m.unmount(status=min(misfits, 1)).count("stored as a flat array") == misfits
    found = {name: tensor[:2] for name, tensor in upstream.dense("m.zt").items()}
    assert found == {"a": in_place, "b": renamed_over, "c": ("u8", [size])}


def test_only_what_cannot_be_parsed_is_refused(mount):
    m = mount("m.zt", "create")
    (m / "w").write_bytes(SIX)
    for values in ({"dtype": "flaot"}, {"shape": "two"}, {"layout": ""}):
        with fails_with(errno.EINVAL):
            set_type(m / "w", **values)
    assert "'flaot' is not" in m.errors()
    set_type(m / "w", name="other", digest="xxh3:0", encoding="zstd", dtype="f64")
    os.removexattr(m / "w", "user.tensor.digest")
    assert (xattr(m / "w", "tensor.name"), type_of(m / "w")) == ("w", ("f64", [3]))
    os.removexattr(m / "w", "user.tensor.dtype")
    assert type_of(m / "w") == ("u8", [24])


@pytest.mark.parametrize(
    ("dtype", "count"),
    [("bool", 16), ("f8_e5m2", 16), ("f4_e2m1", 32), ("i4", 32), ("complex64", 2), ("x.y/1", 16)],
)
def test_types_that_are_stored_as_another(mount, dtype, count):
    for version in ("2", "1.2"):
        m = mount(f"{version}.zt", f"create,zt={version}")
        (m / "w").write_bytes(bytes(16))
        set_type(m / "w", dtype=dtype)
        m.unmount()
        assert type_of(mount(f"{version}.zt") / "w") == (dtype, [count])
    assert upstream.dense("2.zt") == {"w": (dtype, [count], bytes(16))}


def test_gguf_blocks(mount):
    m = mount("m.zt", "create")
    (m / "w").write_bytes(bytes(4 * 144))
    set_type(m / "w", layout="gguf.q4_k", shape="-1,512")
    assert m.unmount() == ""
    tensor = samples.manifest_of("m.zt")["objects"]["w"]
    assert (tensor["layout"], tensor["shape"]) == ("gguf.q4_k/1", [2, 512])
    assert tensor["attributes"] == {"elems_per_block": 256, "block_bytes": 144}


CSR = {
    "indptr": ("u64", struct.pack("<3Q", 0, 1, 2)),
    "indices": ("u64", struct.pack("<2Q", 2, 0)),
    "values": ("f32", struct.pack("<2f", 1, 2)),
}


def write_parts(directory, parts):
    directory.mkdir(exist_ok=True)
    for name, (dtype, data) in parts.items():
        (directory / name).write_bytes(data)
        set_type(directory / name, dtype=dtype)


@pytest.mark.parametrize("layout_first", [False, True])
def test_a_directory_becomes_a_sparse_tensor(mount, create, layout_first):
    m = mount("m.zt", create)
    (m / "s").mkdir()
    if not layout_first:
        write_parts(m / "s", CSR)
        assert sorted(m.paths()) == ["s/indices", "s/indptr", "s/values"]
    set_type(m / "s", layout="sparse_csr", shape="2,3")
    if layout_first:
        assert "needs a part 'indices'" in m.errors()
        write_parts(m / "s", CSR)
    assert list(m.paths()) == ["s"]
    assert "user.tensor.layout" not in os.listxattr(m / "s/values")
    (m / "s").rename(m / "t")
    assert m.unmount() == ""
    layout = "sparse_csr" if "1.2" in create else "zt.sparse_csr/1"
    assert upstream.read("m.zt") == {"t": {"shape": [2, 3], "layout": layout, "parts": CSR}}


def test_editing_the_parts_of_a_tensor(mount):
    m = mount("m.zt", "create")
    write_parts(m / "s", CSR)
    set_type(m / "s", layout="sparse_csr", shape="2,3")
    os.setxattr(m / "s", "user.note", b"kept")
    m.unmount()

    m = mount("m.zt", "-w")
    (m / "s/values").write_bytes(struct.pack("<f", 5))
    assert sorted(upstream.read("m.zt")) == ["s/indices", "s/indptr", "s/values"]
    sh(f"cd {m}/s; truncate -s 8 indices")
    (m / "s/temporary").write_bytes(struct.pack("<3Q", 0, 1, 1))
    (m / "s/temporary").rename(m / "s/indptr")
    assert xattr(m / "s", "note") == "kept"
    with fails_with(errno.EOPNOTSUPP):
        os.setxattr(m / "s/values", "user.note", b"nowhere to go")
    assert m.unmount() == ""
    assert upstream.read("m.zt")["s"]["parts"]["values"] == ("f32", struct.pack("<f", 5))

    m = mount("m.zt", "-w")
    (m / "s/values").rename(m / "values")
    assert "s: its files are stored as separate tensors" in m.unmount(status=1)
    assert sorted(upstream.read("m.zt")) == ["s/indices", "s/indptr", "values"]


def test_a_layouts_parameters_get_their_types(mount):
    m = mount("m.zt", "create")
    write_parts(m / "q", {"data": ("u32", bytes(64)), "scales": ("f16", bytes(8))})
    set_type(m / "q", layout="quant_group", shape="2,64")
    parameters = {
        "bits": 4,
        "axis": 1,
        "group_size": 32,
        "packing": {"word": "u32", "per_word": 8, "order": "lsb_first"},
        "zero_point": {"form": "implied", "value": 8},
    }
    for key, value in parameters.items():
        os.setxattr(m / "q", "user." + key, json.dumps(value).encode())
    os.setxattr(m / "q", "user.scale_form", b"f16_factors")
    assert m.unmount() == ""
    assert upstream.read("m.zt")["q"]["layout"] == "zt.quant_group/1"
    attributes = samples.manifest_of("m.zt")["objects"]["q"]["attributes"]
    assert attributes == parameters | {"scale_form": "f16_factors"}


def with_unknown_keys(version):
    attributes = {"count": 3, "ratio": 0.5, "raw": b"\x01", "list": [1], "gone": "soon"}
    if version == "2":
        part = {"blob": [4096, 4], "dtype": "u8", "part key": [1]}
        tensor = {"shape": [4], "layout": "dense", "parts": {"data": part}, 5: "not text"}
        root = {"z" * 30: {"root": "key"}}
    else:
        part = {"offset": 64, "length": 4, "dtype": "u8", "part key": [1]}
        tensor = {"shape": [4], "format": "dense", "components": {"data": part}}
        root = {"z" * 30: {"root": "key"}, "version": "1.2.0"}
    tensor |= {"object key": b"x", "attributes": attributes}
    root |= {"objects": {"w": tensor}, "attributes": attributes}
    if version == "2":
        return samples.write_zt2("m.zt", root, [b"1234"])
    return samples.write_zt12("m.zt", root, b"1234")


@pytest.mark.parametrize("target", ["w", "."], ids=["tensor", "container"])
def test_an_attribute_keeps_its_type(mount, version, target):
    m = mount(with_unknown_keys(version), "-w")
    path = m / target
    for key, value in {
        "count": "-7",
        "ratio": "2",
        "raw": '"ff"',
        "list": '[{"b":1,"a":2}]',
        "new": "5",
    }.items():
        os.setxattr(path, "user." + key, value.encode())
    os.removexattr(path, "user.gone")
    for code, attempt in [
        (errno.EINVAL, lambda: os.setxattr(path, "user.count", b"many")),
        (errno.EINVAL, lambda: os.setxattr(path, "user.count", b"1.5")),
        (errno.EINVAL, lambda: os.setxattr(path, "user.list", b"[" * 40 + b"]" * 40)),
        (errno.EINVAL, lambda: os.setxattr(path, "user.binary", b"\xff")),
        (errno.EEXIST, lambda: os.setxattr(path, "user.new", b"", os.XATTR_CREATE)),
        (errno.ENODATA, lambda: os.removexattr(path, "user.gone")),
    ]:
        with fails_with(code):
            attempt()
    m.unmount()
    assert upstream.contents("m.zt") == {"w": b"1234"}
    manifest = samples.manifest_of("m.zt")
    found = (manifest["objects"]["w"] if target == "w" else manifest)["attributes"]
    assert found == {
        "count": -7,
        "ratio": 2.0,
        "raw": b"\xff",
        "list": [{"a": 2, "b": 1}],
        "new": "5",
    }
    assert isinstance(found["ratio"], float)


def test_attributes_as_files(mount, version):
    m = mount(with_unknown_keys(version), "-w")
    attrs = m / ".meta/attrs"
    assert not (attrs / "by xattr").exists()
    os.setxattr(m, "user.by xattr", b"x")
    assert (attrs / "by xattr").read_text() == "x"
    (attrs / "template").write_text("t" * 200_000)
    sh(f"""cd {attrs}
        echo 41 >count; sed -i s/41/42/ count
        printf a >text; printf b >>text
        mv list renamed; rm gone raw 'by xattr'
    """)
    with fails_with(errno.EINVAL):
        (attrs / "ratio").write_text("half")
    assert (xattr(m, "count"), (attrs / "ratio").read_text()) == ("42", "0.5")
    m.unmount()
    assert upstream.contents("m.zt") == {"w": b"1234"}
    assert samples.manifest_of("m.zt")["attributes"] == {
        "count": 42,
        "ratio": 0.5,
        "renamed": [1],
        "template": "t" * 200_000,
        "text": "ab",
    }


def test_unknown_keys_survive_edits_and_compaction(mount, version):
    before = samples.manifest_of(with_unknown_keys(version))
    m = mount("m.zt", "-w")
    sh(f"cd {m}; printf 87654321 >w; setfattr -n user.tensor.dtype -v i32 w; mv w v; printf x >new")
    m.unmount()
    run("compact", "m.zt")
    assert upstream.dense("m.zt")["v"] == ("i32", [2], b"87654321")

    after = samples.manifest_of("m.zt")
    assert after.pop("tensormount.status")
    assert after | {"objects": None} == before | {"objects": None}
    parts = "parts" if version == "2" else "components"
    edited = {"shape": None, parts: None}
    assert after["objects"]["v"] | edited == before["objects"]["w"] | edited
    assert after["objects"]["v"][parts]["data"]["part key"] == [1]
