"""The model's attributes, edited one at a time, and the types of their files."""

import errno
import os
import random

import gguf
import pytest

import samples
from harness import fails_with, index_of, run, set_type, xattr

TYPE = "tensor.type"


def small_gguf():
    writer = gguf.GGUFWriter("m.gguf", "llama")
    writer.add_uint64("wide", 7)
    writer.add_string("count", "12")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return "m.gguf"


def fields_of(path):
    fields = gguf.GGUFReader(path).fields.items()
    return {
        key: (field.types[0].name, field.contents()) for key, field in fields if key[:4] != "GGUF"
    }


def test_a_new_gguf_key_can_be_a_number(mount):
    m = mount(small_gguf(), "rw,overlay=o.zt")
    attrs = m / ".meta/attrs"
    for name, text, kind in [
        ("n", "4096\n", "u32"),
        ("eps", "1e-5\n", "f32"),
        ("on", "true", "bool"),
    ]:
        (attrs / name).write_text(text)
        assert xattr(attrs / name, TYPE) == "string"
        set_type(attrs / name, type=kind)
        assert xattr(attrs / name, TYPE) == kind
    (attrs / "typed first").touch()
    set_type(attrs / "typed first", type="f32")
    (attrs / "list").write_text("[1, 2]")
    set_type(attrs / "list", type="json")
    set_type(attrs / "count", type="u32")
    set_type(attrs / "wide", type="string")
    m.unmount()

    m = mount("m.gguf", "rw,overlay=o.zt")
    (m / ".meta/attrs/typed first").write_text("0.1")
    (m / ".meta/attrs/count").write_text("13")
    assert fields_of(m / ".as/model.gguf") == {
        "general.architecture": ("STRING", "llama"),
        "wide": ("STRING", "7"),
        "count": ("UINT32", 13),
        "n": ("UINT32", 4096),
        "eps": ("FLOAT32", pytest.approx(1e-5)),
        "on": ("BOOL", True),
        "typed first": ("FLOAT32", pytest.approx(0.1)),
        "list": ("ARRAY", [1, 2]),
    }


def test_a_type_that_the_value_cannot_have_is_refused(mount):
    m = mount(small_gguf(), "rw,overlay=o.zt")
    new, wide = m / ".meta/attrs/new", m / ".meta/attrs/wide"
    for text, kind in [
        ("-1", "u32"),
        ("1.5", "u32"),
        ("x", "f32"),
        ("1", "bool"),
        ("{", "json"),
        ("1", "int"),
    ]:
        new.write_text(text)
        with fails_with(errno.EINVAL):
            set_type(new, type=kind)
        assert (new.read_text(), xattr(new, TYPE)) == (text, "string")
    with fails_with(errno.EINVAL):
        set_type(wide, type="u32")
    assert xattr(wide, TYPE) == "u64" and "would be stored as u64" in m.errors()
    set_type(new, type="u32")
    with fails_with(errno.EINVAL):
        new.write_text("-1\n")
    assert new.read_text() == "1" and os.listxattr(new) == []
    with fails_with(errno.EROFS):
        set_type(mount("m.gguf") / ".meta/attrs/count", type="u32")


@pytest.mark.parametrize("kind", ["2", "1.2", "overlay", "subdir"])
def test_random_edits_agree_with_a_dictionary(mount, kind):
    source, reading = "m.zt", {"overlay": "overlay=o.zt", "subdir": "subdir=d"}.get(kind, "")
    expected = {}
    if kind == "overlay":
        expected = {"k1": "base", "k2": "base"}
        source = samples.write_zt2("base.zt", {"objects": {}, "attributes": expected})
    editing = {"overlay": "rw", "subdir": "create"}.get(kind, f"create,zt={kind}")
    m = mount(source, f"{editing},{reading}".rstrip(","))
    (m / "w").write_bytes(b"1")
    rng = random.Random(1)
    for step in range(300):
        key, other = rng.sample([f"k{i}" for i in range(6)] + ["a/b"], 2)
        if key not in expected or rng.random() < 0.4:
            expected[key] = rng.choice(["base", str(step)])
            os.setxattr(m, "user." + key, expected[key].encode())
        elif "/" in key + other or rng.random() < 0.7:
            del expected[key]
            os.removexattr(m, "user." + key)
        else:
            expected[other] = expected.pop(key)
            os.rename(m / ".meta/attrs" / key, m / ".meta/attrs" / other)
        assert {key: xattr(m, key) for key in expected} == expected
        if step % 25 == 0:
            assert [name[5:] for name in os.listxattr(m) if "tensor." not in name] == list(expected)
            assert index_of(source, reading)["attributes"] == expected
    m.kill()
    assert index_of(source, reading)["attributes"] == expected


def test_many_attributes_are_written_as_records(mount, version):
    attributes = {str(number): "" for number in range(4097)}
    samples.write_zt2("base.zt", {"objects": {}, "attributes": attributes})
    run("convert", "base.zt", "m.zt", "-o", f"zt={version}")
    m = mount("m.zt", "-w")
    before = m.bytes_written()
    for number in range(1000):
        os.setxattr(m, f"user.{number}", b"again")
    assert m.bytes_written() - before < 1000 * 4097 // 2
    m.kill()
    assert index_of("m.zt")["attributes"] == {str(n): "again" * (n < 1000) for n in range(4097)}
