tensormount-architecture(7)

# NAME

tensormount-architecture - how the code is put together

# LAYERS

_fs/_ is the program: it turns FUSE requests and commands into calls of _core/_, which knows
nothing of FUSE. Each directory of _core/_ includes only those before it, and *./dev lint*
checks that.

[[ *Layer*
:[ *Job*
:[ *To extend it, add*
|  base
:  errors, buffers, CBOR, JSON, digests, threads
:  -
|  source
:  a range of a file or URL, and noticing that it has changed
:  a transport
|  stream
:  decoded bytes at any offset: range, zstd, inflate, swap, gather, cast, dequantize, concatenate; the cache
:  a stream
|  catalog
:  tensors, parts, types, layouts and attributes, the same for every format
:  a mapping
|  format
:  a header to a catalog, and for some the reverse
:  a file and a row
|  store
:  append, commit, sync, repair, compact; the overlay's record
:  -
|  open
:  a source and its options to a catalog and a store
:  -
|  edit
:  files being written: pending bytes and types, compression
:  -
|  tree
:  paths, xattrs, _.meta_ and _.as_: all that a mount shows
:  a view
|  batch
:  work on a whole model: convert, extract, verify, stats, diff
:  a command

A function returns zero or a negative errno, and explains a failure in a *tmt_error* where
it is found. Structured values are CBOR in every layer. Names are spans, since they may hold
NUL. Headers state who owns what, and which locks a call needs.

# A READ

. Mounting reads the headers into a catalog, and the tree makes a node for each tensor. It reads
  more only where it must: a file inside gzip or zstd, the unsynced data of a crashed writer, and
  an overlay's base that has moved.
. The first read of an open file stacks its streams (_catalog/tensor.c_): a range of the
  source, its encoding, a gather if it is strided, a swap if it is big-endian.
. The read asks the top stream to lend its bytes. A raw range lends a piece of the file, and
  a compressed stream lends blocks of the cache, while it decodes ahead on the workers. Any
  other stream copies.
. _fs/reply_reading.c_ splices a piece of the file to the kernel, but only after it has seen
  that all of it is there and that the source has not changed.

# A WRITE

. The file's content (_edit/content.h_) starts a draft, which reserves room from the store
  and writes the bytes where they will stay, hashing and perhaps compressing them.
. *close* seals the draft into a part. The tree stages the records that follow from that as a
  plan (_tree/plan.h_). A rename or *setxattr* is such a plan without new bytes.
. The store applies the plan to the manifest, or under an overlay to its record, and commits
  by writing one footer. If anything fails, manifest, plan and content all go back.
. A timer syncs. Unmounting writes a last manifest and cuts off the scratch.
  *tensormount-store*(5) explains why each step survives a crash.

# LOCKS

They are taken in this order:

. a mirrored directory's, or a .npy file's
. a file's content: shared for reading, so reads of a tensor wait for nothing else
. the tree's, for names and records; never held while reading a source
. the store's lock for syncing, then its lock for the manifest and the free space
. those within streams, the cache and sources, which call nothing above them

A wait that may be behind a server can be interrupted (_base/interrupt.h_). A notice to the kernel
that takes its locks is sent from a thread of its own, for which the request that caused it waits a
second at most.

# ADDING A FORMAT

. Write _core/format/NAME.c_ with a *struct tmt_format*: *probe* looks at the first bytes, and
  *read* adds tensors to the catalog. _idx.c_ is the shortest example.
. Describe where each tensor lies, and leave the decoding to the streams: _catalog/array.h_ takes
  any strides and byte order. Pass what cannot be served to *tmt_catalog_skip*.
. Give it a row in _format.c_ and a line in _core/meson.build_.
. Add a test that compares with the format's own library, a fuzz target in _tests/fuzz_, and a
  row in *tensormount-formats*(7).

# SEE ALSO

*tensormount*(1), *tensormount*(5), *tensormount-store*(5)
