tensormount-formats(7)

# NAME

tensormount-formats - what tensormount reads of each format, and of a directory

# FORMATS

A file is recognised by its content. Any of them may be inside gzip or zstd. Every
tensor is served little-endian and in C order. What is not served is named in a
warning and under *skipped* in _.meta/index.json_.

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
:  meta tensors; the tar format; pickles that torch.save did not write; protocol 0
|  NumPy
:  .npy 1 to 3; .npz, stored or deflated
:  objects, strings, records, dates, long double
|  ONNX
:  initializers and Constant nodes of all graphs and functions; raw, typed and external data
:  strings, sparse tensors, segments; tensors that are attributes of other operators (not listed)
|  HDF5, Keras
:  contiguous, compact and chunked data; libhdf5's own filters and LZF; .keras archives; attributes of strings or numbers
:  strings and other compounds; soft and external links; data in other files; other filters
|  IDX
:  every type
:  nothing

PyTorch's distributed checkpoints (.distcp), TensorFlow's checkpoints and Zarr are
refused by name.

# NOTES

*zTensor*
	Shard _S_ of _model.zt_ is looked for as _model-S.zt_, then as
	_blobs/ALGORITHM/HEX_, and then among the other _.zt_ files beside it by size
	and digest. One that is found by name is checked by its size and structure;
	only *-o verify* tells it from another of the same size. In version 1, a
	compressed part whose size the manifest does not give is decoded at opening.

*Shard indexes*
	An index such as _model.safetensors.index.json_ stands for all the files in
	its *weight_map*. A tensor that the map does not list is served too; a second
	copy of one that it lists is skipped. The attributes are those of the shards
	and the index's *metadata*.

*GGUF*
	Name the first part of a split. Quantized tensors are their blocks as stored,
	even in a big-endian file, where they have the attribute *byte_order*. A type
	that is unknown is served as the bytes up to the next tensor, with the dtype
	ggml._N_/1.

*PyTorch*
	The pickle is read as data, and nothing in it is run. Keys and indices are
	joined with slashes, but a module's tensors have the dotted names of its
	*state_dict*. Numbers and strings become attributes of the container, under the
	same paths. Any other object is listed as skipped, and what it holds is served.

	Sparse COO and CSR tensors get our layouts, with unsigned indices. Those with
	batches, blocks, dense dimensions or compressed columns keep PyTorch's, such as
	torch.sparse_bsr, and have the attribute *values_shape*. Quantized tensors are
	their integers: torch.per_tensor_affine with the attributes *scale* and
	*zero_point*, or torch.per_channel_affine with the parts *scales* and *zeros*
	and the attribute *axis*.

*ONNX*
	A Constant is named after its output. The model's metadata and producer are
	attributes.

*HDF5*
	A dataset appears under each hard link that reaches it. A group's attributes
	are the container's, under the group's path. libhdf5 runs in the program
	*tensormount-hdf5*, which must lie beside *tensormount* or in _../libexec_
	from there; if it crashes, or hangs
	for two minutes, that read gives EIO and the mount goes on.

# A DIRECTORY

A directory is mirrored read-only. Each tensor file in it is a directory of the same
name, with its own _.meta_, and is opened when it is first entered; one that then
fails gives EIO and a line in the log. A shard index, or the first part of a split,
is the whole model.

Tensor files are told by their usual extensions together with their first bytes;
those ending in .gz, .zst or .index.json, by name alone. Other files pass through as
they are. A directory is read once, when it is first entered.

Symbolic links are followed. Special files, broken links, and links that lead in a
circle or into the mount are left out with a warning. The mount point must be
neither inside the directory nor above it.

Any number of files can be open. Once they hold half of the descriptors allowed,
further ones are opened anew for each read, without splicing, and give EIO if they
have been replaced.

# SEE ALSO

*tensormount*(1), *tensormount*(5)
