tensormount-performance(7)

# NAME

tensormount-performance - how fast a mount is, and how it uses memory and caches

# FIGURES

A ratio is our throughput over the baseline's, so more is better.

[[ *Row*
:[ *Baseline*
:] *Its time*
:] *Ours*
:] *Ratio*
:[ *Range*
|  raw-read: dd bs=1M
:  the same bytes of the container
:  0.115 s
:  0.266 s
:  0.43
:  0.36 to 0.63
|  raw-fromfile: np.fromfile
:  the same bytes of the container
:  0.715 s
:  1.135 s
:  0.63
:  0.56 to 0.91
|  zstd-read: dd bs=1M
:  zstd -dc
:  1.922 s
:  1.269 s
:  1.57
:  1.20 to 1.69
|  write: dd bs=1M
:  a file on ext4
:  0.466 s
:  0.918 s
:  0.48
:  0.40 to 0.83
|  create-5000: 10 KB each
:  files on ext4
:  0.405 s
:  2.094 s
:  0.18
:  0.14 to 0.25
|  create-50000: 10 KB each
:  files on ext4
:  4.215 s
:  16.094 s
:  0.28
:  0.26 to 0.29

Creating a tensor costs most while there are up to 4,096, since each then writes
a manifest of its own.

A raw read copies each byte once, as the baseline does. That copy is 36% of the
processor time. Most of the rest is the kernel pinning, dirtying and releasing the
reader's buffer and the container's cache a page at a time, in series with the copy.

# METHOD

*./dev bench* [_row_...] prints the table. Each row is the median of seven pairs in
one run, the baseline and the mount taking turns, with a fresh mount each time. The
first four use one tensor of 1 GiB of normally distributed bf16, with all files in the
page cache and zstd at level 3. Neither side of a write syncs. A buffer of the run's
size is touched before each timing, because a virtual machine is slow to hand out
memory that has been idle.

The machine was a virtual one with 2 AMD EPYC cores, Linux 7.3, ext4, libfuse 3.14 and
zstd 1.5.4.

# THE PAGE CACHE

*io=direct*
	Raw tensors are spliced from the container's own cached pages, so the model is in
	memory once. But every read is a request to the daemon, and every new mapping
	reads its pages again.

*io=cached*
	The kernel keeps a second copy. The first read is several times slower; small reads,
	repeated reads and repeated mappings are much faster.

*io=auto*
	The default. Files under 1 MiB are cached. Larger ones are read directly until one
	has been mapped or read in small pieces; later opens of that file are cached. Writes
	are direct.

Direct I/O is used only where shared mappings still work with it, which takes Linux 6.6
and libfuse 3.14 or later. Elsewhere each mode means *cached*.

# MEMORY

The daemon's anonymous memory stays within *cache* + 32 MiB + 1 KiB for each tensor,
plus a few times the size of the container's attributes. Decoders and compressors count
against *cache*; a zstd window that is larger than *cache* comes on top.

Worker threads decode up to 4 MiB ahead of each sequential reader. Blocks that such a
reader has finished are reused first, so streaming a model does not push out what other
readers come back to.

A random read of seekable zstd decodes one frame: 128 KiB as tensormount writes it, 1 MiB
as upstream does.

# DATA WITHOUT A SEEK TABLE

zTensor 1's single zstd frames, deflate, gzip and ONNX's lists of numbers can only be decoded
from their start. Reading them forwards is one pass. Once a reader goes back past the cache, or far
ahead, the decoder saves its state at even intervals in an unlinked file in *TMPDIR*, so
that any order of reads takes linear time. That file holds at most a quarter of the
tensor's size and at most 1 GiB. Without it the bytes are still right, but going back is
slow.

Data with a checksum, such as a deflated member of a zip, is decoded once before any of it is
served, since a checksum vouches for it only at its end. A file inside gzip or zstd is decoded
once when it is mounted, to find its size. Any other mount reads headers only.

# TRANSPOSES AND HDF5

A strided or Fortran-ordered tensor is put in order a block of up to 16 MiB at a time. If it is
also compressed, and larger than a quarter of *cache*, it is first decoded into a file in
*TMPDIR*, which lasts while the tensor is open or among the last eight that were.

Contiguous HDF5 data is read like any raw tensor. The rest is decoded by one helper process, a
dataset at a time, with a cache of up to 256 MiB of its own. An HDF5 file that is compressed as a
whole is copied into *TMPDIR* for the life of the mount.

# SEE ALSO

*tensormount*(1), *tensormount-store*(5)
