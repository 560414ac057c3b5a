"""AWS keys: where they come from, how they sign, and how they are renewed.

botocore is the judge. It only reads files and computes signatures here, and sends nothing."""

import errno
import json
import os
import re
import signal
import subprocess
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path
from urllib.parse import quote

import botocore.session
import numpy as np
import pytest
import safetensors.numpy
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import samples
from harness import MIB, fails_with, refusal, run, wait_until
from servers import Answer, cat, write_script

URL = "s3://bucket/m"
DATA = samples.noise(4 * MIB)
SMALL = safetensors.numpy.save({"w": np.frombuffer(b"data", "u1")})
KEYS = "aws_access_key_id = id\naws_secret_access_key = secret\n"
BASE_KEYS = "aws_access_key_id = base\naws_secret_access_key = secret\n"


def is_signed_with(request, keys, region="us-east-1"):
    header = request.headers["Authorization"] or ""
    names = {"host", *(name.lower() for name in request.headers if re.match("x-amz-", name, re.I))}
    headers = {name: request.headers[name] for name in names}
    copy = AWSRequest("GET", f"http://{request.headers['Host']}{request.target}", headers)
    copy.context["timestamp"] = request.headers["x-amz-date"]
    signer = S3SigV4Auth(keys, "s3", region)
    signature = signer.signature(signer.string_to_sign(copy, signer.canonical_request(copy)), copy)
    return request.headers["x-amz-security-token"] == keys.token and header == (
        f"AWS4-HMAC-SHA256 Credential={signer.scope(copy)}, "
        f"SignedHeaders={';'.join(sorted(names))}, Signature={signature}"
    )


@pytest.fixture
def store(web, monkeypatch):
    """Serves whoever signs with one of `store.keys`, and counts the others in `store.refused`."""

    def answer(request):
        if any(is_signed_with(request, keys, web.region) for keys in web.keys):
            return web.serve(request)
        web.refused += 1
        return web.refusal

    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    monkeypatch.setenv("TENSORMOUNT_RETRIES", "0")
    os.mkdir(".aws")
    web.put("bucket/m", safetensors.numpy.save({"w": np.frombuffer(DATA, "u1")}))
    web.keys, web.region, web.refused = [Credentials("id", "secret")], "us-east-1", 0
    web.refusal = Answer(400, body=b"<Error><Code>ExpiredToken</Code></Error>")
    web.answer, web.serve = answer, web.file
    return web


@pytest.mark.parametrize(
    "key", ["a b+c=d&e", "é/~(1)*'!", "50%2F%", "a//b", "a/../b/./c", "?x#y", "a:b@c,d;$[]\\\t"]
)
def test_awkward_keys_and_queries_are_signed_as_botocore_signs_them(store, monkeypatch, key):
    store.keys = [Credentials("id", "s/e+c=", "to/ken+==")]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s/e+c=")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "to/ken+==")
    store.put(f"bucket/{key}/m.safetensors", SMALL)
    pages = {
        None: "<IsTruncated>true</IsTruncated>"
        "<NextContinuationToken>1 a+/=~%</NextContinuationToken>",
        "1 a+/=~%": f"<EncodingType>url</EncodingType><Contents><Size>{len(SMALL)}</Size>"
        f"<Key>{quote(key)}/m.safetensors</Key></Contents>",
    }

    def serve(request):
        page = pages[request.query.get("continuation-token")]
        listing = Answer(200, body=f"<ListBucketResult>{page}</ListBucketResult>".encode())
        return listing if request.query else store.file(request)

    store.serve = serve
    assert cat(f"s3://bucket/{key}/", "m.safetensors/w") == b"data"
    assert store.requests[-1].target == f"/bucket/{quote(key, safe='/~')}/m.safetensors"


