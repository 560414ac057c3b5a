tensormount-views(7)

# NAME

tensormount-views - a model as a file of another format or as pictures, and tensors as another type

# THE .as DIRECTORY

Each container's root has _.as_, which can be entered but is not listed. Its files are
computed as they are read, take no disk, and can be mapped. *tensormount cat* prints
them without a mount. With *-o verify*, each tensor in them is checked before its first
byte is served.

Every other directory of a container answers _.as_ too, unless it has an entry of that name or
is itself a tensor. That one shows the tensors below it, with names, attributes and side files
as under *-o subdir*.

A view shows what has been committed. After a change, opening it gives a new inode with the
new model. A program that already has it open goes on reading the old model.

A view that cannot hold some tensor has size 0 and fails to open with EOPNOTSUPP, and
_.meta/errors_ names the tensor. Entries that the container lists as skipped are in no
view, and opening a whole-model view warns of that.

No whole-model view opens while a tensor's dtype, shape or layout does not fit its bytes.
A view's permissions follow those of the tensors in it. *tensormount*(5) describes both.

## .as/hf

The model as a folder that *from_pretrained* loads: its side files, and its weights as
safetensors. See *tensormount-folders*(7).

## .as/model.safetensors

Tensors keep their names. Those of wider types come first, so that each is aligned.
The container's attributes are the metadata (see ATTRIBUTES IN METADATA), with *format*
set to *pt* if it is missing.

It cannot hold quantized and sparse tensors (add *-o dtype*), types that safetensors
lacks, a name that is repeated or not UTF-8, or a header of over 100 MB.

## .as/model.gguf

GGUF 3, little-endian, aligned to *general.alignment* or 32. Metadata from a GGUF file
keeps its types and order, and new keys come last. The parts of a split are merged, and
the three *split.* keys that described them are dropped. So the view of a well-formed
file that nobody has edited is that file, byte for byte.

Attributes from other formats get the first type that holds them exactly: u32 (not in
arrays), i32, u64, i64, f32, f64. Maps, arrays of arrays and arrays of mixed kinds become
strings of JSON. No tensor or key is renamed: llama.cpp runs only a model that already has its
names.

It holds f64, f32, f16, bf16, the signed integers and ggml's blocks, unless those are
from a big-endian file. It also refuses what ggml could not open, unless the source is a
GGUF file with the same fault:

- a name of 64 bytes or more, or with a NUL
- more than four dimensions, or a size of 0 in any but the last
- a *general.alignment* that is not a power of two of type u32
- an attribute with an empty name

With *-o dtype=f16* or *bf16*, the tensors that ggml needs as f32 are written as f32,
straight from what is stored. Those are scalars and vectors, and by llama.cpp's names,
norms, biases, expert routers, position tables and the small operands of Mamba and RWKV;
with *bf16*, also convolution kernels.

## .as/model.bin and .as/model.h

The model for a C or C++ program, with nothing to parse. _model.bin_ has every tensor's
bytes, as in its own file, in the order of *tensormount ls*. Each starts at a multiple of
64, and zeros fill the gaps and the end. A tensor of several parts has each in turn. It holds
all types and names, but not GGUF blocks from a big-endian file.

_model.h_ says where each lies. It compiles as C99 or C++11 and later, without warnings:

```
$ tensormount cat -o dtype=f32 model.zt .as/model.h >model.h
$ tensormount cat -o dtype=f32 model.zt .as/model.bin >model.bin
$ grep LAYERS_2_WQ model.h
#define TENSOR_LAYERS_2_WQ_NAME "layers.2.wq"
#define TENSOR_LAYERS_2_WQ_INDEX 2
#define TENSOR_LAYERS_2_WQ_DTYPE "f32"
#define TENSOR_LAYERS_2_WQ_TYPE float
#define TENSOR_LAYERS_2_WQ_LAYOUT "dense"
#define TENSOR_LAYERS_2_WQ_RANK 2
#define TENSOR_LAYERS_2_WQ_SHAPE { 64, 32 }
#define TENSOR_LAYERS_2_WQ_DIM0 64
#define TENSOR_LAYERS_2_WQ_DIM1 32
#define TENSOR_LAYERS_2_WQ_OFFSET 16384
#define TENSOR_LAYERS_2_WQ_SIZE 8192
```

