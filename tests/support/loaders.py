"""Run under PyTorch: unmodified loaders on model folders.

`make` saves tiny models in the current directory. `run KIND=FOLDER...` loads each folder, and saves
what the model makes of a fixed input in outputs.npz, under the position of its argument."""

import sys

import numpy as np
import torch
import transformers

TEXTS = ["A mounted model runs as it stands.", "Été"]


def make_pipeline():
    from diffusers import (
        AutoencoderKL,
        DDIMScheduler,
        StableDiffusionPipeline,
        UNet2DConditionModel,
    )

    unet = UNet2DConditionModel(
        block_out_channels=(8, 8),
        norm_num_groups=4,
        layers_per_block=1,
        sample_size=8,
        cross_attention_dim=16,
        attention_head_dim=2,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
    )
    vae = AutoencoderKL(block_out_channels=(8,), norm_num_groups=4, latent_channels=4)
    config = transformers.CLIPTextConfig(
        vocab_size=4,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=0,
        eos_token_id=1,
    )
    with open("vocab.json", "w") as vocabulary, open("merges.txt", "w") as merges:
        vocabulary.write('{"<|startoftext|>": 0, "<|endoftext|>": 1, "a": 2, "a</w>": 3}')
        merges.write("#version: 0.2\n")
    tokenizer = transformers.CLIPTokenizer("vocab.json", "merges.txt", model_max_length=8)
    scheduler = DDIMScheduler(steps_offset=1, clip_sample=False)
    encoder = transformers.CLIPTextModel(config)
    pipeline = StableDiffusionPipeline(
        vae, encoder, tokenizer, unet, scheduler, None, None, requires_safety_checker=False
    )
    pipeline.save_pretrained("pipeline")
    pipeline.save_pretrained("pipeline-bin", safe_serialization=False)


def make_language_model(tokenizer):
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=3,
        num_attention_heads=2,
        tie_word_embeddings=True,
    )
    model = transformers.LlamaForCausalLM(config)
    tokenizer.save_pretrained("sharded")
    model.save_pretrained("sharded", max_shard_size="12KB")
    tokenizer.save_pretrained("bin")
    model.config.save_pretrained("bin")
    torch.save(model.state_dict(), "bin/pytorch_model.bin")

    # What the test's edits should give.
    config.num_hidden_layers = 2
    edited = transformers.LlamaForCausalLM(config)
    edited.load_state_dict(model.state_dict(), strict=False)
    edited.model.norm.weight.data.fill_(2)
    tokenizer.save_pretrained("edited")
    edited.save_pretrained("edited")


def make_sentence_model(source):
    from sentence_transformers import SentenceTransformer, models

    model = SentenceTransformer(source)
    model.append(models.Dense(model.get_sentence_embedding_dimension(), 8))
    model.save("sentences")


def run_transformers(folder):
    model, report = transformers.AutoModel.from_pretrained(
        folder, output_loading_info=True, dtype="auto"
    )
    assert not report["missing_keys"], report
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS[0], return_tensors="pt")
    return model.eval()(tokens.input_ids).last_hidden_state.float().numpy()


def run_sentences(folder):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(folder).encode(TEXTS)


def run_diffusers(folder):
    from diffusers import DiffusionPipeline

    options = {"num_inference_steps": 2, "output_type": "np", "generator": torch.manual_seed(0)}
    return DiffusionPipeline.from_pretrained(folder)("a a", **options).images


command, *arguments = sys.argv[1:]
torch.manual_seed(0)
if command == "make":
    make_pipeline()
    make_language_model(transformers.AutoTokenizer.from_pretrained(arguments[0]))
    make_sentence_model(arguments[0])
else:
    with torch.no_grad():
        jobs = [argument.split("=", 1) for argument in arguments]
        np.savez("outputs.npz", *(globals()[f"run_{kind}"](folder) for kind, folder in jobs))
