tensormount-performance(7)

# NAME

tensormount-performance - how fast a mount is, and how it uses memory and caches

# FIGURES

A ratio is the mount's throughput over the baseline's, so more is better. The range is that of the
single rounds. The baseline "container" is the same bytes, read straight from the container's file.

## One raw tensor of 1 GiB

Read by *dd bs=1M*, *cat*, *np.fromfile*, or a sum over *np.memmap*. The container is in the page
cache, except for "cold". "4k" is *dd bs=4k* over 128 MiB, and "reopened" comes after one such read
of 64 KiB. Readers share 512 MiB, and those that start in the middle wait for its checksum (see
*CHECKSUMS*). "io-cached" is *-o io=cached*; all else has the default options.
"checked" is *dd* with checksums against *dd* under *-o noverify*, for a zTensor file and an .npz.

```
row                    baseline          ours  ratio  range
raw-dd                 container       0.29 s   0.36  0.23-0.39
raw-fromfile           container       0.90 s   0.66  0.65-0.69
raw-cat                container       0.26 s   0.49  0.45-0.60
raw-dd-safetensors     container       0.24 s   0.40  0.36-0.44
raw-checked            noverify        0.24 s   0.86  0.81-0.98
raw-checked-zip        noverify        0.29 s   0.81  0.60-0.93
cold-dd                container       0.45 s   0.70  0.63-1.03
cold-fromfile          container       0.83 s   1.47  0.59-1.54
memmap-first           container       0.65 s   0.11  0.10-0.12
memmap-again           container       0.23 s   0.30  0.24-0.33
raw-dd-mounts          squashfuse      0.31 s   1.97  1.61-2.40
raw-dd-mounts          fuse-zip        0.31 s     13  11-15
raw-dd-mounts          ratarmount      0.31 s   2.93  2.26-4.20
raw-dd-io-cached       container       0.53 s   0.18  0.12-0.22
raw-4k                 squashfuse      0.72 s   0.22  0.19-0.23
raw-4k-reopened        squashfuse      0.16 s   1.01  0.80-1.41
raw-4k-io-cached       squashfuse      0.15 s   1.12  0.93-1.34
readers-1-raw          container       0.11 s   0.44  0.37-0.50
readers-4-raw          container       0.21 s   0.15  0.13-0.17
readers-32-raw         container       0.27 s   0.22  0.20-0.23
```

## The same, compressed

"random" is 1,024 reads of 4 KiB.

```
row                    baseline          ours  ratio  range
zstd-dd                zstd -dc        1.11 s   1.40  1.38-1.52
zstd-dd                squashfuse      1.11 s   1.59  1.44-1.73
zstd-random            squashfuse      0.33 s   4.31  4.14-4.31
planes-dd              zstd -dc        0.65 s   2.54  2.27-2.80
planes-random          squashfuse      0.22 s   6.53  5.67-7.04
readers-1-zstd         squashfuse      0.54 s   1.49  1.43-1.59
readers-4-zstd         squashfuse      0.56 s   1.69  1.51-2.02
readers-32-zstd        squashfuse      0.67 s   5.28  4.85-6.23
```

[[ *Stored size of bf16*
:] *compress*
:] *compress,planes*
|  normally distributed
:  78.0%
:  66.3%
|  distilbert/distilgpt2
:  77.5%
:  65.9%

The second row compares the files that *tensormount convert --align 4096 -o dtype=bf16* makes with
and without those options.

## Whole models and other types

"llama" loads 2.5 GB with the shapes of Llama-3.2-1B by *np.fromfile*; "view" loads
_.as/model.safetensors_ with the safetensors library. "f32" reads 256 MiB under *-o dtype=f32*.

```
row                    baseline          ours  ratio  range
llama-raw              container       0.95 s   0.63  0.59-0.64
llama-zstd             ztensor         3.21 s   3.24  2.90-3.49
llama-planes           ztensor, zstd   2.19 s   4.68  4.67-5.13
llama-view             a real file     4.08 s   0.60  0.57-0.67
f32-from-bf16          NumPy           0.17 s   0.59  0.26-0.90
f32-from-q8_0          gguf            0.23 s   1.94  1.20-4.21
f32-from-q4_k          gguf            0.36 s   2.47  1.57-2.69
```

## Many tensors

"small" is *ls -l*, *cat* and *getfattr -d* on 50,000 tensors of 10 KB. "list" is *tensormount ls*,
start-up included, against a library that is already imported. "mount" ends when the mount answers.
squashfuse mounts its 50,000 files in each of those rows, and reads no index to do so.

