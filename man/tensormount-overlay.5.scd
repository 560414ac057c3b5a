tensormount-overlay(5)

# NAME

tensormount-overlay - edits to a model, kept in a file of their own

# DESCRIPTION

With *-o overlay=*_FILE.zt_ the source, here called the base, is never written. The mount
shows the base with the overlay's changes, and takes every edit of *tensormount*(5) under
the promises of *tensormount-store*(5). The views and every command show the merged model.
The base can be any one model, sharded, remote or a folder's too, but not another overlay. Its
side files are edited in _.as/hf_; see *tensormount-folders*(7).

A mount is writable, and makes a missing overlay, unless *ro* or a read-only option such as *dtype*
is given; then, and for the other commands, the overlay must exist and is only read.

Renaming, linking, removing and retyping a tensor of the base copy none of its bytes.
Changing its bytes stores about those bytes; see *PATCHES*. *tensormount compact* and
*repair* take the overlay as their file, and need no base.

An attribute that came from GGUF keeps its type: a value outside its range gets EINVAL, and
an f32 is rounded to one.

A tensor whose name zTensor 2 cannot hold (empty, repeated, not UTF-8, with NUL, or over
1,024 bytes) can be renamed and removed, and must be renamed before any other edit.

# PATCHES

Writing to a tensor or a part of more than 64 KiB, or changing its size, adds a _patch_ to it at each
commit. The patch holds only the bytes that were written, which for a mapping are whole pages. Nothing is
downloaded for it. The bytes beneath all patches are the _original_, which is the base's or the
overlay's own.

```
$ tensormount -o overlay=edits.zt https://example.com/model.safetensors mnt
$ printf '\\0\\0\\0\\0' | dd of=mnt/lm_head.weight bs=4 seek=1000 conv=notrunc
```

A commit takes at least 4 KiB. Small patches are merged, so a tensor has few of them and a byte is
stored again about once each time that they grow 16-fold.

A commit that overwrites or cuts off bytes of earlier patches stores the rest of those anew, so the
tensor's patches never hold a byte that was replaced. That rest is split into eight or more
patches, down to 16 KiB each: the first small edit within a large patch costs that patch, the next one nearby an
eighth at most, and writing the same bytes again only those.

A patched tensor is served by every view and command, and can be renamed, linked and retyped. Its
*user.tensor.encoding* is _patched_, and it has no *user.tensor.digest* or *user.tensor.source*.
*fallocate* claims no space for it.

The whole tensor is stored instead in these cases:

- It is a log or a side file, or is cut to 64 KiB or less.
- One commit has written all of it.
- It is the overlay's own and has no patches, and the commit's first change makes it longer. It then grows as
  in a container.
- One commit writes more than 65,536 separate ranges, or it would have more than 1,024 patches.
- Its original is local, and either its patches have grown to half its size, or the original has a
  checksum and more than half of it is cut off.

Each patch has a digest, which is checked before the tensor's first byte is served. The original keeps its
own checksum. A local one is checked at the first change, which gets EIO if it fails; a remote one
when it is read. For that check, reading a tensor also reads what its patches replace or cut off.

An original of the overlay's own still holds the bytes that its patches replace or cut off. So that those
go too, the tensor is stored whole, which takes room for one more copy of it for a while:

- at unmount, if that mount wrote the original;
- by *compact*, unless the original is also an ordinary tensor of the current or a named state.

The replaced bytes of such an original remain, and *log* counts them as the tensor's, until then and in these cases: a named
state has the tensor with its patches; another part of the tensor is the base's; *compact* has *-o noverify*. To be rid of them,
remove that state, write the file anew, as *dd if=t of=new; mv new t* does, and compact. The base is never changed, so
it keeps all that is replaced in it.

# THE BASE

An overlay applies only to the tensors that it was made for, wherever they now lie. A base is
accepted in these cases:

