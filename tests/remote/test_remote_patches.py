"""Small edits of a remote tensor through an overlay."""

import errno
import mmap
import os

import samples
from harness import GIB, KIB, MIB, fails_with, sh
from servers import cat


def test_a_4_byte_edit_of_1_gib_stores_and_fetches_little(mount, web):
    with open(samples.hollow_model("m.safetensors", [GIB]), "rb") as file:
        content = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    web.files["m.safetensors"] = memoryview(content), '"only"'
    url = web.url + "/m.safetensors"
    m = mount(url, "overlay=edits.zt")
    sh(f"printf 1234 | dd of={m}/w0 bs=4 seek={GIB // 8} conv=notrunc")
    m.unmount()

    m = mount(url, "overlay=edits.zt")
    sh(
        f'python3 -c \'import mmap; f = open("{m}/w0", "r+b"); x = mmap.mmap(f.fileno(), 0)\n'
        f'x[{GIB // 2 + 2}:{GIB // 2 + 6}] = b"abcd"; x.flush()\''
    )
    m.unmount()
    assert os.path.getsize("edits.zt") < 64 * KIB

    m = mount(url, "overlay=edits.zt,ro")
    found = sh(f"dd if={m}/w0 bs=4 skip={GIB // 8 - 1} count=3").stdout
    assert found == "\0\0\0\0" + "12abcd\0\0"
    assert web.sent() < 16 * MIB


def test_a_patch_does_not_hide_damage_on_the_server(mount, web):
    m = mount("m.zt", "create")
    (m / "bad").write_bytes(samples.noise(9 * MIB))
    (m / "good").write_bytes(data := samples.noise(MIB, 1))
    m.unmount()
    samples.flip_byte("m.zt", 5 * MIB)
    m = mount(url := web.put("m.zt"), "overlay=edits.zt")
    sh(f"cd {m}; for name in bad good; do printf 1234 | dd of=$name conv=notrunc; done")
    with fails_with(errno.EIO):
        (m / "bad").read_bytes()
    m.unmount()
    assert cat(url, "good", "-o", "overlay=edits.zt") == b"1234" + data[4:]
