"""hf:// sources, from a mock of the hub and from the hub itself."""

import errno
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import hf_hub_download

import samples
import servers
from harness import MIB, fails_with, refusal, run, wait_until
from servers import Answer, cat

MACHINE = dict(os.environ)
URL = "hf://owner/model"
OLD, NEW = samples.noise(4 * MIB, 1), samples.noise(4 * MIB, 2)


def model(**tensors):
    return safetensors.numpy.save({key: np.frombuffer(data, "u1") for key, data in tensors.items()})


FILES = {
    "config.json": b"{}",
    "empty": b"",
    "model.safetensors": model(w=OLD),
    "a b/model.safetensors.index.json": json.dumps({"weight_map": {"x": "1", "y": "2"}}).encode(),
    "a b/1": model(x=b"one"),
    "a b/2": model(y=b"two"),
    "a b/deeper/50%+#?.txt": b"odd",
}


@pytest.fixture
def hub(web, monkeypatch):
    with servers.Hub(cdn=web) as server:
        server.commit(FILES)
        monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
        yield server


def test_a_repository_is_a_directory(mount, hub):
    mounted = mount(URL)
    assert os.listdir(mounted) == ["a b", "config.json", "empty", "model.safetensors"]
    assert hub.cdn.requests == []
    assert (mounted / "config.json").stat().st_mtime == 1708340993
    for name in "config.json", "empty", "a b/deeper/50%+#?.txt":
        assert (mounted / name).read_bytes() == FILES[name]
    assert (mounted / "model.safetensors/w").read_bytes() == OLD
    assert (mounted / "a b/model.safetensors.index.json/y").read_bytes() == b"two"
    assert list(json.loads(run("ls", "--json", f"{URL}/a b").stdout)) == [
        "model.safetensors.index.json"
    ]


def test_a_file_takes_few_requests_and_is_resolved_once(mount, hub):
    mounted = mount(f"{URL}/model.safetensors")
    assert len(hub.requests) + len(hub.cdn.requests) <= 4
    hub.sent()
    assert (mounted / "w").read_bytes() == OLD
    assert hub.requests == []


def test_a_mount_keeps_its_commit(mount, hub):
    old = hub.revisions["main"]
    mounted = mount(URL)
    hub.commit({"model.safetensors": model(w=NEW)})
    assert (mounted / "model.safetensors/w").read_bytes() == OLD
    mounted.unmount()
    assert cat(URL, "model.safetensors/w") == NEW

    hub.sent(), hub.cdn.sent()
    assert cat(f"{URL}@{old}/model.safetensors", "w") == OLD
    assert hub.requests == hub.cdn.requests == []


@pytest.mark.parametrize(
    ("revision", "spelled"), [("v1.0", "v1.0"), ("refs/pr/7", "refs/pr/7"), ("a/b", "a%2Fb")]
)
def test_revisions(hub, revision, spelled):
    hub.commit({"m.safetensors": model(w=b"revised")}, revision)
    assert cat(f"{URL}@{spelled}/m.safetensors", "w") == b"revised"


def test_a_data_set(hub):
    hub.repository = "datasets/owner/set"
    assert cat("hf://datasets/owner/set", "config.json") == b"{}"


def test_an_address_that_expires_is_renewed(mount, hub, monkeypatch):
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "1")
    mounted = mount(f"{URL}/model.safetensors", "io=direct")
    with open(mounted / "w") as file:
        for at in MIB, 3 * MIB:
            hub.signature += 1
            hub.sent()
            assert os.pread(file.fileno(), 100, at) == OLD[at:][:100]
            assert len(hub.requests) == 1
        assert mounted.errors() == ""

        hub.cdn.answer = lambda request: Answer(403)
        hub.sent()
        with fails_with(errno.EIO):
            os.pread(file.fileno(), 100, 2 * MIB)
    assert len(hub.requests) == 2
    assert "HTTP 403" in mounted.errors() and "secret" not in mounted.log.read_text()


