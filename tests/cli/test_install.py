"""The program once it is installed, and mounts by fstab and by users other than root."""

import os
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest

import samples
import upstream
from harness import BUILDS, TOP, sh
from namespace import in_private_mounts, needs_root

pytestmark = needs_root

INSTALLED = [
    "bin/tensormount",
    "libexec/tensormount-hdf5",
    "share/bash-completion/completions/tensormount",
    "share/fish/vendor_completions.d/tensormount.fish",
]

# HDF5, so that the helper has to be found too; in chunks, so that it is needed after mounting.
MOUNT_A_MODEL = """
    mkdir m; tensormount model.h5 m
    timeout 60 cat m/w >read; tensormount unmount m
"""

# /mnt has what other users must reach, and /dev/fuse becomes a node that is open to them.
AS_USERS = f"""
    mount -t tmpfs none /mnt; cp {BUILDS["release"]} model /mnt; cd /mnt
    mknod -m 666 fuse c 10 229; mount --bind fuse /dev/fuse
    if [[ ! -e /etc/mtab ]]; then  # a root that has never booted
        cp -a /etc etc; ln -s /proc/self/mounts etc/mtab; mount --bind etc /etc
    fi
    touch fuse.conf; mount --bind fuse.conf /etc/fuse.conf
    mkdir m home; chown 1 m home; PATH=/mnt:$PATH
    as() {{ timeout 60 setpriv --reuid "$1" --regid "$1" --clear-groups "${{@:2}}"; }}
"""


@pytest.fixture
def hdf5_bytes():
    values = np.arange(1000, dtype="<f4")
    with h5py.File("model.h5", "w") as file:
        file.create_dataset("w", data=values, compression="gzip")
    return values.tobytes()


def hiding_the_checkout(script):
    return f"mount -t tmpfs none {shlex.quote(str(TOP))}\n{script}"


@pytest.mark.full
def test_the_debian_package(hdf5_bytes):
    builder = TOP / "fs/package/build-deb.sh"
    package = sh(f"{builder} {BUILDS['release'].parent} packages").stdout.strip()
    depends = sh(f"dpkg-deb --field {package} Depends").stdout
    assert all(name in depends for name in ("fuse3,", "libfuse3", "libnettle", "libhdf5"))
    assert "libzstd (= " in sh(f"dpkg-deb --field {package} Static-Built-Using").stdout

    # dpkg gets layers over /usr and its database, and really installs, dependencies checked.
    script = """
        mkdir layers; mount -t tmpfs none layers
        for top in /usr /var; do
            layer=layers$top; mkdir -p $layer/upper $layer/work
            mount -t overlay none $top -o lowerdir=$top,upperdir=$layer/upper,workdir=$layer/work
        done
        PATH=/usr/sbin:/usr/bin:/sbin:/bin
        dpkg --no-triggers --path-include='*' --install packages/*.deb >/dev/null
        dpkg --verify tensormount >&2; dpkg --listfiles tensormount
    """
    files = in_private_mounts(hiding_the_checkout(script + MOUNT_A_MODEL)).stdout.split()
    assert Path("read").read_bytes() == hdf5_bytes
    extra = ["share/man/man1/tensormount.1.gz", "share/zsh/vendor-completions/_tensormount"]
    assert {f"/usr/{path}" for path in INSTALLED + extra} <= set(files)


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.skipif(not (TOP / ".git").exists(), reason="this is not a git checkout")
def test_an_installation_from_a_clone(hdf5_bytes):
    sh(
        f"""git clone --quiet --depth 1 {TOP.as_uri()} clone
        meson setup --buildtype plain --prefix $PWD/prefix clone/build clone
        meson install -C clone/build; rm -rf clone""",
        timeout=800,
    )
    extra = ["share/man/man1/tensormount.1", "share/zsh/site-functions/_tensormount"]
    assert all(Path("prefix", path).is_file() for path in INSTALLED + extra)
    in_private_mounts(hiding_the_checkout("PATH=$PWD/prefix/bin:$PATH" + MOUNT_A_MODEL))
    assert Path("read").read_bytes() == hdf5_bytes


def test_lines_of_fstab(tmp_path):
    samples.with_names("my model", ["w"])
    Path("fstab").write_text(
        f"{tmp_path}/my\\040model {tmp_path}/m fuse.tensormount ro,nofail,_netdev,noatime 0 0\n"
        f"{tmp_path}/new.zt {tmp_path}/out fuse.tensormount defaults,create,compress,x-note=a 0 0\n"
    )
    result = in_private_mounts(f"""
        mount -t tmpfs none /run; mount -t tmpfs none /usr/local/bin
        cp {BUILDS["release"]} /usr/local/bin; mkdir m out
        timeout 60 mount -T fstab -a
        timeout 60 cp m/w out/
        findmnt -no FSTYPE,SOURCE m; df --output=source m | tail -n 1; findmnt -no OPTIONS m
        umount m out; flock -w 60 new.zt true
    """)
    kind_and_source, source, options = result.stdout.splitlines()
    assert kind_and_source.split(maxsplit=1) == ["fuse.tensormount", source]
    assert source == f"{tmp_path}/my model"
    assert {"ro", "noatime", "nodev", "nosuid"} <= set(options.split(","))
    assert upstream.contents("new.zt") == {"w": bytes(4)}


