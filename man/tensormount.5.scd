tensormount(5)

# NAME

tensormount - the files and extended attributes of a mounted checkpoint

# TENSORS

A tensor whose only part is *data* is a regular file. It holds the elements,
decoded, little-endian and in C order, and nothing else. Block-quantized GGUF
tensors are files of their blocks.

Any other tensor, such as a sparse or group-quantized one, is a directory with a
file for each part. A lone array without a name is called *data*.

Inode numbers are stable for the life of a mount. *st_blocks* follows the
decoded size, so no tool takes a tensor for a sparse file.

# TIMES

A tensor's mtime changes when its bytes, dtype, shape or layout do, and the container or overlay
keeps it. So *make* and *rsync* see which tensors an earlier mount has changed:

```
$ rsync -aX mnt/ backup/
$ dd if=patch of=mnt/layers.7.wq conv=notrunc status=none
$ tensormount unmount mnt; tensormount model.zt mnt
$ rsync -aXi mnt/ backup/
>f..t.....x layers.7.wq
```

[[ *File*
:[ *Its mtime*
|  a tensor, and its file in _.as/npy_
:  its last write or change of type, or what *utimes* set
|  a tensor that was never changed
:  that of the zTensor file before its first edit, or the latest among another source's files
|  the parts of a tensor
:  from the next mount on, that of their directory, which changes with any of them
|  any other directory
:  from the next mount on, when a name in the model last came or went
|  a whole-model view
:  the latest of the tensors that it shows, or of the changes below
|  a file in _.meta_
:  the latest change to the model

Some changes give no tensor a new time: a removal, a rename, a new attribute, or a copy that brings
an old time along. They give every view the present time, as does a commit that comes more than a
second after the write. A tensor that is dated in the future does not hold a view's time there
once something else changes.

Renaming and linking keep an mtime, except that of a tensor that was never changed: it shares that
with others, so it gets a new one, and no path shows new bytes under its old size and time. A type
that is set after *utimes* and before *close*, as by *cp -a*, leaves the time alone.

*tensormount convert* writes no times. After another program has edited the file, a tensor whose
time is no longer known has the file's; see *STATUS* in *tensormount-store*(5).

# NAMES

A tensor's name becomes its path by these rules, which give the same result on
every mount of one container:

. A slash makes a directory, and with *-o tree* so does a dot. Leading, trailing
  and repeated ones are dropped.
. Control characters (those of text direction too), invalid UTF-8, and the dots of
  *.* and *..* are written %XX, byte by byte. A percent sign stays as it is.
. A component that is empty, is longer than 255 bytes, or clashes with another
  is cut to fit and given *~* and eight hex digits. The plain name goes to _.as_,
  _.meta_, _.history_ and _.import_ in the root, then to a directory, then to the first tensor whose
  name needed no cleaning, then to the first of the rest.
. A tensor of several parts shares its directory with tensors whose names continue its
  own, unless one of those could be taken for a part.

The digits are the low 32 bits of the XXH3-64 of the full name, with a seed that
counts up from 0 until the result is free. For a directory they are of the name
up to that directory. There are two limits on directories: a path has at most 512
levels, and a container at most 32,768 directories plus 4 for each tensor. Past
either, the rest of a name becomes one file name. *user.tensor.name* always has the
name itself.

# EXTENDED ATTRIBUTES

Values are UTF-8 text, with no NUL or newline added.

*user.tensor.name* (tensor)
	The name in the container, less the prefix that *subdir* takes off.

*user.tensor.dtype* (tensor file, part)
	One of f64 f32 f16 bf16 i64 i32 i16 i8 u64 u32 u16 u8 bool complex32
	complex64 complex128 f8_e4m3fn f8_e5m2 f8_e4m3fnuz f8_e5m2fnuz f8_e8m0
	f6_e2m3 f6_e3m2 f4_e2m1 i4 u4 i2 u2, or an unknown type by its own name.
	GGUF blocks are u8.

*user.tensor.shape* (tensor, part)
	JSON, slowest dimension first: [50257,768], or [] for a scalar. A part is a
	flat array.

*user.tensor.layout* (tensor)
	dense, sparse_csr, sparse_coo, quant_group, mx, gguf.q4_k and the like, or
	any other as the container spells it.

*user.tensor.numpy* (tensor file, part)
	NumPy's code for the dtype, such as <f4. Absent if NumPy has no such type.

*user.tensor.encoding*, *user.tensor.stored_size* (tensor file, part)
	raw, zstd, planes, delta, patched, gzip, deflate, lzf, szip, lz4, blosc, protobuf, chunks (for a tensor that is put
	together from chunks, whose stored size may then be its decoded size), hdf5 (for its other chunked or
	compact data) or an unknown encoding's name; and the bytes in the container,
	or within a file that is compressed as a whole.

*user.tensor.source*, *user.tensor.offset* (tensor file, part)
	The absolute path of the local file that holds these very bytes, and their
	offset in it, for a program to map them there. Absent if they are empty,
	remote, compressed, computed or being written, or if that file has changed or
	has no path any more. They are not listed, so no copy gets them.

*user.tensor.digest* (tensor file, part)
	The container's digest of the file's bytes, such as xxh3:2d06800538d394c2.
	Absent if it has none or only one of the compressed bytes, and while it has patches or is being filled.

*user.tensor.wanted* (tensor file)
	Only while they do not fit its bytes: the dtype, shape and layout that it should
	have, such as f32 [2,4] dense.

*user.tensor.format* (root)
	zt2, zt1, safetensors, gguf, torch, npy, npz, onnx, hdf5, idx or raw, or one of those in
	*tensormount-checkpoints*(7).

*user.*_key_ (root, tensor)
	The container's or tensor's own attribute: text as it is, anything else as
	JSON. What JSON lacks is a string: bytes in hex, "NaN" and "Infinity".

A listing leaves out the *user.*_key_ entries that would take it over 3 KiB
(names, values and 24 bytes each), so that *cp -a* onto ext4 succeeds. They still
answer by name, up to the kernel's 64 KiB, and all are under _.meta_.

While a file is being written, its attributes describe what was last committed.
Setting one commits what has been written so far.

# THE .meta DIRECTORY

It can be entered but is not listed, so *cp -r*, *du* and *find* see each tensor
once. A file's content is fixed when it is opened. Beside it are _.as_, in
*tensormount-views*(7), and _.history_ and _.import_, in *tensormount-history*(7).

_.meta/index.json_
	An object with *format*, *attributes*, *tensors*, *files* and *skipped*. Each tensor
	has *name*, *path*, *dtype*, *shape*, *layout*, *size*, *encoding*,
	*stored_size* and *attributes*. For a directory, *dtype* is null, the sizes
	are sums, *encoding* may be "mixed", and *parts* lists each part's *name*,
	*dtype*, *size*, *encoding* and *stored_size*. A tensor that is known to be
	unreadable has *error*. A tensor or part with *user.tensor.source* has *source* and *offset*.
	Each side file (see *tensormount-folders*(7)) has *name* and
	*size*, and each skipped entry *name* and *why*.

_.meta/index.tsv_
	A line for each tensor: path, dtype (for a directory, its layout), shape and
	size. So that no spreadsheet runs a cell, a path that starts with a space or one of
	=+-@" gets ./ in front, and a type has that character as %XX.

_.meta/index.cbor_
	The same with every name and type exact, for a command that is given the mount as its source.
	Its form is private to each release.

_.meta/attrs/KEY_
	Each attribute of the container, whatever its size. Keys are escaped like
	names, with %2F for a slash.

_.meta/counters.json_
	*bytes_served* of tensors, *bytes_decoded* by decompressors, *bytes_fetched*
	from the container (for a URL, over the network), *cache_hits* and *cache_misses* in blocks, and the
	*dead_bytes* that the current state does not use; *tensormount log* says what *compact* would free. *passthrough_opens* counts the opens
	that the kernel serves by itself; see *tensormount-performance*(7).

_.meta/errors_
	The latest 64 messages, since an errno explains nothing; then a line for
	each dtype, shape or layout that does not fit, with the command that mends it.

# WRITING

On a writable mount a tensor behaves like a file on a local disk. All who have it
open see each write at once, and an open file keeps its content when its name is
unlinked or renamed over. *tensormount-store*(5) says when a change is safe.

*create*
	Adds a tensor whose name is its path, as u8 of shape [size], even if it is a checkpoint; _.import_
	unpacks those. Under *-o tree*
	a directory is joined to what is in it by a dot, unless the container's names
	have a slash there. A name is refused if it is not UTF-8 (EINVAL), is over
	1,024 bytes in zTensor 2 (ENAMETOOLONG), or belongs to a tensor that has another
	path (EEXIST). So is one that the next mount would show under another path: with
	a control character, or with a dot under *-o tree* (EINVAL; give *rsync*
	*--inplace* there), or in a *subdir* that is itself a tensor (ENOTDIR). The same
	goes for *mkdir*, *link* and *rename*.

*write*, *truncate*, *fallocate*, *mmap*
	Work at any offset. Opening for writing costs nothing until the first
	change; changing committed bytes copies the tensor, except in an overlay (see *PATCHES* in
	*tensormount-overlay*(5)) and in a tensor that was sized first (see *FILLING* in
	*tensormount-store*(5)). *fallocate* can also
	zero a range; under *compress* it claims no space. A hole larger than both
	64 GiB and the container's filesystem gets EFBIG. A change that keeps bytes of a
	tensor that contradicts its checksum gets EIO; replacing, renaming and removing
	it work.

	Under an overlay on a URL, a log or a tensor of up to 64 KiB is copied when it is opened for writing
	without O_TRUNC, where the download holds up nobody else. With O_NONBLOCK, as in
	*touch* and *truncate*, and for *truncate*(2), it is made at the first change, and
	the kernel makes a *rename* or *unlink* of that file wait for it. A signal
	interrupts either, and the tensor stays as it was.

*close*
	Commits what was written through that descriptor. A truncation alone,
	including that of *>*, waits for the first *close* after a write, for
	*fsync*, or for the last *close*, because shells close a duplicate before
	they write. A writer that is killed counts as closing: to replace a tensor
	atomically, rename over it.

*fsync*
	Commits the file and makes the whole container durable. On a directory it
	does the latter.

*rename*
	Of files and directories, over others, and with RENAME_NOREPLACE or
	RENAME_EXCHANGE. It commits a file that is being written, copies no data,
	and is one commit however many tensors move.

*link*
	Makes a separate inode that shares the stored bytes. Writing one never
	changes the other.

*copy_file_range*(2), which *cp* and *cat* use
	A copy of a whole tensor over all of another file in the mount shares the
	stored bytes, as *ln* does, once they have passed their checksum. In all else
	it is a write: the target keeps its own type, and is committed when it is
	closed. Any other range is copied, and before Linux 6.18 so is a tensor of
	4 GiB or more.

*unlink*
	Removes the tensor. Earlier states keep it; see *tensormount-history*(7).

*mkdir*, *rmdir*, *chmod*, *chown*, *utimes*
	Work, but empty directories, modes, owners and all times except a tensor's mtime last
	only as long as the mount. Set-user-ID and set-group-ID bits, on files and directories, behave as
	on a disk. Past the limit on directories under *NAMES*, *mkdir* gets ENOSPC.

*statfs*
	The decoded size of the tensors as used, and the free space of the
	container's filesystem.

*symlink*, *mknod* of special files, xattrs outside *user.*
	Refused, with EPERM or EOPNOTSUPP.

# MODES OF VIEWS

No view shows what a mode hides. A file or directory in _.as/npy_ has the owner and mode of
the one that it shows, and *chmod* on either changes both. The files in _.meta_ and the
whole-model views can be read only by a class of users (group, others) that may read
every tensor and every directory above one. _.meta/attrs_ follows the root, whose
xattrs it shows. *chmod* and *chown* of these files get EPERM.

# SETTING TYPES

*user.tensor.dtype*
	Also takes NumPy's and PyTorch's spellings: float32, <f4, torch.bfloat16. A
	code without a byte order is ours if we have it, so i8 is 8 bits and <i8 is
	64. An unknown type must look like vendor.type/1 or f8_e3m4.

*user.tensor.shape*
	Also takes 2,3 and 2x3, 2 3, (2, 3), and one -1, which goes on following the
	size as the file grows, in later mounts too; see *LOGS*.

*user.tensor.layout*
	On a file, such as gguf.q4_k; or on a directory of part files.

Only a value that cannot be parsed gets EINVAL. The three are remembered in
whatever order they come, before or after the data, and take effect whenever they
fit the bytes together. Removing one goes back to u8, a flat shape, or dense. Setting
a name that only describes, such as *user.tensor.digest*, succeeds and does nothing,
so *cp -a* and *rsync -X* work between mounts. An unknown *user.tensor.* name gets
EINVAL.

New bytes keep a tensor's dtype, shape and layout. If a file is changed in place to
another number of whole rows, its first dimension follows, for GGUF blocks too. An
untyped file that is renamed over a tensor takes that tensor's description as it is.

## Converting values

Setting those three never changes a byte. Setting *user.tensor.cast* to f64, f32, f16 or bf16
converts the values, as *-o dtype* would, and commits them with their new type:

```
$ setfattr -n user.tensor.cast -v bf16 mnt/model.embed_tokens.weight
```

It takes a file of real numbers or of GGUF blocks, and cannot be read back. A value that is too large
for the type gives EIO, and the tensor stays as it was.

## When the description does not fit

The bytes are saved as a flat array of the dtype (or of u8, if even that does not fit),
together with the description that was wanted, which takes effect as soon as it fits, in
this mount or a later one. Until then no whole-model view opens, *tensormount convert*
refuses the container, and unmounting a writable mount exits 1 and prints a *setfattr*
that mends it:

```
$ printf x >>mnt/w; tensormount unmount mnt
... w: stored as a flat array, ...; to make it fit, run on a writable
mount: setfattr -n user.tensor.dtype -v 'u8' '/home/me/mnt/w' && ...
```

Removing *user.tensor.wanted* also accepts the flat array.

## Tensors of several parts

A directory becomes one tensor once it has a layout, a shape, and all the parts
and parameters that the layout needs:

[[ *Layout*
:[ *Parts*
:[ *Parameters, as user.KEY*
|  sparse_csr
:  indices, indptr (both u32 or u64), values
:  none
|  sparse_coo
:  coords (u32 or u64), values
:  none
|  quant_group
:  data, scales, perhaps zeros
:  bits, axis, group_size, packing, scale_form, zero_point
|  mx
:  data, scales
:  block_size, scale_form, perhaps axis
|  any other
:  every file in it
:  none

Parameters get the types that the layout gives them: numbers, or JSON objects for
*packing* and *zero_point*. While a directory's parts do not fit, as half way
through replacing them, they are stored as separate tensors, with the directory's
layout, shape and attributes, and all of the section above applies. To change such a
tensor in one commit, build the new one beside it and exchange the two. A lone part
called *data* does not fit, since such a tensor is a file. A directory with neither a
layout nor a shape is no tensor, and has its attributes only as long as the mount.

## How a wanted description is stored

In zTensor 2, 1.2 and overlays it is an attribute of an ordinary dense tensor, so other
readers open the file: *tensormount.wanted* on a flat array, and
*tensormount.wanted_directory* on each file of a directory. Each is a map:

[[ *Key*
:[ *Value*
|  dtype
:  text, as in *user.tensor.dtype*
|  shape, layout
:  text, as in the xattrs; absent if none is wanted
|  requested
:  true if a user set it, and false if the tensor had it; then whole rows fit too
|  why
:  text that says why it does not fit
|  part
:  for a directory, the name in it of the file that has this attribute
|  attributes
:  for a directory, its attributes, if any: a byte string that holds a CBOR map

# LOGS

A log is a tensor whose shape was set with -1 as its first dimension, or as the first that is not
1. It is made to be appended to, through one descriptor or many:

```
$ touch mnt/act
$ setfattr -n user.tensor.dtype -v f32 mnt/act
$ setfattr -n user.tensor.shape -v -1,768 mnt/act
$ ./train >>mnt/act
```

The container or overlay remembers the -1, while *user.tensor.shape* and other programs show the
number of rows. Setting a shape without -1, or saving over it in _.as/npy_, makes it an ordinary
tensor again.

- Whole rows are committed within a second while the file stays open, and when the daemon gets
  SIGTERM, SIGINT or SIGHUP. After *kill -9* the container has whole rows, less at most the last
  second's.
- A row that is incomplete waits. If the daemon is stopped, it is dropped and the daemon exits 1.
  If the writer closes or syncs the file, it is saved as under *When the description does not
  fit*, and appending the rest mends that. A *close* by another thread than the one that wrote last,
  such as a forked child's, commits only whole rows; the last *close* commits all.
- A log that is opened with O_TRUNC keeps its old rows until the first new one is committed.
- After an overwrite of committed bytes, or a change that leaves a gap (such as *ftruncate* to a
  larger size), nothing is committed before the next *close* or *fsync*.
- What is written to a log stays raw, even under *compress*. *tensormount convert -o compress* packs
  it, and the copy is no log.
- It grows in place, and takes at most 3 times its size on disk, besides the old manifest that each
  mount leaves. The container's apparent size is larger, by the holes that logs grow into; copy it
  with *cp* or *rsync -S*, or compact it.
- The first append of a mount reads the log once, to check and continue its digest.

Linking, cutting or overwriting a log, and compacting its container, each cost one more copy of it.
While a large log is being copied, which also happens when it outgrows its room, commits of rows wait.

# SETTING ATTRIBUTES

*user.*_key_ can be set and removed on a tensor and on the root, but not on a part.
The container's attributes can also be written, created, renamed and removed under
_.meta/attrs_, up to 256 MiB each.

A new key is text. An existing key keeps its type, and a value that is not of that
type gets EINVAL; remove the key to change its type. Under _.meta/attrs_ the *write* fails
as soon as that can be told, and otherwise the *close*. One line that replaces a string of
one line there loses its line end, so *echo* adds none.

*user.tensor.type*, on a file in _.meta/attrs_, is its type: _string_, _bool_, a number's GGUF type
such as _u32_ or _f32_, or _json_. Setting it reads the file's text as that type, so a new GGUF key can
be a number. An empty file becomes zero, false or null. A number's width follows from its value, or from
the GGUF source if that has the key; asking for another gets EINVAL.

```
$ echo 8192 >mnt/.meta/attrs/llama.rope.scaling.original_context_length
$ setfattr -n user.tensor.type -v u32 mnt/.meta/attrs/llama.rope.scaling.original_context_length
```

*cp -a* keeps bytes, dtype, shape, layout and a layout's parameters. It does not keep
names that had to be escaped, the types of other attributes, or attributes that are not
listed. To copy a whole model, use *tensormount convert*.

Keys in the manifest that tensormount does not know survive all edits.

# SEE ALSO

*tensormount*(1), *tensormount-overlay*(5), *tensormount-store*(5),
*tensormount-views*(7), *tensormount-history*(7), *xattr*(7)
