"""The disk cache of remote sources."""

import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import samples
from harness import KIB, MIB, PROGRAM, refusal, run, sh, wait_until
from servers import cached_files, cat, publish

TENSORS = {f"t{i}": samples.noise(6 * MIB, i) for i in range(5)}
ALL = b"".join(TENSORS.values())


@pytest.fixture
def url(web):
    return publish(web, TENSORS)


def usage(directory="cache"):
    return sum(path.stat().st_blocks * 512 for path in cached_files(directory))


def test_it_is_private(url):
    run("cat", url, "t0", text=False, umask=0)
    assert usage() >= 6 * MIB
    assert not any(
        path.stat().st_mode & 0o077 for path in [Path("cache"), *Path("cache").rglob("*")]
    )
    directory = cached_files()[0].parent
    directory.chmod(0o777)
    run("ls", url)
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700


@pytest.mark.parametrize("kind", ["link", "foreign"])
def test_a_directory_that_another_could_fill_is_not_used(url, kind):
    directory = Path(f"cache/tensormount/blocks-{os.geteuid()}")
    directory.parent.mkdir(parents=True)
    if kind == "link":
        os.mkdir("elsewhere")
        directory.symlink_to("../../elsewhere")
    elif os.geteuid() == 0:
        directory.mkdir()
        os.chown(directory, 12345, 12345)
    else:
        pytest.skip("only root can give a directory away")
    assert "cache_dir: " in refusal("ls", url, "-o", "cache_dir=cache/tensormount")
    result = run("cat", url, "t1", text=False)
    assert result.stdout == TENSORS["t1"] and b"can be cached" in result.stderr
    assert os.listdir(directory) == []


def test_the_least_recently_used_goes_first_and_only_our_files(web, url):
    options = "-o", "cache_dir=mine,cache_dir_size=17M"
    assert cat(url, "t0", "t2", *options) == TENSORS["t0"] + TENSORS["t2"]
    foreign = cached_files("mine")[0].with_name("notes.txt")
    foreign.write_text("not ours")
    for path in [foreign, *cached_files("mine")]:
        os.utime(path, (10**9, 10**9))
    assert cat(url, "t0", "t4", *options) == TENSORS["t0"] + TENSORS["t4"]
    assert 12 * MIB < usage("mine") <= 17 * MIB
    assert foreign.exists() and not os.path.exists("cache")
    web.sent()
    assert cat(url, "t0", *options) == TENSORS["t0"]
    assert web.sent() <= 64 * KIB
    assert cat(url, "t2", *options) == TENSORS["t2"]
    assert web.sent() > MIB


@pytest.mark.parametrize("damage", ["flip", "hole", "cut", "swap", "noise"])
def test_what_a_crash_leaves_is_fetched_again(web, url, damage):
    assert cat(url, *TENSORS) == ALL
    first, second = [path for path in cached_files() if path.stat().st_size > 4 * MIB][:2]
    content = bytearray(first.read_bytes())
    match damage:
        case "flip":
            content[MIB] ^= 1
        case "hole":
            content[MIB : MIB + 4 * KIB] = bytes(4 * KIB)
        case "cut":
            del content[4 * MIB - 100 * KIB :]
        case "swap":
            content = second.read_bytes()
        case "noise":
            for path in first.parent.iterdir():
                path.write_bytes(samples.noise(min(path.stat().st_size, 1000)))
    first.write_bytes(content)
    web.sent()
    assert cat(url, *TENSORS) == ALL
    assert 0 < web.sent() <= {"swap": 4 * MIB, "noise": len(ALL) + MIB}.get(damage, 128 * KIB)
    assert cat(url, *TENSORS) == ALL
    assert web.sent() == 0


def test_processes_that_are_killed_while_they_fill_it(web, url):
    for requests in 3, 8, 13:
        web.sent()
        with subprocess.Popen([PROGRAM, "cat", url, *TENSORS], stdout=subprocess.DEVNULL) as reader:
            wait_until(lambda n=requests: len(web.requests) >= n or reader.poll() is not None)
            reader.kill()
    assert cat(url, *TENSORS) == ALL


@pytest.mark.parametrize("limit", [12 * MIB, 100 * MIB])
def test_four_daemons_share_it(mount, web, url, limit):
    builds = "asan", "tsan", "release", "release"
    mounts = [mount(url, f"cache_dir_size={limit}", build) for build in builds]

    def read_all(mounted):
        return {name: (mounted / name).read_bytes() for name in TENSORS} == TENSORS

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(read_all, mounts))
    for mounted in mounts:
        assert mounted.errors() == ""
        mounted.unmount()
    assert usage() <= limit
    web.sent()
    assert cat(url, *TENSORS) == ALL
    assert (web.sent() == 0) == (limit > len(ALL))


def test_a_full_disk_costs_a_warning_and_no_more_fetching(mount, web, url, small_disk):
    sh(f"head -c 11M /dev/zero >{small_disk}/filler")
    mounted = mount(url, f"cache_dir={small_disk}")
    assert {name: (mounted / name).read_bytes() for name in TENSORS} == TENSORS
    assert web.sent() <= 1.05 * len(ALL)
    mounted.unmount()
    assert mounted.log.read_text().count("No space left") == 1

    web.answer = lambda request: web.file(request, heeds_range=False)
    web.put("other", web.files["m.safetensors"][0])
    stderr = run("ls", f"{web.url}/other", "-o", f"cache_dir={small_disk}", status=1).stderr
    assert "the cache cannot hold the download" in stderr


def test_it_may_be_deleted_under_a_mount(mount, url):
    mounted = mount(url, "io=direct")
    assert (mounted / "t0").read_bytes() == TENSORS["t0"]
    wait_until(lambda: usage() >= 6 * MIB)
    sh("rm -r cache")
    assert {name: (mounted / name).read_bytes() for name in TENSORS} == TENSORS
