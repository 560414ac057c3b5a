"""Small edits in an overlay, which are stored as patches."""

import errno
import mmap
import os
import random
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import samples
import upstream
from harness import KIB, MIB, TOP, fails_with, refusal, run, set_type, sh, type_of, xattr
from layouts import add_sparse
from overlays import OVERLAY, READ_ONLY, merged_by_the_manual, record, write_base
from patch_seeds import patch, patch_object, patched_entry
from random_edits import assert_same

BASE = "base.safetensors"
DATA = samples.noise(3 * MIB)


def poke(path, offset, data=b"1234"):
    with open(path, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), data, offset)


def poked(old, offset, data=b"1234"):
    return old[:offset].ljust(offset, b"\0") + data + old[offset + len(data) :]


def on_disk():
    return os.stat("edits.zt").st_blocks * 512


def patches_of(name):
    return record()["tensors"].get("=" + name, {}).get("patches", {})


def cat(name, base=BASE, options=OVERLAY):
    return run("cat", "-o", options, base, name, text=False).stdout


def test_every_view_and_command_serves_a_patched_tensor(mount):
    array = np.random.default_rng(0).standard_normal((512, 1024), "f4")
    safetensors.numpy.save_file({"w": array, "b": array[0]}, BASE)
    m = mount(BASE, OVERLAY)
    assert record()["version"] == 2
    poke(m / "w", 4 * (1024 * 300 + 7), np.float32(99).tobytes())
    mapped = np.load(m / ".as/npy/w.npy", "r+")
    mapped[511, 1023] = -5
    mapped.flush()
    del mapped
    array[300, 7], array[511, 1023] = 99, -5
    safetensors.numpy.save_file({"w": array, "b": array[0]}, "expected.safetensors")

    def check(mounted):
        assert (mounted / "w").read_bytes() == array.tobytes()
        assert type_of(mounted / "w") == ("f32", [512, 1024])
        assert xattr(mounted / "w", "tensor.encoding") == "patched"
        assert not {"user.tensor.source", "user.tensor.digest"} & set(os.listxattr(mounted / "w"))
        for view in [".as/model.safetensors", ".as/hf/model.safetensors"]:
            assert np.array_equal(safetensors.numpy.load_file(mounted / view)["w"], array)
        assert np.array_equal(np.load(mounted / ".as/npy/w.npy"), array)
        return (mounted / "w").stat().st_mtime_ns

    mtime = check(m)
    assert m.unmount() == ""
    assert on_disk() < 64 * KIB and record()["version"] == 3
    run("compact", "edits.zt")
    m = mount(BASE, READ_ONLY + ",verify")
    assert check(m) == mtime and m.meta("counters.json")["dead_bytes"] == 0

    assert cat("w", options=OVERLAY + ",dtype=f16") == array.astype("f2").tobytes()
    for target in ["out.zt", "out.gguf", "out.safetensors"]:
        run("convert", "-o", OVERLAY, BASE, target)
        assert run("cat", target, "w", text=False).stdout == array.tobytes()
    run("extract", "-o", OVERLAY, BASE, "out")
    assert Path("out/w").read_bytes() == array.tobytes()
    run("verify", "-o", OVERLAY, BASE)
    stats = run("stats", "--json", "-o", OVERLAY, BASE, "w").stdout
    assert '"max": 99' in stats


@pytest.mark.parametrize("whose", ["the base's", "the overlay's"])
def test_many_edits_over_many_mounts_store_little(mount, whose, long):
    rng, data = random.Random(0), samples.noise(16 * MIB)
    write_base({"w": data if whose == "the base's" else b""})
    m = mount(BASE, OVERLAY)
    if whose == "the overlay's":
        (m / "w").write_bytes(data)
    m.unmount()
    before, expected, edits = on_disk(), bytearray(data), 0
    for _ in range(20 if long else 2):
        m = mount(BASE, OVERLAY)
        for _ in range(25):
            offset, new = rng.randrange(len(data) - 3000), rng.randbytes(rng.choice([4, 3000]))
            poke(m / "w", offset, new)
            expected[offset : offset + len(new)] = new
            edits += 1
        m.unmount()
    assert on_disk() - before < edits * 12 * KIB
    assert len(patches_of("w")["data"]["blobs"]) < 32
    assert_same(merged_by_the_manual({"w": data}), {"w": expected})


