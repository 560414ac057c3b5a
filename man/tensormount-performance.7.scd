tensormount-performance(7)

# NAME

tensormount-performance - how fast a mount is, and how it uses memory and caches

# FIGURES

A ratio is the mount's throughput over the baseline's, so more is better. The range is that of the
single rounds. The baseline "container" is the same bytes, read straight from the container's file.

## One raw tensor of 1 GiB

Read by *dd bs=1M*, *cat*, *np.fromfile*, or a sum over *np.memmap*. The container is in the page
cache, except for "cold". "4k" is *dd bs=4k* over 128 MiB, and "reopened" comes after one such read
of 64 KiB. "each" is *dd bs=4k* over 20 tensors of 16 MiB, with a new process for each.
Readers share 512 MiB, and those that start in the middle wait for its checksum (see
*CHECKSUMS*). "io-cached" is *-o io=cached*; all else has the default options.
"checked" is *dd* with checksums against *dd* under *-o noverify*, for a zTensor file and an .npz.

```
row                    baseline             ours  ratio  range
raw-dd                 container          0.32 s   0.61  0.47-0.66
raw-fromfile           container          0.56 s   0.60  0.60-0.65
raw-cat                container          0.35 s   0.51  0.49-0.53
raw-dd-safetensors     container          0.30 s   0.64  0.58-0.64
raw-checked            noverify           0.27 s   0.90  0.75-0.92
raw-checked-zip        noverify           0.31 s   0.82  0.78-0.93
cold-dd                container          0.62 s   0.96  0.94-1.16
cold-fromfile          container          0.61 s   0.92  0.91-1.00
memmap-first           container          0.82 s   0.15  0.14-0.15
memmap-again           container          0.26 s   0.49  0.46-0.58
raw-dd-mounts          squashfuse         0.40 s   1.66  1.60-2.01
raw-dd-mounts          fuse-zip           0.40 s   5.78  5.06-6.15
raw-dd-mounts          ratarmount         0.40 s   1.97  1.84-2.16
raw-dd-io-cached       container          0.68 s   0.31  0.24-0.33
raw-4k                 squashfuse         0.55 s   0.19  0.18-0.20
raw-4k-reopened        squashfuse         0.10 s   0.93  0.81-1.16
raw-4k-io-cached       squashfuse         0.11 s   0.89  0.89-0.92
each-4k                squashfuse         0.32 s   0.90  0.89-0.92
readers-1-raw          container          0.18 s   0.55  0.42-0.58
readers-4-raw          container          0.30 s   0.18  0.17-0.18
readers-32-raw         container          0.33 s   0.24  0.23-0.25
```

## The same, without the daemon

See *LEAVING THE DAEMON OUT*. "pretrained" is *from_pretrained* on the model of "llama" below, and a
pass over its weights. The reflinks are on XFS in a loop file, and already cached.

```
row                    baseline             ours  ratio  range
source-memmap          container          0.16 s   0.89  0.74-1.19
passthrough-dd         the file itself    0.17 s   0.98  0.89-1.22
passthrough-memmap     the file itself    0.15 s   1.09  0.91-1.20
passthrough-4k         the file itself    0.04 s   0.92  0.73-1.00
passthrough-pretrained the plain folder   0.30 s   0.85  0.79-1.02
reflink-memmap         container          0.17 s   0.97  0.72-1.03
reflink-4k             container          0.05 s   0.97  0.95-1.17
```

## The same, compressed

"random" is 1,024 reads of 4 KiB.

