tensormount-checkpoints(7)

# NAME

tensormount-checkpoints - training checkpoints: every rank's pieces as whole tensors

# SYNOPSIS

```
$ tensormount ls run/step-9000
$ tensormount convert run/step-9000 release/ -o files=base-model,dtype=bf16
$ tensormount -o files=base-model run/step-9000 mnt
$ python -c 'import transformers as t; t.AutoModel.from_pretrained("mnt/.as/hf")'
```

# DESCRIPTION

A large run saves a folder in which each tensor lies in _chunks_, one or more for each rank.
tensormount serves each tensor whole, and puts it together as it is read. A read opens only the
chunks that it touches, few files are open at once, and no Python is run. Raw chunks that are whole
rows are spliced from their files.

A checkpoint is a folder's model, as *tensormount-folders*(7) describes: *-o model*, *overlay*,
*files*, *convert* and *diff* take it, locally or at an _s3://_ or _hf://_ URL. Plain HTTP has no
folders, so there the URL names the metadata file, such as _.metadata_.

[[ *Format*
:[ *Tensor names*
:[ *In a mirror*
|  *dcp*, PyTorch distributed
:  the dotted keys
:  the folder lists its tensors; without _.metadata_, under _.model_
|  *torch_ranks*, one file for each rank
:  the state dict's
:  under _.model_
|  *deepspeed*, ZeRO 1 to 3
:  as zero_to_fp32 gives them
:  under _.model_
|  *zarr*
:  the path in the group
:  the folder lists its tensors
|  *orbax*
:  the keys, joined with slashes
:  the folder lists its tensors
|  *tf*, TensorFlow
:  the keys
:  each _.index_ is a directory; the newest is under _.model_
|  *pt2*, torch.export
:  the state dict's
:  a directory, as any tensor file
|  tar or zip with a folder in it
:  those of the folder's model
:  a directory, as any tensor file

A folder that lists its tensors still opens its own files by name, and every command takes it as it
takes a tensor file. For the other formats, *ls*, *cat*, *stats*, *extract* and *verify* go through the
ranks' files one by one unless they are given *-o model*. A joined tensor's encoding is _chunks_.

# WHAT IS REFUSED

A checkpoint does not open, and the message names the cause, if a rank's file is missing or cut
short, if a tensor's chunks leave a gap, overlap or reach outside it, or if a path leaves the folder.
A chunk that turns out to be damaged, or to fail its checksum, gives EIO; *verify* reads all of them.

Two saves are never mixed. A file that has been written, replaced or deleted since the checkpoint was
opened gives EIO when it is next needed, and so may one that was only linked or given another mode. A
mirror then opens the checkpoint anew, unless it is the mounted folder itself.

# PYTORCH DISTRIBUTED CHECKPOINTS

Everything that *torch.distributed.checkpoint* writes is read: chunks along any axes, zstd, the
safetensors serialization, a _\_\_RANK.metadata_ for each rank (*use_collectives=False*), and the
unconsolidated _shard-RANK-model-\*.safetensors_ of *HuggingFaceStorageWriter*.

Listing reads the metadata and the items that are no tensors, and no chunk. Those items become
attributes, named as in any PyTorch file: _step_, _betas/0_. Names are not changed, so a state saved
under "model" has names that start with _model._, and Megatron's stacked and fused layers stay so.

The shards of HuggingFaceStorageWriter record neither whole shapes nor the number of ranks. If all of
the last rank's files are lost, nothing shows that the tensors were longer.

# ONE FILE FOR EACH RANK

A set is the *torch.save* files of a folder that have one name but for a number, such as verl's
_model_world_size_8_rank_3.pt_, and that hold DTensors or ShardedTensors. Sets that are named as an
optimizer's or as extra state are left out; *-o weights=*_FILE_ with any one rank's file chooses its set.

*Shard*, *\_StridedShard* and *Replicate* are joined on meshes of any number of axes. *Partial* is
refused, since its values were not yet reduced, and so is a *shard_order* that is not the usual one.
Replicas of a DTensor whose CRCs differ are refused. A plain tensor is taken from the first rank that
has it, with a warning if another rank's differs; attributes are the first rank's.

In a rank's file that is opened alone, a piece is _w/\_local_tensor_.

# DEEPSPEED

The source is the folder with _latest_, or one step's folder. Trained parameters are the fp32 master
weights from the optimizer's files. Buffers and frozen parameters keep their stored types, and tied
parameters appear under all their names. The optimizer's own state is not joined. Tensor, pipeline and
expert parallelism are refused.

A rank keeps many parameters under one CRC, so the first read of any of them may wait for that much to
be checked.

# ZARR

Versions 2 and 3, as a folder or in a zip archive. A tensor's name is its path in the group, and a
store that is one array has the tensor _data_. An array keeps its attributes; those of a group are
the container's, under the group's path.

*Types*
	Booleans, integers, floats and complex numbers in either byte order, and those of ml_dtypes
	that tensormount has. Types narrower than a byte are served packed. Strings and times are
	skipped as objects, and records as lost.

*Codecs*
	zstd, gzip, zlib, blosc, lz4, shuffle, delta, bitround, quantize, crc32c, crc32, adler32,
	transpose, Fortran order, and one level of shards. An array that needs any other, or a grid
	that is not regular, is skipped with the reason.

*Missing chunks*
	They hold the fill value, as the format demands, so a chunk that was deleted cannot be
	noticed. If the fill value is not one of the type, or is an 8-bit float other than zero and
	not given in hex, reading a missing chunk is an error. Chunks whose array has lost its
	_zarr.json_ or _.zarray_ are listed as skipped.

*Checksums*
	Those of the codecs and of a shard's index are checked as chunks are read. Zarr's default
	codecs have none, and then *verify* only finds chunks that do not decode.

*Plain HTTP*
	It has no folders, so name the store's _zarr.json_, _.zarray_ or _.zgroup_. A group there
	needs consolidated metadata.

*Limits*
	A rank of 32, 8 codecs, groups 64 deep, 256 MiB of JSON in a document, and 1 GiB in a shard's
	index. A chunk that is raw, or has only zstd or gzip, may have any size. Any other is decoded
	whole in memory, up to 2 GiB. Chunks go to *TMPDIR* while they are read if those that one row
	meets take more than half of the cache.

# ORBAX

The folder of an item, which has _\_METADATA_, with OCDBT or plain folders and with either version of
Zarr. A tensor's name is its keys joined with slashes, and strings are attributes. With *-o model*,
the folder of a step is its item, or all its items under their names if several hold arrays. Over
plain HTTP, name the item's _\_METADATA_.

Only the newest version of an OCDBT database is read, and the checksums of its manifest and nodes
are checked; its values have none. A missing array or data file refuses the checkpoint, and so does
the name of an unfinished one. A missing chunk is an error when it is read, unless the writer left
out those that hold only zeros. Leaves that old versions kept in the msgpack file _checkpoint_ are
skipped, and without _\_METADATA_ arrays keep the dotted names that they are stored under.

A node of the database is at most 256 MiB, and all nodes together may take 1 GiB of memory.

# TENSORFLOW

Name a checkpoint's _.index_ file. The model of a folder is the variables of its SavedModel, or else
the checkpoint that its file _checkpoint_ names. A tensor's name is its key, without
_/.ATTRIBUTES/VARIABLE\_VALUE_, and one that was saved in slices is served whole. The checksums of
the index, and of each tensor or slice, are checked.

Strings are skipped as objects, and variants, such as the state of an iterator, as lost. Constants
in the graph of a SavedModel, and the single-file checkpoints from before TensorFlow 0.12, are not
read. An index is at most 1 GiB, and names at most 99,999 data files.

# TORCH.EXPORT

A _.pt2_ file has the state dict's tensors, and its constants under _constants/_. If it has several
programs, the names of all but "model" start with the program's. The inputs that a program was traced
with are no part of the model, and are not served.

# ARCHIVES

A tar, also within gzip or zstd, or a zip is served as the model of the folder in it, or of that
folder's only subfolder with tensors. NeMo's _.nemo_ files are such archives. Its other members are
side files, and *-o weights=* chooses among several models. Members are told by name, and an archive
within an archive is not opened.

In a mirror, an archive is a directory if it is called _\*.nemo_ or _\*.zarr.zip_, or if it is local and a
member has the name of weights or of a checkpoint's metadata. Only the first 256 members of a tar are
looked at for that. Any other archive stays a plain file.

# LIMITS

Those of Zarr, Orbax and TensorFlow are in their sections.

[[ *What*
:[ *At most*
|  a metadata file or pickle
:  1 GiB, and 4 GiB in memory, which is about a million chunks
|  pieces in a PyTorch or DeepSpeed checkpoint
:  50 million
|  pieces of one DTensor on one rank
:  65,536
|  members of an archive
:  10 million
|  a tar's extended header
:  1 MiB; sparse members are refused

# SEE ALSO

*tensormount*(1), *tensormount-folders*(7), *tensormount-formats*(7)
