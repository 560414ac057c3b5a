"""The command commit: what it stores, what it shares, and what a failure leaves."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xxhash
from safetensors.numpy import save_file

import deltas
import pickles
import samples
import upstream
from harness import MIB, PROGRAM, index_of, refusal, run, sh, tensors_of


def bytes_of(arrays):
    return {name: array.tobytes() for name, array in arrays.items()}


def commit(arrays, *arguments, file="run.zt"):
    """Returns by how much the file has grown."""
    save_file(arrays, "next.safetensors")
    before = os.path.getsize(file) if os.path.exists(file) else 0
    run("commit", file, "next.safetensors", *arguments)
    return os.path.getsize(file) - before


def state(name, file="run.zt"):
    run("convert", "--force", "-o", f"state={name}", file, "state.zt")
    return upstream.contents("state.zt")


def named_states(file="run.zt"):
    states = json.loads(run("log", "--json", file).stdout)["states"]
    return [each["name"] for each in states if not each["name"].isdigit()]


@pytest.mark.parametrize("compress", ["", ",compress"], ids=["raw", "compress"])
def test_each_commit_is_a_state_and_equal_tensors_are_stored_once(version, compress):
    first, second = deltas.training(2)
    options, size = ["-o", f"zt={version}{compress}"], first["frozen"].nbytes
    first["tied"] = first["frozen"]
    assert commit(first, "--name", "a", *options) < 2.1 * size
    assert commit(second, "--name", "b", *options) < 1.1 * size
    assert upstream.contents("run.zt") == bytes_of(second) == state("b")
    assert state("a") == bytes_of(first)
    assert named_states() == ["a", "b"]


def test_bytes_are_found_in_any_state_under_any_name_type_and_encoding():
    old = deltas.weights(100_000)
    assert commit({"w": old, "tied": old}, "-o", "compress,planes") < 0.8 * old.nbytes
    commit({"other": deltas.weights(10)})
    assert commit({"back": old.view(np.uint8).reshape(4, -1)}, "--name", "back") < 16384
    assert state("back") == {"back": old.tobytes()}
    assert [(t["dtype"], t["shape"]) for t in index_of("run.zt")["tensors"]] == [
        ("u8", [4, 50_000])
    ]


@pytest.mark.parametrize("digest_of", [b"new!", b"else", None], ids=["same", "wrong", "none"])
def test_a_digest_alone_never_makes_tensors_equal(digest_of):
    """The stored bytes are old! under the new bytes' digest, and else the new bytes."""
    part = {"dtype": "u8", "blob": [4096, 4]}
    part |= {"digest": f"xxh3:{xxhash.xxh3_64_hexdigest(digest_of)}"} if digest_of else {}
    objects = {"w": {"shape": [4], "layout": "dense", "parts": {"data": part}}}
    samples.write_zt2(
        "run.zt", {"objects": objects}, [b"old!" if digest_of == b"new!" else b"new!"]
    )
    commit({"w": np.frombuffer(b"new!", np.uint8)})
    assert upstream.contents("run.zt") == {"w": b"new!"}
    blob = samples.manifest_of("run.zt")["objects"]["w"]["parts"]["data"]["blob"]
    assert (blob[0] == 4096) == (digest_of is None)


def test_two_lengths_of_one_log_are_not_shared_together():
    rows = np.arange(4000, dtype=np.float32)
    for half in np.split(rows, 2):
        Path("rows").write_bytes(half.tobytes())
        run("put", "--append", "--dtype", "f32", "--shape", "[-1]", "run.zt", "log", "rows")
    commit({"half": rows[:2000], "whole": rows})
    assert upstream.contents("run.zt") == bytes_of({"half": rows[:2000], "whole": rows})


def test_side_files_and_attributes_are_replaced_with_the_tensors(mount):
    Path("model").mkdir()
    arrays = {"w": deltas.weights(10), "empty": np.zeros((0, 3), np.float32)}
    save_file(arrays, "model/model.safetensors", {"step": "1", "seed": "7"})
    Path("model/config.json").write_text('{"n": 1}')
    Path("model/vocab.txt").write_text("a\n")
    assert "vocab.txt" in run("commit", "run.zt", "model", "--name", "one").stderr
    save_file(arrays, "model/model.safetensors", {"step": "2"})
    Path("model/config.json").write_text('{"n": 2}')
    Path("model/vocab.txt").unlink()
    run("commit", "run.zt", "model")
    now, one = mount("run.zt"), mount("run.zt", "state=one")
    assert (now / ".as/hf/config.json").read_text() == '{"n": 2}'
    assert not (now / ".as/hf/vocab.txt").exists() and os.listdir(now / ".meta/attrs") == ["step"]
    assert (one / ".as/hf/vocab.txt").read_text() == "a\n"
    assert (one / ".meta/attrs/step").read_text().strip() == "1"
    assert tensors_of(now) == tensors_of(one) == tensors_of(mount("model/model.safetensors"))
    assert (now / "w").stat().st_mtime_ns == (one / "w").stat().st_mtime_ns
    run("commit", "--no-files", "run.zt", "model")
    assert upstream.contents("run.zt") == bytes_of(arrays)


def test_options_for_reading_apply_to_the_source_which_may_be_the_file_itself():
    first, second = deltas.training(2, count=5000)
    commit(first, "--name", "a")
    commit(second, "-o", "only=trained,dtype=f32")
    assert upstream.contents("run.zt") == {"trained": second["trained"].astype("f4").tobytes()}
    run("commit", "run.zt", "run.zt", "-o", "state=a", "--name", "again")
    assert upstream.contents("run.zt") == bytes_of(first) == state("again")


