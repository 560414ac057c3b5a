"""A folder as one model: which weights are chosen, and what .as/hf shows of it."""

import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import folders
import samples
from folders import INDEX, SIDE_FILES, assert_equal, layers
from harness import MIB, fails_with, index_of, names_in, refusal, run, sh

ONE = {"w": np.ones(2, "f4")}
PIPELINE = {
    "model_index.json": {
        "_class_name": "P",
        "unet": ["diffusers", "U"],
        "scheduler": ["d", "S"],
        "text_encoder": ["t", "T"],
        "safety_checker": [None, None],
    },
    "unet/config.json": {"_class_name": "U"},
    "unet/diffusion_pytorch_model.safetensors": layers(2, seed=1),
    "text_encoder/config.json": {"architectures": ["T"]},
    "text_encoder/model.safetensors": layers(2, seed=2),
    "scheduler/scheduler_config.json": {"steps": 3},
}


@pytest.mark.parametrize("options, below", [("", ""), ("", ".model/"), ("model", "")])
@pytest.mark.parametrize("shards", [1, 3])
def test_the_view_of_an_untouched_folder_is_that_folder(mount, options, below, shards):
    weights = folders.sharded(layers(6), shards) if shards > 1 else {"model.safetensors": layers(6)}
    expected = folders.read(folders.write("m", SIDE_FILES | weights))
    folders.write("m", {".gitattributes": b"x", ".git/config": b"x", "._config.json": b"x"})
    m = mount("m", options)
    assert folders.read(m / below / ".as/hf") == expected
    assert not {".as", ".meta", ".model"} & set(os.listdir(m))
    index = json.loads((m / below / ".meta/index.json").read_text())
    assert {file["name"]: file["size"] for file in index["files"]} == {
        name: len(content) for name, content in SIDE_FILES.items()
    }
    assert [tensor["name"] for tensor in index["tensors"]] == list(layers(6))
    assert run("cat", "m", ".as/hf/config.json").stdout.encode() == folders.CONFIG
    assert m.log.read_text() == ""


def weights_named(name):
    """A file of any format, whose only tensor is called like it."""
    if name.endswith(".json"):
        return {
            name: {"weight_map": {name: "part.safetensors"}},
            "part.safetensors": {name: ONE["w"]},
        }
    return {name: safetensors.numpy.save({name: ONE["w"]})}


@pytest.mark.parametrize(
    "names",
    [
        ["model.safetensors", "pytorch_model.bin", "model.onnx", "tf_model.h5"],
        ["model.safetensors", INDEX],
        [INDEX, "consolidated.safetensors", "pytorch_model.bin"],
        ["pytorch_model.bin", "model.fp16.safetensors", "optimizer.pt"],
        ["model.fp16.safetensors", "model.bf16.safetensors", "pytorch_model.fp16.bin"],
        ["model.safetensors.index.fp16.json", "last.pt"],
        ["diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.non_ema.safetensors"],
        ["last.pt", "optimizer.pt", "rng_state_0.pth"],
        ["v1.safetensors", "v1.ckpt"],
        ["own.index.json", "scheduler.pt"],
    ],
    ids=lambda names: names[0] + "+" + names[1],
)
def test_weights_are_chosen_as_transformers_would(names):
    for name in names:
        folders.write("m", weights_named(name))
    result = run("ls", "--json", "m", "-o", "model")
    assert [tensor["name"] for tensor in json.loads(result.stdout)["tensors"]] == names[:1]
    chosen, left_out = result.stderr.splitlines()
    assert chosen.endswith(f"the weights are: {names[0]}")
    assert all(name in left_out for name in names[1:])
    for spelled in names[1], f"./{names[1]}", f"m/{names[1]}", os.path.abspath(f"m/{names[1]}"):
        assert names_in("m", f"weights={spelled}") == names[1:2]


def test_other_weights_and_their_folders_are_left_out_and_named(mount):
    others = {
        "flax_model.msgpack": b"\x81\0",
        "onnx/model.onnx": b"\x08\x07",
        "onnx/config.json": b"{}",
        "checkpoint-5/deep/model.safetensors": ONE,
        "checkpoint-5/state.json": b"{}",
    }
    expected = folders.read(folders.write("m", SIDE_FILES | {"model.safetensors": ONE}))
    m = mount(folders.write("m", others), "model")
    assert folders.read(m / ".as/hf") == expected
    assert "left out: checkpoint-5/, flax_model.msgpack, onnx/" in m.errors()


