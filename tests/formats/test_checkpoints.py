"""PyTorch's training checkpoints, whose tensors lie in pieces, and archives that hold a folder."""

import errno
import json
import os
import pickle
import random
import resource
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from test_array_samples import SAMPLES, summary

import checkpoints
import pickles
import servers
from checkpoints import dcp, dcp_of, tarred, write
from harness import (
    MIB,
    fails_with,
    index_of,
    names_in,
    refusal,
    run,
    tensors_of,
    under_torch,
    wait_until,
    xattr,
)
from pickles import tensor

web, private_environment = servers.web, servers.private_environment
W = np.arange(70, dtype="f4").reshape(7, 10)
LARGE = np.random.default_rng(0).random((1200, 1100), "f4")
FORMATS = {"dcp": "dcp", "ranks": "torch_ranks", "zero": "deepspeed"}


def served(source, name, *options):
    return run("cat", source, name, *options, text=False).stdout


def as_served(**arrays):
    kinds = {"float32": "f32", "int64": "i64"}
    return {k: (kinds[v.dtype.name], list(v.shape), v.tobytes()) for k, v in arrays.items()}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    directory = tmp_path_factory.mktemp("distributed")
    under_torch("torch_distributed.py", cwd=directory)
    yield directory
    shutil.rmtree(directory)


def expected_in(written, name):
    return pickle.loads((written / "expected.pickle").read_bytes())[name]


@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["dcp", "no_collectives", "safetensors", "hf", "ranks", "sharded", "m.pt2"]
)
def test_every_tensor_is_the_one_that_pytorch_distributed(mount, written, name):
    source, expected = written / name, expected_in(written, name)
    mounted = mount(source, "model" if source.is_dir() else "")
    found = tensors_of(mounted)
    assert sorted(found) == sorted(expected)
    assert [key for key in found if found[key] != expected[key]] == []
    run("verify", source)
    if name in ("dcp", "no_collectives", "safetensors"):
        attributes = {"trainer.step": 7, "trainer.betas/0": 0.5, "trainer.betas/1": 0.25}
        assert mounted.meta("index.json")["attributes"] == attributes


@pytest.mark.full
def test_weights_chooses_the_optimizers_files(mount, written):
    mounted = mount(written / "ranks", "weights=optim_world_size_4_rank_2.pt")
    assert tensors_of(mounted) == expected_in(written, "optimizer")


@pytest.mark.full
def test_an_unreduced_tensor_is_refused(written):
    assert "'grad': its placement is Partial" in refusal("ls", "-o", "model", written / "partial")


@pytest.mark.full
def test_a_model_trained_on_two_ranks_gives_the_same_logits(mount, written):
    views = [
        mount(written / name, f"files={written / 'trained_config'}") / ".as/hf"
        for name in ("trained_dcp", "trained_ranks")
    ]
    under_torch("torch_logits.py", "logits", *views)
    first, second = np.load("logits.npy")
    assert np.array_equal(first, second)
    np.testing.assert_allclose(first, np.load(written / "trained_logits.npy"), atol=1e-6)


@pytest.mark.skipif(not SAMPLES.exists(), reason=f"{SAMPLES} is missing")
@pytest.mark.parametrize("case", sorted(p.name for k in FORMATS for p in SAMPLES.glob(f"{k}*")))
def test_a_sample_is_served_or_refused(mount, case):
    entry = json.loads((SAMPLES / "expected.json").read_text())[case]
    source = SAMPLES / entry["source"]
    if "refuse" in entry:
        culprit = max(entry["refuse"].split(), key=lambda word: (word == "Partial", len(word)))
        assert culprit in refusal("convert", source, "m.safetensors")
        return
    mounted = mount(source, "model")
    assert summary(mounted) == entry["tensors"]
    assert case.startswith(
        tuple(k for k in FORMATS if FORMATS[k] == xattr(mounted, "tensor.format"))
    )


@pytest.mark.parametrize("seed", range(3))
def test_any_range_of_any_tiling_has_the_arrays_bytes(mount, seed):
    chance = random.Random(seed)

    def tile(start, array, depth):
        axis = chance.randrange(array.ndim)
        if depth == 0 or array.shape[axis] < 2:
            return [(start, np.ascontiguousarray(array))]
        at = chance.randrange(1, array.shape[axis])
        low, high = np.split(array, [at], axis)
        moved = [offset + at * (i == axis) for i, offset in enumerate(start)]
        return tile(start, low, depth - 1) + tile(moved, high, depth - 1)

    array = LARGE.reshape([(1200, 1100), (30, 40, 1100), (4, 300, 100, 11)][seed])
    pieces = tile([0] * array.ndim, array, 7)
    chance.shuffle(pieces)
    mounted = mount(write("c", dcp({"w": (array.shape, pieces)})), "io=direct")
    whole = array.tobytes()
    with open(mounted / "w", "rb", buffering=0) as file:
        for _ in range(100):
            at, length = chance.randrange(len(whole)), chance.choice([1, 7, 5000, 300_001])
            assert os.pread(file.fileno(), length, at) == whole[at : at + length]
        assert file.readall() == whole


