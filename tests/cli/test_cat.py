"""cat with globs."""

import os
from pathlib import Path

import numpy as np

import samples
import upstream
from harness import refusal, run
from layouts import add_sparse

NAMES = ["layers.10.wq", "layers.2.wk", "layers.2.wq", "layers.1.wq", "d/x", "a*", "ab", "/odd//y"]


def printed(*arguments):
    """The names of the tensors of a file from with_names() that cat prints."""
    numbers = np.frombuffer(run("cat", *arguments, text=False).stdout, "<u4")
    return [NAMES[number] for number in numbers]


def test_each_glob_gives_its_tensors_in_the_order_of_ls():
    samples.with_names("m", NAMES)
    in_order = ["layers.1.wq", "layers.2.wq", "layers.10.wq"]
    assert printed("m", "layers.*.wq") == in_order
    assert printed("m", "*.wk", "d/x", "layers.*.wq") == ["layers.2.wk", "d/x", *in_order]
    assert printed("m", "layers/*/wq", "-o", "tree") == in_order
    assert printed("m", "a*", "/odd//y", "a?") == ["a*", "/odd//y", "a*", "ab"]
    assert "no tensor matches 'layers.*.wv'" in refusal("cat", "m", "layers.*.wv")


def test_a_glob_in_a_directory():
    os.mkdir("dir")
    samples.with_names("dir/a.safetensors", NAMES[:3])
    samples.with_names("dir/b.safetensors", NAMES)
    assert printed("dir", "*.wk", "a.safetensors/*.wq") == [NAMES[i] for i in (1, 1, 2, 0)]
    os.truncate("dir/b.safetensors", 100)
    result = run("cat", "dir", "*.wk", status=1)
    assert result.stdout == "" and "not every file in it opens" in result.stderr


def test_a_glob_leaves_no_array_out_in_silence():
    records = np.zeros(1, [("a", "i4"), ("b", "f8")])
    np.savez("m.npz", w1=np.frombuffer(b"one", "u1"), w2=records)
    result = run("cat", "m.npz", "w*", status=1)
    assert result.stdout == "" and "'w2' cannot be read; --skip-unreadable" in result.stderr
    result = run("cat", "m.npz", "w*", "--skip-unreadable")
    assert result.stdout == "one" and result.stderr.count("w2") == 1


def test_a_glob_gives_every_part_and_checks_it(mount):
    m = mount("m.zt", "create")
    add_sparse(m, samples.MATRIX)
    m.unmount()
    parts = upstream.read("m.zt")["coo"]["parts"]
    assert run("cat", "m.zt", "co?", text=False).stdout == parts["coords"][1] + parts["values"][1]
    samples.flip_byte("m.zt", Path("m.zt").read_bytes().index(parts["coords"][1]))
    assert b"tensor 'coo'" in run("cat", "m.zt", "co?", text=False, status=1).stderr