```
row                    baseline             ours  ratio  range
zstd-dd                zstd -dc           1.38 s   1.46  1.43-1.51
zstd-dd                squashfuse         1.38 s   1.50  1.48-1.52
zstd-random            squashfuse         0.37 s   5.32  4.56-5.34
planes-dd              zstd -dc           0.79 s   2.63  2.31-2.74
planes-random          squashfuse         0.23 s   8.10  7.48-8.63
readers-1-zstd         squashfuse         0.71 s   1.59  1.56-1.64
readers-4-zstd         squashfuse         0.73 s   1.64  1.47-1.66
readers-32-zstd        squashfuse         0.74 s   5.28  5.11-5.74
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
row                    baseline             ours  ratio  range
llama-raw              container          1.46 s   0.59  0.57-0.60
llama-zstd             ztensor            3.85 s   2.03  1.98-2.08
llama-planes           ztensor, zstd      2.55 s   3.04  2.97-3.11
llama-view             a real file        3.11 s   0.61  0.57-0.61
f32-from-bf16          NumPy              0.16 s   0.80  0.62-1.10
f32-from-q8_0          gguf               0.16 s   2.18  1.71-2.68
f32-from-q4_k          gguf               0.17 s   3.66  2.76-4.73
```

## Computed models

"dequantize" is *dd* of _.as/model.safetensors_ under *-o dtype=bf16*, from 1 GiB of block FP8 or of
INT4 in groups of 128; compressed-tensors dequantizes the same file layer by layer and keeps nothing.
"lora" is *convert* with an adapter of rank 16 on every linear layer of "llama", against PEFT's load,
merge, save and sync. The libraries' imports are not timed. Peak memory is 25 MiB and 64 MiB.

"show" and "png" take 256 MiB of f32, against NumPy's statistics and histogram, and against shrinking
with NumPy and compressing with zlib. "png-list" is a *stat* of every picture.

```
row                    baseline             ours  ratio  range
dequantize-fp8         compressed-tensors 1.50 s   7.05  6.70-7.09
dequantize-int4        compressed-tensors 3.50 s   2.03  1.84-3.19
lora-convert           peft               2.20 s   4.30  4.15-5.45
show                   NumPy              0.63 s   1.73  1.25-1.92
png                    NumPy              0.27 s   0.71  0.57-0.76
png-list               .as/npy            0.55 s   1.26  1.20-1.35
```

## History

distilgpt2 is fine-tuned with real gradients, and saved as bf16, 164 MB each time. "frozen" is ten
checkpoints with half the weights frozen. "sparse" is ten at a learning rate that changes at most 2.8% of
the values at each step. "tuned" is one after 100 steps, stored behind its base. Sizes are shares of the
raw files; "planes alone" converts each file by itself.

```
size of        zstd --long=31  planes alone  commit  delta  planes,delta
frozen                  42.7%         66.8%   54.9%               12.2%
sparse                  35.8%         66.8%          11.5%         8.1%
tuned                   77.9%         66.8%                       29.0%
```

"frozen" takes 36.7% under *compress,planes*. The slowest state of "sparse" reads at 0.59 of the speed
of *planes*, in 21 MiB. Both sides of the "commit" rows sync.

```
row                    baseline             ours  ratio  range
history-read-tuned     planes             0.30 s   0.77  0.72-0.83
commit-frozen          zstd -3 -T0        0.16 s   4.07  3.87-4.87
commit-planes          zstd -3 -T0        0.49 s   1.47  1.40-1.74
commit-sparse          zstd -3 -T0        0.43 s   1.79  1.77-1.87
commit-tuned           zstd -3 -T0        0.45 s   1.63  1.51-1.71
```

A 4-byte edit of a 1 GiB remote tensor through an overlay stores 13 KiB and fetches 0.6 MiB. Filling a
mapped tensor with a flush for each row takes 1.0 times its size on disk, and appending to one over 60
mounts at most 2.3 times.

## Training checkpoints

"dcp" converts a PyTorch distributed checkpoint of 4 GiB and 8 ranks, cut along the first or the second
axis, into a synced safetensors file, in 10.5 MiB of memory. "zarr" loads 1 GiB with zstd by
*np.fromfile*, from chunks of whole rows, from square ones, or from shards.

