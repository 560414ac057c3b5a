"""s3:// sources. SeaweedFS checks the signatures; a mock does what only Amazon would."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import samples
import servers
from harness import MIB, TOP, refusal, run
from servers import Answer, Seaweed, cat

DATA = samples.noise(9 * MIB)
MODEL = safetensors.numpy.save({"w": np.frombuffer(DATA, "u1")})
ODD = "a b+c=d&e%f,g~h@é(1)"
OTHER_LIBCURLS = ["7.81", "8.14.1", "newest"]
MANY = [f"f{i}" for i in range(1010)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    top = tmp_path_factory.mktemp("seaweed")
    files = {"models/m.safetensors": MODEL, f"models/{ODD}/{ODD}": b"odd", "models/empty": b""}
    for name, content in (files | {f"many/{name}": b"" for name in MANY}).items():
        (top / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        (top / "files" / name).write_bytes(content)
    with servers.seaweed(top) as server:
        server.upload(top / "files", "private")
        server.upload(top / "files/models", "public")
        yield server


@pytest.fixture
def keys(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", Seaweed.KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", Seaweed.SECRET)


@pytest.mark.full
def test_seaweedfs(mount, store, keys, monkeypatch, long):
    """One test, so that the server starts once however the tests are shared out."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", store.url)
    for name in ["system", *(OTHER_LIBCURLS if long else [])]:
        with monkeypatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", os.path.abspath(f"cache-{name}"))
            library = Path("/usr") if name == "system" else TOP / "build" / f"libcurl-{name}/lib"
            patch.setenv("LD_LIBRARY_PATH", str(library))
            mounted = mount("s3://private/models/m.safetensors")
            maps = Path(f"/proc/{mounted.process.pid}/maps").read_text()
            assert re.search(f" {re.escape(str(library.resolve()))}/.*libcurl", maps)
            assert (mounted / "w").read_bytes() == DATA
            check_seaweedfs(mount, patch)


def check_seaweedfs(mount, monkeypatch):
    url = "s3://private/models/m.safetensors"
    bucket = mount("s3://private")
    assert os.listdir(bucket) == ["many", "models"]
    assert os.listdir(bucket / "many") == MANY
    assert (bucket / "models" / ODD / ODD).read_bytes() == b"odd"
    assert (bucket / "models/empty").read_bytes() == b""
    assert bucket.log.read_text() == ""
    for prefix in "s3://private/models", "s3://private/models/":
        assert cat(prefix, "m.safetensors/w") == DATA
    assert "no such object" in refusal("ls", "s3://private/model")
    assert "no such bucket" in refusal("ls", "s3://missing")

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistaken")
    line = refusal("ls", url)
    assert "SignatureDoesNotMatch" in line and "mistaken" not in line
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "AccessDenied (HTTP 403) to an unsigned request" in refusal("ls", url)
    assert cat("s3://public", "m.safetensors/w") == DATA

    os.makedirs(".aws", exist_ok=True)
    Path(".aws/credentials").write_text(
        f"[work]\naws_access_key_id={Seaweed.KEY_ID}\naws_secret_access_key = {Seaweed.SECRET}\n"
    )
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert cat(url, "w") == DATA


@pytest.fixture
def mock(web, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    web.put("bucket/m", safetensors.numpy.save({"w": np.frombuffer(b"data", "u1")}))
    return web


def signer(request):
    """(key id, region)"""
    found = re.search(r"Credential=(.+?)/\d+/(.+?)/s3/", request.headers["Authorization"] or "")
    return found and found.groups()


CONFIG = """\
[default]
region = default-1
[profile  other ]
# region = commented-1
s3 =
  region = nested-1
region = other-1
aws_access_key_id = from-config
aws_secret_access_key = secret
[profile federated]
sso_session = mine
"""
CREDENTIALS = "[default]\r\naws_access_key_id = from-file\r\naws_secret_access_key = secret\r\n"


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, ("from-file", "default-1")),
        ({"AWS_PROFILE": "other"}, ("from-config", "other-1")),
        ({"AWS_DEFAULT_REGION": "a-1", "AWS_REGION": "b-1"}, ("from-file", "b-1")),
        ({"AWS_ACCESS_KEY_ID": "given", "AWS_SECRET_ACCESS_KEY": "s"}, ("given", "default-1")),
        ({"AWS_CONFIG_FILE": "missing"}, ("from-file", "us-east-1")),
        ({"AWS_SHARED_CREDENTIALS_FILE": "missing"}, None),
        ({"AWS_NO_SIGN_REQUEST": "YES"}, None),
        ({"AWS_PROFILE": "federated"}, "uses sso_session, which needs 'aws configure export-"),
        ({"AWS_PROFILE": "absent"}, "no AWS profile 'absent'"),
        ({"AWS_ACCESS_KEY_ID": "given"}, "no secret key"),
        ({"AWS_REGION": "a/b"}, "not an AWS region"),
    ],
)
def test_where_settings_come_from(mock, environment, expected):
    os.mkdir(".aws")
    Path(".aws/config").write_text(CONFIG)
    Path(".aws/credentials").write_text(CREDENTIALS)
    is_refused = isinstance(expected, str)
    stderr = run("ls", "s3://bucket/m", env=os.environ | environment, status=is_refused).stderr
    if is_refused:
        assert expected in stderr and mock.requests == []
    else:
        assert [signer(request) for request in mock.requests] == [expected]


def test_the_endpoint_for_s3_alone_comes_first(mock, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"{mock.url}/below/")
    mock.files["below/bucket/m"] = mock.files.pop("bucket/m")
    assert cat("s3://bucket/m", "w") == b"data"


