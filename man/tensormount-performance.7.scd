tensormount-performance(7)

# NAME

tensormount-performance - how fast a mount is, and how it uses memory and caches

# FIGURES

A ratio is the mount's throughput over the baseline's, so more is better. The range is that of the
single rounds. The baseline "container" is the same bytes, read straight from the container's file.

## One raw tensor of 1 GiB

Read by *dd bs=1M*, *cat*, *np.fromfile*, or a sum over *np.memmap*. The container is in the page
cache, except for "cold". "4k" is *dd bs=4k* over 128 MiB, and "reopened" comes after one such read
of 64 KiB. Readers share 512 MiB. "io-cached" is *-o io=cached*; all else has the default options.
"checked" is *dd* with checksums against *dd* under *-o noverify*, for a zTensor file and an .npz.

```
row                    baseline          ours  ratio  range
raw-dd                 container       0.24 s   0.45  0.31-0.51
raw-fromfile           container       0.93 s   0.78  0.54-0.90
raw-cat                container       0.24 s   0.50  0.44-0.57
raw-dd-safetensors     container       0.24 s   0.41  0.28-0.46
cold-dd                container       0.51 s   0.73  0.39-3.62
cold-fromfile          container       1.67 s   0.76  0.42-1.08
memmap-first           container       0.74 s   0.09  0.08-0.15
memmap-again           container       0.25 s   0.27  0.20-0.31
raw-dd-mounts          squashfuse      0.24 s   2.51  1.91-3.02
raw-dd-mounts          fuse-zip        0.24 s     23  12-23
raw-dd-mounts          ratarmount      0.24 s   5.91  2.17-8.31
raw-dd-io-cached       container       0.64 s   0.16  0.09-0.20
raw-4k                 squashfuse      0.85 s   0.20  0.19-0.22
raw-4k-reopened        squashfuse      0.17 s   1.04  0.71-1.15
raw-4k-io-cached       squashfuse      0.15 s   1.11  0.74-1.29
readers-1-raw          container       0.12 s   0.43  0.34-0.49
readers-4-raw          container       0.07 s   0.46  0.39-0.56
readers-32-raw         container       0.18 s   0.44  0.43-0.52
```

## The same, compressed

"random" is 1,024 reads of 4 KiB.

```
row                    baseline          ours  ratio  range
zstd-dd                zstd -dc        1.41 s   1.36  1.26-1.57
zstd-dd                squashfuse      1.41 s   1.42  1.28-1.58
zstd-random            squashfuse      0.42 s   4.65  3.97-5.19
planes-dd              zstd -dc        0.66 s   2.87  2.34-3.37
planes-random          squashfuse      0.29 s   6.16  5.58-8.56
readers-1-zstd         squashfuse      0.63 s   1.63  1.40-2.07
readers-4-zstd         squashfuse      0.62 s   1.73  1.45-2.10
readers-32-zstd        squashfuse      0.83 s   5.66  5.46-5.81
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
llama-raw              container       1.09 s   0.68  0.47-0.91
llama-zstd             ztensor         4.37 s   2.05  1.97-2.08
llama-planes           ztensor, zstd   1.65 s   5.03  4.75-5.06
llama-view             a real file     3.45 s   0.58  0.52-0.65
f32-from-bf16          NumPy           0.34 s   0.32  0.20-0.75
f32-from-q8_0          gguf            0.33 s   1.84  1.38-3.36
f32-from-q4_k          gguf            0.15 s   4.03  1.89-6.47
```

## Many tensors

"small" is *ls -l*, *cat* and *getfattr -d* on 50,000 tensors of 10 KB. "list" is *tensormount ls*,
start-up included, against a library that is already imported. "mount" ends when the mount answers.
squashfuse mounts its 50,000 files in each of those rows, and reads no index to do so.

```
row                    baseline          ours  ratio  range
small-ls               plain files     0.53 s   1.39  1.12-1.92
small-ls               squashfuse      0.53 s   8.54  7.33-14
small-cat              plain files     4.34 s   0.36  0.31-0.49
small-cat              squashfuse      4.34 s   1.55  1.39-1.59
small-getfattr         squashfuse     11.70 s   1.48  1.46-1.54
list-300-safetensors   safetensors     5.0 ms   0.34  0.32-0.45
list-300-ztensor       ztensor         5.7 ms   0.51  0.43-1.10
list-50000-safetensors safetensors     0.24 s   1.33  1.04-1.59
list-50000-ztensor     ztensor         0.25 s   1.71  1.48-2.32
mount-300              squashfuse      5.2 ms   0.54  0.48-0.62
mount-300              safetensors     5.2 ms   0.22  0.20-0.25
mount-300-tenfold      squashfuse      6.0 ms   0.54  0.49-0.57
mount-300-tenfold      safetensors     6.0 ms   0.22  0.18-0.23
mount-50000            squashfuse      0.19 s   0.02  0.02-0.02
mount-50000            fuse-zip        0.19 s   3.28  2.44-3.29
mount-50000            ratarmount      0.19 s   3.53  3.01-22
mount-50000            safetensors     0.19 s   1.30  0.88-1.63
mount-500000           squashfuse      2.01 s   0.00  0.00-0.00
mount-500000           safetensors     2.01 s   1.99  1.94-2.10
```

The daemon's peak memory, after it has read 300 raw tensors, is 3.4 MiB for 300 tensors of 2.5 GB
in all, 3.5 MiB for 25 GB, 44 MiB for 50,000 tensors and 412 MiB for 500,000.

## Writing

1 GiB by *dd bs=1M*, or 50,000 files of 10 KB. Neither side syncs. Creating a tensor costs most while
there are up to 4,096, since each then writes a manifest of its own.

```
row                    baseline          ours  ratio  range
write                  a plain file    1.01 s   0.50  0.26-0.64
write-zstd             zstd -T0        2.37 s   1.59  1.27-2.13
write-planes           zstd -T0        3.07 s   1.48  1.24-1.54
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
	pieces; later opens of that file are cached, and so are those of a thread that keeps reading
	in small pieces. Writes are direct.

Direct I/O is used only where shared mappings still work with it, which takes Linux 6.6
and libfuse 3.14 or later. Elsewhere each mode means *cached*.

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

Worker threads decode up to 4 MiB ahead of each sequential reader. Blocks that such a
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