@pytest.mark.parametrize(
    ("variable", "value", "file"),
    [
        ("HF_TOKEN", "dummy", None),
        ("HF_TOKEN_PATH", "~/mine", "mine"),
        ("HF_HOME", "home", "home/token"),
        (None, None, "cache/huggingface/token"),
    ],
)
def test_the_token_goes_to_the_hub_alone(hub, monkeypatch, variable, value, file):
    hub.token = "dummy"
    assert "if it is private, set HF_TOKEN" in refusal("ls", URL)
    assert not any(request.headers["Authorization"] for request in hub.requests)
    if variable:
        monkeypatch.setenv(variable, value)
    if file:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text("dummy\n")
    assert cat(f"{URL}/model.safetensors", "w") == OLD
    assert hub.cdn.requests
    assert not any("dummy" in str(request.headers) for request in hub.cdn.requests)


def test_the_token_is_not_sent_to_a_plain_url_or_a_next_page_elsewhere(hub, web, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "dummy")
    web.answer = web.file
    page = web.put("page", b'[{"type": "file", "path": "far", "size": 1}]')
    hub.listing = lambda *arguments: Answer(200, {"Link": f'<{page}>; rel="next"'}, b"[]")
    assert "no tensor file" in refusal("ls", URL)
    run("ls", web.put("m", model(w=b"w")))
    assert [request.headers["Authorization"] for request in web.requests] == [None, None]


def test_a_renamed_repository_keeps_the_token(hub, monkeypatch):
    hub.token, answer = "dummy", hub.answer
    monkeypatch.setenv("HF_TOKEN", "dummy")
    hub.answer = lambda request: (
        Answer(307, {"Location": request.target.replace("/former/", "/owner/model/")})
        if "/former/" in request.target
        else answer(request)
    )
    assert cat("hf://former", "config.json") == b"{}"


@pytest.mark.parametrize(
    ("url", "token", "words"),
    [
        (f"{URL}/model.safetensors", "", "gated, and needs a token"),
        (f"{URL}/model.safetensors", "wrong", "gated, and your token does not give access"),
        ("hf://owner/other", "", "no such repository"),
        (f"{URL}@v9", "", "no revision 'v9'"),
        (f"{URL}/missing", "dummy", "no such file"),
        (f"{URL}/empty", "dummy", "empty"),
        (URL, "two\nlines", "control character"),
        ("hf://", "", "write it as"),
        ("hf://owner/..", "", "write it as"),
        (f"{URL}@", "", "a revision must follow"),
    ],
)
def test_refusals(hub, monkeypatch, url, token, words):
    hub.token, hub.is_gated = "dummy", True
    monkeypatch.setenv("HF_TOKEN", token)
    line = refusal("ls", url)
    assert f"{url}: " in line and words in line


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (b"<html>", "not JSON"),
        (b"{}", "not a list"),
        (b'[{"type": "file", "path": "a", "size": -1}]', "without its path or its size"),
        (b'[{"type": "file", "path": "a\\u0000", "size": 1}]', "cannot be"),
    ],
)
def test_a_listing_that_makes_no_sense(hub, page, words):
    hub.listing = lambda *arguments: Answer(200, body=page)
    assert words in refusal("ls", URL)


@pytest.mark.parametrize("path", ["model.safetensors/w", "a b/1", "config.json"])
def test_entering_can_fail_or_be_interrupted_and_then_succeed(mount, hub, monkeypatch, path):
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "0")
    mounted, answer = mount(URL), hub.answer
    hub.answer = lambda request: Answer(503)
    with fails_with(errno.EIO):
        (mounted / path).read_bytes()

    hub.sent()
    hub.answer = lambda request: hub.released.wait() and answer(request)
    reader = subprocess.Popen(["cat", mounted / path])
    wait_until(lambda: hub.requests)
    assert len(os.listdir(mounted)) == 4
    reader.terminate()
    assert reader.wait(timeout=30) == -signal.SIGTERM
    hub.released.set()
    assert (mounted / path).read_bytes() == FILES.get(path, OLD)