@pytest.mark.parametrize("status", [301, 302, 307, 400])
@pytest.mark.parametrize("told_in", ["header", "body"])
def test_a_bucket_in_another_region(mock, keys, monkeypatch, told_in, status):
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "0")
    wrong = Answer(status, {"Location": "/elsewhere"})
    if told_in == "header":
        wrong.headers["x-amz-bucket-region"] = "eu-west-3"
    else:
        wrong.body = b"<Error><Region>eu-west-3</Region></Error>"
    mock.answer = lambda request: mock.file(request) if "eu-west-3" in signer(request) else wrong
    assert cat("s3://bucket/m", "w") == b"data"
    assert [request.path for request in mock.requests] == ["/bucket/m"] * 2


def test_a_region_that_is_named_only_after_mounting(mount, mock, keys):
    wrong = Answer(307, {"x-amz-bucket-region": "eu-west-3"})
    mock.answer = lambda request: listing([("m", len(mock.files["bucket/m"][0]))])
    mounted = mount("s3://bucket")
    mock.answer = lambda request: mock.file(request) if "eu-west-3" in signer(request) else wrong
    assert (mounted / "m").read_bytes() == mock.files["bucket/m"][0]


def test_a_server_that_never_settles_on_a_region(mock, keys):
    mock.answer = lambda request: Answer(301, {"x-amz-bucket-region": f"r-{len(mock.requests)}"})
    assert "the bucket is in the region" in refusal("ls", "s3://bucket/m")


def test_the_bucket_in_the_name_of_an_endpoint(mock, keys, monkeypatch):
    """The mock is the proxy, so no name is looked up."""
    os.mkdir(".aws")
    Path(".aws/config").write_text("[default]\ns3 =\n  addressing_style = virtual\n")
    assert cat("s3://bucket/m", "w") == b"data"
    monkeypatch.setenv("http_proxy", mock.url)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://localhost")
    mock.files["m"] = mock.files.pop("bucket/m")
    assert cat("s3://bucket/m", "w") == b"data"
    assert mock.requests[-1].target == "http://bucket.localhost/m"


def test_a_prefix_where_a_missing_key_is_forbidden(mock, keys):
    denied = Answer(403, body=b"<Error><Code>AccessDenied</Code></Error>")
    mock.answer = lambda request: (
        listing([("p/notes", 1)]) if request.query.get("prefix") == "p/" else denied
    )
    assert "no tensor file" in refusal("ls", "s3://bucket/p")
    assert "AccessDenied" in refusal("ls", "s3://bucket/q")


def test_an_archived_object(mock):
    mock.answer = lambda _: Answer(403, body=b"<Error><Code>InvalidObjectState</Code></Error>")
    line = refusal("ls", "s3://bucket/m")
    assert "must be restored" in line and "AWS_ACCESS_KEY_ID" not in line


def test_a_session_token_is_signed_and_does_not_follow_a_redirect(mock, keys, monkeypatch):
    token = "dummy" * 800  # one with session tags is some thousands of bytes long
    monkeypatch.setenv("AWS_SESSION_TOKEN", token)
    with servers.Web() as other:
        other.files = mock.files
        mock.answer = lambda request: Answer(307, {"Location": other.url + request.target})
        assert cat("s3://bucket/m", "w") == b"data"
    (first,), (second,) = mock.requests, other.requests
    assert first.headers["x-amz-security-token"] == token
    assert "x-amz-security-token" in first.headers["Authorization"]
    assert not re.search("authorization|x-amz", str(second.headers), re.I)


def listing(keys=(), prefixes=(), more=""):
    parts = [f"<Contents><Key>{key}</Key><Size>{size}</Size></Contents>" for key, size in keys]
    parts += [f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>" for name in prefixes]
    return Answer(200, body=f"<ListBucketResult>{''.join(parts)}{more}</ListBucketResult>".encode())


def test_keys_that_cannot_be_files_are_warned_of(mount, mock):
    encoded = "<EncodingType>url</EncodingType>"
    more = "<IsTruncated>true</IsTruncated><NextContinuationToken>a+/=</NextContinuationToken>"
    pages = {
        None: listing(
            [("p/", 0), ("p/a+b%2Bc", 1), ("p/both", 1), ("p/..", 1)], [], encoded + more
        ),
        "a+/=": listing([("p/x+&amp;", 1), ("p/" + "n" * 256, 1)], ["p/both/", "p//"]),
    }
    mock.answer = lambda request: pages[request.query.get("continuation-token")]
    mounted = mount("s3://bucket/p/")
    assert os.listdir(mounted) == ["a b+c", "both", "x+&"]
    assert (mounted / "both").is_dir()
    assert mounted.log.read_text().count("is left out") == 4


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Answer(200, body=b"<ListBucketResult><Contents>"), "not XML"),
        (Answer(200, body=b"<html></html>"), "not a list of objects"),
        (listing([("p/a", 1)], more="<IsTruncated>true</IsTruncated>"), "cuts its listing short"),
        (listing([("p/a", -1)]), "a size of '-1'"),
        (listing([("q/a", 1)]), "not asked for"),
        (listing(), "no object has this prefix"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_listing_that_cannot_be_trusted(mock, answer, words):
    mock.answer = lambda request: answer
    assert words in refusal("ls", "s3://bucket/p/")


def test_keys_in_the_url_are_refused_and_not_repeated(mock):
    line = refusal("ls", "s3://id:very/secret@bucket/m")
    assert "s3://bucket/m: write it as" in line and "very" not in line
