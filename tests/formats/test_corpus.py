"""Files that other people's tools wrote, against what those tools read from them."""

import errno
import json
import os
import shutil

import pytest

import upstream
from corpus import FORMATS, corpus_entries, is_readable
from harness import fails_with, refusal, run, sh, sha256, xattr


def part_files(path, tensor):
    is_file = list(tensor["parts"]) == ["data"]
    assert path.is_file() == is_file
    if not is_file:
        assert sorted(os.listdir(path)) == sorted(tensor["parts"])
    return [(path if is_file else path / name, part) for name, part in tensor["parts"].items()]


def check_tensor(path, tensor):
    layout = tensor["layout"]
    if layout.startswith(("zt.", "gguf.")):
        layout = layout.removeprefix("zt.").removesuffix("/1")
    assert xattr(path, "tensor.layout") == layout
    assert json.loads(xattr(path, "tensor.shape")) == tensor["shape"]
    if "dtype" in tensor:
        assert xattr(path, "tensor.dtype") == tensor["dtype"]
    for file, part in part_files(path, tensor):
        assert file.stat().st_size == part["size"]
        if "sha256" in part:
            assert sha256(file) == part["sha256"]
        else:
            with fails_with(errno.EIO):
                file.read_bytes()


def read_everything(mounted):
    for directory, _, files in os.walk(mounted):
        for file in files:
            sha256(os.path.join(directory, file))


@pytest.mark.parametrize("options", ["", "tree,verify"])
@pytest.mark.parametrize(
    ("path", "entry"), corpus_entries(*FORMATS, where=lambda e: "tensors" in e)
)
def test_every_tensor_is_as_expected(mount, path, entry, options):
    if "a verify fails" in entry.get("note", ""):
        options = options.removesuffix(",verify")
    mounted = mount(path, options)
    paths = mounted.paths()
    assert sorted(paths) == sorted(entry["tensors"])
    index = mounted.meta("index.json")
    skipped = {skipped["name"] for skipped in index["skipped"]}
    # Plain values in a pickle are attributes.
    assert skipped == set(entry.get("skipped", [])) - set(index["attributes"])
    for name, tensor in entry["tensors"].items():
        assert xattr(paths[name], "tensor.name") == name
        check_tensor(paths[name], tensor)
    listed = sum(len(files) for _, _, files in os.walk(mounted))
    assert listed == sum(len(tensor["parts"]) for tensor in entry["tensors"].values())


@pytest.mark.parametrize(("path", "entry"), corpus_entries(*FORMATS, where=lambda e: "reject" in e))
def test_a_bad_file_fails_at_the_expected_stage(mount, tmp_path, path, entry):
    if entry["reject"] == "open":
        assert str(path) in refusal(path, tmp_path)
        return
    if entry["reject"] == "verify":
        read_everything(mount(path, "noverify"))
    # Digests count by default; the rules for content only under -o verify.
    breaks_a_rule = entry["reject"] == "verify" and "digest" not in entry["why"]
    mounted = mount(path, "verify" if breaks_a_rule else "")
    with fails_with(errno.EIO):
        read_everything(mounted)
    assert path.name in mounted.errors()


@pytest.mark.parametrize("command", ["cp -a {}/. {}", "rsync -aX {}/ {}"], ids=["cp", "rsync"])
@pytest.mark.parametrize(("path", "entry"), corpus_entries(*FORMATS, where=is_readable))
@pytest.mark.long(when=lambda path, **_: "/zt2/" not in str(path))
def test_copying_between_mounts_reproduces_every_tensor(mount, path, entry, command):
    source = mount(path)
    target = mount("copy.zt", "create,compress" if "cp" in command else "create")
    sh(command.format(source, target))
    assert target.unmount() == ""

    # A copy is named by its path, which is the name unless that had to be escaped.
    renamed = {name: str(place.relative_to(source.path)) for name, place in source.paths().items()}
    copy = mount("copy.zt")
    assert sorted(copy.paths()) == sorted(renamed.values())
    for name, tensor in entry["tensors"].items():
        check_tensor(copy / renamed[name], tensor)

    before, after = (
        {t["path"]: t for t in m.meta("index.json")["tensors"]} for m in (source, copy)
    )
    for place, tensor in before.items():
        if tensor["layout"] not in ("dense", "ragged"):
            assert after[place]["attributes"] == tensor["attributes"]

    read = upstream.read("copy.zt", verify="a verify fails" not in entry.get("note", ""))
    for name, tensor in entry["tensors"].items():
        assert read[renamed[name]]["shape"] == tensor["shape"]
        for file, part in part_files(source / renamed[name], tensor):
            name_of_part = file.name if file.parent == source / renamed[name] else "data"
            dtype, data = read[renamed[name]]["parts"][name_of_part]
            assert (dtype, len(data)) == (xattr(file, "tensor.dtype"), part["size"])
            assert data == file.read_bytes()


@pytest.mark.parametrize(("path", "entry"), corpus_entries("zt2", "zt1", where=is_readable))
def test_editing_and_compacting_keep_every_tensor(mount, tmp_path, path, entry):
    for neighbour in path.parent.glob(path.stem + "*"):
        shutil.copyfile(neighbour, tmp_path / neighbour.name)
    mounted = mount(path.name, "rw")
    if "mounted read-only" in mounted.errors():
        assert path.name.startswith(("v0.1", "v1.0", "v1.1"))
        return
    (mounted / "added").write_bytes(b"new")
    mounted.unmount()
    assert (tmp_path / path.name).read_bytes().startswith(path.read_bytes())

    for compacted in (False, True):
        if compacted:
            run("compact", path.name)
        again = mount(path.name)
        paths = again.paths()
        assert paths.pop("added").read_bytes() == b"new"
        assert sorted(paths) == sorted(entry["tensors"])
        for name, tensor in entry["tensors"].items():
            check_tensor(paths[name], tensor)
        again.unmount()