@pytest.mark.parametrize(
    "form",
    [
        "HUB/owner/model/blob/main/a%20b/1",
        "HUB/owner/model/resolve/main/a%20b/1?download=true",
        "HUB/owner/model/raw/refs%2Fpr%2F7/a b/1#top",
        "HUB/models/owner/model/blob/refs/pr/7/a%20b/1",
        "hf://owner/model/blob/main/a%20b/1",
        "hf://owner/model/resolve/refs/pr/7/a b/1?download=true",
    ],
)
def test_a_link_to_a_file(hub, monkeypatch, form):
    hub.token, hub.is_gated = "dummy", True
    monkeypatch.setenv("HF_TOKEN", "dummy")
    hub.commit({"a b/1": model(x=b"revised")}, "refs/pr/7")
    assert cat(form.replace("HUB", hub.url), "x") == (b"one" if "main" in form else b"revised")


@pytest.mark.parametrize(
    ("repository", "link", "path"),
    [
        ("owner/model", "owner/model", "config.json"),
        ("owner/model", "owner/model/tree/main", "config.json"),
        ("owner/model", "owner/model/tree/main/a%20b/", "2"),
        ("owner/blob", "owner/blob/tree/main", "config.json"),
        ("gpt2", "gpt2/tree/main", "config.json"),
        ("datasets/owner/set", "datasets/owner/set/tree/main", "config.json"),
        ("kernels/owner/fast", "kernels/owner/fast", "config.json"),
    ],
)
def test_a_link_to_a_folder(hub, repository, link, path):
    hub.repository = repository
    expected = FILES.get(path) or FILES[f"a b/{path}"]
    assert cat(f"{hub.url}/{link}", path) == expected
    assert cat(f"hf://{repository}@main/a b", "1") == FILES["a b/1"]


def test_a_folder_that_is_really_called_blob(hub):
    hub.commit({"blob/main/m": model(w=b"inner"), "m": model(w=b"outer")})
    assert cat(f"{URL}/blob/main/m", "w") == b"inner"


def test_a_download_link_on_a_mirror_without_an_api(web, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    for data in OLD, NEW:
        assert cat(web.put("owner/model/resolve/main/m", model(w=data)), "w") == data
    assert web.sent() < 5 * len(OLD)


def test_a_bucket(mount, web, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "0")
    name = "buckets/owner/b/resolve/run/m.safetensors"
    web.put(name, model(w=OLD))
    entries = [
        {"type": "file", "path": "run/m.safetensors", "size": len(web.files[name][0])},
        {"type": "directory", "path": "run2"},
    ]
    web.answer = lambda request: (
        Answer(200, body=json.dumps(entries).encode())
        if request.target == "/api/buckets/owner/b/tree/run?recursive=false"
        else web.file(request)
    )
    mounted = mount("hf://buckets/owner/b/run")
    assert os.listdir(mounted) == ["m.safetensors"]
    assert os.listdir(mounted / "m.safetensors") == ["w"]
    web.put(name, model(w=NEW))
    with fails_with(errno.EIO):
        (mounted / "m.safetensors/w").read_bytes()
    assert cat(f"{web.url}/{name}", "w") == NEW
    assert "no revisions" in refusal("ls", "hf://buckets/owner/b@main")


def test_parallel_fetches_share_a_resolve(mount, hub):
    data = samples.noise(40 * MIB)
    hub.commit({"m": model(w=data)})
    mounted, answer = mount(f"{URL}/m"), hub.answer_at_cdn
    assert not any(request.headers["Range"] for request in hub.requests)
    hub.sent()

    def expire_once_and_drop_connections(request):
        hub.signature |= request.start > 12 * MIB
        found = answer(request)
        found.breaks_at = MIB if len(found.body) > MIB else None
        return found

    hub.cdn.answer = expire_once_and_drop_connections
    hub.answer = servers.delayed(hub.answer, 0.1)
    assert (mounted / "w").read_bytes() == data
    assert len(hub.requests) == 1


def test_the_rate_limit_is_waited_for(hub, monkeypatch):
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "1")
    answer, opens_at = hub.answer, []

    def limited(request):
        opens_at.append(time.time() + 1)
        is_open = time.time() >= opens_at[0]
        return answer(request) if is_open else Answer(429, {"RateLimit": quotas})

    hub.answer, quotas = limited, '"pages";r=7;t=9999, "api"; r=0; t=1'
    assert cat(URL, "config.json") == b"{}"


