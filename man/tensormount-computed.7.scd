tensormount-computed(7)

# NAME

tensormount-computed - models that are dequantized, cast or merged as they are read

# DESCRIPTION

*-o dtype* and *-o lora* serve a model that is stored nowhere. They work with every source, view
and command, and make a mount read-only. Nothing is computed before it is read, and workers compute
ahead of a sequential reader.

```
$ tensormount -o dtype=auto hf://org/model-FP8 mnt
$ python -c 'from transformers import AutoModel; AutoModel.from_pretrained("mnt/.as/hf")'
$ tensormount convert -o dtype=bf16 ./model-GPTQ dense/
```

Options apply in the order *overlay*, dequantizing, *lora*, *only* and *except*, *rename*, *subdir*,
the cast. So globs and expressions see the dense model's names. Arithmetic is in f32, and is
rounded once, to nearest even. The loops use AVX2 if the processor has it, and give the same bits
if not.

[[ *Option*
:[ *Result*
|  *dtype=f32*, *f16*, *bf16*
:  Float, quantized and sparse tensors become dense ones of that type.
|  *dtype=auto*
:  Quantized tensors become the type that _config.json_ declares, or else bf16. Others stay as they are.

# CASTS AND SINGLE TENSORS

Dense integers, bools and complex numbers stay as they are. *user.tensor.encoding* and *stored_size*
still describe what is stored; a layout's parameters and the digest are not shown.
*general.file_type*, if the model has it, names the new type.

Casts equal those of NumPy and ml_dtypes bit for bit, and NaN stays NaN. Quantized values equal what
the gguf package and PyTorch give as f32. 32-bit codes, and a quant_group's wide scales and zero
points, are worked out in f64 instead. A read costs only the blocks that it touches.

A finite value that is too large for the type, such as 70000 for f16, fails *convert*, and
a read of it gets EIO. The message names the tensor and the value.

[[ *From*
:[ *Converted*
|  floats
:  f64, f32, f16, bf16, the five 8-bit ones, f4_e2m1
|  GGUF
:  Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K to Q6_K, IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S, IQ4_NL, IQ4_XS, TQ1_0, TQ2_0, MXFP4, NVFP4
|  zTensor
:  quant_group, mx, sparse_csr, sparse_coo
|  PyTorch
:  per-tensor and per-channel affine of 8 or 32 bits; COO, CSR, CSC, BSR and BSC, with batches and dense dimensions

A model with any other float, quantized or sparse tensor is refused, and so is one with
blocks from a big-endian GGUF file. *-o except* or *only* can leave such tensors out.

Repeated entries of a sparse tensor are added up. Compressed rows of up to 262,144
elements are read where they lie. Other sparse tensors are sorted when they are first
read, in a file in *TMPDIR* of 16 bytes for each stored value.

Where zTensor's specification is ambiguous, tensormount reads it as follows:

- A quant_group's scales and zeros are an array in C order, of the tensor's shape with
  *axis* divided by *group_size*. Scales are used at the precision they are stored in.
- With *group_size* 0, the number of scales decides how they are shared: one for each index along *axis*, else one for
  each element, else one for each whole run along *axis*.
- Codes are unsigned, unless each fills a word of a signed type.
- An mx element of i8 is OCP's INT8, the integer divided by 64.

# QUANTIZED LAYERS

Many models store a layer as a tensor of codes and other tensors of scales, perhaps in different
shards. Under *dtype*, such a layer becomes the weight that the original model had, with its name
and shape. Its other tensors vanish, and so do the scales for activations and for the attention
cache. _config.json_ loses its *quantization_config*, and the library's own config file is left out,
so the model loads without that library.

[[ *quant_method*
:[ *What is read*
|  fp8, mxfp8, fbgemm_fp8
:  8-bit floats with a scale for each block, row or matrix. Blocks have the config's size, and may be ragged. Scales are floats or E8M0. Stacked experts and MXFP4 experts, but not FBGEMM's.
|  compressed-tensors
:  FP8, MXFP8, NVFP4, MXFP4, and integers of 1 to 8 bits, packed or not; by tensor, channel, group or block; zero points, activation order and several config groups.
|  mxfp4
:  The experts of gpt-oss, transposed as transformers wants them. OpenAI's own layout is not transposed.
|  bitsandbytes
:  NF4 and FP4, with or without double quantization; LLM.int8.
|  gptq
:  2, 3, 4 and 8 bits, in the formats gptq and gptq_v2, with *desc_act* and *dynamic*.
|  awq
:  4 bits, in the GEMM layout. AWQ rescales neighbouring layers, so the model is equivalent to the original, but its tensors are not near the original's.
|  modelopt
:  NVFP4, FP8 and MXFP8.

The config is the _config.json_ among the model's side files, or else beside its file; each
component of a pipeline has its own. _quantize_config.json_, _quant_config.json_,
_hf_quant_config.json_ and Mistral's _params.json_ count too. *-o files* can supply one. Only
bitsandbytes and OpenAI's layout need none.

Mounting reads the config, and the small tensors that hold a layer's shape. A read then computes
only its own elements. GPTQ, AWQ and gpt-oss store their codes transposed, so a read of them also
fetches a band of up to 4 MiB, which is cached.

## Refusals

A wrong weight looks just like a right one, so a model with a layer that cannot be judged is
refused. The message names the layer and the cause. *except* or *only* can leave the layer out.

- The config or one of the layer's tensors is missing. A shard of a model may lack them when it is
  opened alone, as in the mount of a folder without *-o model*; the folder's _.as_ has the whole model.
- A shape or a type does not fit the config.
- The variant is another: Marlin, BitBLAS, AWQ's GEMV, sparse or rotated weights, or weights that
  are quantized only as the model runs.
- A tensor that may change the result is left over, such as _pre_quant_scale_.
- The scheme is another: MLX, HQQ, EXL2, EXL3, AQLM, Quanto, torchao, ONNX's DequantizeLinear and
  the quantized operators, or any unknown method in a model with integer matrices.

A _g_idx_ that is out of range is found when its layer is read, which then fails.

## Without dtype

Such layers are recognised by their tensors' names and types. An 8-bit matrix without a scale
counts too if it is a float or a *weight*, and the model has other such layers, the file is named as
a shard (_-00001-of-00002_), or its _config.json_ has a *quantization_config*. Any other FP8 tensor
is an ordinary float.

[[ *Use*
:[ *Result for such a layer*
|  its own files; other views and *convert*
:  codes and scales as they are stored
|  _.as/npy_, *extract --npy*
:  as stored, or refused if NumPy lacks the codes' type
|  *diff*
:  compared by bytes, whatever *--atol* says
|  *stats*
:  the figures of the stored numbers, with a warning

# ADAPTERS

*-o lora=*_PATH_ merges a LoRA adapter that PEFT saved. _PATH_ is a folder or URL with
_adapter_config.json_ and _adapter_model.safetensors_ (or _.bin_), or one of those files. A folder
as the source then stands for its model.

```
tensormount -o lora=./adapter ./base mnt
tensormount convert -o dtype=auto,lora=hf://org/adapter hf://org/model-FP8 merged/
tensormount -o lora=./style,lora_scale=0.5,lora=./task ./base mnt
```

Each adapted weight becomes W + _s_ B A, where _s_ is alpha / r, or alpha / sqrt(r) with
*use_rslora*, times *lora_scale*. The products are summed in f32, in the order of the rank, and the
bits are the same on every processor. A tensor keeps its type, and is rounded once, after all
adapters and *dtype*. Several adapters are merged in turn, each into the result of those before it.
A quantized base needs *dtype*.

[[ *In the adapter*
:[ *Result*
|  Linear, Conv1D, embeddings, convolutions
:  The shapes tell whether a weight is transposed; for a square one, the base's *model_type* and its other layers do.
|  *alpha_pattern*, *rank_pattern*
:  The first key that matches counts. Keys may use sets, groups, alternatives, anchors, \\d, \\w and repeats of one character.
|  *use_dora*
:  Each output then gets its stored magnitude, whatever *lora_scale* is.
|  *modules_to_save*, biases, saved embeddings
:  They replace the base's tensors before the products are added, whatever *lora_scale* is.
|  *trainable_token_indices*
:  Those rows are replaced.
|  *lora_bias*
:  _s_ times B's bias is added to the layer's.
|  A larger vocabulary
:  *vocab_size* in _config.json_ follows it.
|  A task's head, such as _score_
:  It is added. _config.json_ keeps the base's architecture and labels.

A key is matched by its whole name, or else by its ending, so the base may lack or add a prefix such
as _transformer._. GGUF's names match no key.

If the base ties its head to its embedding and the adapter changes either, the result has both
tensors, and _config.json_ sets *tie_word_embeddings* to false. That is the model that was trained;
PEFT's own merge adds both updates to one tensor.

A read computes only its own elements, but with DoRA whole rows. DoRA on an embedding or a Conv1D
needs one pass over the tensor, whose result is cached.

These are refused, with the layer and the cause:

- a key that matches no tensor or several, or whose shape or rank does not fit;
- adapters trained on an altered base (PiSSA, OLoRA, CorDA, LoftQ, LoRA-GA and the like), unless
  PEFT has saved them as plain LoRA;
- any other variant, such as aLoRA or *target_parameters*, any unknown setting that is set, and
  grouped convolutions;
- a change to the tied embedding or head of an encoder-decoder or a masked language model.

An adapter for another model with the same names and shapes cannot be told from the right one. That
includes an AWQ base, whose layers are rescaled, with an adapter that was trained on the original.

# SEE ALSO

*tensormount*(1), *tensormount-folders*(7), *tensormount-views*(7)
