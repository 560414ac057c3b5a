"""PEFT adapters that are made without PEFT, and what merging them must give."""

import json

import numpy as np
import safetensors.numpy

import folders

CONFIG = {"peft_type": "LORA", "r": 4, "lora_alpha": 8}
LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 10}
EMBEDDING = "model.embed_tokens"


def normal(*shape, seed=0, dtype="f4"):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "f4").astype(dtype)


def factors(module, outputs, inputs, rank=4, seed=1, is_embedding=False):
    names = (
        ["lora_embedding_A", "lora_embedding_B"]
        if is_embedding
        else ["lora_A.weight", "lora_B.weight"]
    )
    arrays = normal(rank, inputs, seed=seed), normal(outputs, rank, seed=seed + 1)
    return {f"{module}.{name}": array for name, array in zip(names, arrays, strict=True)}


def files(tensors, **config):
    keyed = {f"base_model.model.{name}": array for name, array in tensors.items()}
    return {
        "adapter_config.json": json.dumps(CONFIG | config).encode(),
        "adapter_model.safetensors": safetensors.numpy.save(keyed),
    }


def write(path, tensors, **config):
    return folders.write(path, files(tensors, **config))


def write_base(tensors, path="base", **config):
    return folders.write(path, {"model.safetensors": tensors, "config.json": LLAMA | config})


def plus_product(weight, layer, scale=2.0, is_transposed=False):
    """In f32, and summed in the order that the manual promises."""
    a, b = list(layer.values())[:2]
    product = np.zeros((len(b), a.shape[1]), "f4")
    for step in range(len(a)):
        product += b[:, step, None] * a[step]
    return weight.astype("f4") + (product.T if is_transposed else product) * np.float32(scale)


def seeds():
    """For the fuzz target: a base, and an adapter in its folder `a`."""

    def sealed(tensors):
        saved = safetensors.numpy.save(tensors)
        end = 8 + int.from_bytes(saved[:8], "little")
        return saved[:end] + b"<SEAL>" + saved[end:]

    base = {f"{EMBEDDING}.weight": normal(10, 3), "model.c_proj.weight": normal(3, 3, dtype="f2")}
    base |= {"model.c_proj.bias": normal(3), "conv.weight": normal(2, 3, 2)}
    square, tokens = factors("c_proj", 3, 3), f"{EMBEDDING}.token_adapter.trainable_tokens_delta"
    embedding = factors(EMBEDDING, 3, 10, is_embedding=True)
    for tensors, config in [
        (square, {"alpha_pattern": {r"^(?:a|[\d_-]{1,2})?\w*\.?c_.+?$": 3, "proj": 1}}),
        (square | {"c_proj.lora_B.bias": normal(3)}, {"lora_bias": True, "use_rslora": True}),
        (square | {"c_proj.lora_magnitude_vector": normal(3)}, {"use_dora": True}),
        (embedding | {f"{EMBEDDING}.lora_magnitude_vector": normal(3)}, {"use_dora": True}),
        ({"lm_head.base_layer.weight": normal(11, 3)} | factors("lm_head", 11, 3), {}),
        ({"score.weight": normal(2, 3)}, {"modules_to_save": ["score"], "task_type": "SEQ_CLS"}),
        ({tokens: normal(2, 3)}, {"trainable_token_indices": {"embed_tokens": [7, 1]}}),
        (
            {"conv.lora_A.weight": normal(1, 3, 2), "conv.lora_B.weight": normal(2, 1, 1)},
            {"rank_pattern": {"conv": 1}},
        ),
    ]:
        parts = {
            "model.safetensors": sealed(base),
            "config.json": json.dumps(LLAMA | {"text_config": {}}).encode(),
            "a/adapter_config.json": json.dumps(CONFIG | config).encode(),
            "a/adapter_model.safetensors": sealed(tensors),
        }
        yield b"".join(f"<FILE {name}>".encode() + content for name, content in parts.items())
