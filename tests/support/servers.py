"""Servers on loopback for the tests of remote sources: mocks, nginx and SeaweedFS."""

import hashlib
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

import samples
from harness import TOP, run, sh, wait_until

PROGRAMS = TOP / "build" / "programs" / "bin"
SETTINGS = r"HF_|HUGGING|TRANSFORMERS_OFFLINE|AWS_|TENSORMOUNT_(TIMEOUT|RETRIES)|.*_proxy$"


def write_script(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{text}\n")
    Path(path).chmod(0o755)


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    """No credential, proxy, endpoint or cache of this machine reaches a test."""
    for name in list(os.environ):
        if re.match(SETTINGS, name, re.I):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    # A real AWS CLI would call Amazon. A test that wants a stand-in writes bin/aws itself.
    write_script(tmp_path / "bin/aws", "echo 'no AWS CLI in tests' >&2; exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@dataclass
class Request:
    target: str
    headers: Message
    sent: int = 0

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return {key: value for key, (value,) in parse_qs(urlsplit(self.target).query).items()}

    @property
    def start(self):
        return int(re.match(r"bytes=(\d+)", self.headers.get("Range", "bytes=0"))[1])


@dataclass
class Answer:
    """A header that is None is left out. After `breaks_at` bytes of the body the connection is
    closed, once `stalls` is set if there is one."""

    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    breaks_at: int | None = None
    stalls: threading.Event | None = None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        request = Request(self.path, self.headers)
        self.server.requests.append(request)
        answer = self.server.answer(request)
        self.send_response_only(answer.status)
        headers = {"Content-Length": len(answer.body), "Date": self.date_time_string()}
        headers |= answer.headers
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        body = answer.body[: answer.breaks_at]
        request.sent = len(body)
        self.end_headers()
        self.wfile.write(body)
        if answer.stalls:
            answer.stalls.wait(timeout=280)
        self.close_connection = answer.breaks_at is not None or headers["Content-Length"] is None

    def handle(self):
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def log_message(self, *arguments):
        pass


class Web(ThreadingHTTPServer):
    """Serves `files`, with ranges and ETags. Replace `answer` to make it misbehave."""

    request_queue_size = 256

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        self.files, self.requests = {}, []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.released.set()
        self.shutdown()
        self.server_close()

    def put(self, name, content=None):
        """Serves bytes, or else the local file of that name. Returns the URL."""
        content = Path(name).read_bytes() if content is None else content
        self.files[name] = memoryview(content), f'"{hashlib.sha1(content).hexdigest()}"'
        return f"{self.url}/{quote(name)}"

    def file(self, request, name=None, heeds_range=True):
        name = request.path[1:] if name is None else name
        if name not in self.files:
            return Answer(404)
        content, etag = self.files[name]
        if request.headers["If-None-Match"] == etag:
            return Answer(304, {"ETag": etag})
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        if not wanted or not heeds_range:
            return Answer(200, {"ETag": etag}, content)
        start, end = int(wanted[1]), min(int(wanted[2]) + 1, len(content))
        if start >= end:
            return Answer(416, {"Content-Range": f"bytes */{len(content)}"})
        headers = {"ETag": etag, "Content-Range": f"bytes {start}-{end - 1}/{len(content)}"}
        return Answer(206, headers, content[start:end])

    def answer(self, request):
        return self.file(request)

    def stall(self, request):
        answer = self.file(request)
        answer.breaks_at, answer.stalls = 1000, self.released
        return answer

    def sent(self):
        """The bytes of all bodies since the last call, which also forgets the requests."""
        requests, self.requests = self.requests, []
        return sum(request.sent for request in requests)


@pytest.fixture
def web():
    with Web() as server:
        yield server


def publish(server, tensors, name="m.safetensors"):
    """Serves {name: bytes} as a safetensors file, and returns its URL."""
    entries = [(key, "U8", [len(data)], data) for key, data in tensors.items()]
    return server.put(samples.write_safetensors(name, entries))


def cat(url, *arguments):
    return run("cat", url, *arguments, text=False).stdout


def cached_files(directory="cache"):
    return sorted(Path(directory).rglob("[0-9a-f]" * 32 + ".*"))


class Hub(Web):
    """One repository, whose files redirect to signed addresses on `cdn`. An address is bound to
    the range that it was asked for with."""

    PAGE = 3

    def __init__(self, cdn, repository="owner/model"):
        super().__init__()
        self.cdn, self.repository = cdn, repository
        self.revisions, self.commits = {}, {}
        self.token, self.is_gated = None, False
        self.signature = 0
        cdn.answer = self.answer_at_cdn

    def commit(self, files, revision="main"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.revisions |= {revision: commit, commit: commit}
        for name, content in files.items():
            self.cdn.put(f"{commit}/{name}", content)
        return commit

    def answer_at_cdn(self, request):
        if request.headers["Authorization"]:
            return Answer(400)
        is_valid = request.query["signature"] == f"secret{self.signature}"
        is_valid &= request.query.get("range") in (None, request.headers["Range"])
        return self.cdn.file(request) if is_valid else Answer(403)

    def answer(self, request):
        pattern = r"/(?:api/)?(?:models/)?(.+?)/(revision|tree|resolve)/([^/]+)/?(.*)"
        parts = re.fullmatch(pattern, urlsplit(request.target).path).groups()
        repository, action, revision, path = map(unquote, parts)
        has_token = request.headers["Authorization"] == f"Bearer {self.token}"
        if repository != self.repository or (self.token and not has_token and not self.is_gated):
            return Answer(401, {"X-Error-Code": "RepoNotFound"})
        if revision not in self.revisions:
            return Answer(404, {"X-Error-Code": "RevisionNotFound"})
        commit = self.revisions[revision]
        if action == "revision":
            about = {"sha": commit, "lastModified": "2024-02-19T11:09:53.000Z"}
            return Answer(200, body=json.dumps(about).encode())
        if action == "tree":
            return self.listing(request, self.commits[commit], path)
        if self.is_gated and not has_token:
            return Answer(401, {"X-Error-Code": "GatedRepo"})
        if path not in self.commits[commit]:
            return Answer(404, {"X-Error-Code": "EntryNotFound"})
        address = f"{self.cdn.url}/{commit}/{quote(path)}?signature=secret{self.signature}"
        address += "&range=" + quote(request.headers.get("Range", ""))
        return Answer(302, {"Location": address, "X-Repo-Commit": commit})

    def listing(self, request, files, directory):
        prefix, entries = f"{directory}/" if directory else "", {}
        for name, content in files.items():
            if name.startswith(prefix):
                first, slash, _ = name.removeprefix(prefix).partition("/")
                kind, size = ("directory", 0) if slash else ("file", len(content))
                entries[first] = {"type": kind, "path": prefix + first, "size": size}
        if not entries:
            return Answer(404, {"X-Error-Code": "EntryNotFound"})
        start = int(request.query.get("cursor", 0))
        end = start + self.PAGE
        link = f'<{self.url}{urlsplit(request.target).path}?cursor={end}>; rel="next"'
        page = json.dumps(list(entries.values())[start:end]).encode()
        return Answer(200, {"Link": link if end < len(entries) else None}, page)


def make_certificate(path, subject="IP:127.0.0.1"):
    """A self-signed one, with its key beside it."""
    sh(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        f" -subj /CN=test -addext subjectAltName={subject}"
        f" -out {path} -keyout {path.with_suffix('.key')}"
    )
    return path


@contextmanager
def reserved_ports(count):
    """Ports that the kernel gives to nobody else, but that a server can still listen on."""
    with ExitStack() as stack:
        holders = [stack.enter_context(socket.socket()) for _ in range(count)]
        for holder in holders:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
        yield [holder.getsockname()[1] for holder in holders]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, port, log):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env={"HOME": log.parent})
    try:
        wait_until(lambda: process.poll() is not None or is_listening(port), seconds=120)
        assert process.poll() is None, log.read_text()
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def nginx(directory, certificate):
    """Serves `directory`/www over TLS. Its access.log has the size of each body."""
    with reserved_ports(1) as (port,):
        temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        (directory / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                {" ".join(f"{kind}_temp_path temporary;" for kind in temporary)}
                log_format sizes $body_bytes_sent; access_log access.log sizes;
                server {{
                    listen 127.0.0.1:{port} ssl; root www;
                    ssl_certificate {certificate};
                    ssl_certificate_key {certificate.with_suffix(".key")};
                    location /whole/ {{ alias www/; max_ranges 0; }}
                    location /moved/ {{ absolute_redirect off; rewrite ^/moved(.*) $1 redirect; }}
                }}
            }}""")
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        command = [program, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
        with running(command, port, directory / "nginx.log"):
            yield f"https://127.0.0.1:{port}"


class Seaweed:
    """The bucket "private" takes signed requests only; anyone may read "public"."""

    KEY_ID, SECRET = "test-key-id", "test/secret+key"

    def __init__(self, url):
        self.url = url

    def upload(self, directory, destination):
        settings = {
            "PROVIDER": "SeaweedFS",
            "ENDPOINT": self.url,
            "ACCESS_KEY_ID": self.KEY_ID,
            "SECRET_ACCESS_KEY": self.SECRET,
        }
        environment = {f"RCLONE_S3_{name}": value for name, value in settings.items()}
        command = [PROGRAMS / "rclone", "copy", "--config=", "--transfers=16", "--s3-no-head"]
        command += [directory, f":s3:{destination}"]
        subprocess.run(command, env=environment, check=True, timeout=200)


@contextmanager
def seaweed(directory):
    keys = [{"accessKey": Seaweed.KEY_ID, "secretKey": Seaweed.SECRET}]
    identities = [
        {"name": "owner", "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]},
        {"name": "anonymous", "actions": ["Read:public", "List:public"]},
    ]
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    parts = ["s3", "master", "volume", "filer"]
    flags = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    with reserved_ports(len(flags)) as ports:
        command = [PROGRAMS / "weed", "server", "-s3", f"-dir={directory}"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += [f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)]
        command += [f"-s3.config={directory}/s3.json", "-s3.port.iceberg=0"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=64"]
        with running(command, ports[0], directory / "weed.log"):
            yield Seaweed(f"http://127.0.0.1:{ports[0]}")
        # It leaves these behind.
        for port in ports:
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink()


def delayed(answer, seconds):
    def answer_later(request):
        time.sleep(seconds)
        return answer(request)

    return answer_later