```
row                    baseline             ours  ratio  range
dcp-rows               dcp_to_torch_save  3.94 s   2.82  2.76-2.90
dcp-columns            dcp_to_torch_save  4.12 s   2.32  1.91-2.74
zarr-rows              zarr               1.73 s   1.17  1.14-1.19
zarr-tiles             zarr               1.73 s   1.32  1.28-1.32
zarr-shards            zarr               3.27 s   1.79  1.77-1.83
```

*tensormount ls* of 512 ranks and 1,000 tensors takes 3.3 s, 4.1 times as long as of 128 ranks. It
needs 1.2 GiB while it parses the metadata, some 2.5 KB for each chunk.

## Many tensors

"small" is *ls -l*, *cat* and *getfattr -d* on 50,000 tensors of 10 KB. "list" is *tensormount ls*,
start-up included, against a library that is already imported. "mount" ends when the mount answers.
squashfuse mounts its 50,000 files in each of those rows, and reads no index to do so.

```
row                    baseline             ours  ratio  range
small-ls               plain files        0.33 s   1.17  1.07-1.18
small-ls               squashfuse         0.33 s     12  11-13
small-cat              plain files        2.84 s   0.34  0.34-0.35
small-cat              squashfuse         2.84 s   1.88  1.87-1.89
small-getfattr         squashfuse         9.19 s   1.72  1.71-1.75
list-300-safetensors   safetensors        4.4 ms   0.33  0.28-1.10
list-300-ztensor       ztensor            5.0 ms   0.50  0.28-1.36
list-50000-safetensors safetensors        0.22 s   1.20  0.80-1.33
list-50000-ztensor     ztensor            0.27 s   1.65  1.44-1.84
mount-300              squashfuse         6.6 ms   0.44  0.35-0.50
mount-300              safetensors        6.6 ms   0.21  0.16-0.24
mount-300-tenfold      squashfuse         6.7 ms   0.43  0.38-0.49
mount-300-tenfold      safetensors        6.7 ms   0.20  0.14-0.24
mount-50000            squashfuse         0.17 s   0.01  0.01-0.02
mount-50000            fuse-zip           0.17 s   2.14  1.67-2.48
mount-50000            ratarmount         0.17 s   3.87  2.06-19
mount-50000            safetensors        0.17 s   1.98  1.22-2.10
mount-500000           squashfuse         1.55 s   0.00  0.00-0.00
mount-500000           safetensors        1.55 s   2.62  2.31-2.64
```

The daemon's peak memory, after it has read 300 raw tensors, is 3.9 MiB for 300 tensors of 2.5 GB
or of 25 GB in all, 49 MiB for 50,000 tensors and 459 MiB for 500,000.

## Writing

1 GiB by *dd bs=1M*, or 50,000 files of 10 KB. Neither side syncs. Creating a tensor costs most while
there are up to 4,096, since each then writes a manifest of its own.

```
row                    baseline             ours  ratio  range
write                  a plain file       1.13 s   0.50  0.46-0.56
write-zstd             zstd -T0           2.37 s   1.88  1.73-1.91
write-planes           zstd -T0           2.71 s   1.72  1.71-1.73
create-small           plain files        8.99 s   0.17  0.16-0.19
```

On 2 AMD EPYC cores, *./dev bench convert* turns 10 GiB of safetensors into zTensor in 14.5 s and 3.6 MiB of memory. That
is 2.16 times the speed of *ztensor.convert* (1.83-2.54 over five pairs), for the same bytes.
*tensormount-remote*(7) has the figures for a slow server.

# METHOD

*./dev bench* in the source tree measures these rows; _tests/bench/README.md_ has their targets, and
says where the time goes. In each row the mount and its baselines take turns for three to nine
rounds, with a fresh mount each time, and the ratio is the median over the rounds. The data is
normally distributed bf16, and zstd is at level 3. squashfuse is squashfuse_ll, on an uncompressed
image or on zstd in blocks of 1 MiB.

The machine was a virtual one with 2 Intel Xeon cores, Linux 7.3, ext4, libfuse 3.14 and zstd 1.5.4.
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
|  chunk of a PyTorch distributed checkpoint, while its metadata is parsed
:  2.5 KB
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
