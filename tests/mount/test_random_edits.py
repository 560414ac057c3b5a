"""Seeded random operations go to a mount and to a plain directory, and the two must agree."""

import os
import random
import shutil

import pytest

import upstream
from harness import KIB, run
from overlays import write_base
from random_edits import Side, assert_same, random_operation, states_of


@pytest.mark.parametrize("build", ["asan", "tsan"])
@pytest.mark.pairwise
def test_a_mount_behaves_like_a_directory(mount, create, build, long):
    os.mkdir("model")
    model = Side("model", is_model=True)
    rng = random.Random(create + build)
    for _ in range(30 if long else 4 if build == "asan" else 1):
        mounted = mount("m.zt", create, build)
        tested = Side(mounted, is_model=False)
        # Empty directories last only as long as a mount.
        for directory in model.directories():
            (mounted / directory).mkdir(exist_ok=True)
        assert_same(tested.files(), model.files())

        for step in range(300):
            arguments = random_operation(rng)
            agree = tested.outcome(*arguments) == model.outcome(*arguments)
            assert agree, (step, arguments[:5], len(arguments[5]), mounted.errors())
        tested.close_all()
        model.close_all()
        assert_same(tested.files(), model.files())
        assert tested.directories() == model.directories()
        assert mounted.unmount() == ""
        if rng.random() < 0.5:
            run("compact", "m.zt")
        assert_same(upstream.contents("m.zt"), {n: f[0] for n, f in model.files().items()})


def replace_files(side, files):
    shutil.rmtree(side.root)
    side.root.mkdir()
    for name, (data, attributes) in files.items():
        (side.root / name).parent.mkdir(parents=True, exist_ok=True)
        (side.root / name).write_bytes(data)
        for key, value in attributes.items():
            os.setxattr(side.root / name, key, value)


def use_states(rng, mounted, model, named):
    """Names a state, lets one go, or restores a file from one."""
    name = rng.choice("xyz")
    directory = mounted / ".history" / name
    if name not in named:
        directory.mkdir()
        named[name] = model.files()
    elif not named[name] or rng.random() < 0.3:
        directory.rmdir()
        del named[name]
    else:
        path, (data, attributes) = rng.choice(sorted(named[name].items()))
        target = rng.choice("abc")
        if not (model.root / target).is_dir():
            os.link(directory / path, mounted / "restored")
            (model.root / "restored").write_bytes(data)
            for key, value in attributes.items():
                os.setxattr(model.root / "restored", key, value)
            for root in (mounted, model.root):
                os.rename(root / "restored", root / target)


@pytest.mark.parametrize("kind", ["zt=2", "zt=2,compress", "zt=1.2", "overlay"])
@pytest.mark.parametrize("build", ["asan", "tsan"])
@pytest.mark.long(when=lambda kind, build: (build == "tsan") != (kind == "zt=2,compress"))
def test_states_behave_like_copies_of_a_directory(mount, kind, build, long):
    os.mkdir("model")
    model, named = Side("model", is_model=True), {}
    source, options = "m.zt", f"create,{kind}"
    if kind == "overlay":
        source, options = "base.safetensors", "overlay=m.zt"
        write_base({"a": b"base" * 3000, "d/b": b"other"})
        replace_files(model, {"a": (b"base" * 3000, {}), "d/b": (b"other", {})})
    rng = random.Random(kind + build)
    for _ in range(40 if long else 5):
        mounted = mount(source, options, build)
        tested = Side(mounted, is_model=False)
        for directory in model.directories():
            (mounted / directory).mkdir(exist_ok=True)
        at_mount, earlier = model.files(), set(os.listdir(mounted / ".history"))
        assert_same(tested.files(), at_mount)

        for _ in range(5):
            for _ in range(15):
                *arguments, offset, data = random_operation(rng)
                arguments += [offset % (300 * KIB), data[: 300 * KIB]]
                agree = tested.outcome(*arguments) == model.outcome(*arguments)
                assert agree, (arguments[:5], mounted.errors())
            # A bare truncation is committed by the release, which a close does not wait for.
            for fd in tested.open.values():
                os.fsync(fd)
            tested.close_all()
            model.close_all()
            use_states(rng, mounted, model, named)
        states = states_of(mounted)
        [automatic] = set(states) - earlier - set(named)
        for name, files in (named | {automatic: at_mount}).items():
            assert_same(states[name], files)
        assert {name for name in states if not name.isdigit()} == set(named)

        mounted.kill() if rng.random() < 0.3 else mounted.unmount()
        if kind == "zt=1.2":
            run("repair", "m.zt")
        if rng.random() < 0.4:
            name = rng.choice([automatic, *named])
            run("revert", "m.zt", name)
            replace_files(model, states[name])
        if rng.random() < 0.4:
            run("compact", "m.zt")
        found = upstream.read("m.zt")
        assert kind == "overlay" or sorted(found) == sorted(model.files())
