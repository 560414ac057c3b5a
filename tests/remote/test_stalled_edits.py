"""Editing a remote tensor through an overlay while its server has stalled."""

import subprocess

import pytest

import samples
from harness import MIB, set_type, sh, wait_until
from servers import publish

LARGE = samples.noise(12 * MIB)
NAMES = "ln t l; setfattr -n user.note -v x t; mv t u; mv u t; rm l; ls"


@pytest.mark.parametrize(
    ("waiter", "meanwhile"),
    [
        ("dd if=/dev/zero of=t bs=4 count=1 conv=notrunc", NAMES),
        ("dd if=/dev/zero of=t bs=4 count=1 conv=notrunc,fsync oflag=append", NAMES),
        ("dd if=t of=/dev/null bs=1M", NAMES),
        ("truncate -s 11M t", "ls -l; mv small other"),
        ("dd if=/dev/zero of=t bs=4 count=1 conv=notrunc oflag=nonblock", "ls -l"),
    ],
)
def test_a_wait_can_be_ended_and_holds_nobody_up(mount, web, waiter, meanwhile):
    m = mount(publish(web, {"small": b"1", "t": LARGE}), "overlay=e.zt")
    # Any other tensor would get a patch, for which nothing is downloaded.
    set_type(m / "t", shape="-1,1024")
    web.sent()
    web.answer = web.stall
    process = subprocess.Popen(waiter.split(), cwd=m)
    wait_until(lambda: web.requests)
    sh(f"cd {m}; {meanwhile}", timeout=60)
    assert process.poll() is None
    process.kill()
    process.wait(timeout=60)

    web.answer = web.file
    web.released.set()
    assert (m / "t").read_bytes() == LARGE
    sh(f"cd {m}; printf 1234 | dd of=t conv=notrunc; truncate -s 1M t")
    assert (m / "t").read_bytes() == b"1234" + LARGE[4:MIB]
    m.unmount()


def test_a_patch_needs_no_server_and_waits_for_no_reader(mount, web):
    m = mount(publish(web, {"t": LARGE}), "overlay=e.zt,io=direct")
    web.sent()
    web.answer = web.stall
    with open(m / "t", "r+b", buffering=0) as file:
        file.write(b"12")
        reader = subprocess.Popen(["dd", "of=/dev/null", "bs=1M"], stdin=file)
        wait_until(lambda: web.requests)
        sh(f"cd {m}; printf 34 | dd of=t bs=2 seek=1 conv=notrunc; {NAMES}", timeout=60)
        sh(f"printf 56 | dd of={m}/.as/npy/t.npy bs=2 seek=66 conv=notrunc", timeout=60)
        assert reader.poll() is None
        reader.kill()
        reader.wait(timeout=60)
    web.answer = web.file
    web.released.set()
    assert (m / "t").read_bytes() == b"123456" + LARGE[6:]