@pytest.mark.parametrize(
    ("pieces", "words"),
    [
        ([([0, 0], W[:3]), ([4, 0], W[4:])], "gap at [3,0]"),
        ([([0, 0], W[:4]), ([3, 0], W[3:])], "overlap at [3,0]"),
        ([([0, 0], W[:4]), ([3, 0], W[3:6])], "overlap at [3,0]"),
        ([([0, 0], W[:4]), ([5, 0], W[4:])], "[5,0] reaches outside"),
    ],
)
def test_chunks_that_do_not_tile_are_refused(pieces, words):
    line = refusal("ls", write("c", dcp({"w": (W.shape, pieces)})))
    assert "tensor 'w'" in line
    assert words in line


def without(files, part):
    return {name: content for name, content in files.items() if part not in name}


def unequal_replicas():
    whole = checkpoints.Thing(checkpoints.DTENSOR + "Replicate")
    states = ({"w": checkpoints.dtensor(W.shape, W + rank, rank, 2, whole)} for rank in range(2))
    return {f"rank{rank}.pt": pickles.checkpoint(state) for rank, state in enumerate(states)}


ZERO = checkpoints.zero({"a": W}, 2)
FAULTS = {
    "__1_0.distcp: it is missing": without(dcp_of({"w": W}), "__1"),
    ".metadata is missing": without(dcp_of({"w": W}), "metadata"),
    "cut short": dcp_of({"w": W}) | {"__2_0.distcp": b"PK"},
    "leaves the checkpoint's folder": dcp_of({"w": W}, file_name="../{}.distcp"),
    "no rank_1.pt": without(checkpoints.rank_files(W), "_1"),
    "gap at [6,0]": without(checkpoints.rank_files(W), "_2"),
    "no m-00002-of-00003.pt": without(checkpoints.rank_files(W, name="m-{:05}-of-00003.pt"), "2-"),
    "they differ": unequal_replicas(),
    "ranks disagree": checkpoints.rank_files(W, more=lambda rank: {"b": tensor(W[: rank + 1])}),
    "shard-00002-*": without(checkpoints.hf_shards(W), "shard-00002"),
    "shard-00003-model-00002": without(checkpoints.hf_shards(W), "00003-model-00002"),
    "model-00001-of-00002": without(checkpoints.hf_shards(W), "model-00001"),
    "zero_pp_rank_2_mp_rank_00_optim_states.pt: it is missing": without(ZERO, "rank_2"),
    "tensor or pipeline parallelism": ZERO | {"global_step5/mp_rank_01_model_states.pt": b""},
    "'latest' names 'gone'": ZERO | {"latest": b"gone"},
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_named_and_nothing_is_written(words):
    assert words in refusal("convert", write("c", FAULTS[words]), "m.safetensors")
    assert not os.path.exists("m.safetensors")


@pytest.mark.parametrize("stage", [2, 3])
def test_zero_gives_parameters_buffers_and_aliases(mount, stage):
    mounted = mount(write("c", checkpoints.zero({"a": W, "b": W[1], "c": W[2, :1]}, stage)))
    expected = as_served(a=W, b=W[1], c=W[2, :1], tied=W, count=np.arange(3))
    for name, (_, _, content) in expected.items():
        assert (mounted / ".model" / name).read_bytes() == content
    assert sorted(os.listdir(mounted / ".model")) == sorted(expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_damaged_chunk_fails_its_checksum(mount, axis):
    files = dcp_of({"w": LARGE}, axis)
    damaged = bytearray(files["__2_0.distcp"])
    damaged[MIB] ^= 1
    source = write("c", files | {"__2_0.distcp": damaged})
    run("verify", source, status=1)
    assert "chunk at" in refusal("convert", source, "m.safetensors")
    with fails_with(errno.EIO), open(mount(source, "io=direct") / "w", "rb") as file:
        file.read()
    with fails_with(errno.EIO), open(mount(source, "verify,io=direct") / "w", "rb", 0) as file:
        file.read(1)
    assert len(served(source, "w", "-o", "noverify")) == LARGE.nbytes


def test_a_mirror_lists_the_tensors_and_follows_new_saves(mount):
    files = dcp_of({"w": W}, others={"step": 1})
    os.makedirs("run/latest")
    mounted = mount("run")
    assert os.listdir(mounted / "latest") == []
    write("run/latest", files)
    wait_until(lambda: os.listdir(mounted / "latest") == ["w"])
    assert xattr(mounted / "latest", "tensor.format") == "dcp"
    assert (mounted / "latest/__1_0.distcp").read_bytes() == files["__1_0.distcp"]
    assert (mounted / "latest/.model/w").read_bytes() == W.tobytes()
    assert list(index_of("run")) == ["latest"]
    write("run/latest", dcp_of({"v": W + 1}, axis=1, ranks=2))
    wait_until(lambda: os.path.exists(mounted / "latest/v"))
    assert (mounted / "latest/v").read_bytes() == (W + 1).tobytes()


def test_a_save_over_a_mounted_checkpoint_is_never_mixed_in(mount):
    mounted = mount(write("c", dcp_of({"w": W})), "model")
    write("c", {"__1_0.distcp": dcp_of({"w": W + 1})["__1_0.distcp"]})
    with fails_with(errno.EIO):
        (mounted / "w").read_bytes()
    assert "__1_0.distcp: it has changed" in str(mounted.errors())


def test_subdir_takes_the_model_out_of_a_training_state():
    source = write("c", dcp_of({"model.w": W, "optimizer.w": W}))
    assert names_in(source, "tree,subdir=model") == ["w"]


def test_a_private_chunk_makes_the_output_private():
    write("c", dcp_of({"w": W})).joinpath("__1_0.distcp").chmod(0o600)
    run("convert", "c", "m.safetensors")
    assert os.stat("m.safetensors").st_mode & 0o077 == 0


def test_a_thousand_ranks_need_few_descriptors():
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    source = write("c", dcp_of({"w": LARGE[:, :1000]}, axis=1, ranks=1000))
    run("convert", source, "m.safetensors", preexec_fn=limit)
    assert np.array_equal(safetensors.numpy.load_file("m.safetensors")["w"], LARGE[:, :1000])


def test_at_a_url_only_the_chunks_that_are_read_are_fetched(mount, web):
    urls = [web.put(f"c/{name}", content) for name, content in dcp_of({"w": LARGE}).items()]
    mounted = mount(urls[0], "io=direct")
    web.sent()
    with open(mounted / "w", "rb", buffering=0) as file:
        assert os.pread(file.fileno(), 100, 2 * MIB) == LARGE.tobytes()[2 * MIB :][:100]
        assert {request.path for request in web.requests} == {"/c/__1_0.distcp"}
        assert file.readall() == LARGE.tobytes()


@pytest.mark.parametrize(
    "files", [dcp_of({"w": W}), checkpoints.rank_files(W)], ids=["dcp", "ranks"]
)
def test_a_checkpoint_on_the_hub(web, monkeypatch, files):
    with servers.Hub(cdn=web) as hub:
        hub.commit({f"step/{name}": content for name, content in files.items()})
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        assert served("hf://owner/model", "step/.model/w") == W.tobytes()
        assert served("hf://owner/model/step", "w", "-o", "model") == W.tobytes()


def test_an_overlay_fits_a_moved_checkpoint_but_not_its_twin(mount):
    mounted = mount(write("c", dcp_of({"w": W})), "overlay=o.zt")
    with open(mounted / "w", "r+b") as file:
        file.write(b"abcd")
    mounted.unmount()
    shutil.copytree("c", "moved")
    assert served("moved", "w", "-o", "overlay=o.zt") == b"abcd" + W.tobytes()[4:]
    assert "another base" in refusal("ls", write("twin", dcp_of({"w": -W})), "-o", "overlay=o.zt")


def test_torch_export_has_raw_and_archived_tensors(mount):
    Path("m.pt2").write_bytes(checkpoints.pt2(W))
    assert tensors_of(mount("m.pt2")) == as_served(**{"w": W, "constants/c": W})


LONG_NAME = "tokenizer" * 15
NEMO = {"./model_weights.ckpt": pickles.checkpoint({"w": tensor(W)}), f"./{LONG_NAME}": b"a: 1"}
NESTED = {f"run/{name}": content for name, content in dcp_of({"w": W}, axis=1).items()}
NESTED[f"run/{LONG_NAME}"] = b"a: 1"
ARCHIVES = {
    "pax.nemo": tarred(NEMO),
    "gzip.nemo": tarred(NEMO, "w:gz", tarfile.GNU_FORMAT),
    "dcp.tar": tarred(NESTED),
    "link.tar": tarred(
        without(NESTED, LONG_NAME) | {"b": b"a: 1"}, links={f"run/{LONG_NAME}": "../b"}
    ),
    "dcp.zip": pickles.zipped(NESTED, zipfile.ZIP_DEFLATED),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_is_its_folders_model(mount, name):
    mounted = mount(write("models", {name: ARCHIVES[name]}))
    assert (mounted / name / "w").read_bytes() == W.tobytes()
    assert (mounted / name / ".as/hf" / LONG_NAME).read_bytes() == b"a: 1"
    assert names_in(f"models/{name}") == ["w"]


def test_an_archive_of_samples_stays_a_plain_file(mount):
    content = tarred({"0.pth": NEMO["./model_weights.ckpt"], "0.txt": b"a cat"})
    assert (mount(write("data", {"0.tar": content})) / "0.tar").read_bytes() == content


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (tarred(NEMO)[:1000], "cut short"),
        (tarred(NEMO | {"../x": b""}), "leaves the archive"),
        (b"x" + tarred(NEMO)[1:], "header at byte 0 is damaged"),
        (tarred({"inner.nemo": tarred(NEMO)}), "holds no model of its own"),
    ],
    ids=["short", "escaping", "damaged", "nested"],
)
def test_a_bad_archive_is_refused(content, words):
    Path("m.nemo").write_bytes(content)
    assert words in refusal("ls", "m.nemo")
