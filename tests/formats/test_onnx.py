"""ONNX models that the onnx package writes, and real ones."""

import errno
import os

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper

from harness import fails_with, refusal, run, skipped_by, tensors_of, xattr
from onnx_files import write_onnx
from samples import described


def test_typed_fields_of_every_type(mount):
    tensors, expected = [], {}
    for name, kind in TensorProto.DataType.items():
        if name in ("UNDEFINED", "STRING") or "FLOAT6" in name:
            continue
        values = (
            np.array([1, -2, 4, 1, 2])
            if name[0] != "U" and "E8M0" not in name
            else np.array([1, 2, 1, 1, 2])
        )
        array = values.astype(helper.tensor_dtype_to_np_dtype(kind))
        tensors.append(helper.make_tensor(name, kind, [5], array.tolist()))
        expected[name] = numpy_helper.from_array(numpy_helper.to_array(tensors[-1])).raw_data
    mounted = mount(write_onnx(tensors))
    assert {name: found[2] for name, found in tensors_of(mounted).items()} == expected
    assert expected["FLOAT16"][:4] == b"\x00\x3c\x00\xc0"
    assert xattr(mounted, "author") == "test"


def test_a_long_list_of_varints_in_any_order(mount):
    array = np.random.default_rng(0).integers(-(2**40), 2**40, 1_000_000)
    tensor = helper.make_tensor("w", TensorProto.INT64, array.shape, array.tolist())
    with open(mount(write_onnx([tensor]), "cache=4M") / "w", "rb") as file:
        for at in range(7_900_001, 0, -700_000):
            assert os.pread(file.fileno(), 999, at) == array.tobytes()[at : at + 999]


def test_constants_subgraphs_and_what_is_skipped(mount):
    def branch(value):
        return helper.make_graph(
            [], "b", [], [], [numpy_helper.from_array(np.int32(value), "inner")]
        )

    def constant(name, **attribute):
        return helper.make_node("Constant", [], [name], **attribute)

    nodes = [
        constant("/layer/tensor:0", value=numpy_helper.from_array(np.ones((2, 2), "f2"))),
        constant("float", value_float=1.5),
        constant("int", value_int=-3),
        constant("floats", value_floats=[1.0, 2.0]),
        constant("ints", value_ints=[0, -1, 300]),
        constant("text", value_string="no"),
        helper.make_node("If", ["c"], ["o"], then_branch=branch(7), else_branch=branch(7)),
    ]
    short = helper.make_tensor("short", TensorProto.INT32, [2], [1, 2])
    short.dims[0] = 3
    mounted = mount(
        write_onnx([short, helper.make_tensor("words", TensorProto.STRING, [1], [b"x"])], nodes)
    )
    assert sorted(skipped_by(mounted)) == ["text", "words"]
    assert [path.read_bytes() for path in mounted.path.glob("inner*")] == [b"\7\0\0\0"] * 2
    with fails_with(errno.EIO):
        (mounted / "short").read_bytes()
    for name, array in {
        "layer/tensor:0": np.ones((2, 2), "f2"),
        "float": np.float32(1.5),
        "int": np.int64(-3),
        "floats": np.array([1, 2], "f4"),
        "ints": np.array([0, -1, 300]),
    }.items():
        assert (mounted / name).read_bytes() == array.tobytes()
        assert xattr(mounted / name, "tensor.shape") == str(list(array.shape)).replace(" ", "")


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_behind_links(mount, one_file):
    arrays = {"a": np.arange(333, dtype="u1"), "b": np.arange(500, dtype="f4")}
    os.mkdir("snapshot")
    os.mkdir("blobs")
    tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    options = {"all_tensors_to_one_file": one_file, "location": "a", "size_threshold": 0}
    write_onnx(tensors, path="snapshot/m.onnx", save_as_external_data=True, **options)
    for number, name in enumerate(sorted(os.listdir("snapshot"))):
        os.rename(f"snapshot/{name}", f"blobs/{number}")
        os.symlink(f"../blobs/{number}", f"snapshot/{name}")
    assert "outside_links" in refusal("ls", "snapshot/m.onnx")
    found = tensors_of(mount("snapshot/m.onnx", "outside_links"))
    assert found == {name: described(array) for name, array in arrays.items()}
    os.truncate("blobs/0", 100)
    line = refusal("ls", "-o", "outside_links", "snapshot/m.onnx")
    assert "external data 'a': it is cut short" in line


def test_a_model_that_is_cut_short_or_points_outside(mount):
    tensor = numpy_helper.from_array(np.zeros(5000, "f4"), "w")
    os.truncate(write_onnx([tensor]), 10_000)
    assert "cut short" in refusal("ls", "m.onnx")
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="../elsewhere")
    assert "beside or below" in refusal("ls", write_onnx([tensor]))


@pytest.mark.full
@pytest.mark.parametrize(
    "place",
    [
        ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    ],
    ids=lambda place: place[0],
)
def test_a_real_model_equals_the_librarys(mount, place):
    path = hf_hub_download(*place)
    graph = onnx.load(path).graph
    expected = {tensor.name: tensor for tensor in graph.initializer}
    expected |= {
        node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"
    }
    found = tensors_of(mount(path))
    assert sorted(found) == sorted(expected)
    assert [n for n, t in expected.items() if found[n] != described(numpy_helper.to_array(t))] == []


@pytest.mark.parametrize("form", ["flat", "coordinates"])
def test_sparse_initializers_and_constants(mount, form):
    dense = np.random.default_rng(0).integers(-3, 2, (7, 30, 11)).clip(max=0).astype("f4")
    indices = np.flatnonzero(dense) if form == "flat" else np.argwhere(dense)
    values = numpy_helper.from_array(dense[dense != 0], "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), dense.shape)
    nodes = [helper.make_node("Constant", [], ["c"], sparse_value=sparse)]
    graph = helper.make_graph(nodes, "g", [], [], sparse_initializer=[sparse])
    onnx.save(helper.make_model(graph), "m.onnx")
    assert tensors_of(mount("m.onnx", "dtype=f32")) == dict.fromkeys("cw", described(dense))
    assert (mount("m.onnx") / "w/coords").read_bytes() == np.argwhere(dense).T.tobytes()
    run("verify", "m.onnx")
    run("convert", "m.onnx", "m.zt")
    run("diff", "m.onnx", "m.zt")


@pytest.mark.parametrize("kind", [TensorProto.FLOAT6E2M3, TensorProto.FLOAT6E3M2])
def test_six_bit_floats(mount, kind):
    codes = np.random.default_rng(0).integers(0, 64, 50_001, "u1")
    raw = numpy_helper.from_array(codes.view(helper.tensor_dtype_to_np_dtype(kind)), "raw")
    typed = TensorProto(name="typed", data_type=kind, dims=codes.shape, int32_data=codes)
    found = tensors_of(mount(write_onnx([raw, typed])))
    assert found["raw"] == found["typed"]
    assert found["raw"][1:] == ([len(codes)], raw.raw_data)
