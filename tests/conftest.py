"""The options of the test suite, and the fixtures that every subject uses."""

import itertools
import os
import shutil
import subprocess

import pytest

from harness import BUILDS, Mount, Workspace, sh


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also download models")
    parser.addoption("--long", action="store_true", help="run every variant, at full length")


def pytest_sessionstart(session):
    for program in BUILDS.values():
        if not program.exists():
            pytest.exit(f"{program} is missing; ./dev test builds it", returncode=1)


def pairs_of(item):
    return set(itertools.combinations(sorted(map(repr, item.callspec.params.items())), 2))


def beyond_pairwise(cases):
    """The cases of one test that can be left out, so that every two values still meet."""
    cases, unmet = list(cases), set()
    for case in cases:
        unmet |= pairs_of(case)
    while unmet:
        best = max(cases, key=lambda case: len(pairs_of(case) & unmet))
        cases.remove(best)
        unmet -= pairs_of(best)
    return cases


def is_rarest_container(item):
    """Of the four that the fixture `create` makes; the other three have both of its traits."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return (params.get("version"), params.get("create")) == ("1.2", ",compress")


def only_for_long(items):
    yield from filter(is_rarest_container, items)
    for _, cases in itertools.groupby(items, lambda item: item.function):
        cases = list(cases)
        if cases[0].get_closest_marker("pairwise"):
            yield from beyond_pairwise(cases)
        elif marker := cases[0].get_closest_marker("long"):
            yield from (case for case in cases if marker.kwargs["when"](**case.callspec.params))


def pytest_collection_modifyitems(config, items):
    left_out = set()
    if not config.getoption("--full"):
        left_out.update(item for item in items if item.get_closest_marker("full"))
    if config.getoption("--long"):
        Mount.lifetime = 3500
        for item in items:
            item.add_marker(pytest.mark.timeout(3600))
    else:
        left_out.update(only_for_long(items))
    config.hook.pytest_deselected(items=[item for item in items if item in left_out])
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture
def long(request):
    return request.config.getoption("--long")


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    """Every test runs in an empty directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mount(tmp_path):
    """Mounts SOURCE with options, and checks at the end that each daemon ends cleanly."""
    with Workspace(tmp_path) as workspace:
        yield workspace.mount


@pytest.fixture(params=["2", "1.2"])
def version(request):
    return request.param


@pytest.fixture(params=["", ",compress"], ids=["raw", "compress"])
def create(request, version):
    """The options for a new container, in each version, with and without compression."""
    return f"create,zt={version}{request.param}"


@pytest.fixture
def small_disk(mount, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can mount a tmpfs")
    disk = tmp_path / "disk"
    disk.mkdir()
    sh(f"mount -t tmpfs -o size=12M tmpfs {disk}")
    yield disk
    sh(f"umount -l {disk}")


@pytest.fixture(params=["xfs", "btrfs"])
def disk(request, mount, tmp_path):
    """A filesystem with reflinks, in a loop file."""
    kind = request.param
    if not shutil.which(f"mkfs.{kind}"):
        pytest.skip(f"mkfs.{kind} is not installed")
    sh(f"truncate -s 320M image; mkfs.{kind} -q image; mkdir disk")
    if subprocess.run(["mount", "-o", "loop", "image", "disk"], capture_output=True).returncode:
        pytest.skip(f"{kind} cannot be mounted through a loop device")
    yield tmp_path / "disk"
    sh(f"umount -l {tmp_path}/disk; rm {tmp_path}/image")
