"""The less usual answers that HTTP allows, and URLs whose secrets must not be shown."""

import errno
import json
import re
import time

import numpy as np
import pytest
import safetensors.numpy

import samples
from harness import MIB, fails_with, refusal
from servers import Answer, cat, publish

DATA = samples.noise(MIB)


def rewriting(web, change):
    def answer(request):
        answer = web.file(request)
        change(answer)
        return answer

    web.answer = answer


@pytest.mark.parametrize(
    "form", ["%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"]
)
def test_the_three_forms_of_a_date(mount, web, form):
    modified = 10**9
    rewriting(
        web,
        lambda answer: answer.headers.update(
            {"ETag": None, "Last-Modified": time.strftime(form, time.gmtime(modified))}
        ),
    )
    mounted = mount(publish(web, {"w": DATA}))
    assert (mounted / "w").stat().st_mtime == modified
    modified += 1
    with fails_with(errno.EIO):
        (mounted / "w").read_bytes()


@pytest.mark.parametrize(("most", "has_etag"), [(None, True), (200_000, True), (None, False)])
def test_parts_of_a_file_whose_size_is_not_stated(web, most, has_etag):
    def answer(request):
        answer = web.file(request)
        answer.body = answer.body[:most]
        last = request.start + len(answer.body) - 1
        answer.headers["Content-Range"] = f"bytes {request.start}-{last}/*"
        answer.headers |= {} if has_etag else {"ETag": None}
        return answer

    web.answer = answer
    assert cat(publish(web, {"w": DATA}), "w") == DATA


@pytest.mark.parametrize(
    ("status", "unit"), [(206, "Bytes "), (206, "bytes\r\n "), (200, "bytes "), (203, "bytes ")]
)
def test_other_spellings_of_a_part(web, status, unit):
    def change(answer):
        answer.status = status
        answer.headers["Content-Range"] = answer.headers["Content-Range"].replace("bytes ", unit)

    rewriting(web, change)
    assert cat(publish(web, {"w": DATA}), "w") == DATA


def test_a_server_that_refuses_a_range_past_the_end(web):
    url = publish(web, {"w": b"small"})
    size = len(web.files["m.safetensors"][0])
    web.answer = lambda request: (
        web.file(request)
        if int(request.headers["Range"].split("-")[1]) < size
        else Answer(416, {"Content-Range": f"bytes */{size}"})
    )
    assert cat(url, "w") == b"small"


def test_an_overlay_fits_a_url_that_is_signed_anew(mount, web):
    url = publish(web, {"w": samples.noise(9 * MIB)})
    editor = mount(url + "?signature=1", "overlay=edits.zt")
    (editor / "new").write_bytes(b"new")
    editor.unmount()
    assert cat(url + "?signature=2", "new", "-o", "overlay=edits.zt") == b"new"


@pytest.mark.parametrize(
    "url",
    [
        "http://me:hid?den@HOST/m",
        "http://me:hid#den@HOST/m?key=hid@den",
        "http://me:hid/d@en@HOST/m",
        "HTTP://me:hid den@HOST/m#hidden",
        "http://me:hidden@HOST:port/m?hidden",
        "http:/me:hidden@HOST/m?hidden",
        " http://me:hidden@HOST/m?hidden",
        "web-dav://me:hidden@HOST/m?hidden",
        "http://HOST/redirect",
        "hf://owner/model/m?token=hidden",
        "s3://bucket/m?X-Amz-Signature=hidden",
    ],
)
def test_no_refusal_shows_a_secret(web, monkeypatch, url):
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "0")
    for name in "HF_ENDPOINT", "AWS_ENDPOINT_URL":
        monkeypatch.setenv(name, web.url)
    web.answer = lambda request: (
        Answer(302, {"Location": web.url.replace("//", "//me:hidden@") + ":x/m?hidden"})
        if request.path == "/redirect"
        else Answer(404)
    )
    line = refusal("ls", url.replace("HOST", web.url.removeprefix("http://")))
    assert not re.search("hid|den|en@", line)


def test_open_files_count_against_the_memory(web):
    """Long addresses make a thousand files fill the least memory that a remote can have."""
    files = {f"t{i}": f"{i}.safetensors" for i in range(1000)}
    for name, file in files.items():
        web.put(file, safetensors.numpy.save({name: np.zeros(1, "u1")}))
    url = web.put("m.index.json", json.dumps({"weight_map": files}).encode()) + "?" + "q" * 20_000
    assert "raise -o cache" in refusal("ls", url, "-o", "cache=16M")
