tensormount-architecture(7)

# NAME

tensormount-architecture - how the code is put together, and how to add to it

# OVERVIEW

tensormount reads a file's headers into a _model_, which says what the tensors are and where their
bytes lie, in the same way for every format. A mount shows a model as a _tree_ of files. A command
such as *convert* works on the model directly. Tensor data is read only when someone asks for it,
through a stack of _streams_.

```
          the kernel                       a terminal
              |                                |
          fs/daemon                          fs/cli
              |                                |
   +------- tree                             batch
   |          |                                |
transaction   +------------ model -------------+
   |                       |     |
(overlay)         transforms     streams
   |                       |     |
 store                format     |
   |                       |     |
   +------------------ source: a file, a directory or a URL
```

_core/_ knows nothing of FUSE. _fs/_ is the program around it, and is thin.

# GLOSSARY

*source*
	A file that ranges can be read from, or a directory that can be listed, on a disk or a
	server. It notices when its bytes change.

*stream*
	Bytes that can be read at any offset. A stream reads a source or other streams, and
	decompresses, reorders, converts or checks them.

*model*
	Tensors, attributes, side files, and the entries that were skipped. It holds no tensor data.

*side file*, *component*
	A side file is any other file of a model, such as _config.json_. It is described and stored as
	a tensor of bytes, and is listed apart. A component is one model of a pipeline.

*tensor*, *part*
	A tensor has a name, a shape, a layout and one or more parts. A dense tensor has one part; a
	sparse one has its values and its indices. A part has a dtype, and opens to a stream.

*expression*
	How a part's bytes are computed, if they are not simply its stored bytes decoded: a strided
	slice, a cast, a dequantization. Its inputs are parts, so expressions stack.

*conversion*
	An expression that computes in f32 and rounds to its part's type, so that a later cast only
	changes that type. Dequantizing and merging an adapter are conversions.

*scheme*, *grid*
	A scheme is a way to store a quantized layer as several tensors. A grid is one of those: a
	number for each element or each block, perhaps packed into words.

*adapter*, *factor*
	An adapter is PEFT's set of changes to a model. A layer's update is the product of its two
	factors, A and B.

*chunk*, *file set*
	A chunk is a box of a tensor's elements that is stored by itself. A file set is the files of
	one checkpoint, which are opened when a chunk in them is read.

*filter*
	A step of compression that can only be undone a whole chunk at a time, such as Blosc. Zarr and
	HDF5 share them.

*format*
	Code that reads a file's headers into a model, and perhaps lays a model out as a file.

*transform*
	A step that turns a model into another when it is opened, such as *-o subdir* or *-o dtype*.

*container*
	An opened source with its options: the model, and the store if it is writable.

*transaction*
	Changes to a model that take effect together or not at all.

*live model*, *snapshot*
	The live model is a mount's model with its transactions applied. A snapshot is an ordinary
	model that shows it at one moment.

*store*, *manifest*, *blob*
	The store appends to a zTensor file so that a crash cannot damage it. The manifest is that
	file's list of tensors, and a blob is the stored bytes of one part.

*record*
	In a large model, one commit's edits of the manifest. It lies behind that manifest until the
	next one is written; see _format/zt/records.h_.

*state*, *link*
	A state is a manifest of the file, earlier or later than the one that was opened. It is read
	as a container and a tree of its own. A link lists the states that one mount made or let go, and
	points to the link before; see _format/zt/history.h_.

*delta*
	A part that is stored as its difference from another blob of the file; see _model/delta.h_.

*status*, *fingerprint*
	The status is the part of a manifest that is not the model: times, and what makes a tensor a
	log. A tensor's record in it is found by its fingerprint, a hash of its name, type and digest.

*log*
	A tensor whose shape starts with -1. Its draft stays raw and grows into reserved room.

*overlay*, *base*
	An overlay keeps the changes to a model, its base, in a store of its own.

*patch*, *original*
	In an overlay, a patch holds the bytes that commits have changed in a part. The original is
	the part beneath all its patches.

*gap*, *fill*
	A gap is a range that a file got by growing, and that was never written. A fill writes gaps in
	place, in a blob that has no digest yet.

*tree*, *node*, *kind*
	The tree is all that a mount shows, and a node is one file or directory of it. Each node has
	a kind, which is its table of operations.

*content*, *draft*
	A tensor file's content is its committed part and, while it is being written, the draft that
	will replace that.