@pytest.mark.parametrize(
    ("profile", "config", "credentials"),
    [
        ("default", "", "[default]\nAWS_Access_Key_ID=id\nAWS_SECRET_ACCESS_KEY : a:b=c\n"),
        ("default", "", "[default]\n  aws_access_key_id: id\n  aws_secret_access_key = a #b\n"),
        ("default", "", "[default] ; note\r" + KEYS.replace("\n", "\r")),
        ("default", "", f"[default]\n{KEYS}aws_session_token = s\naws_security_token = t\n"),
        ("default", f"[default]\n{BASE_KEYS}region = a-1\n[profile default]\n{KEYS}", ""),
        ("my team", f"[profile 'my team']\n{KEYS}region = a-1\n", ""),
        ("my team", '[profile "my team"]\nregion = a-1\n', f"[my team]\n{KEYS}region = b-1\n"),
        ("a]b", "", f"[a]b]\n{KEYS}"),
        ("p", f"[DEFAULT]\nregion = a-1\n[p]\n{BASE_KEYS}[profile p]\n{KEYS}", ""),
        ("p", f"[profile p]\nnote = a\n  region = a-1\n\n  [profile q]\n{KEYS}", ""),
        ("p", f"[profile p]\n{BASE_KEYS}aws_session_token = t\n", f"[p]\n{KEYS}"),
        ("p", "[profile p]\ncredential_process = false\n", f"[p]\n{KEYS}"),
        ("p", f"[profile p]\nsso_session = s\n{KEYS}", ""),
    ],
)
def test_the_files_are_read_as_botocore_reads_them(
    store, monkeypatch, profile, config, credentials
):
    Path(".aws/config").write_text(config)
    Path(".aws/credentials").write_text(credentials)
    monkeypatch.setenv("AWS_PROFILE", profile)
    session = botocore.session.Session()
    store.keys = [session.get_credentials()]
    store.region = session.get_config_variable("region") or "us-east-1"
    run("ls", URL)


def offer(number, seconds=None, zone=timezone.utc):
    """Sets the keys that the stand-in programs print, and returns them."""
    keys = {"Version": 1, "AccessKeyId": "id", "SecretAccessKey": "s", "SessionToken": f"t{number}"}
    if seconds is not None:
        keys["Expiration"] = (datetime.now(zone) + timedelta(seconds=seconds)).isoformat()
    Path("next.json").write_text(json.dumps(keys))
    os.replace("next.json", "keys.json")
    return Credentials("id", "s", f"t{number}")


def use_process(script="echo >>runs; cat keys.json", arguments=""):
    write_script("my keys", script)
    Path(".aws/config").write_text(
        f'[default]\ncredential_process = "./my keys" {arguments}\n{BASE_KEYS}'
    )


def runs():
    return Path("runs").read_text().count("\n")


def read_at(mounted, offset):
    with open(mounted / "w") as file:
        assert os.pread(file.fileno(), 100, offset) == DATA[offset : offset + 100]


@pytest.mark.parametrize(
    ("config", "environment", "setting"),
    [
        ("role_arn = arn:aws:iam::1:role/r\nsource_profile = default", {}, "role_arn"),
        ("sso_session = s\nsso_account_id = 1\nsso_role_name = r", {}, "sso_account_id"),
        ("login_session = arn:aws:iam::1:user/u", {}, "login_session"),
        ("", {"AWS_WEB_IDENTITY_TOKEN_FILE": "token"}, "AWS_WEB_IDENTITY_TOKEN_FILE"),
    ],
)
def test_what_only_the_cli_can_do(store, config, environment, setting):
    Path(".aws/config").write_text(f"[default]\n{config}\n{BASE_KEYS}")
    environment = os.environ | environment
    for path, words in [("/nonexistent", "not installed"), (os.environ["PATH"], "no AWS CLI")]:
        stderr = run("ls", URL, env=environment | {"PATH": path}, status=1).stderr
        assert f"uses {setting}, which needs 'aws configure export-credentials'" in stderr
        assert words in stderr
    assert store.requests == []

    write_script("bin/aws", 'echo "$*" >arguments; env >environment; cat keys.json')
    store.keys = [offer(1, 3600)]
    environment["AWS_EC2_METADATA_DISABLED"] = "false"
    run("ls", URL, env=environment | {"AWS_CONTAINER_CREDENTIALS_FULL_URI": store.url})
    assert Path("arguments").read_text() == "configure export-credentials --format process\n"
    given = re.findall("^AWS_(?:EC2|CONTAINER).*", Path("environment").read_text(), re.M)
    assert given == ["AWS_EC2_METADATA_DISABLED=true"]


