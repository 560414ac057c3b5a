"""Seeded random operations go to a mount and to a plain directory, and the two must agree."""

import os
import random

import pytest

import upstream
from harness import run
from random_edits import Side, assert_same, random_operation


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
