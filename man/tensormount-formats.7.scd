tensormount-formats(7)

# NAME

tensormount-formats - what tensormount reads of each format, and of a directory

# FORMATS

A file is recognised by its content. Any of them may be inside gzip or zstd. Every
tensor is served little-endian and in C order. What is not served is listed under
*skipped* in _.meta/index.json_; see *SKIPPED ENTRIES*.

[[ *Format*
:< *Read*
:< *Not read*
|  zTensor 2
:  raw and seekable zstd, digests, every layout, shards
:  other encodings (EIO)
|  zTensor 0.1 to 1.2
:  raw, big-endian and zstd data, with or without a seek table
:  0.1's sparse layouts, except as bytes
|  safetensors
:  single files and shard indexes
:  entries whose size does not match their shape
|  GGUF
:  versions 2 and 3, both byte orders, every tensor type, splits, all metadata
:  version 1
|  PyTorch
:  zip, zip64 and the legacy stream; nested values, modules, TorchScript; strided, tied, fp8, sparse and quantized tensors; NumPy arrays; shard indexes
:  meta tensors; arrays saved within a byte string, or pickled by other libraries; the legacy tar format; torch.package; pickles that torch.save did not write; protocol 0
|  NumPy
:  .npy 1 to 3; .npz, stored or deflated; the types of ml_dtypes
:  objects, strings, records, dates, long double
|  ONNX
:  initializers, Constant nodes and tensors in attributes, of all graphs and functions; raw, typed, external and sparse data
:  strings, segments
|  HDF5, Keras
:  contiguous, compact and chunked data; libhdf5's own filters, LZF, zstd, LZ4 and Blosc; complex numbers of h5py and MATLAB; .keras archives and Keras's shards; attributes of strings or numbers
:  strings and records; soft and external links; data in other files; other filters
|  IDX
:  every type
:  nothing

Checkpoints that consist of pieces are in *tensormount-checkpoints*(7): those of distributed
PyTorch, DeepSpeed, Zarr, Orbax and TensorFlow, and also torch.export and tar archives.

Blosc and LZ4 need the libraries _libblosc.so.1_ and _liblz4.so.1_, which are loaded when a file
uses them. Without one, the arrays that need it are skipped.

# SKIPPED ENTRIES

A skipped entry is one of two kinds.

*Lost*
	An array of numbers, or what may hold one: a damaged entry, an array of a kind
	that is not read, a storage that no tensor uses, a binary member of an archive,
	a link to another file. Bytes that no header accounts for, between the tensors of
	a GGUF or after the end of a GGUF, PyTorch or NumPy file, are named by their
	offsets, as _bytes 4096-8191_; up to 64 KiB of zeros are padding. A warning names
	every lost entry, and the commands fail on one; see *tensormount*(1).

*Objects*
	What is no array of numbers: Python objects, strings, times, soft links, text
	in an archive or after a file's end. A file that has any gets one warning, and no
	command fails because of them.

# NOTES

*zTensor*
	Shard _S_ of _model.zt_ is looked for as _model-S.zt_, then as
	_blobs/ALGORITHM/HEX_, and then among the other _.zt_ files beside it by size
	and digest. A shard that is found by name is checked at once for its size and
	structure. Its digest is checked on the first read of a part that lies in it and
	has no digest of its own.

	In version 1, a compressed part whose size the manifest does not give is decoded
	when the file is opened, to find that size.

*safetensors*
	A file with bytes after its last tensor is refused, since they may have been
	inserted anywhere. The message gives the size to cut it to if they were appended.

*Shard indexes*
	An index such as _model.safetensors.index.json_ stands for all the files in
	its *weight_map*. A tensor that the map does not list is served too; a second
	copy of one that it lists is skipped. The attributes are those of the shards
	and the index's *metadata*, which may hold NaN and Infinity as Python writes them.

	Keras's _model.weights.json_ is an index too. It maps HDF5 groups to files, and each
	of those must have a dataset in the group.

*GGUF*
	To open a split model, name its first file. Quantized tensors are their blocks as stored,
	even in a big-endian file, where they have the attribute *byte_order*. A type
	that is unknown is served as the bytes up to the next tensor, with the dtype
	ggml._N_/1. *-o dtype* decodes a tensor's blocks as the gguf package does; a tensor
	_name_.scale beside NVFP4 blocks stays a tensor of its own.

*PyTorch*
	The pickle is read as data, and nothing in it is run. Keys and indices are
	joined with slashes, but a module's tensors have the dotted names of its
	*state_dict*. Numbers and strings become attributes of the container, under the
	same paths. Any other object is listed as skipped, and what it holds is served.
	A CRC of 0, which PyTorch writes when told to leave CRCs out, is not checked.

	The tensors inside a subclass of Tensor are named by attribute, as _w/qdata_. Of a
	DTensor or ShardedTensor, a file has one rank's shard. That is _w/\_local_tensor_,
	numbered if there are several, and a warning says so. The attributes _w/shape_
	and _w/dtype_ describe the whole.

	Sparse COO and CSR tensors get our layouts, with unsigned indices. Those with
	batches, blocks, dense dimensions or compressed columns keep PyTorch's, such as
	torch.sparse_bsr, and have the attribute *values_shape*. Quantized tensors are
	their integers: torch.per_tensor_affine with the attributes *scale* and
	*zero_point*, or torch.per_channel_affine with the parts *scales* and *zeros*
	and the attribute *axis*.

*NumPy*
	The array of a .npy file is _data_; those saved after it are _data_1_, _data_2_ and
	so on. NumPy does not record which type of ml_dtypes an array had, so only bf16
	and f8_e5m2 can be recognised. The others are served as their bytes, with the dtype V1.
	An array of objects is lost if it holds arrays or lists of numbers, or is over
	4 MiB.

*ONNX*
	A Constant is named after its output. A tensor in an attribute of another node
	is _OUTPUT/ATTRIBUTE_, and so is a list of numbers in an operator of ai.onnx.ml.
	Other lists, and the number that ConstantOfShape fills with, are settings of the
	graph, which is not served. The model's metadata and producer are attributes.
	A sparse tensor has the layout sparse_coo, which *-o dtype* makes dense.
	External data behind a link that leads out of the model's folder needs
	*-o outside_links*.

*HDF5*
	A dataset appears under each hard link that reaches it. A group's attributes
	are the container's, under the group's path. In an attribute, a complex number
	is a pair; one of records, or of more than 8 Mi numbers, is skipped. A file that its writer has
	marked as open is refused. One that is compressed or remote is first copied to
	*TMPDIR*, up to 1 TiB. libhdf5 runs in the program
	*tensormount-hdf5*, which must lie beside *tensormount* or in _../libexec_
	from there; if it crashes, or hangs
	for two minutes, that read gives EIO and the mount goes on.

# A MODEL AND ITS GGUF FILE

*tensormount diff --pair gguf* undoes what llama.cpp's converter does, and shows each pair under its
Hugging Face name. A glob may match either name. These families are known, and others are refused:

[[ *model_type* in _config.json_
:[ *general.architecture*
:[ *Undone*
|  llama, mistral, mixtral
:  llama
:  the order of the rows of Q and K; the stacking of experts
|  qwen2, qwen3
:  qwen2, qwen3
:  only the names
|  qwen2_moe, qwen3_moe
:  qwen2moe, qwen3moe
:  the stacking of experts

- If only one side has an output layer, it is compared with the other's embeddings, unless
  _config.json_ says that they are not tied.
- Norms, biases and routers that were only widened to f32 are equal.
- The rotary frequencies, which the converter drops or adds, are left out with a notice. Any other
  tensor that only one side has is listed as added or removed.
- A GGUF file with tensors called _name_.scale is refused.

# MEMORY

Headers are held in memory, beside the cache. A header is at most 1 GiB, and the listing
of an HDF5 file 512 MiB. A pickle may expand to 64 MiB and 160 times the size of its
file, but to no more than 4 GiB, which is about a million tensors; the tensors and
attributes made from it have the same limit. A file that is past a limit is refused.

# A DIRECTORY

A directory is mirrored read-only. Each tensor file in it is a directory of the same
name, with its own _.meta_, and is opened when it is first entered; one that then
fails gives EIO and a line in the log. A shard index, or the first part of a split,
is the whole model. A directory that holds a model also has _.model_, _.as_ and _.meta_; see
*tensormount-folders*(7).

A local mirror is live. Files that appear, change or go show within two seconds, and one that is
still being written opens once it is whole. An open file keeps its bytes or gets EIO, and a new
open gets the new ones; from a working directory within a tensor file that has changed, it gets
ESTALE. A tensor file in which nothing has been open for two seconds holds no descriptor, so
deleting it frees its space. A directory on a server is listed once.

A local file is recognised by its content, whatever its name, also inside gzip or zstd and
when it is cut short. A zip archive counts if its members are those of PyTorch, NumPy
or Keras, and JSON with no other extension if it has a *weight_map* in its first 4 KiB.
Other files pass through as they are.

The name decides where the content cannot: for ONNX and IDX, which have no reliable magic; for
files on a server; and for a file that is empty, unreadable, a Git LFS or git-annex
pointer, or a server's error page. Unrecognised binary data under one of these names,
other than _.bin_ and _.idx_, is taken for a damaged tensor file. The names match in any
letter case, and may be followed by _.gz_, _.zst_ or _.zstd_:

	.zt .safetensors .sft .gguf .pt .pth .bin .ckpt .pt.tar .pth.tar .ckpt.tar .npy
	.npz .onnx .h5 .hdf5 .hdf .keras .idx -idxN-TYPE .index.json .index.VARIANT.json
	.weights.json NAMEckptNAME.index checkpointNAME.index variables.index

What macOS and editors leave (.\_NAME, .DS_Store, NAME~, swap files) is never a tensor file.

Each entry has the owner and mode of the real file, and follows a *chmod* of it within a
second. A tensor file's directory can be entered by those who can read the file and all its
shards. If an access control list, or a directory on the way to a link's target, denies a
right to one member of the group or of the others, that whole class loses the right. As with a bind mount, the directories
above the source do not count.

Symbolic links are followed to tensor files and directories. One that leads out of the source
to any other file is left out with a warning, unless *-o outside_links* is given. So are special
files, broken links, and links that lead in a circle or into the mount; but one with the name of
a tensor file counts as a tensor file that does not open. So does a part of a split whose
first part is missing. The mount point must be neither inside the directory nor above it.

Any number of files can be open. Once they hold half of the descriptors allowed,
further ones are opened anew for each read, without splicing, and give EIO if they
have been replaced.

# SEE ALSO

*tensormount*(1), *tensormount*(5), *tensormount-checkpoints*(7), *tensormount-folders*(7)
