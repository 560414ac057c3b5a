"""Names, attributes and .meta."""

import errno
import json
import os
import re
import shutil
import struct

import pytest
import xxhash

import samples
from harness import fails_with, refusal, run, sh, xattr


def mark(name, occurrence=0):
    return f"~{xxhash.xxh3_64_intdigest(name.encode(), seed=occurrence) & 0xFFFFFFFF:08x}"


def files_in(mounted):
    """{path: the number in it}, found by walking."""
    return {
        str(path.relative_to(mounted.path)): struct.unpack("<I", path.read_bytes())[0]
        for path in mounted.path.rglob("*")
        if path.is_file()
    }


LONG = "n" * 299
NAMES = [
    ("/enc/Conv:0", "enc/Conv:0"),
    ("a", "a" + mark("a")),
    ("a/b", "a/b"),
    ("a%2Fb", "a%2Fb"),
    ("", mark("")),
    (LONG + "1", LONG[:246] + mark(LONG + "1")),
    (LONG + "2", LONG[:246] + mark(LONG + "2")),
    ("é" * 200, "é" * 123 + mark("é" * 200)),
    ("x//y/", "x/y" + mark("x//y/")),
    ("x/y", "x/y"),
    ("tab\t", "tab%09" + mark("tab\t")),
    ("tab%09", "tab%09"),
    ("nul\0\x7f\x9b", "nul%00%7F%C2%9B"),
    ("../.", "%2E%2E/%2E"),
    (".as", ".as" + mark(".as")),
    (".meta/errors", ".meta" + mark(".meta") + "/errors"),
    ("sub/.meta", "sub/.meta"),
    ("twice", "twice"),
    ("twice", "twice" + mark("twice")),
    ("twice", "twice" + mark("twice", 1)),
]


def test_every_name_has_its_own_path(mount):
    mounted = mount(samples.with_names("m", [name for name, _ in NAMES]))
    assert files_in(mounted) == {path: i for i, (_, path) in enumerate(NAMES)}
    for name, path in NAMES:
        assert xattr(mounted / path, "tensor.name") == name
    index = mounted.meta("index.json")["tensors"]
    assert sorted((entry["name"], entry["path"]) for entry in index) == sorted(NAMES)


def test_hostile_names_stay_cheap_and_reachable(mount):
    names = ["same"] * 20_000 + ["d/" * 100_000 + "deep"]
    index = json.loads(run("ls", "--json", samples.with_names("m", names)).stdout)["tensors"]
    assert len({entry["path"] for entry in index}) == len(names)
    assert run("cat", "m", index[0]["path"], text=False).stdout == struct.pack("<I", 20_000)


def test_tree_splits_at_dots(mount):
    names = ["model.0.w", "model.0.w.scale", "model/1.b", "top", ".hidden", ".."]
    assert files_in(mount(samples.with_names("m", names), "tree")) == {
        "model/0/w" + mark("model.0.w"): 0,
        "model/0/w/scale": 1,
        "model/1/b": 2,
        "top": 3,
        "hidden": 4,
        "%2E%2E": 5,
    }


def test_subdir_takes_the_prefix_off(mount):
    samples.with_names("m", ["enc/a.w", "enc/a.b", "enc/z", "encore/x", "enc", "dec/a.w"])
    mounted = mount("m", "subdir=/enc/")
    assert files_in(mounted) == {"a.w": 0, "a.b": 1, "z": 2}
    assert xattr(mounted / "a.w", "tensor.name") == "a.w"
    assert files_in(mount("m", "tree,subdir=enc/a")) == {"w": 0, "b": 1}
    assert "no directory 'enc/a'" in refusal("ls", "m", "-o", "subdir=enc/a")


def test_ordinary_tools_see_each_tensor_once_and_whole(mount):
    entries = [("d/zeros", "U8", [100_000], bytes(100_000)), ("w", "U8", [3], b"abc")]
    mounted = mount(samples.write_safetensors("m", entries))
    before = (mounted / "w").stat()
    assert sh(f"cd {mounted}; find . | sort").stdout.split() == [".", "./d", "./d/zeros", "./w"]
    assert sh(f"du -k {mounted}/d/zeros").stdout.split()[0] == "98"
    assert (
        sh(f"mkdir out; tar -C {mounted} -Sc . | tar -C out -x; diff -r {mounted} out").stderr == ""
    )
    assert (mounted / "w").stat() == before
    assert before.st_mtime_ns == os.stat("m").st_mtime_ns
    assert os.statvfs(mounted).f_files == 2
    for attempt in (lambda: (mounted / "w").write_bytes(b""), (mounted / "w").unlink):
        with fails_with(errno.EROFS):
            attempt()


def test_a_large_directory_is_listed_completely(mount):
    names = [f"layer.{i}.weight" for i in range(5000)]
    mounted = mount(samples.with_names("m", names))
    for _ in range(2):
        assert sorted(os.listdir(mounted)) == sorted(names)
    assert len({entry.inode() for entry in os.scandir(mounted)}) == len(names)


