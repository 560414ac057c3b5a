"""An adapter on a server, for a base that is local or on another."""

import hashlib

import pytest

import adapters
import folders
import servers
from adapters import factors, normal, plus_product
from harness import refusal, run, sh

WEIGHT, LAYER = normal(60, 3000), factors("q", 60, 3000, rank=16)
FILES = adapters.files(LAYER, r=16)
MERGED = plus_product(WEIGHT, LAYER, 0.5).tobytes()


@pytest.mark.parametrize("ending", ["", "/", "/adapter_model.safetensors", "?key=1"])
def test_an_adapter_comes_over_http(web, ending):
    for name, content in FILES.items():
        web.put(f"a/{name}", content)
    base = adapters.write_base({"q.weight": WEIGHT})
    assert (
        run("cat", "-o", f"lora={web.url}/a{ending}", base, "q.weight", text=False).stdout == MERGED
    )


def test_a_missing_adapter_is_named_without_its_secrets(web):
    url = web.url.replace("://", "://me:secret@")
    line = refusal(
        "ls", "-o", f"lora={url}/a?key=secret", adapters.write_base({"q.weight": WEIGHT})
    )
    assert f"lora={web.url}/a: " in line and "secret" not in line


@pytest.mark.parametrize("is_base_remote", [False, True])
def test_the_confined_daemon_fetches_an_adapter_from_the_hub(
    mount, web, monkeypatch, is_base_remote
):
    folders.write(".", {"m.safetensors": {"q.weight": WEIGHT}})
    with servers.Hub(cdn=web) as hub, servers.Web() as other:
        hub.commit(FILES)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        m = mount(
            other.put("m.safetensors") if is_base_remote else "m.safetensors",
            "lora=hf://owner/model",
        )
        assert sh(f"sha256sum <{m}/q.weight").stdout.startswith(hashlib.sha256(MERGED).hexdigest())
        m.unmount()
