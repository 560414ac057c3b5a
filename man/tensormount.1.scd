tensormount(1)

# NAME

tensormount - mount a model checkpoint as a directory

# SYNOPSIS

*tensormount* [*mount*] [*-f*] [*-w*] [*-o* _options_] _source_ _mountpoint_++
*tensormount unmount* _mountpoint_++
*tensormount ls* [*--json*] [*--tree*] [*-o* _options_] _source_++
*tensormount cat* [*-o* _options_] _source_ _path_...++
*tensormount compact* _file_++
*tensormount repair* _file_

# DESCRIPTION

*tensormount* shows each tensor of a checkpoint as a file of its raw elements,
with its dtype and shape as extended attributes. Compressed data is decoded as
it is read. A zTensor container can also be edited like a directory.

A _source_ is a tensor file, a shard index, the first part of a split, or a
directory; *tensormount-formats*(7) lists what is read.
*tensormount*(5) describes the tree, and what each file operation does.
*tensormount-store*(5) says what is promised about writes.

Options may come before or after operands. Only *mount* and *unmount* need FUSE.

# COMMANDS

*mount* _source_ _mountpoint_
	Mounts _source_, read-only unless asked. Returns once the mount serves
	requests, or fails with the reason. The word *mount* may be left out,
	unless _source_ has the name of a command.

*unmount* _mountpoint_
	Saves everything, unmounts, and waits for the daemon to end. Warns of
	each dtype, shape or layout that never fitted its tensor. Fails if the
	mount is in use, which leaves it mounted; if a change was lost that no
	*write* or *close* could report; or if the daemon of a writable mount had
	died.

	*fusermount3 -u* and *umount* work too, but return before the daemon has
	finished. So do SIGTERM, SIGINT and SIGHUP; a file that is still being
	written then stays as it was when it was last closed.

*ls* _source_
	Lists path, dtype, shape, size and encoding in natural order (layer 2
	before layer 10), with totals. A tensor that is not dense shows its layout
	as its dtype. *--json* prints _.meta/index.json_ instead, and is the form
	for scripts. *--tree* implies *-o tree* and indents the paths. For a directory,
	each tensor file is listed under its path; the JSON is then an object of those.

*cat* _source_ _path_...
	Prints files that a mount would have, and stops at the first that fails.

*compact* _file_
	Rewrites a zTensor 2 or 1.2 file without its dead bytes, and renames the
	result over it. That needs room for a second copy of the live bytes.
	Stored bytes, shared blobs, unknown keys and the file's mode, owner and
	xattrs are kept, and so is an alignment of 64 KiB.

*repair* _file_
	Cuts a zTensor file whose end is torn back to its last whole state. What
	it cuts is first saved as _file_.cut (or .cut2, and so on); appending that
	gives the torn file again. A file that is whole, is damaged in some other
	way, or has no earlier state is left as it is. No other command ever cuts
	a file back.

# OPTIONS

*-f*
	Stay in the foreground, and log to stderr.

*-d*
	The same, and print each request.

*-w*
	Mount writable, or fail.

*-h*, *--help*, *-V*, *--version*
	Print the usage or the version.

*-o* _option_[,_option_...]
	Any of those below. A backslash protects a comma.

## For mount, ls and cat

*tree*
	Dots in names make directories too: _model/layers/0/mlp/weight_.

*subdir*=_path_
	Serve only that directory, with its prefix taken off the names. On a
	writable mount it need not exist yet, and new names get the prefix.

*verify*
	Before the first byte of a tensor is served, check its digests and its
	content: bools are 0 or 1, a spare nibble is 0, and sparse indices are in
	range and, in zTensor 2's CSR, in order. A tensor that fails gives EIO.
	The checksums of zstd frames are checked with or without this.

*cache*=_size_
	The most decoded data to keep in memory, such as 64M or 2G. The default is
	256M, and at least 4M is used.

## For mount

*ro*, *rw*
	*rw* on a source that cannot be written warns and mounts read-only, as
	*mount*(8) does. zTensor 2 and 1.2 files can be written, unless they are in
	the Hugging Face cache.

*create*
	If _source_ is missing, make an empty zTensor file. Implies *rw*.

*zt*=*2*|*1.2*
	The version of a file that *create* makes. The default is 2, which upstream
	1.2 cannot read. An existing file keeps its version.

*compress*[=_level_]
	Store new tensors as seekable zstd, or raw where that saves under 2% of
	their first 4 MiB. The level is 1 to 22, or negative for speed; the default
	is 3.

*io*=*auto*|*direct*|*cached*
	How reads meet the kernel's page cache; see *tensormount-performance*(7).
	Mappings work in each.

*log*=_file_
	Append messages to _file_ instead of sending them to syslog.

*uid*=_n_, *gid*=_n_, *umask*=_octal_
	The owner and modes of the files that are there at first. The defaults are
	the user who mounts, and 022.

*allow_other*, *allow_root*, *auto_unmount*, *fsname*=, *debug*, *noexec*, *sync*, *noatime*, *context*=
	These and their relatives go to libfuse; see *mount.fuse3*(8). The options
	that only *fstab*(5) needs, and libfuse's for threads, caching and the size
	of requests, are accepted and ignored. A mount is always
	*nodev*, *nosuid* and *default_permissions*.

# BAD INPUT

A file that cannot be mounted is refused at once, in one line that says what it
is: a Git LFS pointer, an HTML page, a download that was cut short, an index
with a missing shard, a model without its external data, a zTensor file that breaks the rules of its format.

Otherwise a problem with one tensor costs only that tensor. One of an unknown
type is served as bytes. One that cannot be served is warned of, and is either
listed under *skipped* in _.meta/index.json_ or gives EIO when read. That is
also what a missing zTensor shard does to the tensors in it.

Files that a file names must lie beside or below it; they may be symbolic links.

If a source changes under a mount, reads give the old bytes or EIO. A change is
told by the file's size and modification time, after each read; appending to a
zTensor file does not count as one.

The limits are 10 million tensors, 1 GiB of header, rank 64, nesting 256 (32 in
zTensor 2), and a zstd window of 128 MiB.

# EXIT STATUS

*0*
	Success.

*1*
	Failure. A message on stderr names the file, the tensor and the cause.

*2*
	Wrong usage.

# ENVIRONMENT

*TMPDIR*
	Where unlinked temporary files go; *tensormount-performance*(7) says when
	there are any. The default is _/var/tmp_.

# EXAMPLES

Read a tensor:

```
$ tensormount model.safetensors mnt
$ getfattr --only-values -n user.tensor.shape mnt/wte.weight
[50257,768]
$ python -c 'import numpy; print(numpy.fromfile("mnt/wte.weight", "<f4")[:3])'
```

Copy a model into a compressed container, and add a tensor:

```
$ tensormount -o create,compress new.zt out
$ cp -a mnt/. out/
$ head -c 24 /dev/zero > out/bias
$ setfattr -n user.tensor.dtype -v f32 out/bias
$ setfattr -n user.tensor.shape -v 2,3 out/bias
$ tensormount unmount out
```

Without FUSE:

```
$ tensormount cat new.zt bias | od -A n -t f4
```

# SEE ALSO

*tensormount*(5), *tensormount-store*(5), *tensormount-formats*(7),
*tensormount-performance*(7),
*getfattr*(1), *fusermount3*(1)