[[ *The base*
:[ *Is recognized by*
:[ *Which reads*
|  is unchanged
:  each file's inode, size, mtime and ctime; or its URL and ETag, time or commit
:  nothing
|  has the same bytes, and is of up to 8 MiB
:  a hash of its files
:  all of it
|  was copied, moved, compacted or given another mode
:  a hash of its tensors' names, shapes, types and bytes
:  each tensor for which it has no XXH3 digest

A writable mount records the files that it found, so the tensors are read once after a move.
Other commands record nothing, and read them each time.

The hash of the tensors is computed in the background when the overlay is made. Unmounting
waits three seconds for it at most, and the next writable mount starts it again. No more than
8 MiB is downloaded to compute or check it. Without the hash, a base that is not known to be
unchanged is refused.

*-o rebase* accepts any base. A writable mount records it as the overlay's base; any other use
leaves the overlay as it is. A tensor that was renamed, linked or retyped then has the new base's
bytes, so that base must have it, in a size that fits and, if the two bases differ in their
tensors' names, shapes or types, in the type that the overlay gives it.

A patched tensor keeps the bytes that were written to it, and takes the rest from the new base, with a
warning that names it. That base must have it in the old size and type. To keep all of its present
bytes, write it anew before the rebase.

```
$ tensormount -o overlay=edits.zt,rebase step-2000.safetensors mnt
```

An overlay of version 1 has only samples of its base. It is accepted on any base of the same
size in which the sampled bytes are the same, and becomes version 2 at its next edit.

A new overlay is no more readable than its base. A tensor that the overlay leaves alone has the mtime that it has in the base. The overlay keeps the
others' times, and its logs, as a container does; see *STATUS* in *tensormount-store*(5). When the
base gets another mtime, so do the views and the tensors whose bytes are the base's, and a -1 in the
shape of such a tensor is forgotten.

A zTensor file that has tensors or attributes, and is not an overlay, is refused.

# FORMAT

An overlay is a zTensor 2 file. A tensor whose bytes are all new, and in one piece, is an object, and hides the
base's tensor of that name. The attribute *tensormount.overlay* is a map of the rest:

*version*
	2, or 3 from its first patch on. A higher one is refused. Version 1 differs from 2 only in
	having no *stamp*, *list* or *content* in *base*.

*base*
	A map. *size* is the sum of the sizes of the base's files. *ranges* is a flat array of
	file number, offset and length, for one range after another. *hash* is the XXH3-64 of
	those bytes, spelled as a digest. Files are numbered from 0 in the order in which they
	are opened: the one that is named, then its shards in natural order, its parts, or its
	external data; and so on for each component of a pipeline. Side files count nowhere in
	*base*. A zTensor file's shards do not count, as it holds their digests. A file
	inside gzip or zstd counts by what it holds. The ranges cover a base of up to 8 MiB. Of a
	larger one they cover all that lies before and behind the tensors in each file, and up to
	512 samples of 4 KiB (32 for a URL).

	*stamp* is a number that stands for the files as they were found, and is missing if a
	server gave no ETag, time or commit for one of them. It is only ever compared.

	*list* and *content* are XXH3-64 digests over the tensors, sorted by the bytes of their
	names. For *list*, a tensor gives these CBOR items: name, layout, shape, and each part's
	name, type and size. For *content*, each part gives a line: the XXH3-64 digest of its
	decoded bytes; or, in a zTensor shard and without such a digest, the shard's digest, *@* and
	its offset; or nothing if it is damaged. *content* is missing until it is known.

*set*, *unset*
	The container's attributes that have other values than in the base, or are new; and those
	that are removed, each with the value null.

*tensors*
	A map of entries. The key is *=* and the tensor's name. For a name that zTensor 2 cannot
	hold, it is *#*, the number of tensors that had the name before this one, *:*, and the
	name in hex.

An entry of null removes the base's tensor. Any other is a map that describes a tensor in place
of the base's:

*shape*, *layout*, *attributes*
	The layout is spelled as in *user.tensor.layout*. The attributes may be missing.

*parts*
	For each part whose bytes are the base's, a map: *tensor* (a byte string if the name is
	not UTF-8), *occurrence* (if not 0) and *part* say which; *dtype* and *type* are as in a
	zTensor part. Further parts are those of the object of the same name, whose layout is then
	*tensormount.parts/1*.

*patches*
	May be missing. For each part that has patches, a map. *blobs* is an array of 1 to 1,024 names,
	the oldest patch first. Each is a part of the object, of type u8, and no part of the tensor.
	*original_size* is the size of the original, which is the part as *parts* or the object gives it.
	*size*, *dtype* and *type* are those of the result.

The decoded bytes of a patch are its data, an entry for each of up to 65,536 ranges, and a trailer. Each
entry and the trailer are three little-endian 64-bit numbers:

[[ *Entry*
:[ *Trailer*
|  *start*, in the result
:  *kept*, how many of the original's first bytes remain
|  *length*, above 0
:  *size*, after the patch
|  *position*, in the data
:  *count*, of the entries

To apply a part's patches, cut the original to the least *kept*, pad it with zeros to the last *size*, and copy
each range from its patch's data, the oldest patch first. A patch's ranges are in rising order, do not overlap, and lie within
its *size*. tensormount writes no two patches of a part that have the same byte.

Where zTensor 2 could not hold *set*, *unset* or *attributes* as it is, that map is encoded
as CBOR within a byte string.

# SEE ALSO

*tensormount*(1), *tensormount*(5), *tensormount-store*(5), *tensormount-views*(7)