[[ *Name*
:[ *Meaning*
|  MODEL_SIZE, MODEL_ALIGNMENT
:  the size of _model.bin_, and 64
|  MODEL_COUNT, MODEL_MAX_RANK
:  the number of entries, and the most dimensions of any (at least 1)
|  model_tensors[]
:  a *struct model_tensor* for each entry: name, name_length, part, dtype, layout, rank, shape, offset and size; then one whose name is NULL
|  model_find(name)
:  that tensor's first entry, or NULL
|  TENSOR\_...\_INDEX
:  the entry's place in the table
|  TENSOR\_...\_TYPE
:  the C type of its elements; not defined where C has none, as for bf16 and GGUF blocks

Offsets and sizes are in bytes. Each part of a tensor of several parts has an entry, with the
tensor's name, layout and shape and its own dtype; its macros add the part's name, as in
TENSOR_W_VALUES_OFFSET. The shape of a scalar is { 0 }, with rank 0.

A macro's name has the runs of ASCII letters and digits in the tensor's name, in capitals,
joined by underscores and cut at 200 characters. If that leaves nothing, or the same for
several entries, each of them also gets *\_x* and eight hex digits that depend on its name alone.
None keeps the plain spelling, so a program that relied on it fails to compile instead of
reading another tensor. If the names are equal too, the second gets *\_n2* behind that, and so on.
Strings have the exact names, in octal escapes where needed, so no name can become code.

A header fits only the _model.bin_ of the same model and options. Build again after an edit
that adds, removes, renames or resizes a tensor. In the source distribution,
_tests/examples/layer.c_ maps _model.bin_ and computes a layer.

## .as/npy/PATH.npy

Each tensor, as *np.save* would write it. Types that NumPy lacks, and quantized and
sparse tensors, come as dense f32; a sparse tensor of f64, or of 32- or 64-bit integers,
keeps its type. Codes that have separate scales (*tensormount-computed*(7)) are not converted: such a file
fails to open with EOPNOTSUPP, unless NumPy has the stored type.

If adding _.npy_ would make a name too long, or the same as a directory's, the name is cut
and given *~* and eight hex digits.

On a writable mount:

- Saving _PATH.npy_ creates or replaces the tensor _PATH_, with the header's dtype and
  shape, in one commit. Little-endian data in C order goes straight to the container.
  Fortran order and big-endian data wait in a file in *TMPDIR*, and must be whole when
  they are closed.
- The header must be written first. What is not a .npy file of plain numbers, or has
  another suffix, gets EINVAL, and the tensor stays as it was. It also stays if
  nothing is written.
- A save replaces a tensor only when it has exactly the data that its header declares.
  With more data, *close* fails. With less at the last close, as when the writer is killed, the
  tensor stays as it was and unmounting exits 1; a header alone may be completed by a later
  open, as *open_memmap* does. A new tensor that is short is kept as a flat array until the
  rest comes.
- A file that needs no conversion can be changed in place, as by *mmap_mode="r+"*. All
  who have that inode open see the writes.
- *mkdir*, *rmdir*, *rename* and *unlink* act on the tensors. A tensor of several parts
  must be removed before its name can be saved to.

## .as/png/PATH.png

Each tensor's heat map, of at most 1,024 pixels a side, so a file manager shows a model as
thumbnails. *tensormount show* draws the same in a terminal. The files are read-only, and named as
in _.as/npy_.

[[ *Colour*
:[ *Meaning*
|  white
:  zero
|  red, blue
:  positive and negative, deepening evenly up to a limit
|  dark red, dark blue
:  outliers beyond the limit; darkest from four times it
|  green, magenta
:  NaN, and an infinity
|  yellow
:  a dead row or column: all of it is under a hundredth of a typical pixel
|  grey
:  an empty tensor

The limit is the largest magnitude, but at most twice the upper quartile of the pixels that are not
zero. The PNG's *Description* gives it.

A vector is one row. More than two dimensions are split into the squarest matrix, so [128,64,3,3]
is 128 by 576. Complex numbers count by their magnitude, and quantized and sparse tensors by their
values. Codes that have separate scales are drawn as they are stored, unless *-o dtype* is given.

A pixel that covers several values shows the one of the largest magnitude, or NaN if there is one.
While they are rare, NaNs, infinities, dead lines and the darkest outliers are drawn larger than
they are. Dead lines are yellow only among more than 128, and if they would cover at most half of the
picture. They need 8 values, and dead columns are looked for among at most 524,288.

The first read goes through the tensor once, with under 20 MB of memory, and the picture then
stays in the cache. A listing reads nothing: a file is padded to a size that follows from its shape,
at most 1.2 MB. *optipng -strip all* takes the padding off. Pictures need _libpng16.so.16_, which is
loaded for the first one.

# ATTRIBUTES IN METADATA

safetensors and GGUF have no place for a tensor's own attributes, and hold some values
only as JSON text. The views and *convert* add two keys where they are needed:

*tensormount.tensor_attributes*
	JSON: {"_tensor_": {"_key_": _value_}}.

*tensormount.types*
	JSON. Under *json*, each key whose text stands for another kind of value, with null,
	or with the value's CBOR in hex if JSON cannot express it (NaN, bytes). Under *gguf*,
	the GGUF types of attributes that came from such a file.

tensormount reads both back and does not show them, so attributes come through either
format with their tensors and types. If another program has changed a value's text, the
changed text is used.

# SEE ALSO

*tensormount*(1), *tensormount*(5), *tensormount-folders*(7), *tensormount-computed*(7)
