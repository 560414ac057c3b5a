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
decoded size, so no tool takes a tensor for a sparse file. Times are at first
those of the source.

# NAMES

A tensor's name becomes its path by these rules, which give the same result on
every mount of one container:

. A slash makes a directory, and with *-o tree* so does a dot. Leading, trailing
  and repeated ones are dropped.
. Control characters, invalid UTF-8, and the dots of *.* and *..* are written
  %XX, byte by byte. A percent sign stays as it is.
. A component that is empty, is longer than 255 bytes, or clashes with another
  is cut to fit and given *~* and eight hex digits. The plain name goes to _.as_
  and _.meta_ in the root, then to a directory, then to the first tensor whose
  name needed no cleaning, then to the first of the rest.

The digits are the low 32 bits of the XXH3-64 of the full name, with a seed that
counts up from 0 until the result is free. For a directory they are of the name
up to that directory. Below 512 directories, the rest of a name is one
component. *user.tensor.name* always has the name itself.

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
	raw, zstd, planes, gzip, deflate, lzf, szip, protobuf, hdf5 (for its other chunked or
	compact data) or an unknown encoding's name; and the bytes in the container,
	or within a file that is compressed as a whole.

*user.tensor.digest* (tensor file, part)
	The container's digest of the file's bytes, such as xxh3:2d06800538d394c2.
	Absent if it has none, or only one of the compressed bytes.

*user.tensor.format* (root)
	zt2, zt1, safetensors, gguf, torch, npy, npz, onnx, hdf5 or idx.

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
once. A file's content is fixed when it is opened. _.as_, beside it, is described in
*tensormount-views*(7).

_.meta/index.json_
	An object with *format*, *attributes*, *tensors* and *skipped*. Each tensor
	has *name*, *path*, *dtype*, *shape*, *layout*, *size*, *encoding*,
	*stored_size* and *attributes*. For a directory, *dtype* is null, the sizes
	are sums, *encoding* may be "mixed", and *parts* lists each part's *name*,
	*dtype*, *size*, *encoding* and *stored_size*. A tensor that is known to be
	unreadable has *error*. Each skipped entry has *name* and *why*.

_.meta/index.tsv_
	A line for each tensor: path, dtype (for a directory, its layout), shape and
	size.

_.meta/attrs/KEY_
	Each attribute of the container, whatever its size. Keys are escaped like
	names, with %2F for a slash.

_.meta/counters.json_
	*bytes_served* of tensors, *bytes_decoded* by decompressors, *bytes_fetched*
	from the container (for a URL, over the network), *cache_hits* and *cache_misses* in blocks, and the
	*dead_bytes* that *tensormount compact* would reclaim.

_.meta/errors_
	The latest 64 messages, since an errno explains nothing; then a line for
	each dtype, shape or layout that does not fit yet.

# WRITING

On a writable mount a tensor behaves like a file on a local disk. All who have it
open see each write at once, and an open file keeps its content when its name is
unlinked or renamed over. *tensormount-store*(5) says when a change is safe.

*create*
	Adds a tensor whose name is its path, as u8 of shape [size]. Under *-o tree*
	a directory is joined to what is in it by a dot, unless the container's names
	have a slash there. A name is refused if it is not UTF-8 (EINVAL), is over
	1,024 bytes in zTensor 2 (ENAMETOOLONG), or belongs to a tensor that has another
	path (EEXIST).

*write*, *truncate*, *fallocate*, *mmap*
	Work at any offset. Opening for writing costs nothing until the first
	change; changing committed bytes copies the tensor. *fallocate* can also
	zero a range; under *compress* it claims no space. A hole larger than both
	64 GiB and the container's filesystem gets EFBIG.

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

*unlink*
	Removes the tensor. Its bytes stay in the file until it is compacted.

*mkdir*, *rmdir*, *chmod*, *chown*, *utimes*
	Work, but empty directories, modes, owners and times last only as long as
	the mount.

*statfs*
	The decoded size of the tensors as used, and the free space of the
	container's filesystem.

*symlink*, *mknod* of special files, xattrs outside *user.*
	Refused, with EPERM or EOPNOTSUPP.

# SETTING TYPES

*user.tensor.dtype*
	Also takes NumPy's and PyTorch's spellings: float32, <f4, torch.bfloat16. A
	code without a byte order is ours if we have it, so i8 is 8 bits and <i8 is
	64. An unknown type must look like vendor.type/1 or f8_e3m4.

*user.tensor.shape*
	Also takes 2,3 and 2x3, 2 3, (2, 3), and one -1, which goes on following the
	size as the file grows.

*user.tensor.layout*
	On a file, such as gguf.q4_k; or on a directory of part files.

Only a value that cannot be parsed gets EINVAL. The three are remembered in
whatever order they come, before or after the data, and take effect whenever they
fit the bytes together. Until then the tensor is stored as a flat array,
_.meta/errors_ says so, and *tensormount unmount* warns of it. Removing one goes
back to u8, a flat shape, or dense. Setting or removing any other
*user.tensor.* name succeeds and does nothing, so *cp -a* and *rsync -X* work
between mounts.

New bytes keep a tensor's dtype, shape and layout if they still fit. If not, bytes
written in place become a flat array of that dtype (or of u8, if even that does not
fit), and an untyped file that is renamed over it stays u8.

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
through replacing them, they are stored as separate tensors, and its layout, shape
and attributes are held only in memory. To change such a tensor in one commit,
build the new one beside it and exchange the two.

# SETTING ATTRIBUTES

*user.*_key_ can be set and removed on a tensor and on the root, but not on a part.
The container's attributes can also be written, created, renamed and removed under
_.meta/attrs_, up to 256 MiB each.

A new key is text. An existing key keeps its type, and a value that is not of that
type gets EINVAL; remove the key to change its type. So *cp -a* keeps bytes, dtype,
shape, layout and a layout's parameters. It does not keep names that had to be
escaped, the types of other attributes, or attributes that are not listed.

Keys in the manifest that tensormount does not know survive all edits.

# SEE ALSO

*tensormount*(1), *tensormount-overlay*(5), *tensormount-store*(5),
*tensormount-views*(7), *xattr*(7)
