"""only, except and subdir: which tensors and attributes they take."""

import os
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import pickles
import samples
from harness import index_of, names_in, refusal, run, xattr

W = np.arange(4, dtype=np.float32)


def checkpoint(path="m.pt"):
    value = {
        "model": {"w": pickles.tensor(W), "version": 3},
        "optimizer": {"moment": pickles.tensor(W), "rate": 0.5},
        "args": {"token": "SECRET"},
        "epoch": 7,
    }
    Path(path).write_bytes(pickles.checkpoint(value))
    return path


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("only=*.bias", ["l.1.bias"]),
        ("only=l.?.w,only=d", ["d/x", "d/y", "l.1.w", "l.2.w"]),
        ("only=./d/", ["d/x", "d/y"]),
        ("except=l.*,except=t[0]", ["d/x", "d/y"]),
        ("except=*.w,only=l.*", ["l.1.bias"]),
        ("tree,only=l/1", ["l.1.bias", "l.1.w"]),
        ("subdir=d,except=d/x", ["y"]),
    ],
)
def test_globs_select_by_name_and_path(options, expected):
    samples.with_names("m", ["l.1.w", "l.1.bias", "l.2.w", "l.10.w", "d/x", "d/y", "t[0]"])
    assert names_in("m", options) == expected


def test_a_mount_and_its_views_have_only_the_selection(mount):
    save_file({"a": W, "b": W + 1}, "m", metadata={"note": "kept"})
    mounted = mount("m", "except=a")
    assert os.listdir(mounted) == ["b"] and xattr(mounted, "note") == "kept"
    assert load_file(mounted / ".as/model.safetensors")["b"].tolist() == [1, 2, 3, 4]
    assert list(load_file(mounted / ".as/model.safetensors")) == ["b"]


def test_a_glob_that_matches_nothing_is_an_error():
    samples.with_names("m", ["w"])
    os.mkdir("mnt")
    for command in (["ls"], ["verify"], ["stats"]):
        assert "no tensor matches 'except=v'" in refusal(*command, "m", "-oexcept=v")
    for command, last in [("cat", "w"), ("extract", "out"), ("convert", "o.zt"), ("mount", "mnt")]:
        assert "no tensor matches 'only=v'" in refusal(command, "m", last, "-oonly=w,only=v")
    assert "no tensor matches" in run("diff", "m", "m", "-oonly=v", status=2).stderr
    assert sorted(os.listdir()) == ["m", "mnt"]


def test_a_glob_is_judged_across_all_files(mount):
    os.mkdir("dir")
    a = samples.with_names("dir/a.safetensors", ["w"])
    b = samples.with_names("dir/b.safetensors", ["w", "extra"])
    assert run("diff", a, b, "-oexcept=extra").stdout == ""
    run("convert", a, b, "merged.zt", "-oonly=extra")
    run("convert", "dir", "one.zt", "-oweights=a.safetensors")
    assert names_in("merged.zt") == ["extra"] and names_in("one.zt") == ["w"]
    assert "1 tensor," in run("verify", "dir", "-oonly=extra").stdout
    run("ls", "dir", "-oonly=extra")
    for command in ("ls", "stats"):
        assert "no tensor matches 'only=v'" in refusal(command, "dir", "-oonly=v")
    mirror = mount("dir", "only=extra")
    assert os.listdir(mirror / "a.safetensors") == []
    assert os.listdir(mirror / "b.safetensors") == ["extra"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("only=model", ["model/version", "epoch"]),
        ("only=*/w", ["model/version", "epoch"]),
        ("except=optimizer", ["model/version", "args/token", "epoch"]),
        ("except=args", ["model/version", "optimizer/rate", "epoch"]),
    ],
)
def test_attributes_go_with_their_directory(options, expected):
    assert list(index_of(checkpoint(), options)["attributes"]) == expected


@pytest.mark.parametrize("via", ["m.pt", "m.zt", "m.safetensors", "m.gguf"])
def test_subdir_takes_only_the_attributes_below_it(mount, via):
    if via != checkpoint():
        run("convert", "m.pt", via)
    mounted = mount(via, "subdir=model")
    assert set(os.listdir(mounted / ".meta/attrs")) - {"format"} == {"version"}
    assert xattr(mounted, "version") == "3"
    outputs = [mounted / ".as/model.gguf", mounted / ".as/model.safetensors"]
    outputs += [mounted / ".meta/index.json"]
    for name in ("out.zt", "out.safetensors", "out.gguf"):
        run("convert", via, name, "-o", "subdir=model")
        outputs.append(Path(name))
    for content in (path.read_bytes() for path in outputs):
        assert not any(word in content for word in (b"SECRET", b"token", b"epoch", b"rate"))


def test_subdir_keeps_the_global_keys_of_gguf_with_their_types():
    writer = gguf.GGUFWriter("m.gguf", "llama")
    writer.add_uint16("llama.block_count", 2)
    writer.add_token_list(["a", "b"])
    writer.add_uint8("blk.level", 1)
    writer.add_uint8("private.note", 1)
    writer.add_tensor("blk.w", W)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    run("convert", "m.gguf", "m.zt")
    run("convert", "m.zt", "out.gguf", "-o", "tree,subdir=blk")
    fields = gguf.GGUFReader("out.gguf").fields
    assert {key: field.types[-1].name for key, field in fields.items() if key[:4] != "GGUF"} == {
        "general.architecture": "STRING",
        "llama.block_count": "UINT16",
        "tokenizer.ggml.tokens": "STRING",
        "level": "UINT8",
    }


@pytest.mark.parametrize(("source", "options"), [("m.zt", "rw"), ("m.pt", "overlay=edits.zt")])
def test_hidden_attributes_survive_edits(mount, source, options):
    run("convert", checkpoint(), "m.zt")
    mounted = mount(source, options + ",subdir=optimizer")
    os.setxattr(mounted, "user.epoch", b"mine")
    os.removexattr(mounted, "user.rate")
    mounted.unmount()
    mounted = mount(source, options + ",subdir=model")
    os.setxattr(mounted, "user.version", b"4")
    mounted.unmount()
    assert index_of(source, options.removeprefix("rw"))["attributes"] == {
        "model/version": 4,
        "optimizer/epoch": "mine",
        "args/token": "SECRET",
        "epoch": 7,
    }
