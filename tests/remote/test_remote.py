"""Sources on a web server: what is fetched, and what happens when the server misbehaves."""

import base64
import errno
import gzip
import hashlib
import json
import os
import signal
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path

import gguf
import h5py
import numpy as np
import onnx
import pytest
import safetensors.numpy
import ztensor.numpy

import samples
import servers
from harness import KIB, MIB, fails_with, refusal, run, sh, tensors_of, wait_until
from servers import Answer, Web, cat, publish

LARGE = samples.noise(6 * MIB)


@pytest.fixture
def url(web):
    return publish(web, {"large": LARGE})


def compressed(mount, tensors):
    writer = mount("m.zt", "create,compress")
    for name, data in tensors.items():
        (writer / name).write_bytes(data)
    writer.unmount()
    return "m.zt"


@pytest.mark.parametrize("name", ["m.safetensors", "m.zt"])
def test_only_what_is_read_is_fetched_and_only_once(mount, web, name):
    sizes = [12 * MIB, 4 * KIB, 9 * MIB + 1] + [100] * 1200
    tensors = {f"t{i:04}": samples.noise(size, i) for i, size in enumerate(sizes)}
    arrays = {key: np.frombuffer(data, "u1") for key, data in tensors.items()}
    (ztensor.numpy if name == "m.zt" else safetensors.numpy).save_file(arrays, name)
    url, size = web.put(name), os.path.getsize(name)

    mounted = mount(url)
    assert sorted(os.listdir(mounted)) == list(tensors)
    assert len(web.requests) <= 4
    total = web.sent()
    assert (mounted / "t0001").read_bytes() == tensors["t0001"]
    small = web.sent()
    assert 0 < small <= MIB
    assert (mounted / "t0000").read_bytes() == tensors["t0000"]
    large = web.sent()
    assert large <= sizes[0] + 128 * KIB
    assert {key: (mounted / key).read_bytes() for key in tensors} == tensors
    total += small + large + web.sent()
    assert total <= 1.05 * size
    assert mounted.meta("counters.json")["bytes_fetched"] == total
    mounted.unmount()

    assert cat(url, *tensors) == b"".join(tensors.values())
    assert [request.sent for request in web.requests] == [0]


def test_small_neighbours_share_requests(web):
    tensors = {f"t{i:03}": samples.noise(40 * KIB, i) for i in range(500)}
    assert cat(publish(web, tensors), *tensors) == b"".join(tensors.values())
    assert len(web.requests) < 50


def test_a_sequential_reader_has_many_requests_under_way(web):
    data = samples.noise(48 * MIB)
    url = publish(web, {"large": data})
    meeting, waiting = threading.Barrier(8), iter(range(8))

    def answer(request):
        if request.start > 16 * MIB and next(waiting, None) is not None:
            meeting.wait(timeout=15)
        return web.file(request)

    web.answer = answer
    assert cat(url, "large") == data
    assert not meeting.broken and next(waiting, None) is None


def test_four_readers_of_one_descriptor(mount, web):
    data = samples.noise(256 * MIB)
    mounted = mount(publish(web, {"w": data}), build="release")

    def scan(quarter):
        offsets = range(quarter * 64 * MIB, (quarter + 1) * 64 * MIB, MIB)
        return all(os.pread(file.fileno(), MIB, at) == data[at : at + MIB] for at in offsets)

    with open(mounted / "w") as file, ThreadPoolExecutor(4) as pool:
        assert all(pool.map(scan, range(4)))
    assert len(web.requests) < 350  # the kernel asks 512 times
    assert web.sent() <= 1.05 * len(data)


def test_random_reads_fetch_little(mount, web):
    data = samples.noise(64 * MIB)
    mounted = mount(publish(web, {"w": data}))
    web.sent()
    with open(mounted / "w") as file:
        for at in np.random.default_rng(0).integers(len(data) - 4 * KIB, size=30):
            assert os.pread(file.fileno(), 4 * KIB, at) == data[at : at + 4 * KIB]
    assert web.sent() <= 30 * 256 * KIB