def test_the_same_model_again_changes_nothing():
    commit({"w": deltas.weights(5000)})
    before = Path("run.zt").read_bytes()
    commit({"w": deltas.weights(5000)})
    assert Path("run.zt").read_bytes() == before


def test_a_new_file_is_as_private_as_its_source():
    save_file({"w": deltas.weights(4)}, "secret.safetensors")
    os.chmod("secret.safetensors", 0o600)
    run("commit", "run.zt", "secret.safetensors")
    assert os.stat("run.zt").st_mode & 0o077 == 0


def test_what_is_refused_changes_nothing(mount):
    commit({"w": deltas.weights(5000)}, "--name", "taken")
    run("convert", "-o", "zt=1.2", "next.safetensors", "old.zt")
    save_file({"a": deltas.weights(9000, 1), "z": deltas.weights(9000, 2)}, "two.safetensors")
    run("convert", "two.safetensors", "damaged.zt")
    part = samples.manifest_of("damaged.zt")["objects"]["z"]["parts"]["data"]
    samples.flip_byte("damaged.zt", part["blob"][0])
    unreadable = pickles.tensor(pickles.Storage(np.zeros(2, "f4"), "Unknown"), [2], [1])
    Path("lossy.pt").write_bytes(
        pickles.checkpoint({"a": pickles.tensor(np.ones(2)), "b": unreadable})
    )
    overlay = mount("two.safetensors", "overlay=overlay.zt")
    (overlay / "a").unlink()
    overlay.unmount()
    before = {path: path.read_bytes() for path in Path().glob("*.zt")}

    assert "already" in refusal("commit", "run.zt", "two.safetensors", "--name", "taken")
    run("commit", "run.zt", "two.safetensors", "--name", "12", status=2)
    assert "missing" in refusal("commit", "new.zt", "missing")
    for file in "run.zt", "new.zt":
        assert "tensor 'z'" in refusal("commit", file, "damaged.zt")
    assert "--skip-unreadable" in run("commit", "run.zt", "lossy.pt", status=1).stderr
    assert "zTensor 2" in refusal("commit", "-o", "delta", "old.zt", "two.safetensors")
    assert "overlay" in refusal("commit", "overlay.zt", "two.safetensors")
    assert "only zTensor" in refusal("commit", "two.safetensors", "run.zt")
    assert {path: path.read_bytes() for path in Path().glob("*.zt")} == before
    assert "lacks" in run("commit", "--skip-unreadable", "run.zt", "lossy.pt").stderr


def test_a_full_disk_changes_nothing(small_disk):
    file = small_disk / "run.zt"
    commit({"w": deltas.weights(5000)}, file=file)
    before = file.read_bytes()
    save_file({"w": np.frombuffer(samples.noise(13 * MIB), np.uint8)}, "large.safetensors")
    assert "No space" in refusal("commit", file, "large.safetensors")
    assert file.read_bytes() == before


# Sends the process a signal at its Nth write, or with signal 0 makes that write fail.
INTERRUPTER = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int fails(void)
{
    static int calls;
    if (__atomic_add_fetch(&calls, 1, __ATOMIC_SEQ_CST) != atoi(getenv("NTH")))
        return 0;
    write(2, "reached\n", 8);
    kill(getpid(), atoi(getenv("SIGNAL")));
    errno = EIO;
    return !atoi(getenv("SIGNAL"));
}

ssize_t pwrite64(int fd, const void *bytes, size_t len, off_t at)
{
    return fails() ? -1 : syscall(SYS_pwrite64, fd, bytes, len, at);
}

ssize_t pwritev64v2(int fd, const struct iovec *list, int count, off_t at, int flags)
{
    return fails() ? -1 : syscall(SYS_pwritev2, fd, list, count, at, 0, 0);
}
"""


@pytest.mark.long(when=lambda number: number != signal.SIGKILL)
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, 0], ids=["kill", "int", "eio"])
def test_a_commit_that_is_stopped_at_any_write_is_whole_or_absent(number):
    Path("interrupt.c").write_text(INTERRUPTER)
    sh("cc -w -shared -fPIC -o interrupt.so interrupt.c")
    first, second = deltas.training(2, count=70_000)
    second["new"] = deltas.weights(100)
    commit(first, "--name", "a", file="start.zt")
    save_file(second, "next.safetensors")
    start, outcomes = Path("start.zt").read_bytes(), []
    command = ["commit", "-o", "delta", "run.zt", "next.safetensors", "--name", "b"]
    environment = os.environ | {
        "LD_PRELOAD": os.path.abspath("interrupt.so"),
        "SIGNAL": f"{number:d}",
    }
    environment["ASAN_OPTIONS"] = "verify_asan_link_order=0"
    while True:
        shutil.copy("start.zt", "run.zt")
        environment["NTH"] = str(len(outcomes) + 1)
        result = subprocess.run(
            [PROGRAM, *command], env=environment, capture_output=True, timeout=60
        )
        assert b"Sanitizer" not in result.stderr, result.stderr
        if b"reached" not in result.stderr:
            break
        outcomes.append(named_states() == ["a", "b"])
        assert outcomes[-1] or result.returncode != 0
        assert Path("run.zt").read_bytes().startswith(start)
        if not outcomes[-1]:
            assert upstream.contents("run.zt") == bytes_of(first)
            run(*command)
        assert run("cat", "run.zt", *second, text=False).stdout == b"".join(
            bytes_of(second).values()
        )
    assert not outcomes[0] and outcomes[-1] and state("a") == bytes_of(first)
