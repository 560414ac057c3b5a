"""The options of the test suite, and the fixtures that every subject uses."""

import os

import pytest

from harness import BUILDS, Mount, Workspace, sh


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also download models")
    parser.addoption("--long", action="store_true", help="run the proofs at full length")


def pytest_sessionstart(session):
    for program in BUILDS.values():
        if not program.exists():
            pytest.exit(f"{program} is missing; ./dev test builds it", returncode=1)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        left_out = [item for item in items if item.get_closest_marker("full")]
        items[:] = [item for item in items if item not in left_out]
        config.hook.pytest_deselected(items=left_out)
    if config.getoption("--long"):
        Mount.lifetime = 3500
        for item in items:
            item.add_marker(pytest.mark.timeout(3600))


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
