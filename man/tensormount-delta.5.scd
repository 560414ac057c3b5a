tensormount-delta(5)

# NAME

tensormount-delta - an encoding for zTensor 2 that stores a part as its difference from another

# DESCRIPTION

Between two checkpoints most weights stay the same or move by a few units of their last place.
*tensormount commit -o delta* stores those differences, without loss and in frames that are read
one at a time. *tensormount-history*(7) shows its use, and *tensormount-performance*(7) has the
sizes and speeds.

Other zTensor 2 readers list all tensors of such a file and read those in other encodings.
*tensormount convert* gives a file that they can read in full. Do not let another program append to
the file or compact it: that may drop the bases. The deltas then fail to read, and never give
wrong bytes.

All numbers below are unsigned and little-endian.

# THE PART

In the manifest, the part's *encoding* is *tensormount.delta/1*, and its *decoded_length* and
*digest* are those of its decoded bytes. Its key *tensormount.delta* holds a map:

[[ *at*
:[ the offset of the part's own blob. If the blob is elsewhere, it was moved without its bases.
|  *bases*
:  an array of 1 to 16 bases, from the nearest on

A base is a blob in the same file that decodes to *decoded_length* bytes. It is given as an array of
its offset, its length and, unless it is raw, its encoding. Each base but the last is a delta of the
next, and the last is raw, *zt.zstd-seekable/1* or *tensormount.planes/1*. A part that is in a
shard, or whose map breaks these rules, cannot be read; the rest of the file can.

No tensor need refer to a base. It stays in the file for as long as a delta in any state needs it,
even if its own state has been let go. To be rid of it, *convert* the file.

The blob is frames and a seek table, as in *tensormount-planes*(5). A frame stands for the same
range of bytes in the part and in its base, whatever frames the base has.

# A FRAME

A frame of decoded size _S_ holds _N_ = _S_ / _W_ elements of _W_ bytes.

[[ *Bytes*
:[ *Field*
|  1
:  the width _W_: 1, 2, 4 or 8, and a divisor of _S_
|  8
:  XXH3-64, with seed 0, of the base's _S_ bytes
|  8
:  the same of the frame's _S_ decoded bytes
|  the rest
:  _W_ planes, from plane 0 on

A plane has _K_ digits, each a signed byte. If _K_ is _N_, digit _i_ belongs to element _i_, and
there are no gaps. Otherwise there are _K_ gaps, each an unsigned byte that says how many elements
to skip before the one that the next digit belongs to.

[[ *Bytes*
:[ *Field*
|  4
:  _K_, at most _N_
|  4
:  the stored length of the gaps
|  4
:  the stored length of the digits
|  their sum
:  the gaps, and then the digits

Gaps or digits whose stored length is their number are stored as they are. If it is less, they are
zstd (RFC 8878) without a dictionary.

To decode a frame, take the base's elements as integers, and add each digit of plane _p_, times 256
to the power of _p_, to its element. The sums wrap around.

A reader must refuse a frame with any other _W_, a stored length above the number that it stands
for, a gap that leads past the last element, or fields that do not fill its stored size exactly. It
must compare both checksums, and *-o noverify* does not change that. It need not compare those of
the bases. A refusal costs only the reads that touch this frame.

# EXAMPLE

The bf16 numbers 1, 1, 2 and 2 are *80 3f 80 3f 00 40 00 40*. If the third becomes 1.9921875, or
*ff 3f*, the planes of a frame with _W_ = 2 are:

```
01 00 00 00  01 00 00 00  01 00 00 00   plane 0 has one gap and one digit:
02  ff                                  skip two elements, and add -1
00 00 00 00  00 00 00 00  00 00 00 00   plane 1 has none
```

# WHAT TENSORMOUNT WRITES

Frames hold 128 KiB, and _W_ is the size of the part's stored type. A plane has gaps unless more
than about one digit in four is not zero. A digit of zero bridges a gap of more than 255.

The base is the tensor of the same name and size in the file's current state. A delta is kept only
if it takes fewer blocks of 4,096 bytes than the whole part would with the same options. A sample of
up to 8 frames decides that; if it is close, both are written and the larger is dropped.

Chains are limited by the time that they take to read, which is about twice that of *planes* at
most. That allows one delta in which most values change, or up to 12 in which few do. The next delta
is then made from the chain's last base. Once that saves less than half of what the nearest base
would, the part is stored whole, and starts a new chain.

# SEE ALSO

*tensormount*(1), *tensormount-history*(7), *tensormount-planes*(5), *tensormount-store*(5)