*edit*
	One change to a tree, such as a rename. It makes one transaction.

*view*
	A file under _.as_ or _.meta_, which is computed from the model.

*mirror*
	The tree of a directory source, in which each tensor file, and each folder's model, is a tree
	of its own.

*proxy*
	Under *-o follow*, a node that moves on to each new state of the file; see
	_tree/follow/follow.h_.

# LAYERS

Each directory of _core/_ includes only those above it in this table, and no files call each other
in a circle. *./dev lint* checks both.

[[ *Directory*
:[ *Job*
|  base
:  errors, buffers, CBOR, JSON, digests, threads, the order of locks
|  source
:  local files and directories; _remote/_ has HTTP, S3, the hub and the disk cache
|  stream
:  the block cache and checksums; _codec/_, _layout/_ and _numeric/_ have the kinds of stream
|  model
:  tensors, types, layouts, attributes, paths, transactions; _expression/_ and _transform/_; _quantized/_ has the schemes, _lora/_ matches an adapter with its base, and _picture/_ draws heat maps
|  format
:  the table of formats, and a file or folder for each; _hf/_ lays a model out as a folder
|  store
:  appending, committing, syncing, keeping states, repairing and compacting
|  overlay
:  merging an overlay with its base, and turning transactions into its entries
|  open
:  a source and its options to a container; the model of a folder or a mount; states; the table of transforms
|  edit
:  the bytes of files that are being written, and their compression
|  tree
:  nodes, open files and edits; _views/_ has _.as_ and _.meta_, _history/_ and _import/_ those directories, _mirror/_ a directory source, and _follow/_ the tree of *-o follow*
|  batch
:  what the commands do: convert, extract, cat, put, verify, stats, info, show, log; _diff/_ pairs two sides and measures them

In _fs/_, _cli/_ has the options and a file for each command. _daemon/_ has the FUSE requests, the
choice of caching and the sandbox, and _daemon/compat/_ has all that reaches under libfuse.

A function returns zero or a negative errno, and explains a failure in a *tmt_error* at the place
where it is found. Structured values are CBOR in every layer. Names are spans rather than C
strings, since they may hold NUL. Each header says who owns what, and which locks a call needs.

# MOUNTING

. The daemon starts a small process, *tensormount-end*, that alone keeps the right to mount, to
  unmount and to register files for passthrough. For some AWS profiles it starts another, *tensormount-key*, that runs the one command
  which gives keys.
. It opens the source and any adapters, and confines itself, before it parses anything.
. The format reads the headers into a model, and the transforms are applied.
. _model/paths.c_ gives each tensor a path, and the tree makes a node for it.
. The daemon confines itself further, has the tree mounted, and serves requests.

Mounting reads more than headers only where it must: a file inside gzip or zstd, data that a
crashed writer had not synced, an overlay's base that has moved, a _config.json_ that tells whether
FP8 weights have scales or that *dtype* corrects, the small tensors that hold a quantized layer's shape, a pipeline's list of components, and a remote file whose server gives no way to tell its versions apart.

# THE PATH OF A READ

. _fs/daemon_ passes the request to the open file's kind. For a tensor that is
  _tree/tensor_file.c_, which asks the file's content.
. The first read opens the part (_model/part_stream.c_). That stacks streams: a range of the source,
  its codec, its expression, the check of its digest or CRC, and a byte swap if it is big-endian.
. The top stream lends its bytes if it can. A raw range lends a piece of the file, and a
  compressed stream lends blocks of the cache, while workers decode ahead. Other streams copy.
. The daemon splices a piece of the file to the kernel, but only once it has seen that all of it is
  there and that the source has not changed.

A whole-model view is a header and the streams of a snapshot's tensors, one after another. If some
are computed, workers run ahead of a sequential reader, across the ends of tensors (_stream/ahead.h_).

An open file of a read-only mount may have no reads at all. _tree/backing.c_ says whether its bytes
are a local file or a checked range of one, and _daemon/passthrough.c_ then has the kernel read that
file, or a reflink of the range.

# THE PATH OF A WRITE

. The file's content (_edit/content.h_) starts a draft. That reserves room from the store, and
  writes the bytes where they will stay, hashing and perhaps compressing them. In an overlay, a change
  to committed bytes starts a patch instead (_edit/patch_draft.h_).
. *close* seals the draft into a part, and starts an edit (_tree/edit.h_). The edit works out the
  node's new tensor, but changes nothing yet. A rename or *setxattr* is an edit without new bytes.
. The edit becomes one transaction. The store applies it to the manifest, through the overlay if
  there is one, and commits by writing one footer, or in a large model one record.
. Only then are the live model and the nodes updated, which cannot fail. After a failure in the
  step before, the store undoes its manifest and the draft is dropped; nothing else has changed.
. A timer syncs the file. *tensormount-store*(5) explains why each step survives a crash.

A commit of a patch rewrites the earlier patches whose bytes it replaces (_edit/patch_plan.h_). Patches
on an original that the overlay itself holds are applied at unmount or by *compact* (_edit/own_patches.h_).

A log need not be closed. A write that completes a row arms a timer, and _tree/logs.c_ then seals and
commits the draft up to its last whole row.

# LOCKS

_base/lock_order.h_ lists the locks that nest, from the outermost to the innermost, and the order is
asserted unless the build defines NDEBUG. The three that matter most:

*a file's content*
	Shared by readers, and not held while committed bytes are read or downloaded.

*the edit lock*
	Held for the whole of an edit, its commit included, and to take a snapshot.

*the tree lock*
	Held only for moments, to look at nodes or update them. It is the innermost, so that a
	lookup or a listing never waits for the disk or a server.

Every wait that may be for a server can be interrupted (_base/interrupt.h_). A notice that makes
the kernel drop cached names or pages takes the kernel's locks, so it is sent from a thread of its
own; the request that caused it waits for that a second at most.

# ADDING A FORMAT

. Write _core/format/NAME.c_ with a *struct tmt_format*, which says how a file is recognised and
  read. _idx.c_ is the shortest example.
. Describe where each tensor lies, and leave decoding to the streams: _model/array.h_ takes any
  strides and byte order. Pass what cannot be served to *tmt_model_skip*.
. Declare it in _format.h_, list it in _format.c_, and add the file to _core/meson.build_.
. Add a test that compares with the format's own library, a fuzz target in _tests/fuzz_, and a
  row in *tensormount-formats*(7).

A format that is a folder has *in_folder* in place of *read*, and gets its files as a set
(_source/fileset.h_), whether they are local, remote or in an archive. It says where each tensor's
chunks lie, and _model/expression/chunked.h_ joins them. _torch/dcp_shards.c_ is a short example.

# ADDING A TRANSFORM

. Write _core/model/transform/NAME.c_ with a *struct tmt_transform*. To compute new values, give
  the parts an expression; _model/expression/cast.c_ is the shortest example.
. Declare it and its option's field in _transform.h_, give it a row in _core/open/transforms.c_,
  and add the file to _core/meson.build_.
. Give the option a row in _fs/cli/options.c_, and add it to the completions and to
  *tensormount*(1).

# ADDING A SCHEME

. Write _core/model/quantized/NAME.c_, which says which grids a layer's tensors are (_layer.h_).
  _awq.c_ is a short example.
. Give it a row in _model/transform/dequantize.c_, and see that _model/transform/scheme.c_ recognises
  its codes.
. Add a packer to _tests/support/quantized.py_, and a row to *tensormount-computed*(7).

# ADDING A VIEW

A file that shows a whole model is a function and a row in _tree/views/as.c_; a format that has
*lay_out* and *extension* needs only the row, and gets a place in *convert* too. A report in _.meta_ is a function and a row in _tree/views/meta.c_.

A view with a file for each tensor is a *struct tmt_per_tensor_view*; _png.c_ is the shortest example.

Any other view is a file in _core/tree/views_ with a *struct tmt_node_kind*. Do slow work in
*prepare*, which runs without a lock, and read a snapshot rather than nodes. Add its node in
*tmt_as_build*, and describe it in *tensormount-views*(7).

# TESTS

_tests/unit_ has the C tests, which need no mount. The Python tests are in _tests/formats_,
_tests/mount_, _tests/cli_ and _tests/remote_, with their helpers in _tests/support_.
_tests/examples_ has programs for users to read, which the tests compile and run.
_tests/ggml_grids.py_ writes the table of ggml's IQ grids. _tests/stored_ has files that releases wrote, which must always open and are never made anew.

# SEE ALSO

*tensormount*(1), *tensormount*(5), *tensormount-store*(5)