@pytest.mark.parametrize("mode", ["r", "c"])
def test_mappings(mount, url, mode):
    # A page fault here would hold the interpreter's lock, which the server needs.
    script = f"import numpy as np; np.memmap('{mount(url)}/large', 'u1', '{mode}').tofile('copy')"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=100)
    assert Path("copy").read_bytes() == LARGE


def test_32_threads_touch_mappings_while_ls_answers(mount, web):
    tensors = {f"t{i:02}": samples.noise(MIB, i) for i in range(32)}
    mounted = mount(publish(web, tensors), build="tsan")
    web.sent()
    web.answer = lambda request: web.released.wait() and servers.delayed(web.file, 0.05)(request)
    script = f"""
import hashlib, os, numpy as np, concurrent.futures as c
digest = lambda name: hashlib.sha1(np.memmap("{mounted}/" + name, "u1", "r")).hexdigest()
print(*c.ThreadPoolExecutor(32).map(digest, sorted(os.listdir("{mounted}"))))"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as reader:
        try:
            wait_until(lambda: len(web.requests) >= 4)
            assert len(sh(f"ls -l {mounted}", timeout=15).stdout.splitlines()) == 33
        finally:
            web.released.set()
        found = reader.communicate(timeout=200)[0].decode().split()
    assert found == [hashlib.sha1(data).hexdigest() for data in tensors.values()]


def test_shards_are_found_beside_the_url_and_opened_side_by_side(mount, web):
    files = {f"t{i}": f"parts/shard #{i}.safetensors" for i in range(6)}
    for name, file in files.items():
        web.put(f"a b/{file}", safetensors.numpy.save({name: np.arange(9, dtype="u1")}))
    url = web.put("a b/model.index.json", json.dumps({"weight_map": files}).encode())
    meeting = threading.Barrier(len(files))

    def answer(request):
        if "shard" in request.path:
            meeting.wait(timeout=15)
        return web.file(request) if request.query == {"key": "k"} else Answer(403)

    web.answer = answer
    found = tensors_of(mount(url + "?key=k"))
    assert found == dict.fromkeys(files, ("u8", [9], bytes(range(9))))
    assert not meeting.broken
    del web.files["a b/parts/shard #4.safetensors"]
    assert "shard parts/shard #4.safetensors: there is no such file" in refusal(
        "ls", url + "?key=k"
    )


def test_every_format_reads_as_it_does_from_disk(mount, web):
    arrays = {f"w{i}": np.arange(i, 30000 + i, dtype="f4").reshape(100, 300) for i in range(3)}
    np.savez_compressed("m.npz", **arrays)
    with h5py.File("m.h5", "w") as file:
        file.update(arrays)
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], initializers))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="./m.data")
    writer = gguf.GGUFWriter("my m.gguf", "test", split_max_tensors=2)
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for path in Path().glob("m*.*"):
        web.put(path.name)

    for name in "m.npz", "m.h5", "m.onnx", "my m-00001-of-00002.gguf":
        found = cat(f"{web.url}/{name}", *arrays)
        assert found == b"".join(array.tobytes() for array in arrays.values()), name


def test_the_members_of_a_zip_are_looked_at_side_by_side(web):
    arrays = {f"w{i}": np.frombuffer(samples.noise(MIB, i), "u1") for i in range(6)}
    np.savez("m.npz", **arrays)
    meeting = threading.Barrier(5)

    def answer(request):
        if 0 < request.start < 5.5 * MIB:
            meeting.wait(timeout=15)
        return web.file(request)

    web.answer = answer
    assert "6 tensors" in run("ls", web.put("m.npz")).stdout
    assert not meeting.broken and web.sent() < MIB


def test_a_gzipped_idx_file(mount, web):
    pixels = samples.noise(1000 * 28 * 28)
    content = gzip.compress(struct.pack(">4I", 0x803, 1000, 28, 28) + pixels)
    mounted = mount(web.put("train-images-idx3-ubyte.gz", content))
    assert tensors_of(mounted) == {"data": ("u8", [1000, 28, 28], pixels)}
    assert web.sent() == len(content)


def test_a_shard_out_of_reach_is_not_taken_for_missing(web, monkeypatch):
    samples.write_with_shard()
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "0")
    url = web.put("m.zt")
    assert "cannot be read" in run("ls", url).stderr
    web.put("m-base.zt")
    assert cat(url, "here", "there") == b"localshard"
    web.answer = lambda request: Answer(503) if "base" in request.path else web.file(request)
    assert "shard m-base.zt: the server answers HTTP 503" in refusal("ls", url)


def test_it_is_read_only_but_takes_an_overlay(mount, url):
    os.mkdir("m")
    assert "overlay" in refusal("-w", url, "m")
    assert "only a local file" in refusal("repair", url)
    assert "mounted read-only" in mount(url, "rw").log.read_text()
    editor = mount(url, "overlay=edits.zt")
    (editor / "new").write_bytes(b"new")
    editor.unmount()
    assert cat(url, "large", "new", "-o", "overlay=edits.zt") == LARGE + b"new"


@pytest.mark.parametrize("has_length", [True, False])
def test_a_server_that_ignores_ranges(mount, web, url, has_length):
    def answer(request):
        answer = web.file(request, heeds_range=False)
        answer.headers |= {} if has_length else {"Content-Length": None}
        return answer

    web.answer = answer
    assert "raise -o cache_dir_size" in run("ls", url, "-o", "cache_dir_size=2M", status=1).stderr
    web.sent()
    mounted = mount(url)
    assert (mounted / "large").read_bytes() == LARGE
    assert "ignores ranges" in mounted.log.read_text()
    assert len(web.requests) == 1
    web.sent()
    assert cat(url, "large") == LARGE
    assert (web.sent() == 0) == has_length


def test_a_server_that_stops_heeding_ranges(mount, web, url):
    mounted = mount(url)
    web.answer = lambda request: web.file(request, heeds_range=False)
    assert (mounted / "large").read_bytes() == LARGE


def test_a_server_that_sends_less_than_is_asked_for(web, url):
    def answer(request):
        request.headers.replace_header("Range", f"bytes={request.start}-{request.start + 49999}")
        return web.file(request)

    web.answer = answer
    assert cat(url, "large") == LARGE


def test_bodies_that_are_cut_short_are_resumed(web, url):
    def answer(request):
        answer = web.file(request)
        answer.breaks_at = 200_001
        return answer

    web.answer = answer
    assert cat(url, "large") == LARGE
    assert web.sent() <= 1.05 * len(LARGE)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"Content-Range": "bytes 0-9/{size}", "Content-Length": 10}, "not asked for"),
        ({"Content-Range": "bytes {start}-{end}/{size}", "Content-Length": 5}, "sends 5 bytes"),
        ({"Content-Range": "bytes {start}-{size}/{size}"}, "unusable range"),
        ({"Content-Range": "bytes {start}-{end}/99999999999999999999"}, "unusable range"),
        ({"Content-Range": "bytes {start}-{end}/1{size}"}, "has changed"),
        ({"Content-Range": None}, "without saying which"),
        ({"ETag": None}, "has changed"),
    ],
)
def test_a_wrong_answer_is_never_served_or_remembered(mount, web, url, monkeypatch, change, words):
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "0")
    mounted = mount(url)

    def answer(request):
        answer = web.file(request)
        numbers = {"start": request.start, "end": request.start + len(answer.body) - 1}
        numbers["size"] = len(web.files["m.safetensors"][0])
        answer.headers |= {
            key: text and str(text).format(**numbers) for key, text in change.items()
        }
        answer.body = bytes(len(answer.body))
        return answer

    web.answer = answer
    with open(mounted / "large") as file:
        with fails_with(errno.EIO):
            os.pread(file.fileno(), 100, 3 * MIB)
        assert words in mounted.errors()
        web.answer = web.file
        assert os.pread(file.fileno(), 100, 3 * MIB) == LARGE[3 * MIB :][:100]


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified"])
def test_a_source_that_changes(mount, web, validator):
    modified = 10**9

    def answer(request):
        answer = web.file(request)
        if validator == "Last-Modified":
            answer.headers |= {"ETag": None, validator: formatdate(modified, usegmt=True)}
        return answer

    web.answer = answer
    old, new = samples.noise(32 * MIB, 1), samples.noise(32 * MIB, 2)
    url = publish(web, {"w": old})
    mounted = mount(url)
    with open(mounted / "w", "rb", buffering=0) as file:
        assert file.read(MIB) == old[:MIB]
        publish(web, {"w": new})
        modified += 1
        with fails_with(errno.EIO):
            while piece := file.read(MIB):
                assert piece == old[file.tell() - len(piece) : file.tell()]
    assert "has changed" in mounted.errors()
    mounted.unmount()
    assert (mount(url) / "w").read_bytes() == new


@pytest.mark.parametrize("size", [1000, 6 * MIB])
@pytest.mark.parametrize("etag", [None, 'W/"weak"'])
def test_a_change_that_the_server_would_not_show(mount, web, etag, size):
    def answer(request):
        answer = web.file(request)
        answer.headers["ETag"] = etag
        return answer

    web.answer = answer
    old, new = samples.noise(size, 1), samples.noise(size, 2)
    url = publish(web, {"w": old})
    mounted = mount(url, "io=direct")
    assert ("all of it is downloaded" in mounted.log.read_text()) == (size > MIB)
    assert len(web.requests) <= 2
    publish(web, {"w": new})
    assert cat(url, "w") == new
    assert servers.cached_files() == []
    assert (mounted / "w").read_bytes() == old


def test_without_validators_what_cannot_be_had_at_once_is_refused(web, url):
    def answer(request):
        request.headers.replace_header("Range", f"bytes={request.start}-{request.start + MIB}")
        answer = web.file(request)
        answer.headers["ETag"] = None
        return answer

    web.answer = answer
    assert "does not send all of it at once" in refusal("ls", url)
    assert "raise -o cache_dir_size" in refusal("ls", url, "-o", "cache_dir_size=2M")


def test_a_file_written_twice_within_the_second_that_its_etag_names(web):
    date = formatdate(10**9, usegmt=True)

    def answer(request):
        answer = web.file(request)
        answer.headers |= {"ETag": f'"{10**9:x}-size"', "Last-Modified": date}
        if len(web.requests) == 1:
            answer.headers["Date"] = date
            publish(web, {"w": LARGE[::-1]})
        return answer

    web.answer = answer
    assert cat(publish(web, {"w": LARGE}), "w") == LARGE[::-1]


def test_a_redirect_to_another_file_with_the_same_etag(web):
    def answer(request):
        if request.path == "/latest":
            return Answer(307, {"Location": latest})
        if request.headers["If-None-Match"]:
            return Answer(304)
        answer = web.file(request)
        answer.headers["ETag"] = '"same"'
        return answer

    web.answer = answer
    for latest in "one", "two":
        publish(web, {"w": latest.encode() * 50000}, latest)
        assert cat(f"{web.url}/latest", "w") == latest.encode() * 50000


def test_a_stall_then_429_then_recovery(mount, web, url, monkeypatch):
    monkeypatch.setenv("TENSORMOUNT_TIMEOUT", "2")
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "2")
    mounted = mount(url, "io=direct")
    web.sent()
    web.answer = lambda request: web.stall(request) if len(web.requests) == 1 else Answer(429)
    with open(mounted / "large") as file, fails_with(errno.EIO):
        os.pread(file.fileno(), 100, MIB)
    assert len(web.requests) == 3
    assert "gave up after 3 attempts: the server answers HTTP 429" in mounted.errors()
    web.answer = web.file
    assert (mounted / "large").read_bytes() == LARGE


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_heeded(web, url, as_date):
    """The server goes on refusing for as long as it has said, and one retry is all there is."""
    opens_at = []

    def answer(request):
        opens_at.append(time.time() + 1)
        if time.time() >= opens_at[0]:
            return web.file(request)
        wait = formatdate(time.time() + 3, usegmt=True) if as_date else 1
        return Answer(503, {"Retry-After": wait})

    web.answer = answer
    assert "large" in run("ls", url, env=os.environ | {"TENSORMOUNT_RETRIES": "1"}).stdout
    web.answer = lambda request: Answer(429, {"Retry-After": 86400})
    assert "come back in 86400 s" in refusal("ls", url)


@pytest.mark.parametrize("kind", ["raw", "zstd"])
def test_a_stalled_server_blocks_neither_ls_nor_ctrl_c_nor_unmount(mount, web, monkeypatch, kind):
    monkeypatch.setenv("TENSORMOUNT_TIMEOUT", "3600")
    tensors = {"w": samples.weights(16 * MIB)}
    url = publish(web, tensors) if kind == "raw" else web.put(compressed(mount, tensors))
    mounted = mount(url)
    web.answer = lambda request: (web.stall if 3 * MIB < request.start < 10 * MIB else web.file)(
        request
    )

    def start_reader():
        command = ["dd", f"if={mounted}/w", "of=/dev/null", "bs=1M", "status=none"]
        reader = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(lambda: any(request.sent == 1000 for request in web.requests))
        time.sleep(0.5)
        assert reader.poll() is None
        return reader

    reader = start_reader()
    assert sh(f"ls {mounted}", timeout=30).stdout == "w\n"
    reader.send_signal(signal.SIGTERM)
    assert reader.wait(timeout=30) == -signal.SIGTERM
    if kind == "raw":
        assert mounted.unmount() == ""
        web.sent()
        mounted = mount(url)
    reader = start_reader()
    mounted.process.terminate()
    mounted.process.wait(timeout=30)
    mounted.wait_for_exit()
    assert reader.wait(timeout=30) == 1


def test_a_read_that_was_interrupted_can_be_repeated(mount, web, url):
    mounted = mount(url)
    web.sent()
    web.answer = lambda request: web.released.wait() and web.file(request)
    reader = subprocess.Popen(["cat", mounted / "large"], stdout=subprocess.DEVNULL)
    wait_until(lambda: web.requests)
    reader.terminate()
    assert reader.wait(timeout=30) == -signal.SIGTERM
    web.released.set()
    assert (mounted / "large").read_bytes() == LARGE
    assert mounted.errors() == ""


@pytest.mark.parametrize("given_in", ["url", "netrc"])
def test_a_password_goes_to_its_server_alone(mount, web, url, given_in):
    wanted = "Basic " + base64.b64encode(b"user:pass/word").decode()
    with Web() as gate:
        gate.answer = lambda request: (
            Answer(302, {"Location": url + "?signature=hidden"})
            if request.headers["Authorization"] == wanted
            else Answer(401)
        )
        public = f"{gate.url}/m.safetensors"
        assert "needs a user and a password" in refusal("ls", public)
        source = f"{public}?token=hidden"
        if given_in == "url":
            source = source.replace("//", "//user:pass%2Fword@")
        else:
            Path(".netrc").write_text("default login user password pass/word\n")
        mounted = mount(source)
        assert (mounted / "large").read_bytes() == LARGE
        assert not any(request.headers["Authorization"] for request in web.requests)

        mounts = Path("/proc/self/mounts").read_text().splitlines()
        assert [line.split()[0] for line in mounts if f" {mounted} " in line] == [public]
        shown = [refusal("cat", source, "missing"), refusal("compact", source)]
        web.files.clear()
        shown.append(refusal("ls", source))
        assert all(public in text and "word" not in text and "hidden" not in text for text in shown)
        assert not any(b"hidden" in path.read_bytes() for path in servers.cached_files())


def test_a_proxy(web, url, monkeypatch):
    with Web() as proxy:
        proxy.files = web.files
        monkeypatch.setenv("http_proxy", proxy.url)
        assert cat(url, "large") == LARGE
        assert {request.target for request in proxy.requests} == {url} and not web.requests
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        run("ls", url)
        assert web.requests


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Answer(404), "there is no such file (HTTP 404)"),
        (Answer(403), "access is denied"),
        (Answer(500), "the server answers HTTP 500"),
        (Answer(304), "304 unasked"),
        (Answer(200, body=b"<!DOCTYPE html><title>Sign in</title>"), "HTML"),
        (Answer(200, {"ETag": '"e"'}), "empty"),
        (Answer(200, body=bytes(100_000), breaks_at=10), "99990 bytes"),
        (Answer(206, {"Content-Range": "bytes 1-0/*"}, b"x"), "unusable range"),
        (Answer(302, {"Location": "/again"}), "redirects more than 10 times"),
        (Answer(302, {"Location": "file:///dev/null"}), "not a valid http or https address"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_url_and_the_cause(web, monkeypatch, answer, words):
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "0")
    web.answer = lambda request: answer
    line = run("ls", f"{web.url}/m", status=1).stderr.splitlines()[-1]
    assert f"{web.url}/m: " in line and words in line


def test_urls_that_lead_nowhere(web, monkeypatch):
    assert "must start with http://" in refusal("ls", "gopher://127.0.0.1/m")
    assert "no directories" in refusal("ls", f"{web.url}/models/")
    with servers.reserved_ports(1) as (port,):
        monkeypatch.setenv("TENSORMOUNT_RETRIES", "1")
        line = refusal("ls", f"http://user:pass/word@127.0.0.1:{port}/m")
        assert "gave up after 2 attempts" in line and "word" not in line
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "many")
    assert "TENSORMOUNT_RETRIES must be a number" in refusal("ls", f"{web.url}/m")


def test_a_local_mount_loads_no_network_library(mount, url):
    local, remote = mount("m.safetensors"), mount(url)
    maps = [Path(f"/proc/{each.process.pid}/maps").read_text() for each in (local, remote)]
    assert ["libcurl" in text for text in maps] == [False, True]


@pytest.mark.full
def test_nginx_with_tls(mount, tmp_path, monkeypatch):
    os.mkdir("www")
    safetensors.numpy.save_file({"large": np.frombuffer(LARGE, "u1")}, "www/m.safetensors")
    os.utime("www/m.safetensors", (10**9, 10**9))
    certificate = servers.make_certificate(tmp_path / "server.pem")
    with servers.nginx(tmp_path, certificate) as top:
        assert "certificate" in refusal("ls", f"{top}/m.safetensors")
        monkeypatch.setenv("CURL_CA_BUNDLE", certificate.name)
        os.mkdir("m")
        run(f"{top}/m.safetensors", "m")
        try:
            sh("timeout 100 cmp m/large <(tail -c 6M www/m.safetensors)")
        finally:
            run("unmount", "m")
        assert cat(f"{top}/m.safetensors", "large") == LARGE
        log = Path("access.log")
        wait_until(lambda: log.read_text().endswith("\n0\n"))
        assert sum(map(int, log.read_text().split())) == os.path.getsize("www/m.safetensors")
        assert cat(f"{top}/moved/m.safetensors", "large") == LARGE
        assert "ignores ranges" in run("ls", f"{top}/whole/m.safetensors").stderr
        assert cat(f"{top}/whole/m.safetensors", "large") == LARGE


@pytest.mark.full
@pytest.mark.parametrize(
    ("subject", "words"), [("DNS:other.invalid", "subject name"), ("IP:127.0.0.1", "not secure")]
)
def test_tls_is_neither_faked_nor_left(web, url, tmp_path, monkeypatch, subject, words):
    certificate = servers.make_certificate(tmp_path / "server.pem", subject)
    monkeypatch.setenv("CURL_CA_BUNDLE", str(certificate))
    with Web(certificate) as secure:
        secure.answer = lambda request: Answer(302, {"Location": url})
        assert words in refusal("ls", f"{secure.url}/m")
    assert web.requests == []