def test_a_long_wait_is_announced_and_can_be_interrupted(mount, hub):
    mounted, answer = mount(URL), hub.answer
    assert os.listdir(mounted / "model.safetensors") == ["w"]
    hub.answer = lambda request: Answer(429, {"RateLimit": '"api";r=0;t=299'})
    reader = subprocess.Popen(["ls", mounted / "a b"])
    wait_until(lambda: "waiting 300 s" in mounted.log.read_text())
    assert (mounted / "model.safetensors/w").read_bytes() == OLD
    reader.terminate()
    assert reader.wait(timeout=30) == -signal.SIGTERM
    hub.answer = answer
    assert "deeper" in os.listdir(mounted / "a b")


def test_offline_only_the_cache_is_used(hub, monkeypatch):
    assert cat(URL, "model.safetensors/w") == OLD
    assert cat(f"{URL}/a b", "1") == FILES["a b/1"]
    hub.sent(), hub.cdn.sent()
    assert cat(f"{URL}@{hub.revisions['main']}", "model.safetensors/w") == OLD
    monkeypatch.setenv("HF_HUB_OFFLINE", "on")
    assert cat(URL, "model.safetensors/w") == OLD
    assert cat(f"{URL}/a b", "1") == FILES["a b/1"]
    for url in f"{URL}/a b/2", "hf://owner/other":
        assert "HF_HUB_OFFLINE" in refusal("ls", url)
    assert hub.requests == hub.cdn.requests == []


@pytest.mark.parametrize(
    "environment",
    [
        {"HUGGING_FACE_HUB_TOKEN": "dummy"},
        {"HF_TOKEN": "dummy", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"},
    ],
)
def test_tokens_that_are_not_sent(hub, environment):
    run("ls", URL, env=os.environ | environment)
    assert hub.requests and not any(request.headers["Authorization"] for request in hub.requests)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("Invalid credentials in Authorization header", "does not accept your token"),
        ("Invalid username or password.", "no such repository"),
    ],
)
def test_a_bad_token_is_told_from_a_missing_repository(hub, monkeypatch, message, words):
    monkeypatch.setenv("HF_TOKEN", "dummy")
    hub.answer = lambda request: Answer(401, {"X-Error-Message": message})
    assert words in refusal("ls", URL)


@pytest.mark.full
def test_a_model_by_name_from_the_hub(mount, monkeypatch):
    for name, value in MACHINE.items():
        if name != "PYTEST_CURRENT_TEST":
            monkeypatch.setenv(name, value)
    mounted = mount("hf://distilbert/distilgpt2", "cache_dir=blocks", build="release")
    assert json.loads((mounted / "config.json").read_text())["model_type"] == "gpt2"
    path = hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    with safetensors.safe_open(path, "numpy") as expected:
        assert sorted(os.listdir(mounted / "model.safetensors")) == sorted(expected.keys())
        for name in "transformer.ln_f.bias", "transformer.h.3.mlp.c_fc.weight":
            found = (mounted / "model.safetensors" / name).read_bytes()
            assert found == expected.get_tensor(name).tobytes()
    assert sum(path.stat().st_blocks * 512 for path in servers.cached_files("blocks")) < 11 * MIB
