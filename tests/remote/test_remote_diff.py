"""diff takes two revisions of a repository as it takes two folders."""

import numpy as np
import pytest
import safetensors.numpy

import servers
from reports import report


@pytest.mark.parametrize("other", ["ema.safetensors", "model.fp16.safetensors"])
def test_two_revisions(web, monkeypatch, other):
    with servers.Hub(cdn=web) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        for step in (1, 2):
            weights = safetensors.numpy.save({"w": np.full(4, step, "f4")})
            files = {"model.safetensors": weights, other: weights, "log.txt": b"step %d" % step}
            hub.commit(files, f"v{step}")
        result = report("diff", "hf://owner/model@v1", "hf://owner/model@v2", status=1)
    expected = [other, "model.safetensors"] if other.startswith("ema") else [None]
    assert [(t.get("file"), t["values"]["relative"]) for t in result["tensors"]] == [
        (file, 1) for file in expected
    ]
    assert result["files"] == [{"name": "log.txt", "status": "changed"}]
