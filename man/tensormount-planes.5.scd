tensormount-planes(5)

# NAME

tensormount-planes - an encoding for zTensor 2 that compresses each byte of the elements apart

# DESCRIPTION

In a tensor of weights the exponents are much alike and the mantissas are noise. A compressor
that sees them mixed saves little and decodes slowly. With *-o compress,planes*,
*tensormount*(1) sorts the bytes into _planes_ by their place in the element, and compresses
only the planes that shrink. *tensormount-performance*(7) has the sizes and speeds.

Other zTensor 2 readers open such a file, list all its tensors and read those in other encodings.
*tensormount convert* gives a file that they can read in full.

All numbers below are unsigned and little-endian.

# THE PART

In the manifest, the part's *encoding* is *tensormount.planes/1*, and its *decoded_length* is
the size of its bytes. As for any part, a *digest* is of the decoded bytes. Decoding does not
depend on the part's type or the tensor's shape.

The blob is _F_ frames, back to back from its first byte, and then the seek table of
*zt.zstd-seekable/1*:

[[ *Bytes*
:[ *Field*
|  4
:  0x184D2A5E
|  4
:  _F_ × _E_ + 9
|  _F_ × _E_
:  for each frame: 4 bytes of stored size, 4 of decoded size, and _E_ − 8 to skip
|  4
:  _F_
|  1
:  0 if _E_ is 8, or 0x80 if it is 12
|  4
:  0x8F92EAB1

The stored sizes add up to the table's position in the blob, and the decoded sizes to
*decoded_length*. All frames but the last have the same decoded size. None decodes to more than
16 MiB or is stored in more than 32 MiB. The part's bytes are those of the frames, in order.

# A FRAME

A frame of decoded size _S_ holds _N_ elements of _W_ bytes, where _N_ is _S_ / _W_ rounded
down, and a tail of the _S_ − _N_ × _W_ bytes that remain. Each frame has its own _W_ and _R_.

[[ *Bytes*
:[ *Field*
|  1
:  the width _W_: 1, 2, 4 or 8
|  1
:  the rotation _R_: 0 or 1, and 0 if _W_ is 1
|  8
:  the checksum: XXH3-64, with seed 0, of the frame's _S_ decoded bytes
|  4 × _W_
:  the stored length of each plane, from plane 0 on
|  their sum
:  the planes, in the same order
|  _S_ − _N_ × _W_
:  the tail, as it is

Each plane decodes to _N_ bytes. If its stored length is _N_, it is stored as it is. If that is
less, it is zstd (RFC 8878) without a dictionary.

To decode a frame:

. Decode the planes.
. Byte _p_ of element _i_ is byte _i_ of plane _p_.
. If _R_ is 1, take the last two bytes of each element as a 16-bit number, and rotate it right
  by one bit: bit 0 becomes bit 15.
. Put the tail behind the elements.
. Compare the checksum.

The rotation undoes one that moved the sign of a bf16 or f32 behind the top of its mantissa, which
left the 8 bits of the exponent alone in the last plane.

A reader must refuse a frame with any other _W_ or _R_, a stored length above _N_, a plane that
does not decode to exactly _N_ bytes, fields that do not fill its stored size exactly, or a
wrong checksum. That costs only the reads that touch this frame.

# EXAMPLE

The bf16 numbers 1, −1 and 0.5, and a stray byte, are *80 3f 80 bf 00 3f 2a*. With _W_ = 2 and
_R_ = 1 they make this frame of 25 bytes:

```
02 01                      width, rotation
b8 03 2a 57 7f a5 18 d8    checksum
03 00 00 00  03 00 00 00   stored lengths
00 01 00                   plane 0: mantissas and signs
7f 7f 7e                   plane 1: exponents
2a                         tail
```

# WHAT TENSORMOUNT WRITES

Frames hold 128 KiB, and _E_ is 8. A file's type may be set after its data, so _W_ and _R_ are
chosen for each frame by the entropy of a sample of its bytes.

A plane is stored as it is unless zstd saves 1/64 of it. Each is tried with little more than
Huffman codes, and also at the level of *compress* until a noisy plane of the frame has shown that
the elements do not repeat. As with plain *compress*, a tensor is stored raw if all this saves
under 2% of its first 4 MiB.

# SEE ALSO

*tensormount*(1), *tensormount-delta*(5), *tensormount-store*(5), *tensormount-performance*(7)