ATTRIBUTES = {
    "text": "héllo\n",
    "count": -3,
    "ratio": 0.5,
    "list": [1, None, True],
    "map": {"a": "b"},
    "raw": b"\x00\xff",
    "a/b": "slash",
    "tensor.dtype": "not ours",
    "template": "t" * 10_000,
    "vocabulary": [f"token{i}" for i in range(150_000)],
}


def with_attributes(path):
    part = {
        "blob": [4096, 8],
        "dtype": "f32",
        "digest": "xxh3:" + xxhash.xxh3_64_hexdigest(bytes(8)),
    }
    tensor = {"shape": [2], "layout": "dense", "parts": {"data": part}}
    tensor["attributes"] = {f"key{i:03}": "v" * 50 for i in range(100)}
    return samples.write_zt2(path, {"objects": {"w": tensor}, "attributes": ATTRIBUTES}, [bytes(8)])


def test_attributes_as_xattrs(mount):
    mounted = mount(with_attributes("m.zt"))
    assert {name: os.getxattr(mounted, name).decode() for name in os.listxattr(mounted)} == {
        "user.tensor.format": "zt2",
        "user.text": "héllo\n",
        "user.count": "-3",
        "user.ratio": "0.5",
        "user.list": "[1,null,true]",
        "user.map": '{"a":"b"}',
        "user.raw": '"00ff"',
        "user.a/b": "slash",
    }
    assert xattr(mounted, "template") == ATTRIBUTES["template"]
    for name, code in [
        ("user.vocabulary", errno.E2BIG),
        ("user.absent", errno.ENODATA),
        ("user.tensor.dtype", errno.ENODATA),
        ("security.selinux", errno.EOPNOTSUPP),
    ]:
        with fails_with(code):
            os.getxattr(mounted, name)
    assert xattr(mounted / "w", "tensor.digest") == "xxh3:" + xxhash.xxh3_64_hexdigest(bytes(8))


def test_listed_xattrs_fit_on_a_local_disk(mount):
    mounted = mount(with_attributes("m.zt"))
    listed = os.listxattr(mounted / "w")
    cost = sum(len(name) + len(os.getxattr(mounted / "w", name)) + 24 for name in listed)
    assert 2900 < cost <= 3072
    assert "user.key099" not in listed and xattr(mounted / "w", "key099") == "v" * 50
    assert sh(f"getfattr -d {mounted} 2>&1; cp -r --preserve=all,xattr {mounted} a").stderr == ""
    shutil.copytree(mounted, "b")
    assert xattr("a/w", "tensor.shape") == xattr("b/w", "tensor.shape") == "[2]"


def test_meta(mount):
    mounted = mount(with_attributes("m.zt"))
    meta = mounted / ".meta"
    assert os.listdir(mounted) == ["w"]
    assert sorted(os.listdir(meta)) == [
        "attrs",
        "counters.json",
        "errors",
        "index.cbor",
        "index.json",
        "index.tsv",
    ]
    assert json.loads((meta / "attrs/vocabulary").read_text()) == ATTRIBUTES["vocabulary"]
    assert (meta / "attrs/a%2Fb").read_text() == "slash"
    assert (meta / "attrs/tensor.dtype").read_text() == "not ours"
    assert (meta / "index.tsv").read_text() == "w\tf32\t[2]\t8\n"
    for file in ("index.json", "index.tsv", "attrs/vocabulary"):
        assert (meta / file).stat().st_size == len((meta / file).read_bytes())
    assert mounted.meta("index.json") == {
        "format": "zt2",
        "attributes": ATTRIBUTES | {"raw": "00ff"},
        "tensors": [
            {
                "name": "w",
                "path": "w",
                "dtype": "f32",
                "shape": [2],
                "layout": "dense",
                "size": 8,
                "encoding": "raw",
                "stored_size": 8,
                "source": os.path.abspath("m.zt"),
                "offset": 4096,
                "attributes": {f"key{i:03}": "v" * 50 for i in range(100)},
            }
        ],
        "files": [],
        "skipped": [],
    }
    assert run("ls", "m.zt", "--json").stdout == (meta / "index.json").read_text()


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        ([], ["l.2.w u32 [1] 4 B raw", "l.10.w u32 [1] 4 B raw", "x%1B[2J u32 [1] 4 B raw"]),
        (
            ["--tree"],
            [
                "l/",
                " 2/",
                " w u32 [1] 4 B raw",
                " 10/",
                " w u32 [1] 4 B raw",
                "x%1B[2J u32 [1] 4 B raw",
            ],
        ),
    ],
)
def test_ls_is_in_natural_order_and_escaped(mount, flags, rows):
    output = run("ls", samples.with_names("m", ["x\x1b[2J", "l.10.w", "l.2.w"]), *flags).stdout
    assert re.sub(" +", " ", output).splitlines() == [
        "NAME DTYPE SHAPE SIZE ENCODING",
        *rows,
        "3 tensors, 3 parameters, 12 B",
    ]