def test_a_process_gets_its_words_and_no_shell(store):
    use_process(
        'printf "%s|" "$@" >arguments; cat keys.json', r"""'a  b' c\ d "e\"\f" $HOME ; ''"""
    )
    store.keys = [offer(1)]
    run("ls", URL)
    assert Path("arguments").read_text() == r'a  b|c d|e"\f|$HOME|;||'


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo hidden; echo >&2; echo log in first >&2; exit 3", "status 3: log in first"),
        ("printf 'usage\\nan error: why\\nchoices\\n' >&2; exit 2", "status 2: an error: why"),
        ("kill $$", "was killed"),
        ("echo hidden", "not JSON"),
        ("yes hidden | head -c 99999", "prints more than"),
        ("""echo '{"Version": 2, "SecretAccessKey": "hidden"}'""", '"Version": 1'),
        ("""echo '{"Version": 1, "SecretAccessKey": "hidden"}'""", "lacks AccessKeyId"),
        ("""sed 's/}/, "Expiration": "soon"}/' keys.json""", "ISO 8601"),
        (r"sed 's/t1/t\\nx: hidden/' keys.json", "control character"),
    ],
)
def test_a_process_that_fails_is_not_replaced_by_other_keys(store, script, words):
    offer(1)
    use_process(script, "--password hidden")
    line = refusal("ls", URL)
    assert "credential_process" in line and words in line and "hidden" not in line
    assert store.requests == []


@pytest.mark.parametrize("code", ["ExpiredToken", "InvalidAccessKeyId", "AccessDenied"])
def test_keys_are_renewed_in_a_file(store, monkeypatch, code):
    """In the background, where the daemon has left the directory that the path is relative to."""

    def renew(token):
        Path("keys").write_text(f"[default]\n{KEYS}aws_session_token = {token}\n")

    store.refusal = Answer(403, body=f"<Error><Code>{code}</Code></Error>".encode())
    store.keys = [Credentials("id", "secret", "old")]
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "keys")
    Path(".aws/config").write_text(f"[default]\n{BASE_KEYS}")
    renew("old")
    os.mkdir("m")
    run(URL, "m", "-o", "io=direct")
    try:
        store.keys = [Credentials("id", "secret", "new"), Credentials("base", "secret")]
        with fails_with(errno.EIO):
            read_at(Path("m"), MIB)
        Path("keys").write_text("")
        with fails_with(errno.EIO):
            read_at(Path("m"), MIB)
        renew("new")
        read_at(Path("m"), MIB)
    finally:
        run("unmount", "m")


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_a_read_goes_on_across_a_renewal(mount, store, build):
    """The program writes a file, which the confined daemon's children could not."""
    use_process()
    store.keys = [offer(1, 3600, timezone(timedelta(hours=-9)))]
    data = samples.noise(24 * MIB)
    store.put("bucket/m", safetensors.numpy.save({"w": np.frombuffer(data, "u1")}))
    with open(mount(URL, build=build) / "w", "rb", buffering=0) as file:
        assert file.read(2 * MIB) == data[: 2 * MIB]
        assert runs() == 1
        store.keys = [offer(2, 3600)]
        assert file.readall() == data[2 * MIB :]
    assert runs() == 2


def test_keys_are_renewed_before_the_server_refuses_them(mount, store):
    use_process()
    store.keys = [offer(1, 3, timezone(timedelta(hours=5, minutes=30)))]
    mounted = mount(URL, "io=direct")
    store.keys.append(offer(2, 3600))
    # Keys that had expired on arrival, as on a slow machine, are used for 10 s.
    wait_until(lambda: time.time() > os.path.getmtime("runs") + 11)
    read_at(mounted, MIB)
    assert store.requests[-1].headers["x-amz-security-token"] == "t2"
    assert store.refused == 0


def test_a_renewal_that_hangs_or_fails_holds_nothing_up(mount, store):
    use_process()
    store.keys = [offer(1)]
    mounted = mount(URL, "io=direct")
    runner = mounted.children()["tensormount-key"]
    held = sorted(os.readlink(path)[:7] for path in (runner / "fd").iterdir())
    assert held == ["/dev/nu"] * 3 + ["socket:"] and os.readlink(runner / "cwd") == "/"

    store.keys = [offer(2)]
    use_process("echo expired session >&2; exit 1")
    with fails_with(errno.EIO):
        read_at(mounted, MIB)
    assert "expired session" in mounted.errors()
    use_process()
    read_at(mounted, MIB)

    store.keys = [offer(3)]
    use_process("echo $$ >next; mv next pid; exec sleep 100")
    reader = subprocess.Popen(["cat", mounted / "w"], stdout=subprocess.DEVNULL)
    wait_until(Path("pid").exists)
    assert os.listdir(mounted) == ["w"]
    reader.terminate()
    assert reader.wait(timeout=30) == -signal.SIGTERM
    mounted.unmount()
    assert not runner.exists() and not Path("/proc", Path("pid").read_text().strip()).exists()
