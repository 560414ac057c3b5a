"""Finding TensorFlow checkpoints and refusing damaged ones. test_array_samples.py has real ones."""

import os
from pathlib import Path

import numpy as np
import pytest

from harness import names_in, refusal, run, tensors_of
from samples import described, flip_byte
from tf_files import write_tf

ARRAY = np.arange(60, dtype="f4").reshape(10, 6)
DATA = "m.data-00000-of-00001"


@pytest.mark.parametrize("rows", [{}, {"w": [(4, 6), (0, 4)]}], ids=["whole", "sliced"])
def test_damage_is_found(rows):
    index = write_tf("m", {"w": ARRAY}, rows)
    assert run("cat", index, "w", text=False).stdout == ARRAY.tobytes()
    run("verify", index)
    flip_byte(DATA, 200)
    run("verify", index, status=1)
    run("cat", index, "w", status=1, text=False)
    os.truncate(DATA, 239)
    assert f"{DATA}: it is cut short" in refusal("ls", index)
    os.remove(DATA)
    assert DATA in refusal("ls", index)
    flip_byte(index, 30)
    assert "checksum" in refusal("ls", index)
    os.truncate(index, 60)
    assert "cut short" in refusal("ls", index)


@pytest.mark.parametrize("rows", [[(0, 4), (5, 5)], [(0, 6), (4, 6)], [(0, 4), (4, 7)]])
def test_slices_must_cover_their_tensor_once(rows):
    assert "tensor 'w'" in refusal("ls", write_tf("m", {"w": ARRAY}, {"w": rows}))


def test_a_folder_is_the_checkpoint_that_it_names(mount):
    os.mkdir("run")
    write_tf("run/é-9", {"old": ARRAY})
    write_tf("run/é-10", {"new/.ATTRIBUTES/VARIABLE_VALUE": ARRAY})
    Path("run/checkpoint").write_text('model_checkpoint_path: "/elsewhere/\\303\\251-10"\n')
    assert tensors_of(mount("run", "model")) == {"new": described(ARRAY)}
    assert names_in("run", "model,weights=é-9.index") == ["old"]
    mirror = mount("run")
    assert (mirror / "é-9.index/old").read_bytes() == ARRAY.tobytes()
    assert (mirror / ".model/new").read_bytes() == ARRAY.tobytes()


def test_other_files_of_those_names_pass_through(mount):
    os.mkdir("run")
    for name in ["faiss.index", "checkpoint"]:
        Path("run", name).write_bytes(b"IwFl" + ARRAY.tobytes())
    mirror = mount("run")
    for name in ["faiss.index", "checkpoint"]:
        assert (mirror / name).read_bytes() == Path("run", name).read_bytes()
