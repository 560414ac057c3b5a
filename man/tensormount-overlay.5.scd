tensormount-overlay(5)

# NAME

tensormount-overlay - edits to a model, kept in a file of their own

# DESCRIPTION

With *-o overlay=*_FILE.zt_ the source, here called the base, is never written. The mount
shows the base with the overlay's changes, and takes every edit of *tensormount*(5) under
the promises of *tensormount-store*(5). The views and every command show the merged model.
The base can be any one model, sharded or remote too, but not a directory or another
overlay.

A mount is writable, and makes a missing overlay, unless *ro* or *dtype* is given; then,
and for the other commands, the overlay must exist and is only read.

Renaming, linking, removing and retyping a tensor of the base copy none of its bytes.
Changing its bytes copies that tensor, or that part of it. *tensormount compact* and
*repair* take the overlay as their file, and need no base.

An attribute that came from GGUF keeps its type: a value outside its range gets EINVAL, and
an f32 is rounded to one.

A tensor whose name zTensor 2 cannot hold (empty, repeated, not UTF-8, with NUL, or over
1,024 bytes) can be renamed and removed, and must be renamed before any other edit.

# THE BASE

An overlay is refused on any base but the one that it was made for, wherever that now lies.
A base of up to 8 MiB is told by all its bytes. A larger one is told by its size, all that
lies before and behind the tensors in each file, and up to 512 samples of 4 KiB spread over
the tensors (32 if the overlay was made on a URL). Two models that differ only between the
samples are not told apart.

A zTensor file that has tensors or attributes, and is not an overlay, is refused.

# FORMAT

An overlay is a zTensor 2 file. A tensor whose bytes are all new is an object, and hides the
base's tensor of that name. The attribute *tensormount.overlay* is a map of the rest:

*version*
	1. A higher one is refused.

*base*
	A map. *size* is the sum of the sizes of the base's files. *ranges* is a flat array of
	file number, offset and length, for one range after another. *hash* is the XXH3-64 of
	those bytes, spelled as a digest. Files are numbered from 0 in the order in which they
	are opened: the one that is named, then its shards in natural order, its parts, or its
	external data. A zTensor file's shards do not count, as it holds their digests. A file
	inside gzip or zstd counts by what it holds.

*set*, *unset*
	The container's attributes that have other values than in the base, or are new; and those
	that are removed, each with the value null.

*tensors*
	A map of notes. The key is *=* and the tensor's name. For a name that zTensor 2 cannot
	hold, it is *#*, the number of tensors that had the name before this one, *:*, and the
	name in hex.

A note of null removes the base's tensor. Any other is a map that describes a tensor in place
of the base's:

*shape*, *layout*, *attributes*
	The layout is spelled as in *user.tensor.layout*. The attributes may be missing.

*parts*
	For each part whose bytes are the base's, a map: *tensor* (a byte string if the name is
	not UTF-8), *occurrence* (if not 0) and *part* say which; *dtype* and *type* are as in a
	zTensor part. Further parts are those of the object of the same name, whose layout is then
	*tensormount.parts/1*.

Where zTensor 2 could not hold *set*, *unset* or *attributes* as it is, that map is encoded
as CBOR within a byte string.

# SEE ALSO

*tensormount*(1), *tensormount*(5), *tensormount-store*(5), *tensormount-views*(7)