@pytest.mark.parametrize(
    "files, words",
    [
        ({"README.md": b"text"}, "no tensor file"),
        (
            {"a.safetensors": ONE, "b.safetensors": ONE},
            "several models: a.safetensors, b.safetensors; name one, or choose it with -o weights=",
        ),
        (
            {"c-5/model.safetensors": ONE, "c-10/model.safetensors": ONE},
            "only c-5/, c-10/; name one",
        ),
        ({"model-00001-of-00002.safetensors": ONE}, "whose index is missing"),
        ({"model.safetensors": b"version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
        ({"model.safetensors": ONE, "modules.json": b"[{"}, "modules.json"),
    ],
)
def test_a_folder_without_one_model_says_what_it_has(mount, files, words):
    folders.write("m", files)
    assert words in refusal("ls", "m", "-o", "model")
    assert words in refusal("convert", "m", "out.zt")
    m = mount("m")
    with pytest.raises(OSError):
        os.listdir(m / ".as/hf")
    assert words in m.log.read_text() or "m: it holds no model of its own" in m.log.read_text()


def test_a_wrong_choice_is_refused():
    folders.write(".", {"m/model.safetensors": ONE, "other.safetensors": ONE})
    assert "does not lie in it" in refusal("ls", "m", "-o", "weights=../other.safetensors")
    assert "No such file" in refusal("ls", "m", "-o", "weights=missing.bin")
    assert "needs a folder" in refusal("ls", "other.safetensors", "-o", "weights=x")
    assert "not a directory" in refusal("ls", "m", "-o", "files=other.safetensors")


def test_a_pipeline_is_one_model(mount):
    expected = folders.read(folders.write("m", PIPELINE))
    folders.write(
        "m", {"v1.safetensors": ONE, "unet/diffusion_pytorch_model.fp16.safetensors": ONE}
    )
    assert names_in("m", "model") == [
        f"{part}/{name}" for part in ["text_encoder", "unet"] for name in layers(2)
    ]
    assert folders.read(mount("m") / ".as/hf") == expected
    assert "unet/w" in names_in("m", "weights=unet/diffusion_pytorch_model.fp16.safetensors")
    assert names_in("m", "weights=v1.safetensors") == ["w"]

    run("convert", "m", "m.zt", "-o", "compress")
    m = mount("m.zt")
    assert sorted(folders.read(m / ".as/hf")) == sorted(expected)
    assert_equal(folders.load(m / ".as/hf/text_encoder"), layers(2, seed=2))
    for view in m / ".as/hf/unet", m / "unet/.as/hf", mount("m", "model,subdir=unet") / ".as/hf":
        assert sorted(os.listdir(view)) == ["config.json", "diffusion_pytorch_model.safetensors"]
        assert_equal(folders.load(view, "diffusion_pytorch_model"), layers(2, seed=1))


def test_modules_json_lists_components_and_cannot_lead_out(mount):
    modules = [{"path": ""}, {"path": "1_Pooling"}, {"path": "./2_Dense/"}, {"path": "../secret"}]
    files = {
        "modules.json": b"\xef\xbb\xbf" + json.dumps(modules).encode(),
        "model.safetensors": layers(1),
        "1_Pooling/config.json": {},
        "2_Dense/config.json": {},
        "2_Dense/model.safetensors": ONE,
    }
    expected = folders.read(folders.write("m", files))
    folders.write("secret", {"model.safetensors": ONE})
    assert names_in("m", "model") == ["2_Dense/w", "layers.0.w"]
    assert folders.read(mount("m") / ".as/hf") == expected


def test_other_weights_are_cut_into_shards(mount):
    tensors = layers(10) | {"large": np.zeros(5000, "f4")}
    np.savez("m.npz", **tensors)
    folders.write("files", SIDE_FILES | {"pytorch_model.bin": safetensors.numpy.save(ONE)})
    whole = mount("m.npz", "files=files") / ".as/hf"
    assert sorted(folders.read(whole)) == sorted([*SIDE_FILES, "model.safetensors"])
    assert_equal(folders.load(whole), tensors)
    view = mount("m.npz", "files=files,shard_size=10K") / ".as/hf"
    assert_equal(folders.load(view), tensors)
    sizes = [path.stat().st_size for path in sorted(view.glob("*.safetensors"))]
    assert len(sizes) == 6 and sizes[0] > 20000 and max(sizes[1:]) <= 10240
    assert (view / "model-00006-of-00006.safetensors").exists()


def test_dtype_corrects_the_config_and_nothing_else_in_it(mount):
    config = (
        b'\xef\xbb\xbf{"a": 1.0, "limit": [0.0, Infinity], "note": "\\"dtype\\": \\"float32\\"",'
        b'\r\n "text_config": {"dtype" : "%s"}, "torch_dtype":"%s", "dtype": null}'
    )
    folders.write(
        "m", folders.sharded(layers(4), 2) | {"config.json": config % (b"float32", b"float32")}
    )
    view = mount("m", "dtype=f16") / ".as/hf"
    assert (view / "config.json").read_bytes() == config % (b"float16", b"float16")
    assert_equal(folders.load(view), {name: w.astype("f2") for name, w in layers(4).items()})


def test_what_safetensors_cannot_hold_fails_only_the_weights(mount):
    np.save(folders.write("m", SIDE_FILES) / "w.npy", np.zeros(2, "c16"))
    m = mount("m", "model")
    assert (m / ".as/hf/config.json").read_bytes() == folders.CONFIG
    with fails_with(errno.EOPNOTSUPP):
        (m / ".as/hf/model.safetensors").read_bytes()
    assert "complex128" in m.errors() and "complex128" in refusal("convert", "m", "out/")
    assert not [name for name in os.listdir() if "out" in name and not name.startswith("mount")]


def test_any_directory_answers_as(mount):
    samples.with_names("m.safetensors", ["model/a", "model/sub/b", "optimizer/a", "own/.as"])
    m = mount("m.safetensors", "overlay=edits.zt")
    view = m / "model/.as/model.safetensors"
    assert list(safetensors.numpy.load_file(view)) == ["a", "sub/b"]
    assert np.load(m / "model/.as/npy/sub/b.npy") == np.load(m / ".as/npy/model/sub/b.npy") == 1
    assert sorted(os.listdir(m / "model")) == ["a", "sub"] and (m / "own/.as").is_file()
    sh(f"ls {m}/model/sub/.as/hf; rm -r {m}/model/sub; mv {m}/model {m}/net")
    assert list(folders.load(m / "net/.as/hf")) == ["a"]


def test_a_hub_snapshot_is_inside_and_other_links_are_not(mount):
    files = SIDE_FILES | {"model.safetensors": safetensors.numpy.save(ONE)}
    snapshot = folders.write_hub_cache("hub", "o/m", "a" * 40, files)
    Path("token").write_text("secret")
    (snapshot / "vocab.txt").symlink_to(os.path.abspath("token"))
    m = mount(snapshot)
    assert folders.read(m / ".as/hf") == files and "outside_links" in m.log.read_text()
    assert (mount(snapshot, "model,outside_links") / ".as/hf/vocab.txt").read_text() == "secret"


def test_a_mount_may_lie_in_its_folder_but_not_over_it(mount, tmp_path):
    expected = folders.read(folders.write("m", SIDE_FILES | {"model.safetensors": ONE}))
    assert "would hide the side file" in refusal("-o", "model", "m", "m")
    os.mkdir("m/mnt")
    run("-o", "model", "m", "m/mnt")
    try:
        assert folders.read("m/mnt/.as/hf") == expected
        assert len(index_of("m", "model")["files"]) == len(SIDE_FILES)
    finally:
        run("unmount", "m/mnt")


def test_a_side_file_that_changes_is_not_served_mixed(mount):
    m = mount(folders.write("m", SIDE_FILES | {"model.safetensors": ONE}), "model")
    Path("m/config.json").write_bytes(folders.CONFIG.upper())
    with fails_with(errno.EIO):
        (m / ".as/hf/config.json").read_bytes()


def test_three_hundred_shards_cost_their_headers(mount):
    os.mkdir("m")
    place = {}
    for number in range(300):
        name = f"model-{number + 1:05}-of-00300.safetensors"
        entries = [(f"{number}.{i}", "F32", [1024], bytes(4096)) for i in range(8)]
        samples.write_safetensors(f"m/{name}", entries)
        place |= {entry[0]: name for entry in entries}
    folders.write("m", {INDEX: {"weight_map": place}, "config.json": folders.CONFIG})
    m = mount("m", "model,dtype=bf16,cache=16M", "release")
    shards = sorted((m / ".as/hf").glob("*.safetensors"))
    assert len(shards) == 300 and m.io_count("rchar") < 4 * MIB
    for shard in shards:
        with shard.open("rb") as file:
            assert b"data_offsets" in file.read(300000)
    assert m.status("VmHWM") < (16 + 32) * MIB + len(place) * 1024


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_many_threads_map_compressed_shards(mount, build):
    np.savez("m.npz", **layers(24, size=200_000))
    run("convert", "m.npz", "m.zt", "-o", "compress,planes")
    run("convert", "m.zt", "plain/", "--shard-size", "4M")
    expected = folders.mapped_by_many_threads("plain")
    view = mount("m.zt", "shard_size=4M,cache=4M", build) / ".as/hf"
    assert len(expected) > 60 and folders.mapped_by_many_threads(view) == expected
