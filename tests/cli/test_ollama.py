"""ollama:// sources, in a store that is laid out as Ollama does it."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import folders
from harness import index_of, names_in, refusal, run, xattr

HOST = "registry.ollama.ai"


def gguf_with(name):
    safetensors.numpy.save_file({name: np.ones(4, "f4")}, "tmp.safetensors")
    run("convert", "--force", "tmp.safetensors", "tmp.gguf")
    return Path("tmp.gguf").read_bytes()


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    return tmp_path / "store"


def test_names_are_taken_as_ollama_takes_them(store, monkeypatch, tmp_path):
    for path in [
        f"{HOST}/library/tiny/latest",
        f"{HOST}/library/tiny/Q8",
        f"{HOST}/me/tiny/latest",
        "hf.co/org/tiny/latest",
        "a.example/library/tiny/latest",
    ]:
        folders.write_ollama(store, path, [("model", gguf_with(path))])
    for name, path in [
        ("tiny", f"{HOST}/library/tiny/latest"),
        ("Tiny:q8", f"{HOST}/library/tiny/Q8"),
        ("me/tiny", f"{HOST}/me/tiny/latest"),
        ("hf.co/org/tiny:latest", "hf.co/org/tiny/latest"),
    ]:
        assert names_in(f"ollama://{name}") == [path]
    assert "tiny:Q8, tiny:latest, me/tiny:latest" in refusal("ls", "ollama://tiny:other")
    assert "MODEL[:TAG]" in refusal("ls", "ollama://")

    monkeypatch.delenv("OLLAMA_MODELS")
    monkeypatch.setenv("HOME", str(tmp_path))
    Path(".ollama").mkdir()
    store.rename(".ollama/models")
    assert names_in("ollama://me/tiny") == [f"{HOST}/me/tiny/latest"]


def test_the_view_is_the_blob_and_other_layers_are_side_files(mount, store):
    blob = gguf_with("w")
    parts = [
        ("model", blob),
        ("template", b"{{ .Prompt }}"),
        ("license", b"A"),
        ("license", b"B"),
        ("projector", gguf_with("eye")),
    ]
    before = folders.read(folders.write_ollama(store, f"{HOST}/library/tiny/latest", parts))
    m = mount("ollama://tiny", "overlay=edits.zt")
    assert (m / ".as/model.gguf").read_bytes() == blob and xattr(m, "tensor.format") == "gguf"
    assert [file["name"] for file in m.meta("index.json")["files"]] == [
        "license",
        "license-2",
        "template",
    ]
    assert "its projector is left out" in m.errors()
    np.zeros(4, "f4").tofile(m / "w")
    m.unmount()
    assert folders.read(store) == before
    assert "overlay" in refusal("-w", "ollama://tiny", m.path)


def test_a_model_with_a_layer_for_each_tensor(mount, store):
    tensors = folders.layers(2)
    first, second = tensors
    parts = [
        ("tensor", safetensors.numpy.save({"data": tensors[first]}), first),
        ("tensor", safetensors.numpy.save({second: tensors[second]}), second),
        ("json", b"{}", "config.json"),
    ]
    folders.write_ollama(store, f"{HOST}/library/new/latest", parts)
    folders.assert_equal(folders.load(mount("ollama://new") / ".as/hf"), tensors)
    assert index_of("ollama://new")["files"] == [{"name": "config.json", "size": 2}]


@pytest.mark.parametrize(
    "change, words",
    [
        ({"digest": "sha256:../../../etc/passwd"}, "names no blob"),
        ({"digest": "sha256:" + "../" * 21 + "a"}, "names no blob"),
        ({"digest": "sha256:" + "0" * 64}, "No such file"),
        ({"size": 1}, "ollama pull"),
        ({"size": None}, "lacks its type"),
        ({"mediaType": "application/vnd.ollama.image.params"}, "no weights"),
    ],
)
def test_a_bad_manifest_is_refused(store, change, words):
    folders.write_ollama(store, f"{HOST}/library/tiny/latest", [("model", gguf_with("w"))])
    path = store / f"manifests/{HOST}/library/tiny/latest"
    path.write_text(json.dumps({"layers": [json.loads(path.read_text())["layers"][0] | change]}))
    assert words in refusal("ls", "ollama://tiny")