def test_links_types_and_sizes(mount):
    m = mount(write_base({"w": DATA}), OVERLAY)
    poke(m / "w", 100)
    sh(f"cd {m}; ln w link; cp w copy; ln w short; ln w long; mv w typed")
    first = poked(DATA, 100)
    poke(m / "link", 102, b"abcd")
    set_type(m / "typed", dtype="f32", shape="768,1024")
    poke(m / "typed", 0)
    os.truncate(m / "short", 99 + MIB)
    os.truncate(m / "short", 2 * MIB)
    with open(m / "long", "ab") as file:
        file.write(b"more")
    expected = {
        "link": poked(first, 102, b"abcd"),
        "copy": first,
        "typed": poked(first, 0),
        "short": first[: 99 + MIB].ljust(2 * MIB, b"\0"),
        "long": first + b"more",
    }
    assert m.unmount() == ""
    assert on_disk() < 128 * KIB
    run("compact", "edits.zt")
    m = mount(BASE, OVERLAY)
    assert_same({name: path.read_bytes() for name, path in m.paths().items()}, expected)
    assert type_of(m / "typed") == ("f32", [768, 1024])


def test_one_part_of_a_tensor_takes_a_patch(mount):
    matrix = np.arange(1, 1 + 200 * 200, dtype="f4").reshape(200, 200)
    m = mount("base.zt", "create")
    add_sparse(m, matrix)
    m.unmount()
    m = mount("base.zt", OVERLAY)
    poke(m / "csr/values", 4, np.float32(-1).tobytes())
    m.unmount()
    matrix[0, 1] = -1
    assert list(patches_of("csr")) == ["values"]
    assert cat("csr", "base.zt", OVERLAY + ",dtype=f32") == matrix.tobytes()


@pytest.mark.parametrize("change", ["all at once", "most of it", "as a log", "too many ranges"])
@pytest.mark.long(when=lambda change: change == "too many ranges")
def test_a_large_change_makes_an_ordinary_object(mount, change):
    m = mount(write_base({"w": DATA}), OVERLAY, "release")
    poke(m / "w", 0)
    expected = bytearray(poked(DATA, 0))
    if change == "as a log":
        set_type(m / "w", shape="-1,1024")
    writes = {
        "all at once": [(0, DATA[::-1])],
        "most of it": [(2 * MIB, bytes(MIB)), (5, DATA[:MIB])],
        "as a log": [(len(DATA), DATA[:1024])],
        "too many ranges": [(2 * i, b"x") for i in range(2**16 + 5)],
    }[change]
    with open(m / "w", "r+b", buffering=0) as file:
        for offset, data in writes:
            os.pwrite(file.fileno(), data, offset)
            expected[offset : offset + len(data)] = data
    m.unmount()
    assert_same(upstream.contents("edits.zt"), {"w": expected})