def as_users(script, status=0):
    samples.with_names("model", ["w"])
    os.chmod("model", 0o644)
    return in_private_mounts(AS_USERS + script, status)


def test_a_user_mounts_writes_and_unmounts():
    result = as_users("""
        as 1 tensormount -o create home/new.zt m
        as 1 sh -c 'printf abc >m/w; stat -c %u m/w'
        as 2 cat m/w 2>&1 || as 2 tensormount unmount m 2>&1 | tail -n 1 || true
        as 1 tensormount unmount m
        tensormount cat home/new.zt w; ls m
    """)
    owner, denied, not_theirs, content = result.stdout.splitlines()
    assert (owner, content) == ("1", "abc")
    assert "Permission denied" in denied and "another user's" in not_theirs


def test_sigterm_unmounts_what_a_user_has_mounted():
    result = as_users("""
        setpriv --reuid 1 --regid 1 --clear-groups tensormount -f model m & daemon=$!
        as 1 sh -c 'until test -e m/w; do sleep 0.01; done'
        kill $daemon; wait $daemon; findmnt /mnt/m || echo gone
    """)
    assert (result.stdout, result.stderr) == ("gone\n", "")


def test_allow_other_needs_permission_and_then_works():
    result = as_users("""
        as 1 tensormount -o allow_other model m || echo refused
        echo 'user_allow_other # for a test' >fuse.conf
        as 1 tensormount -o allow_other model m
        as 2 wc -c m/w; as 1 tensormount unmount m
    """)
    assert result.stdout == "refused\n4 m/w\n"
    assert "'user_allow_other' to /etc/fuse.conf" in result.stderr


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("chmod 600 fuse; as 1 tensormount model m", "chmod 666 /dev/fuse"),
        ("as 2 tensormount model m", "a directory of your own"),
        ("as 1 --no-new-privs tensormount model m", "needs fusermount3"),
        ("setpriv --bounding-set -sys_admin tensormount model m", "--cap-add SYS_ADMIN"),
    ],
)
def test_a_refusal_says_what_to_do(script, advice):
    assert advice in as_users(script, status=1).stderr.splitlines()[-1]


def test_all_but_mounting_works_without_fuse():
    result = as_users("""
        mount -t tmpfs none /dev
        tensormount -o create new.zt m || echo refused
        tensormount convert model copy.zt; tensormount extract copy.zt out; ls *.zt out
        for command in ls verify stats; do tensormount $command copy.zt >>log; done
        tensormount diff model copy.zt; tensormount cat copy.zt w | cmp - out/w
    """)
    assert result.stdout.split() == ["refused", "copy.zt", "out:", "w"]
    assert "--device /dev/fuse --cap-add SYS_ADMIN" in result.stderr


def test_put_and_extract_make_a_round_trip_without_fuse():
    np.save("w.npy", samples.MATRIX.T)
    noise = samples.noise(4000)
    Path("noise").write_bytes(noise)
    in_private_mounts(f"""
        mount -t tmpfs none /dev; PATH={BUILDS["release"].parent}:$PATH
        tensormount put a.zt d/w w.npy
        cat noise | tensormount put a.zt raw --dtype bf16 --shape 20,100 -o compress
        tensormount extract a.zt out; tensormount extract --npy a.zt out d/w
        for name in d/w raw; do tensormount put b.zt $name out/$name; done
    """)
    expected = {"d/w": samples.described(samples.MATRIX.T), "raw": ("bf16", [20, 100], noise)}
    assert upstream.dense("a.zt") == upstream.dense("b.zt") == expected
    assert Path("out/raw").read_bytes() == noise
    assert np.array_equal(np.load("out/d/w.npy"), samples.MATRIX.T)


def test_a_write_to_a_read_only_mount_is_explained():
    """The kernel refuses it by itself, unless the mount's own flag has been changed."""
    result = as_users("""
        tensormount model m; mount -io remount,rw m
        timeout 60 touch m/new || cat m/.meta/errors; tensormount unmount m
    """)
    assert "Read-only file system" in result.stderr
    assert "mounted read-only" in result.stdout and "overlay" in result.stdout
