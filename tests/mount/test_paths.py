"""A path survives a remount or is refused, and no name can exhaust memory or act as a formula."""

import errno
import os

import samples
from harness import MIB, fails_with, set_type, sh, tensors_of


def files_in(m):
    return sorted(str(path.relative_to(m.path)) for path in m.path.rglob("*") if path.is_file())


def test_a_tensor_of_parts_shares_its_directory(mount, version):
    m = mount("m.zt", f"create,zt={version}")
    sh(f"cd {m}; mkdir -p t/extra; printf 1234 >t/data; printf 1 >t/scales; printf 5 >t/extra/x")
    set_type(m / "t", layout="my.layout/1", shape="4")
    m.unmount()
    m = mount("m.zt")
    assert files_in(m) == ["t/data", "t/extra/x", "t/scales"]
    assert list(m.paths()) == ["t", "t/extra/x"]


def test_a_directory_with_only_data_stays_a_directory(mount):
    m = mount("m.zt", "create")
    sh(f"cd {m}; mkdir t; printf 1234 >t/data")
    set_type(m / "t", layout="my.layout/1", shape="4")
    assert "has to be a file" in m.unmount(status=1)
    assert files_in(mount("m.zt")) == ["t/data"]


def test_names_that_would_come_back_changed_are_refused(mount):
    m = mount("m.zt", "create,tree")
    (m / "w").write_bytes(b"1")
    for name in ("a.b", ".hidden", "line\nend", "a\u202eb"):
        for attempt in (
            lambda path: path.write_bytes(b""),
            lambda path: path.mkdir(),
            lambda path: os.link(m / "w", path),
            lambda path: os.rename(m / "w", path),
        ):
            with fails_with(errno.EINVAL):
                attempt(m / name)
    with fails_with(errno.EINVAL):
        (m / ".meta/attrs/a\tb").write_text("x")
    (m / ".meta/attrs/general.name").write_text("x")
    m.unmount()
    m = mount("m.zt", "rw,subdir=w/below")
    with fails_with(errno.ENOTDIR):
        (m / "x").write_bytes(b"")


def test_deep_names_get_a_limited_number_of_directories(mount):
    names = [f"{i}/" + "a/" * 510 + "w" for i in range(1000)]
    m = mount(samples.with_names("m", names), "cache=4M", build="release")
    assert m.status("RssAnon") < 37 * MIB
    assert "more than 36768 directories" in m.errors()
    paths = m.paths()
    assert paths[names[0]] == m / names[0]
    assert paths[names[-1]].parent == m.path
    assert len({paths[name].read_bytes() for name in names[::100]}) == 10


def test_no_cell_of_the_table_is_a_formula(mount):
    m = mount("m.zt", "create")
    names = ["=1+1", "+x", "-x", "@x", '"=x"', " =x", "plain=x"]
    for name in names:
        (m / name).write_bytes(name.encode())
    set_type(m / "plain=x", dtype="=cmd/1")
    rows = [line.split("\t") for line in (m / ".meta/index.tsv").read_text().splitlines()]
    assert [cell for row in rows for cell in row if cell[0] in '=+-@" '] == []
    assert {(m / row[0]).read_text() for row in rows} == set(names) == set(tensors_of(m))