```
row                    baseline          ours  ratio  range
small-ls               plain files     0.46 s   1.26  1.02-1.31
small-ls               squashfuse      0.46 s   9.41  6.20-9.68
small-cat              plain files     4.52 s   0.46  0.40-0.46
small-cat              squashfuse      4.52 s   1.73  1.44-1.80
small-getfattr         squashfuse     12.73 s   1.44  1.35-1.51
list-300-safetensors   safetensors     5.3 ms   0.23  0.19-0.35
list-300-ztensor       ztensor         5.3 ms   0.39  0.36-0.67
list-50000-safetensors safetensors     0.19 s   0.82  0.71-1.38
list-50000-ztensor     ztensor         0.27 s   1.58  1.41-2.21
mount-300              squashfuse      6.7 ms   0.49  0.32-0.54
mount-300              safetensors     6.7 ms   0.17  0.12-0.24
mount-300-tenfold      squashfuse      7.1 ms   0.41  0.32-0.51
mount-300-tenfold      safetensors     7.1 ms   0.16  0.10-0.20
mount-50000            squashfuse      0.21 s   0.02  0.02-0.02
mount-50000            fuse-zip        0.21 s   2.95  2.66-3.15
mount-50000            ratarmount      0.21 s   3.19  2.26-18
mount-50000            safetensors     0.21 s   1.43  1.02-1.45
mount-500000           squashfuse      2.31 s   0.00  0.00-0.00
mount-500000           safetensors     2.31 s   2.03  1.70-2.71
```

The daemon's peak memory, after it has read 300 raw tensors, is 3.5 MiB for 300 tensors of 2.5 GB
in all, 3.7 MiB for 25 GB, 47 MiB for 50,000 tensors and 444 MiB for 500,000.

## Writing

1 GiB by *dd bs=1M*, or 50,000 files of 10 KB. Neither side syncs. Creating a tensor costs most while
there are up to 4,096, since each then writes a manifest of its own.

```
row                    baseline          ours  ratio  range
write                  a plain file    0.86 s   0.56  0.50-0.97
write-zstd             zstd -T0        1.96 s   1.93  1.43-1.97
write-planes           zstd -T0        2.79 s   1.46  1.45-1.74
create-small           plain files    16.74 s   0.33  0.30-0.35
```

*./dev bench convert* turns 10 GiB of safetensors into zTensor in 14.5 s and 3.6 MiB of memory. That
is 2.16 times the speed of *ztensor.convert* (1.83-2.54 over five pairs), for the same bytes.
*tensormount-remote*(7) has the figures for a slow server.

# METHOD

*./dev bench* in the source tree measures these rows; _tests/bench/README.md_ has their targets, and
says where the time goes. In each row the mount and its baselines take turns for three to nine
rounds, with a fresh mount each time, and the ratio is the median over the rounds. The data is
normally distributed bf16, and zstd is at level 3. squashfuse is squashfuse_ll, on an uncompressed
image or on zstd in blocks of 1 MiB.

The machine was a virtual one with 2 AMD EPYC cores, Linux 7.3, ext4, libfuse 3.14 and zstd 1.5.4.
It is several times slower to hand out memory that has been idle. A buffer of the run's size is
touched before each timing, but rows that fill much memory still vary widely: "write", "cold" and
"fromfile" most of all.

# THE PAGE CACHE

*io=direct*
	Raw tensors are spliced from the container's own cached pages, so the model is in
	memory once. But every read is a request to the daemon, and every new mapping
	reads its pages again.

*io=cached*
	The kernel keeps a second copy. The first read is several times slower; small reads,
	repeated reads and repeated mappings are much faster.

*io=auto*
	The default. Files under 1 MiB are cached, and those up to 128 KiB reach the cache as they
	are opened. Larger ones are read directly until one has been mapped or read in small
	pieces; later opens of that file are cached. So are those of a thread that keeps reading
	in small pieces, and for a minute those of any process with its name and its parent, as in a
	shell loop. Writes are direct.

Direct I/O is used only where shared mappings still work with it, which takes Linux 6.6
and libfuse 3.14 or later. Elsewhere each mode means *cached*.

# LEAVING THE DAEMON OUT

A read that goes through a FUSE daemon reaches about half the speed of a cached file. There are
three ways around that.

## Mapping the container

A tensor that lies raw in a local file has the extended attributes *user.tensor.source* and
*user.tensor.offset*, so any program can map it there:

```
source = os.getxattr(path, "user.tensor.source").decode()
offset = int(os.getxattr(path, "user.tensor.offset"))
data = np.memmap(source, np.uint8, "r", offset, os.path.getsize(path))
```

This needs no privilege and copies nothing. But nothing checks those bytes against a checksum, or
notices if the file is overwritten; *tensormount verify* checks them beforehand. The row
*source-memmap* measures it.

## Passthrough of whole files

The kernel reads and maps these itself: the plain files of a local mirror, and the local weight files
that _.as/hf_ serves as they are. While one is open it behaves exactly as the real file does, so its
reader sees what another program writes into that file. The rows *passthrough-\** measure it.

Passthrough needs all of these:

- Linux 6.9 or later with CONFIG_FUSE_PASSTHROUGH, and libfuse 3.14 or later
- a mount that root has made, outside any user namespace
- a mount that is read-only, without *-o follow* or *-o nopassthrough*
- a file that is not on overlayfs, as those in a container's image are, nor in another mount with
  passthrough

Otherwise the daemon serves the same bytes, and says nothing. *passthrough_opens* in
_.meta/counters.json_ counts the opens that were passed through; what the kernel reads by itself is
not in *bytes_served*.

