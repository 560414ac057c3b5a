tensormount-folders(7)

# NAME

tensormount-folders - models that are folders: side files, .as/hf, and the stores of Hugging Face and Ollama

# SYNOPSIS

```
$ tensormount hf://sentence-transformers/all-MiniLM-L6-v2 mnt
$ python -c 'import transformers as t; t.AutoModel.from_pretrained("mnt/.as/hf")'
```

# DESCRIPTION

A model is tensors, attributes and _side files_, such as _config.json_ and the tokenizer.
A directory that is mounted shows all its files; see *tensormount-formats*(7). These take the
one model in it instead:

- *-o model*, and *overlay*, *weights*, *files*, *lora* and *rename*, which imply it
- *info*, *convert*, *commit* and *diff*, which also find a model that lies in the folder's only subfolder with tensors
- _.model_ in each mounted directory that holds a model. It is not listed, and _.as_ and _.meta_
  beside it are symbolic links into it.

# WHICH FILES ARE THE MODEL

The weights are the file that *-o weights=*_FILE_ names, or else the first of these:

. A standard name: _model_, _diffusion_pytorch_model_, _pytorch_model_ or _adapter_model_, as one
  file or a shard index. A name without a variant comes before _fp16_, and that before any other;
  among those, safetensors comes before _.bin_.
. The only other file with tensors. What a Trainer saves beside the weights (_optimizer.pt_,
  _scheduler.pt_, _rng_state.pth_) does not count, nor does a pickle that has a safetensors file of
  the same name beside it.

A folder can also be a training checkpoint; see *tensormount-checkpoints*(7). One that lists its
tensors in a mirror comes before a standard name, and any other right after it.

A folder with no model, or with several, is refused with a list of what it has. So is a shard
whose index is missing.

A _pipeline_ has a _model_index.json_ (diffusers) or a _modules.json_ (sentence-transformers) that
lists the folders of its components. Weights are chosen in each, and their names and attributes
start with its path, as in _unet/conv_in.weight_. *weights* then replaces one component's choice, or
if the file is in no component, takes it alone. *-o subdir=unet* takes one component with its own
side files.

Other tensor files are left out, with the subfolders that hold them, and are named in a message
beside the choice. That goes for weights that tensormount cannot read too, such as those of Flax,
OpenVINO and Core ML.

Side files are all the rest, less names that start with a dot, editors' backups, and links that
lead out of the folder (see *outside_links*). A folder may have 100,000 files. A side file is opened
when it is first read, and gives EIO if it has changed by then.

A single file has the side files that it stores. *-o files=*_DIR_ takes those of a folder, local or
remote, in their place:

```
$ tensormount -o subdir=model,files=hf://openai-community/gpt2 step-9000.pt mnt
```

# .as/hf

This directory is the model as transformers, diffusers, vLLM and llama.cpp's converter expect it:
the side files, and each component's weights as safetensors. Entering it reads only headers and
configs.

The weights are called _model_; or _diffusion_pytorch_model_ beside a _config.json_ of diffusers; or
_adapter_model_ for a PEFT adapter.

A safetensors file that the model was read from is served as it is while the model has exactly its
tensors and attributes, and the index too while all its shards are. An edit makes only its own
shard anew, and a shard without tensors goes. New tensors join a shard that has changed, or else
go into _model-added.safetensors_. A model of one file stays one file.

Other weights are cut into files of at most *-o shard_size* (5G), with an index if there are
several. A larger tensor has a file to itself. A file that safetensors cannot hold has size 0, and
fails to open; see *tensormount-views*(7).

With *-o dtype*, each *dtype* and *torch_dtype* in a _config.json_ that names a float type names
the new one. No other byte of the file changes.

## Editing side files

On a writable mount, side files in the top _.as/hf_ are written, added, renamed and removed like
tensors, under the promises of *tensormount-store*(5). Those of *files* need an overlay for that.
They have no xattrs. The weights are edited as tensors, so their files cannot be changed here, and no
side file may end in _.safetensors_ or _.safetensors.index.json_.