def test_rebase_keeps_the_written_bytes_and_says_so(mount):
    m = mount(write_base({"w": DATA}), OVERLAY)
    poke(m / "w", 5)
    m.unmount()
    rebase = OVERLAY + ",rebase"
    assert "its patches are for" in refusal("ls", "-o", rebase, write_base({"w": DATA[1:]}, "a"))
    assert "base has no" in refusal("ls", "-o", rebase, write_base({"v": DATA}, "b"))
    floats = samples.write_safetensors("c", [("w", "F32", [len(DATA) // 4], DATA)])
    assert "has 'w' as f32" in refusal("ls", "-o", rebase, floats)
    m = mount(write_base({"w": DATA[::-1]}, "other"), rebase)
    m.unmount()
    assert "'w' keeps the bytes that were written to it" in m.log.read_text()
    assert cat("w", "other") == poked(DATA[::-1], 5) and record()["version"] == 3


def test_a_damaged_patch_is_never_served(mount):
    m = mount(write_base({"w": DATA, "other": b"1"}), OVERLAY)
    poke(m / "w", 0, DATA[MIB:][: MIB + 5])
    m.unmount()
    [part] = samples.manifest_of("edits.zt")["objects"]["w"]["parts"].values()
    samples.flip_byte("edits.zt", part["blob"][0] + MIB)
    m = mount(BASE, OVERLAY + ",io=direct")
    with open(m / "w", "rb", buffering=0) as file, fails_with(errno.EIO):
        file.read(1)
    with fails_with(errno.EIO):
        poke(m / "w", 0)
    assert "a patch in the overlay" in m.errors() and (m / "other").read_bytes() == b"1"
    assert "a patch in the overlay" in run("verify", "-o", OVERLAY, BASE, status=1).stderr


@pytest.mark.parametrize("where", ["kept", "replaced", "cut off"])
def test_damage_beneath_a_patch_is_noticed(mount, where):
    m = mount("base.zt", "create")
    (m / "w").write_bytes(DATA)
    m.unmount()
    m = mount("base.zt", OVERLAY)
    poke(m / "w", 0, bytes(600 * KIB))
    os.truncate(m / "w", 2 * MIB)
    m.unmount()
    assert patches_of("w")
    start = samples.manifest_of("base.zt")["objects"]["w"]["parts"]["data"]["blob"][0]
    samples.flip_byte(
        "base.zt", start + {"kept": MIB, "replaced": 5, "cut off": 5 * MIB // 2}[where]
    )
    result = run("cat", "-o", OVERLAY + ",rebase", "base.zt", "w", status=1, text=False)
    assert b"digest" in result.stderr


@pytest.mark.parametrize(
    "blob, described, cause",
    [
        pytest.param(b"short", {}, "has only 5 bytes", id="no index"),
        pytest.param(patch([], count=2**61), {}, "cannot have", id="count"),
        pytest.param(patch([(7, 2, 0)]), {}, "bad range", id="past the end"),
        pytest.param(patch([(0, 2, 1)]), {}, "bad range", id="past the data"),
        pytest.param(patch([(1, 2, 0), (2, 1, 0)]), {}, "bad range", id="overlap"),
        pytest.param(patch([], kept=9, size=9), {}, "cannot keep", id="kept"),
        pytest.param(patch([], size=9), {}, "9 bytes instead of 8", id="size"),
        pytest.param(patch([]), {"blobs": ["p", "p"]}, "is missing", id="used twice"),
        pytest.param(patch([]), {"blobs": ["data"]}, "is missing", id="itself"),
        pytest.param(patch([]), {"blobs": []}, "not described", id="none"),
    ],
)
def test_a_malformed_patch_is_refused(mount, blob, described, cause):
    mount(write_base({"w": bytes(8)}), OVERLAY).unmount()
    entry = patched_entry("w", 8, **described)
    manifest = {
        "objects": {"w": patch_object(blob)},
        "attributes": {"tensormount.overlay": record() | {"version": 3, "tensors": {"=w": entry}}},
    }
    samples.write_zt2("edits.zt", manifest, [blob])
    assert cause in refusal("cat", "-o", OVERLAY, BASE, "w")


def test_the_stored_sample_opens(mount):
    """Never write tests/stored/patches again."""
    shutil.copy(TOP / "tests/stored/patches/overlay.zt", "edits.zt")
    base = bytes(range(251)) * 300
    first = poked(poked(base, 10, b"first"), 20_000, b"x" * 5000)
    expected = {
        "w": poked(first, 12, b"second"),
        "resized": first[:70_000].ljust(72_000, b"\0") + b"tail",
        "own": poked(b"o" * 66_000, 3, b"patch"),
    }
    m = mount(write_base({"w": base}), OVERLAY + ",verify")
    assert_same({name: path.read_bytes() for name, path in m.paths().items()}, expected)
    assert type_of(m / "resized") == ("f32", [18_001])
    poke(m / "w", 14)
    assert m.unmount() == ""
    assert cat("w") == poked(expected["w"], 14)


def random_change(rng, file, data):
    """Makes one change to an open file. `data` has it even if that fails."""
    size, offset = rng.choice([1, 4, 4, 900, 5000, 70 * KIB]), rng.randrange(len(data) + 100)
    if rng.random() < 0.3:
        offset %= 10_000
    new, how = rng.randbytes(size), rng.choice(["write"] * 6 + ["append", "resize", "map"])
    if how == "resize":
        size = max(len(data) + rng.randint(-50_000, 50_000), 1)
        data[:] = data[:size].ljust(size, b"\0")
        file.truncate(size)
        return
    offset = len(data) if how == "append" else offset
    data[:] = poked(data, offset, new)
    if how == "map" and offset + size < os.fstat(file.fileno()).st_size:
        with mmap.mmap(file.fileno(), 0) as mapped:
            mapped[offset : offset + size] = new
    else:
        os.pwrite(file.fileno(), new, offset)


@pytest.mark.parametrize("options, build", [("", "asan"), (",compress", "asan"), ("", "tsan")])
def test_random_small_edits_agree_with_a_model(mount, options, build, long):
    rng = random.Random(options + build)
    base = {"a": samples.weights(MIB), "b": DATA[: 100 * KIB], "c": DATA}
    model = {name: bytearray(data) for name, data in base.items()}
    write_base(base)
    for _ in range(40 if long else 2):
        m = mount(BASE, OVERLAY + options, build)
        for _ in range(25):
            name, other = rng.sample(sorted(model), 2)
            if rng.random() < 0.1:
                os.unlink(m / other)
                os.link(m / name, m / other)
                model[other] = bytearray(model[name])
            with open(m / name, "r+b", buffering=0) as file:
                for _ in range(rng.choice([1, 1, 8])):
                    random_change(rng, file, model[name])
                    if rng.random() < 0.2:
                        os.close(os.dup(file.fileno()))
                if rng.random() < 0.3:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    assert_same({name: file.read()}, {name: model[name]})
        assert m.unmount() == ""
        if rng.random() < 0.5:
            run("compact", "edits.zt")
        assert_same(merged_by_the_manual(base), model)


def test_a_kill_leaves_each_patch_whole_or_absent(mount, long):
    rng, state = random.Random(2), DATA
    write_base({"w": DATA})
    for _ in range(100 if long else 5):
        m = mount(BASE, OVERLAY)
        killer = threading.Timer(rng.uniform(0.001, 0.08), m.process.kill)
        killer.start()
        with pytest.raises(
            OSError, check=lambda e: e.errno in (errno.ENOTCONN, errno.ECONNABORTED)
        ):
            while True:
                offset, new = rng.randrange(len(state)), rng.randbytes(rng.choice([4, 9000]))
                under_way = poked(state, offset, new)
                poke(m / "w", offset, new)
                state = under_way
        killer.join()
        m.kill()
        found = merged_by_the_manual({"w": DATA})["w"]
        is_expected = found in (state, under_way) and cat("w") == found
        assert is_expected
        state = found


def test_a_full_disk_leaves_the_earlier_patches(mount, small_disk):
    data, options = samples.noise(32 * MIB), f"overlay={small_disk}/edits.zt"
    m = mount(write_base({"w": data}), options)
    poke(m / "w", 7)
    with fails_with(errno.ENOSPC), open(m / "w", "r+b") as file:
        file.write(data[::-1][: 14 * MIB])
    poke(m / "w", 9)
    m.unmount()
    assert_same({"w": cat("w", options=options)}, {"w": poked(poked(data, 7), 9)})


def test_states_keep_their_patches(mount):
    m = mount(write_base({"w": DATA}), OVERLAY)
    poke(m / "w", 0, b"one")
    os.mkdir(m / ".history/one")
    poke(m / "w", 1, b"two")
    m.unmount()
    one, two = poked(DATA, 0, b"one"), poked(DATA, 0, b"otwo")
    run("compact", "edits.zt")

    m = mount(BASE, OVERLAY)
    os.link(m / ".history/one/w", m / "restored")
    os.rmdir(m / ".history/one")
    poke(m / "restored", MIB)
    poke(m / "w", MIB)
    m.unmount()
    assert_same(
        merged_by_the_manual({"w": DATA}), {"w": poked(two, MIB), "restored": poked(one, MIB)}
    )
    run("revert", "edits.zt")
    assert_same({"w": cat("w")}, {"w": two})
    assert on_disk() < 128 * KIB