The kernel cannot have a file open both ways. So the first open decides, and that holds until the
last is closed. A first open with O_DIRECT is served by the daemon.

## Passthrough of tensors

On XFS and btrfs a raw tensor is passed through too, by way of a reflink: a file without a name that
shares the tensor's blocks with the container, and takes no room for data. Mappings then go to the
reflink, and so do reads wherever the tensor would have been cached (see *THE PAGE CACHE*). Large
reads are still spliced from the container. The rows *reflink-\** measure it.

Besides the conditions above, the tensor must:

- be at least 1 MiB, and start and end at a block of the filesystem. *tensormount convert* aligns
  the tensors of a zTensor file so; those of a safetensors file seldom are.
- lie on the filesystem of SOURCE.
- have passed its checksum in this mount, if it has one. So its first reading is served as usual, and
  under *-o noverify* every reading is.

A reflink has a page cache of its own, which starts empty. To keep that warm, up to 1,024 reflinks
stay for a minute after their last open. They go within a second if the container is written or
deleted, and with the daemon however it ends. An open tensor keeps its old bytes, or gets EIO.

They are made in *TMPDIR* if that is on the same filesystem. Otherwise the daemon makes a directory
for them at the top of that filesystem, and removes it again before it mounts.

# MEMORY

The daemon's anonymous memory stays within *cache* + 32 MiB, plus these:

[[ *For each*
:[ *At most*
|  tensor
:  1 KiB, and three times the length of its name
|  directory
:  512 bytes; a container has at most 32,768, and 4 more for each tensor
|  attribute of a container
:  1 KiB, and a few times its size
|  tensor file in a mirror, or shard, that has been looked into
:  16 KiB
|  open file
:  4 KiB; for a whole-model view, its header as well
|  request beyond twelve that is being served at the same moment
:  2 MiB

Decoded blocks, decoders with their windows, seek tables, compressors, the buffers of remote
files and the verdicts on checksums count against *cache*. A decoder that has stopped in the middle
of its data keeps its window until all such windows take three quarters of *cache*, or 12 MiB if
that is more; then those that have been idle longest are dropped.

What is in use cannot be dropped, and comes on top where *cache* is too small for it:

- the windows of the decoders that are at work, and of the two that worked last: 2 to 8 MiB each at
  zstd's usual levels, and at most 128 MiB
- the frame that a request is decoding, stored and decoded, if it is one of over 1 MiB; the limit is
  16 MiB
- the seek tables of open tensors, and of the last eight: up to 16 bytes for each frame
- the verdicts: 200 bytes and 2 KiB a GiB for each stored chunk of over 64 KiB that has been read

Worker threads decode, cast or dequantize up to 4 MiB ahead of each sequential reader. Blocks that such a
reader has finished are reused first, so streaming a model does not push out what other
readers come back to.

A raw tensor that has to come from the disk is brought into the page cache up to 16 MiB ahead.

A random read of seekable zstd decodes one frame: 128 KiB as tensormount writes it, 1 MiB
as upstream does.

# CHECKSUMS

The unit that is checked is the stored chunk: a zTensor part, a member of a zip archive, or a shard
whose parts have no digests. Its verdict is kept for the mount, and shared by every open and every
tensor that lies in it. Chunks of up to 64 KiB are checked again at each open instead.

[[ *Reader*
:[ *Cost*
|  from front to back
:  hashed beside its reads; the last read waits for the rest of the chunk
|  any other, of a local tensor
:  its first read waits for one pass over the chunk
|  of up to 1 MiB, or in a shard without digests of its parts
:  the same
|  of frames that have checksums, or of a remote tensor
:  none, until it has read the whole tensor or a remote one is all cached

A raw tensor is still spliced, and a worker reads it a second time from the page cache to hash it.
SHA-256 is several times slower than such a read, and so sets the pace of the first pass over a
tensor that has that digest. *-o noverify* turns all of this off.

# DATA WITHOUT A SEEK TABLE

zTensor 1's single zstd frames, deflate, gzip and ONNX's lists of numbers can only be decoded
from their start. Reading them forwards is one pass. Once a reader goes back past the cache, or far
ahead, or comes back to a decoder that was dropped, the decoder saves its state at even intervals in an unlinked file in *TMPDIR*, so
that any order of reads takes linear time. That file holds at most a quarter of the
tensor's size and at most 1 GiB. Without it the bytes are still right, but going back is
slow.

A single zstd frame that has a checksum is decoded once before any of it is served, since the
checksum vouches for it only at its end. A file inside gzip or zstd is decoded once when it is
mounted, to check it and to find its size.

# TRANSPOSES AND HDF5

A strided or Fortran-ordered tensor is put in order a block of up to 16 MiB at a time. If it is
also compressed, and larger than a quarter of *cache*, it is first decoded into a file in
*TMPDIR*, which lasts while the tensor is open or among the last eight that were.

Contiguous HDF5 data is read like any raw tensor. The rest is decoded by one helper process, a
dataset at a time, with a cache of up to 256 MiB of its own. An HDF5 file that is compressed as a
whole is copied into *TMPDIR* for the life of the mount.

# SEE ALSO

*tensormount*(1), *tensormount-store*(5)