```
$ tensormount -o overlay=edits.zt SmolLM2-135M mnt
$ rm mnt/model.layers.29.*
$ sed -i 's/"num_hidden_layers": 30/"num_hidden_layers": 29/' mnt/.as/hf/config.json
$ tensormount unmount mnt
$ tensormount convert -o overlay=edits.zt SmolLM2-135M pruned/
```

Side files are no part of what an overlay knows its base by. One that it has not changed is shown
as the folder has it now.

# CONVERTING

*convert* _source_ _DEST.zt_ stores the side files and names them, unless *--no-files* is given.
safetensors and GGUF cannot hold them, and a warning names them.

*convert* _source_ _DEST_*/* writes a copy of _.as/hf_. *--shard-size* cuts even safetensors anew.
The files are written into a hidden directory, whose name ends in _.tensormount-partial_, and
appear together once all are synced. A failure or a signal removes that directory; after a kill,
the next *convert* to _DEST_ does.

_DEST_ must be missing or empty, unless *--force* is given. That replaces files of the same names,
and removes the safetensors files and index of the model that was there. All else stays, and is named in a warning.
_DEST_ may be the source itself.

# HOW SIDE FILES ARE STORED

In a zTensor file or an overlay, a side file is a dense *u8* object named _.files/PATH_ that has
the attribute *tensormount.file*. Upstream's library sees it as a tensor. An object under _.files/_
without that attribute is one.

_PATH_ is at most 1,000 bytes. One that is absolute, has an empty, *.*, *..* or *.git* component, has
the name of weights, or lies below another side file, is skipped as damaged.

# A FILE FOR EACH TENSOR

A command also reads what a mount shows and what *extract* writes. No option names a type, since the
xattrs or the .npy headers have it.

*A mount*
	is the model that it shows, with its edits and options, its attributes and side files, and
	what it skips. A file that is being written to another size fails.

*A file with user.tensor.dtype*
	is one tensor, and has the format _raw_. A flat array of u8 that is a checkpoint itself is
	read as that. *diff* pairs it with the other side's only tensor, whatever that is called.

*A folder of such files, or of several .npy files*
	is one model, if no other tensor file lies below it. So is a directory within a mount. A
	tensor is named by its path, or by *user.tensor.name* while that leads to the path. Its
	attributes are text, and the model has none of its own. A text file without a type is a side
	file, and any other is skipped, since it may have lost its xattrs. *ls*, *stats*, *extract* and
	*verify* take .npy files one by one, unless *-o model* is given.

```
$ tensormount extract model.safetensors tensors/
$ rm tensors/lm_head.weight
$ tensormount convert tensors/ headless.safetensors
```

# OLLAMA

*ollama://*[[_HOST_/]_NAMESPACE_/]_MODEL_[*:*_TAG_] is a model that Ollama has pulled, in any letter
case. The tag is *latest* by default. The store is *OLLAMA_MODELS*, or else the first of
_~/.ollama/models_, _/usr/share/ollama/.ollama/models_ and _/var/lib/ollama/models_ that has the
model. It is never written.

The template, parameters and licence are side files. A projector or an adapter is left out, and a
warning gives its file. Each blob's size is checked against the manifest, but not its digest.

```
$ tensormount ollama://smollm2:135m mnt
$ llama-completion -m mnt/.as/model.gguf -p 'Once upon a time'
```

# THE HUGGING FACE CACHE

*hf://* reads a file from the cache of huggingface_hub if that has it for the same commit, and never
writes there. The cache is the first that is set of *HF_HUB_CACHE*, *HUGGINGFACE_HUB_CACHE*,
*HF_HOME*_/hub_, and _huggingface/hub_ in *XDG_CACHE_HOME* or _~/.cache_. A snapshot's directory can also
be named as any folder. *tensormount-remote*(7) covers *HF_HUB_OFFLINE*.

# SEE ALSO

*tensormount*(1), *tensormount-formats*(7), *tensormount-checkpoints*(7), *tensormount-views*(7),
*tensormount-overlay*(5)
