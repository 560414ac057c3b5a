"""A folder's model on the hub, and the files that huggingface_hub has downloaded already."""

import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import folders
import servers
from folders import SIDE_FILES, assert_equal, layers
from harness import refusal, run

URL = "hf://owner/model"
TENSORS = layers(4, size=100_000)
MODEL = SIDE_FILES | {
    "model.safetensors": safetensors.numpy.save(TENSORS),
    "vocab.bin": bytes(range(7, 200)),
}
OTHERS = {
    "pytorch_model.bin": b"x",
    "training_args.bin": b"x",
    "onnx/model.onnx": b"x",
    "onnx/config.json": b"{}",
    ".gitattributes": b"x",
}


@pytest.fixture
def hub(web, monkeypatch):
    with servers.Hub(cdn=web) as server:
        server.commit(MODEL | OTHERS)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


def fetched(hub):
    """The names of the files that were asked for."""
    return {request.path.split("/", 2)[2] for request in hub.cdn.requests}


def test_listing_the_view_fetches_only_headers(mount, hub):
    m = mount(URL)
    assert sorted(os.listdir(m / ".as/hf")) == sorted({name.split("/")[0] for name in MODEL})
    assert fetched(hub) == {"model.safetensors", "config.json", "vocab.bin"}
    assert m.meta("counters.json")["bytes_fetched"] < 70_000
    assert folders.read(m / ".as/hf") == MODEL
    assert "left out: onnx/, pytorch_model.bin, training_args.bin" in m.log.read_text()


def test_a_repository_goes_into_one_file_and_comes_back(hub):
    run("convert", URL, "m.zt", "-o", "compress,planes")
    run("convert", "m.zt", "back/")
    assert folders.read("back") | {"model.safetensors": MODEL["model.safetensors"]} == MODEL
    assert_equal(folders.load("back"), TENSORS)


def test_side_files_come_from_a_url_for_local_weights(mount, hub):
    np.savez("m.npz", **layers(1))
    view = mount("m.npz", f"files={URL}") / ".as/hf"
    assert (view / "tokenizer.model").read_bytes() == MODEL["tokenizer.model"]
    assert_equal(folders.load(view), layers(1))
    assert "model.safetensors" not in fetched(hub)


def test_an_overlay_edits_a_remote_config(mount, hub):
    m = mount(URL, "overlay=edits.zt")
    with (m / ".as/hf/config.json").open("ab") as file:
        file.write(b" ")
    assert folders.read(m / ".as/hf") == MODEL | {"config.json": folders.CONFIG + b" "}


@pytest.mark.parametrize(
    "variable, below",
    [("HF_HUB_CACHE", ""), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_files_in_the_local_cache_are_not_fetched(mount, hub, monkeypatch, variable, below):
    monkeypatch.setenv(variable, os.path.abspath("here"))
    downloaded = {name: MODEL[name] for name in ["model.safetensors", "config.json"]}
    folders.write_hub_cache(Path("here", below), "owner/model", hub.revisions["main"], downloaded)
    before = folders.read(Path("here", below))
    assert folders.read(mount(URL) / ".as/hf") == MODEL
    assert fetched(hub) and not fetched(hub) & set(downloaded)
    assert folders.read(Path("here", below)) == before

    # A snapshot of another commit is not this one's.
    newer = MODEL | {"config.json": folders.CONFIG.upper()}
    hub.commit(newer)
    assert folders.read(mount(URL) / ".as/hf") == newer


def test_offline_the_local_cache_is_the_repository(mount, hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", os.path.abspath("here"))
    assert "HF_HUB_OFFLINE" in refusal("ls", URL)
    folders.write_hub_cache("here", "owner/model", "b" * 40, MODEL)
    assert folders.read(mount(URL) / ".as/hf") == MODEL
    assert "HF_HUB_OFFLINE" in refusal("ls", f"{URL}/missing.safetensors")
    assert hub.requests == hub.cdn.requests == []


def test_many_threads_map_the_shards_of_a_slow_server(mount, hub):
    hub.commit(folders.read(folders.write("plain", folders.sharded(layers(12, size=300_000), 4))))
    hub.cdn.answer = servers.delayed(hub.cdn.answer, 0.05)
    expected = folders.mapped_by_many_threads("plain")
    assert len(expected) > 40 and folders.mapped_by_many_threads(mount(URL) / ".as/hf") == expected
