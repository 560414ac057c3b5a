"""Zarr, Orbax and TensorFlow checkpoints on servers."""

from pathlib import Path

import numpy as np
import pytest
import zarr

import servers
from harness import names_in, refusal
from orbax_files import write_orbax
from servers import cat
from tf_files import write_tf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ARRAY = np.arange(60, dtype="f4").reshape(10, 6)


def files_below(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def publish(web, folder):
    for name in files_below(folder):
        web.put(name)
    return f"{web.url}/{folder}/"


def write_group(zarr_format):
    group = zarr.open_group("m", mode="w", zarr_format=zarr_format)
    group.create_array("a/w", shape=(20, 6), chunks=(5, 4), dtype="f4")[:10] = ARRAY
    return ARRAY.tobytes() + bytes(ARRAY.nbytes)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_on_a_server_that_does_not_list(web, zarr_format):
    expected = write_group(zarr_format)
    url = publish(web, "m")
    array, group = (".zarray", ".zgroup") if zarr_format == 2 else ("zarr.json", "zarr.json")
    assert cat(f"{url}a/w/{array}", "data") == expected
    assert "consolidated metadata" in refusal("ls", url + group)
    zarr.consolidate_metadata("m")
    assert cat(publish(web, "m") + group, "a/w") == expected


def test_listing_zarr_on_the_hub_fetches_no_chunk(web, monkeypatch):
    expected = write_group(3)
    with servers.Hub(cdn=web) as hub:
        hub.commit(files_below("m"))
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        assert names_in("hf://owner/model/m") == ["a/w"]
        assert all(request.path.endswith("zarr.json") for request in web.requests)
        assert cat("hf://owner/model/m", "a/w") == expected


def test_orbax_and_tensorflow(web):
    write_orbax("orbax", {("a", "w"): ARRAY}, max_inline_value_bytes=0)
    assert cat(publish(web, "orbax") + "_METADATA", "a/w") == ARRAY.tobytes()
    Path("tf").mkdir()
    write_tf("tf/my model", {"w": ARRAY}, {"w": [(0, 4), (4, 6)]})
    assert cat(publish(web, "tf") + "my%20model.index", "w") == ARRAY.tobytes()
