tensormount(1)

# NAME

tensormount - mount a model checkpoint as a directory

# SYNOPSIS

*tensormount* [*-f*] [*-w*] [*-o* _options_] _source_ _mountpoint_++
*tensormount* _command_ [_flag_...] [*-o* _options_] _operand_...

# DESCRIPTION

*tensormount* shows each tensor of a checkpoint as a file of its raw elements,
with its dtype and shape as extended attributes. Compressed data is decoded as
it is read. A zTensor container, or any model under an overlay, can also be edited like a
directory. *tensormount*(5) describes the mounted tree. Only *mount* and *unmount* need FUSE.

Options may come before or after operands. *tensormount-json*(5) describes what *--json* prints.

## Sources

[[ *A source is*
:[ *See*
|  a tensor file, a shard index, or the first part of a split
:  *tensormount-formats*(7)
|  a model's folder, or *ollama://*_model_
:  *tensormount-folders*(7)
|  a checkpoint that a training run saved in pieces
:  *tensormount-checkpoints*(7)
|  an *http://*, *https://*, *s3://* or *hf://* URL
:  *tensormount-remote*(7)
|  a mount, a tensor's file in one, or a folder that *extract* wrote
:  *tensormount-folders*(7)

In a directory, *ls*, *extract*, *verify* and *stats* take every tensor file, and fail if it has
none, or one that does not open. *info*, *convert*, *commit* and *diff* take the one model in it, as
*-o model* does.

## Globs

A _glob_ is a shell pattern in which \* also matches a slash. It selects the
tensors whose name or path it matches, or that lie in a directory it matches. One
that selects nothing is an error. In a directory source, a path may start with
that of the tensor file.

# COMMANDS

## Mounting

*mount* [*-f*] [*-w*] _source_ _mountpoint_
	Mounts _source_, read-only unless asked. Returns once the mount serves
	requests, or fails with the reason. The word *mount* may be left out,
	unless _source_ has the name of a command.

*unmount* _mountpoint_
	Saves everything, unmounts, and waits for the daemon to end. If a
	tensor's dtype, shape or layout does not fit its bytes, it is saved all the same,
	but the command exits with 1 and prints the *setfattr* that mends it. It also fails if the
	mount is in use, which leaves it mounted; if a change was lost that no
	*write* or *close* could report; or if the daemon of a writable mount had
	died. If a bind mount keeps the daemon, the command names that and returns.

	*fusermount3 -u* and *umount* work too, but return before the daemon has
	finished. So do SIGTERM, SIGINT and SIGHUP; a file that is still being
	written then stays as it was when it was last closed, except that a log keeps all its whole rows.

## Looking inside

*info* [*--json*] _source_
	Describes a model: its format, architecture, parameters by type, quantization, size, side
	files, states, what is skipped, and its attributes with their types. It reads only headers
	and _config.json_, also at a URL. A terminal gets the attributes that fit it, and a pipe all.

*ls* [*--json*] [*--tree*] [*--fold*] _source_ [_glob_...]
	Lists path, dtype, shape, size and encoding in natural order (layer 2 before layer 10),
	then the parameters of each type and the bytes in all. A tensor that is not dense shows its
	layout as its dtype. For a directory, each tensor file is listed under its path.

	*--fold* prints tensors that differ only in the numbers of their paths as one row, with
	their total size: _layers.{0..29}.w_, _blk.{0..2,5}.w_, or with a step _h.{1..11..2}.w_.
	*--tree* implies *-o tree* and indents the paths. *--json* is the form for scripts.

*show* _source_ [_tensor_]
	Prints one tensor's corners as NumPy does, its statistics, where its first NaN, first
	infinity and largest magnitude are, its dead rows and columns, a histogram and a heat map.
	_tensor_ is a name, a path or a glob that matches one, and may be left out if there is
	only one. The heat map is that of _.as/png_ in *tensormount-views*(7); without colour,
	characters show the magnitude.

*stats* [*--json*] [*--bad*] _source_ [_glob_...]
	Prints each tensor's minimum, maximum, mean and standard deviation over its
	finite values, and counts its zeros, NaNs and infinities. The last line names
	the first tensors that have a NaN or an infinity, and *--bad* lists only those. Finding
	them does not make the command fail, but a tensor that cannot be measured does.

	The work is done in f64 on all processors, and the result does not depend on
	their number. Quantized and sparse tensors count as the dense ones that they
	stand for, and a complex number as two values. The deviation is the
	population's, as in NumPy. Where scales are tensors of their own (FP8, GPTQ), the
	figures are those of the stored codes, with a warning, unless *-o dtype* is given.

*diff* [*--json*] [*--sort*] [*--pair* gguf] [*--atol* _x_] [*--tensors-only*] _a_ _b_ [_glob_...]
	Lists the tensors and attributes that _b_ adds, removes or changes, or prints
	nothing if there are none. The two may be of any formats. Tensors are paired by
	name, and differ if their dtype, shape, layout (with its parameters) or values
	do. NaN equals NaN, and -0 equals 0. Tensors of an unknown type, sparse ones of
	64-bit integers, and the codes and scales of layers such as FP8 or GPTQ are compared
	as bytes, even with *--atol*; *-o dtype* makes values of the last.

	For values it gives the largest difference, the RMS of the differences, that RMS
	_relative_ to the RMS of _a_, and the _cosine_ of the angle between the two. *--sort*
	puts the largest relative difference first. A terminal gets the columns that fit
	it, and with *--sort* the rows that do; a pipe gets all.

	With globs, only the tensors that match on either side are compared, with their own
	attributes. *--a-options* and *--b-options* add to *-o* for one side.

	Two folders are compared file by file if either has no one model, or if both have
	the same tensor file beside it, as a Trainer's checkpoints have _optimizer.pt_. Names
	are then shown as _file_/_name_. *-o model* compares only the models.

	*--pair* gguf compares a Hugging Face model with the GGUF file that llama.cpp made
	of it, in either order, and implies *--tensors-only*. *tensormount-formats*(7) lists
	the families.

	Unless *--tensors-only* is given, the attributes of the models are compared, and
	those of each tensor that both have, which are shown as _name_/_key_. They are
	compared by value: 2 equals 2.0, a number or list equals the JSON text that
	safetensors holds for it, and a GGUF f32 equals its shortest decimal. A long value
	is shown around its first difference. Side files are compared too, by their bytes,
	if both sides can hold them: a folder, a zTensor file, or a source with *files*.

	What writers add for themselves is not compared: *format* where it names a
	framework (pt, tf, flax, np, mlx), *total_size*, *total_parameters*,
	*general.alignment*, *general.file_type*, *general.quantization_version*,
	*split.no*, *split.count*, *split.tensors.count*, *ir_version*, *producer_name*,
	*producer_version*, *keras_version* and *tensormount.gguf_types*.

	With *--atol* _x_, tensors of one shape are equal if no two values are further
	apart than _x_, whatever their dtypes and layouts. An *overlay* in *-o* applies to _b_
	alone, so that naming its base twice shows what it changes.

*verify* [*--json*] _source_
	Reads all that is stored, on all processors, and names each bad tensor. It
	checks the format's structure, digests of tensors, of side files and of zTensor shards,
	zstd's checksums, the CRCs of a zip archive (PyTorch, NumPy, Keras), that a
	layout's parts fit together, and the content rules of *-o verify*. An entry
	that is skipped because it is damaged fails even with *--skip-unreadable*.
	*noverify* is refused. *dtype* is ignored unless *lora* is given, so nothing else is
	dequantized or expanded.

	safetensors, GGUF, ONNX and several others record no checksum, so a changed
	byte in them cannot be found. The last line counts such tensors.

## Copying

*convert* [*--align* _size_] [*--shard-size* _size_] [*--no-files*] [*--force*] _source_... _dest_
	Copies a model, with its attributes, into a new file whose name ends in .zt,
	.safetensors or .gguf, or into a folder whose name ends in a slash. A .zt file and a
	folder get the side files too; *tensormount-folders*(7) has those rules, with
	*--shard-size* and *--no-files*.

	Memory does not grow with the tensors' sizes. _dest_
	appears when it is complete and synced, or not at all. It must not exist,
	unless *--force* is given and no mount is writing it. It is no more readable
	than any file of the source, or than the file that it replaces.

	What the format cannot hold is refused before anything is written;
	*tensormount-views*(7) says what safetensors and GGUF hold. So is a source
	with a tensor that cannot be read, or whose dtype, shape or layout does not fit its
	bytes (see *unmount*). The source's checksums are checked during the copy, so that
	damaged bytes never get a new digest.

	safetensors and GGUF get the tensors' own attributes in their metadata. A GGUF file
	that ggml could not open is refused.

	The tensors of several sources are put side by side. A name in two of them is an error,
	and so is an adapter, which *-o lora* merges. Where an attribute or a side file differs
	the first one stays, with a warning.

	A zTensor 2 file is canonical: byte for byte what upstream's writer makes of the
	same tensors. They are aligned to 64 KiB, and those with equal bytes are stored
	once. *--align* sets another power of two, 4096 or more, which suits many
	small tensors. With *compress* the default is 4096, and in 1.2, 64. Names are
	never changed, so one that is not in Unicode's NFC stays so, though upstream
	would refuse it. The types of GGUF attributes are kept in the attribute
	*tensormount.gguf_types*, so that converting back to GGUF restores them; the order
	of the attributes is not kept. Keys of a
	source's manifest that zTensor does not define are dropped.

*extract* [*--npy*] [*--force*] _source_ _dir_ [_glob_...]
	Copies tensors into _dir_, which is made if it is missing, as the files that a
	mount would show. With *--npy* they are NumPy files, as under _.as/npy_; see
	*tensormount-views*(7). Their xattrs come too, or one warning if the
	filesystem has none. No new file or directory is more readable than the source,
	or than the file that it replaces. *convert* turns _dir_ back into one file.

	Nothing is written outside _dir_: names are escaped as in a mount, and no
	symbolic link below _dir_ is followed. A file gets its name only when it is
	complete, and one that exists stops the work unless *--force* is given. A
	tensor that cannot be read is named, and the others are still copied.

*cat* _source_ _path_...
	Prints files that a mount would have, and stops at the first that fails. A
	_path_ that names nothing is a glob; quote it, so that the shell leaves it alone.
	Its tensors come in the order of *ls*, with nothing between them, and one of several
	parts gives each in turn. A glob that matches a skipped array fails, unless
	*--skip-unreadable* is given.

*put* [*--dtype* _type_] [*--shape* _shape_] [*--append*] _file.zt_ _name_ [_file_]
	Stores _file_ as the tensor _name_ of a zTensor file, which is made if it is missing,
	no more readable than _file_. Without _file_, or with -, it reads stdin. A tensor that
	has that name or path is replaced and keeps its attributes, unless it has several parts.

	The input is a .npy file, told by its content, or raw elements, little-endian
	and in C order. The dtype and the shape each come from the first of these that has one:
	*--dtype* and *--shape*, spelled as in *tensormount*(5); the .npy header, or the xattrs
	of a file that *extract* wrote or a mount shows; the tensor that is replaced. Otherwise
	it is a flat array of u8. A tensor of one dimension takes any length. Values are never
	converted. Data that does not fit is refused, and so is a bool that is not 0 or 1.

	With *--append* the input is one row or several, of the tensor's dtype. They are added
	along its first dimension, which becomes -1, so that the tensor is a log
	(*tensormount*(5)). A missing tensor is made; its first dimension counts the rows. A
	*--shape* that starts with -1 makes a log too, and a log stays raw under *compress*.
	Each *put* reads the whole log, for its digest, and leaves the last manifest as dead bytes
	(4 KiB or more), so give it many rows at a time; a mount suits a row at a time.

	*put* holds the writer's lock, so it fails while the file is mounted writable. Several
	that read regular files take turns. Bytes and type are one commit, which is synced before
	the command ends. After a failure before that commit, or SIGINT, SIGTERM or SIGHUP, the file is
	as it was, and one that was made is gone. After SIGKILL it still has its old tensors. An array
	in Fortran order or big-endian goes through a file in *TMPDIR*.

## Keeping and undoing

These take a zTensor file, which may be an overlay. *tensormount-history*(7) explains states.

*commit* [*--name* _name_] [*--no-files*] _file.zt_ _source_
	Makes _source_, with its side files, the current state of _file.zt_, which is made if it
	is missing. *--name* also keeps it under that name. Tensors whose bytes any state has are
	not stored again.

*log* [*--json*] _file_
	Lists the states, oldest first, with what each changed and the bytes that it alone keeps,
	and says what *compact* would free. Exits with 1 if a state is damaged.

*revert* _file_ [_name_]
	Makes that state, or else the latest automatic one, the current state. That undoes the last
	mount or command that changed _file_, and another *revert* undoes this.

*compact* _file_
	Rewrites a zTensor 2 or 1.2 file with only its current and its named states, and equal
	tensors once, and renames the result over it. That needs room for a second copy of what it keeps.
	Stored bytes, shared blobs, unknown keys and the file's mode, owner and
	xattrs are kept, and so is an alignment of 64 KiB. A file with a damaged tensor
	is refused; with *-o noverify* that tensor is copied as it is, and stays known as damaged.
	In an overlay it first applies the patches on tensors that the overlay itself holds.

*repair* _file_
	Cuts a zTensor file whose end is torn back to its last whole state. What
	it cuts is first saved as _file_.cut (or .cut2, and so on); appending that
	gives the torn file again. A file that is whole, is damaged in some other
	way, or has no earlier state is left as it is. No other command ever cuts
	a file back.

	It also puts the last changes that a killed mount made to a large model into the manifest,
	where other programs see them; see *RECORDS* in *tensormount-store*(5).

# OPTIONS

*-f*
	Stay in the foreground, and log to stderr.

*-d*
	The same, and print each request.

*-w*
	Mount writable, or fail.

*--skip-unreadable*
	Succeed although arrays were skipped; see *SKIPPED ENTRIES*.

*-h*, *--help*, *-V*, *--version*
	Print the usage, of one command if that is named, or the version.

*-o* _option_[,_option_...]
	Any of those below. \\, is a comma and \\\\ a backslash; any other backslash stays.

## For every command that reads a source

These apply in the order *model*, *files*, *overlay*, dequantizing, *lora*, *only* and *except*,
*rename*, *subdir*, the cast. A mount with *state*, *dtype*, *lora*, *only*, *except* or *rename* is
read-only.

*model*, *weights*=_file_
	Take a folder as the one model in it, rather than as all its files. *weights* says
	which of its files holds that model. See *tensormount-folders*(7).

*files*=_directory_
	Take the side files from that folder, which may be a URL.

*shard_size*=_size_
	The size of the files that weights are cut into for _.as/hf_; the default is 5G.

*overlay*=_file_
	Show the source with the changes that the zTensor _file_ holds. A mount is then
	writable by default, and saves its changes there; the source is never written. See
	*tensormount-overlay*(5).

*state*=_name_
	Read an earlier state of a zTensor file, or of the *overlay*. See *tensormount-history*(7).

*dtype*=*f32*|*f16*|*bf16*|*auto*
	Serve float, quantized and sparse tensors as dense ones of that type. *auto* dequantizes to
	the type that the model declares, and casts nothing else. A layer that cannot be given its
	true values is refused, and a cast that overflows fails. See *tensormount-computed*(7).

*lora*=_adapter_, *lora_scale*=_x_
	Merge the PEFT adapter in that folder or at that URL. *lora* can be repeated, and
	*lora_scale* multiplies the update of the one before it. See *tensormount-computed*(7).

*only*=_glob_, *except*=_glob_
	Take only the tensors that match some *only*, if there is one, and no *except*.
	Both can be repeated, and select skipped entries too. They see whole names,
	before *rename* and *subdir*.

	A glob that matches nothing is an error. One match anywhere in what the command
	reads is enough: on either side of *diff*, in any source of *convert*, or in any file
	of a directory. A mount or *cat* of a directory opens its files on demand, and so
	does not check this.

	An attribute of the container whose key has no slash stays. One whose key is a
	path, such as _args/token_ in a PyTorch checkpoint, is selected like a tensor;
	*only* also keeps those in a directory that has a selected tensor.

*rename*=*s/*_regex_*/*_text_*/*[*g*][*i*]
	Rename tensors as *sed -E* would, with any punctuation as the delimiter. In _text_, & is
	the match and \\1 to \\9 are its groups. It can be repeated. Two tensors that get one name
	are an error, and an expression that matches nothing is warned of.

*subdir*=_path_
	Take only the tensors, skipped entries and attributes below that directory, with
	its prefix taken off their names. On a writable mount it need not exist yet, new
	names get the prefix, and all that lies outside is kept in the container. If any side
	files lie below _path_ only those are taken, and otherwise all.

	The attributes that a format defines for the whole model stay too: *format* of
	safetensors; GGUF's that start with *general.*, *tokenizer.*, *quantize.*,
	*split.*, *adapter.* or the architecture's name; the fields of an ONNX model, such
	as *producer_name*; and *keras_version* and *backend* of Keras.

*tree*
	Dots in names make directories too: _model/layers/0/mlp/weight_.

*verify*
	Before the first byte of a tensor is served, check its digest or CRC and its
	content: bools are 0 or 1, a spare nibble is 0, and sparse indices are in
	range and, in zTensor 2's CSR, in order. A tensor that fails gives EIO.
	*CHECKSUMS* says what is checked without this.

*noverify*
	Check no digest, CRC or frame checksum, to salvage what is left of damaged data.
	What is converted or edited then gets a new digest.

*outside_links*
	Follow symbolic links that lead out of a model's folder to raw data: ONNX's
	external data, and the plain files of a directory. Without it those are refused
	or left out, since a downloaded model could name any file of yours. Tensor files
	are followed either way, and the blobs of a Hugging Face cache count as inside.

*cache*=_size_
	The most decoded data to keep in memory, such as 64M or 2G. The default is
	256M, and at least 4M is used.

*cache_dir*=_directory_, *cache_dir_size*=_size_
	Where remote data is kept on the disk, and how much of it; the default is 10G.
	See *tensormount-remote*(7).

## For mount, convert, put and commit

*zt*=*2*|*1.2*
	The version of a file that *create* or a command makes. The default is 2, which upstream
	1.2 cannot read. An existing file keeps its version.

*compress*[=_level_]
	Store new tensors as seekable zstd, or raw where that saves under 2% of
	their first 4 MiB. The level is 1 to 22, or negative for speed; the default
	is 3.

*planes*
	With *compress*, split elements into byte planes first. That is smaller and
	faster, but only tensormount can read such tensors. zTensor 2 only; see
	*tensormount-planes*(5).

*delta*
	With *commit*, store a changed tensor as its difference from the earlier one, where that is
	smaller. Only tensormount can read it; see *tensormount-delta*(5).

## For mount

*ro*, *rw*
	*rw* on a source that cannot be written warns and mounts read-only, as
	*mount*(8) does. zTensor 2 and 1.2 files can be written, unless they are in
	the Hugging Face cache.

*create*
	If _source_ is missing, make an empty zTensor file. A name with another format's
	extension is refused. Implies *rw*.

*follow*
	Mount a local zTensor file read-only, and show each new state of it within two
	seconds. An open file sees the rows that are appended to it. See
	*tensormount-follow*(7).

*rebase*
	Apply the *overlay* to _source_ although it was made for another model. A writable
	mount records _source_ as its base. See *tensormount-overlay*(5).

*io*=*auto*|*direct*|*cached*
	How reads meet the kernel's page cache; see *tensormount-performance*(7).
	Mappings work in each.

*nopassthrough*
	Have the daemon serve every read, even where the kernel could read a file by
	itself. See *tensormount-performance*(7).

*remount*
	Change a mount that is there already; see *tensormount-daemon*(7).

*log*=_file_
	Append messages to _file_ instead of sending them to syslog.

*unconfined*
	Keep every privilege; see *tensormount-daemon*(7).

*uid*=_n_, *gid*=_n_, *umask*=_octal_
	The owner and modes of the files that the mount starts with. The defaults are
	the user who mounts, and 022. A directory shows its files' own owners and modes
	instead; *uid* and *gid* then replace the owners, and *umask* takes rights away.

*allow_other*, *allow_root*, *auto_unmount*, *fsname*=, *debug*, *noexec*, *sync*, *noatime*, *context*=
	These and their relatives go to libfuse; see *mount.fuse3*(8). The options
	that only *fstab*(5) needs are accepted and ignored. libfuse's for threads,
	caching and the size of requests are refused, since tensormount settles those
	itself; see *io*. A mount is always *nodev*, *nosuid* and *default_permissions*.

# CHECKSUMS

Whoever reads a whole tensor gets an error (EIO in a mount) if it contradicts a
digest or CRC that its container records, and from then on every read of it fails.
So does an edit that would copy it.

When a tensor is read from front to back, its checksum is computed alongside, and only
the read that completes it waits for the result. When a local tensor is read in any other
order, the read waits until the whole tensor has been checked. Part of a remote tensor is served without fetching the rest.

Tensors that share stored bytes, such as views of one PyTorch storage, pass or fail
together. A frame of zstd or planes has its own checksum, and damage to it costs only
the reads that touch it. safetensors, GGUF and ONNX record no checksums.

# SKIPPED ENTRIES

An entry that cannot be served is warned of, and listed under *skipped* in
_.meta/index.json_. If it is an array of numbers, or may hold one, then *verify*,
*stats* and *extract* do the rest of their work and exit with 1, *diff* exits with 2,
and *convert* and *commit* write nothing.

To accept the loss, give *--skip-unreadable*, or leave the entry out with a _glob_,
*only*, *except* or *subdir*. The flag does not cover a file that does not open, or a
tensor that is listed but fails when it is read.

Python objects, strings and whatever else is no array of numbers cause one warning
for each file, and do not make a command fail.

# BAD INPUT

A file that cannot be mounted is refused at once, in one line that says what it
is: a Git LFS pointer, an HTML page, a download that was cut short, an index
with a missing shard, a model without its external data, a zTensor file that breaks the rules of its format.

Otherwise a problem with one tensor costs only that tensor. One of an unknown
type is served as bytes. One that cannot be served is warned of, and is either
skipped (see *SKIPPED ENTRIES*) or gives EIO when read. That is
also what a missing zTensor shard does to the tensors in it.

Files that a file names must lie beside or below it. They may be symbolic links, but
see *outside_links*.

If a source changes while it is read, reads give the old bytes or EIO.
*tensormount-store*(5) says what counts as a change; appending to a zTensor file does not.

The limits are 10 million tensors, 1 GiB of header, rank 64, nesting 256 (32 in
zTensor 2), and a zstd window of 128 MiB.

A stride of 0, a sparse layout or chunks that were never written let a small file
declare a vast tensor. *stats* and *diff* go through 4,096 values for each stored byte,
and 2^34 more in a whole model; a tensor past that fails at once, unless it is sparse
and *diff* finds the same stored bytes on both sides. *verify* fails a tensor that
would have to be expanded to over 16 GiB and 4,096 times what is stored. *convert* and
*extract* refuse at once what cannot fit on the disk.

# EXIT STATUS

*0*
	Success.

*1*
	Failure. A message on stderr names the file, the tensor and the cause. An array
	that was skipped counts; see *SKIPPED ENTRIES*.

*2*
	Wrong usage.

*diff* exits with 1 if the models differ, and with 2 for any trouble. If stdout is a
pipe that has been closed, the program ends by SIGPIPE, without a message.

# ENVIRONMENT

*NO_COLOR*, *TERM*
	On a terminal, tables and messages have colour, and long work shows a progress bar
	on stderr. A *NO_COLOR* that is not empty turns the colour off, and *TERM*=dumb
	both.

*COLUMNS*, *LINES*
	The size that *info*, *ls* and *show* fill, in place of the terminal's.

*COLORTERM*
	With *truecolor* or *24bit*, *show* uses exact colours rather than 256. It draws with block
	characters if the locale is UTF-8.

*TMPDIR*
	Where unlinked temporary files go; *tensormount-performance*(7) says when
	there are any. The default is _/var/tmp_.

# EXAMPLES

Read a tensor of distilbert/distilgpt2:

```
$ tensormount model.safetensors mnt
$ getfattr --only-values -n user.tensor.shape mnt/transformer.wte.weight
[50257,768]
$ python -c 'import numpy; print(numpy.fromfile("mnt/transformer.ln_f.bias", "<f4"))'
```

Copy the model into a compressed container, and add a tensor:

```
$ tensormount convert model.safetensors new.zt -o compress
$ tensormount -o rw,compress new.zt out
$ head -c 24 /dev/zero > out/bias
$ setfattr -n user.tensor.dtype -v f32 out/bias
$ setfattr -n user.tensor.shape -v 2,3 out/bias
$ tensormount unmount out
```

Take the weights out of a training checkpoint, without its optimizer and arguments, and without
the prefix that DistributedDataParallel gave them:

```
$ tensormount convert step-9000.pt release.safetensors -o 'subdir=model,rename=s|/module\\.|/|'
```

Without FUSE:

```
$ tensormount cat new.zt bias | od -A n -t f4
$ tensormount cat model.safetensors '*.h.*.ln_1.bias' >biases.f32
$ head -c 6144 /dev/zero | tensormount put new.zt acts --append --dtype f32 --shape -1,768
$ tensormount extract --npy model.safetensors arrays '*.bias'
$ tensormount convert model.safetensors half.zt -o dtype=f16,compress
$ tensormount diff model.safetensors half.zt --atol 0.01
$ tensormount stats half.zt --json | jq -r '.tensors[] | select(.nans > 0).name'
```

# SEE ALSO

[[ *tensormount*(5)
:[ paths, xattrs, _.meta_, and what each file operation does
|  *tensormount-views*(7)
:  _.as_: the model as safetensors, GGUF, NumPy files, C or pictures
|  *tensormount-computed*(7)
:  dequantizing, casting, and merging adapters
|  *tensormount-history*(7)
:  states, _.history_ and _.import_
|  *tensormount-follow*(7)
:  reading a file while it is written
|  *tensormount-daemon*(7)
:  users, Docker, fstab, systemd and confinement
|  *tensormount-performance*(7)
:  figures, caching and memory
|  *tensormount-store*(5)
:  the promises about writes, and how they are kept
|  *tensormount-overlay*(5), *tensormount-planes*(5), *tensormount-delta*(5)
:  stored formats

*getfattr*(1), *fusermount3*(1)
