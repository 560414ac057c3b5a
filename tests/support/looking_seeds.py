"""Seeds for the fuzz target that describes and draws a folder's model."""

import json
from collections.abc import Iterator

import numpy as np
import safetensors.numpy


def seeds() -> Iterator[bytes]:
    groups = {"g": {"weights": {"num_bits": 4, "group_size": 32}}}
    configs = [
        {"architectures": ["A"], "text_config": {"n_layer": 2}, "quantization": {"bits": 4}},
        {"model_type": "a", "quantization_config": {"quant_method": "c", "config_groups": groups}},
        {"quantization_config": {"load_in_4bit": True, "weight_block_size": [1, 2]}},
    ]
    for config, dtype in zip(configs, ["f8", "f2", "c8"], strict=True):
        array = np.linspace(-2, 3, 72).astype(dtype).reshape(9, 2, 4)
        array[2], array[3, 0, :2] = 0, [np.nan, np.inf]
        weights = {"a": array} | {f"l.{i}.e{i % 2}": np.array(i) for i in range(5)}
        files = safetensors.numpy.save(weights), json.dumps(config).encode()
        yield b"<FILE model.safetensors>%b<FILE config.json>%b" % files
