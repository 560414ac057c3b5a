"""Run under PyTorch, with the program and the names of some cases. For each, makes in a folder of
that name a tiny `base`, an `adapter` by PEFT, and `ours` from the two. It saves the outputs of the
adapted model and of `ours` in outputs.npy, and PEFT's own merge in `theirs`."""

import subprocess
import sys
import warnings

import numpy as np
import torch
import transformers as tf
from peft import LoraConfig, get_peft_model

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 30}
TOKENS = torch.tensor([[1, 7, 3, 29, 4]])


def llama(is_tied=False, kind=tf.LlamaForCausalLM, **more):
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    return kind(tf.LlamaConfig(**SIZES, **heads, tie_word_embeddings=is_tied, **more))


def tied():
    return llama(is_tied=True)


def biased():
    return llama(attention_bias=True)


def gpt2():
    return tf.GPT2LMHeadModel(tf.GPT2Config(n_embd=16, n_layer=2, n_head=2, vocab_size=30))


def bigcode():
    config = tf.GPTBigCodeConfig(n_embd=16, n_layer=1, n_head=2, vocab_size=30)
    return tf.GPTBigCodeForCausalLM(config)


def resnet():
    config = tf.ResNetConfig(embedding_size=6, hidden_sizes=[8], depths=[1], layer_type="basic")
    return tf.ResNetForImageClassification(config)


def grown(model):
    model.resize_token_embeddings(33, mean_resizing=False)
    return model


def as_classifier(model):
    classifier = llama(is_tied=True, kind=tf.LlamaForSequenceClassification)
    classifier.model = model.model
    return classifier


ATTENTION, BOTH = ["q_proj", "v_proj"], ["embed_tokens", "lm_head"]
PATTERNS = {"alpha_pattern": {r"1\..*q_proj": 20}, "rank_pattern": {"v_proj": 2}}
CONV1D = ["c_attn", "c_proj", "c_fc"]
# The model, what is adapted, other settings, and perhaps a change to the model before training.
CASES = {
    "linear": (llama, "all-linear", {}),
    "rslora": (llama, ATTENTION, {"use_rslora": True} | PATTERNS),
    "dora": (llama, [*ATTENTION, "embed_tokens"], {"use_dora": True}),
    "embedding": (llama, BOTH, {}),
    "saved": (llama, ATTENTION, {"modules_to_save": ["lm_head", "input_layernorm"]}),
    "own-biases": (biased, ATTENTION, {"bias": "lora_only"}),
    "all-biases": (biased, ATTENTION, {"bias": "all", "modules_to_save": ["o_proj"]}),
    "bias-in-b": (biased, ATTENTION, {"lora_bias": True}),
    "tokens": (llama, ATTENTION, {"trainable_token_indices": [7, 3]}),
    "conv1d": (gpt2, CONV1D, {}),
    "conv1d-dora": (gpt2, CONV1D, {"use_dora": True}),
    "not-conv1d": (bigcode, CONV1D, {}),
    "convolution": (resnet, ["convolution"], {"modules_to_save": ["classifier"]}),
    "convolution-dora": (resnet, ["convolution"], {"use_dora": True}),
    "classifier": (tied, ATTENTION, {"task_type": "SEQ_CLS"}, as_classifier),
    "grown": (llama, BOTH, {}, grown),
    "tied-grown": (tied, ATTENTION, {}, grown),
    "tied-tokens": (tied, ATTENTION, {"trainable_token_indices": {"embed_tokens": [7, 3]}}),
    "tied-grown-head": (tied, ["lm_head"], {}, grown),
    "tied-embedding": (tied, ["embed_tokens"], {}),
    "tied-head": (gpt2, ["c_proj", "lm_head"], {}),
    "tied-both": (tied, BOTH, {}),
    "tied-saved-embedding": (tied, ATTENTION, {"modules_to_save": ["embed_tokens"]}),
    "tied-saved-head": (tied, ATTENTION, {"modules_to_save": ["lm_head"]}),
    "tied-ensured": (tied, ["embed_tokens"], {"ensure_weight_tying": True}),
    "tied-ensured-saved": (
        tied,
        ATTENTION,
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
}


def outputs_of(model):
    is_vision = model.config.model_type == "resnet"
    pixels = torch.linspace(-1, 1, 3 * 16 * 16).reshape(1, 3, 16, 16)
    return model.eval()(pixels if is_vision else TOKENS).logits.numpy()


def make(program, name, make_model, targets, settings, change=None):
    model = make_model()
    model.save_pretrained(f"{name}/base")
    model = change(model) if change else model
    adapted = get_peft_model(
        model, LoraConfig(r=3, lora_alpha=5, target_modules=targets, **settings)
    )
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter += 0.1 * torch.randn_like(parameter)
    adapted.save_pretrained(f"{name}/adapter", save_embedding_layers=change is grown or "auto")
    command = [program, "convert", "-o", "lora=adapter", "base", "ours/"]
    if subprocess.run(command, cwd=name, timeout=100).returncode != 0:
        return
    ours, report = type(model).from_pretrained(f"{name}/ours", output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"], (name, report)
    np.save(f"{name}/outputs.npy", np.stack([outputs_of(adapted), outputs_of(ours)]))
    adapted.merge_and_unload().save_pretrained(f"{name}/theirs")


warnings.simplefilter("ignore")
torch.manual_seed(0)
torch.set_num_threads(1)
with torch.no_grad():
    for case in sys.argv[2:]:
        make(sys.argv[1], case, *CASES[case])
