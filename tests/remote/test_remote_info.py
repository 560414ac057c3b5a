"""The command info at a URL."""

import numpy as np
import pytest

import samples
from gguf_files import write_gguf
from harness import MIB, run
from reports import report


@pytest.mark.parametrize("name", ["m.gguf", "m.safetensors", "m.zt"])
def test_only_headers_are_fetched(web, name):
    write_gguf("m.gguf", {"w": np.frombuffer(samples.noise(16 * MIB), "i1")})
    if name != "m.gguf":
        run("convert", "m.gguf", name)
    assert report("info", web.put(name)) == report("info", name)
    assert 0 < web.sent() <= MIB
