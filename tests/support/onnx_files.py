"""ONNX models, written by the onnx package."""

import onnx
from onnx import helper


def write_onnx(initializers=(), nodes=(), path="m.onnx", **options):
    model = helper.make_model(helper.make_graph(nodes, "g", [], [], initializers))
    helper.set_model_props(model, {"author": "test"})
    onnx.save(model, path, **options)
    return path
