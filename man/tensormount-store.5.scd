tensormount-store(5)

# NAME

tensormount-store - what tensormount promises about writes, and how it appends to a file

# PROMISES

zTensor 2 and 1.2 files are written in place, each in its own version. Any other
source takes an overlay, which is such a file; see *tensormount-overlay*(5).

*W1. Nothing is overwritten.*
	Bytes that were in the file when it was mounted never change, apart from the unused
	end that a crash left and the room that is reserved behind a log or a tensor that
	was appended to. A mount with no edit leaves the file identical, except that it
	writes a killed mount's records into the manifest, and that an overlay notes what it
	has learned about its base. Holes that no state refers to are not covered:
	unmounting punches out what the mount wrote and dropped again.

*W2. The file is always whole.*
	Stop or kill the daemon at any moment, and the file opens in the upstream
	*ztensor* library, with a whole earlier or later state. A 1.2 file may need
	*tensormount repair* first.

*W3. What returned is in the file.*
	When *close*, *rename*, *link*, *unlink* or *setxattr* returns 0, the change
	survives *kill -9*, and any program that opens the container sees it. Above 4,096
	tensors or attributes, programs other than *tensormount* see it within a second or
	after *fsync*, and after a kill only once the file is repaired; see *RECORDS*. A
	truncation with no write after it, and writes to a mapping after *close*, are
	committed at *fsync* or *msync*, or when the last descriptor and mapping are gone.
	The whole rows of a log need no *close*; see *LOGS* in *tensormount*(5).

*W4. Power loss costs at most the last seconds.*
	A change survives power loss after *fsync*. Without one, a sync starts three
	seconds after it, so it survives after five unless the disk needs longer for
	the data. Power loss before that gives an earlier whole state, at worst after
	*tensormount repair*.

*W5. Failures are reported.*
	A full disk or an I/O error reaches *write* or *close*. Nothing more from that
	open is committed, every *close* of it fails, and the last committed content
	returns; a new file disappears. The same goes for others who had uncommitted
	writes to that file. After a failed sync, or once another program has overwritten,
	resized, replaced or deleted the container, every change is refused, and
	unmounting leaves the file alone.

*W6. Cost is linear.*
	Writing N tensors or attributes takes time and space linear in N and their bytes. So
	does adding N parts to a tensor, except in an overlay. Renaming a part goes through
	all the parts, and under *-o subdir* changing an attribute goes through all of those. One sequential writer's data is
	written once. Memory does not grow with a tensor's size, beyond 8 bytes for each 128
	KiB that is compressed. Overwriting committed bytes may copy the tensor, as a
	reflink where the filesystem can; an overlay stores about the bytes that change.
	Filling a tensor that was sized first, or appending to one over many mounts, takes
	at most 3 times its size.

*W7. One writer.*
	The writer holds an *flock*(2). A second waits three seconds, or for as long as
	the first takes to finish unmounting, and is then refused. *repair* and
	*compact* take the same lock. Readers keep the state that they opened, unless
	they are mounted with *-o follow*.

W2, W4, W5 and W7 do not cover the never-written bytes that are filled in place (see *FILLING*):
after a crash or a failure, or to a reader, any of them may be written or still zero.

While a daemon writes, another program's attempt to open the container can fail
and need repeating; *tensormount* repeats its own. Upstream's writer takes no lock,
so do not run it on a file that is mounted writable.

# THE FILE DURING A MOUNT

From the first edit on, the file looks like this:

```
| as mounted | new blobs | free | slot | slot | slot | page ending in the footer |
```

The free room is a hole, so the file appears larger than the disk space it takes.
Committed blobs are never written again, except while they are filled, and never reused.

The slots hold manifests. One has the current manifest, to which the footer points.
One has the durable manifest, with a footer of its own right behind it. The third
is free. Their disk space is claimed before any data is accepted, so a full disk
still takes renames, removals and the unmount.

*A commit*
	writes the manifest into the free slot, then overwrites the footer. That is
	one write within one sector, which neither a kill nor power loss splits. In a large
	model it writes a record instead.

*A sync*
	remembers the current manifest, syncs the file, and then writes that manifest and a
	footer into the free slot, durably. The previous durable one is kept until then.

*A move*
	happens when the data or the manifest needs more room. It first extends the file
	with a valid footer, then copies both manifests and the records, all durably, and only then
	frees the old slots.

*Unmounting*
	syncs, writes a last manifest and footer behind the blobs, and cuts the rest
	off. So a mount leaves one old manifest, however many commits it made: the one it
	started from, which is its automatic state (see *tensormount-history*(7)). The cut is made under a lease (see *fcntl*(2)), so that a program
	which opens the file right after *fusermount3 -u* does not see it shrink. If others
	keep the file open for a second, it is made anyway; one that is still reading the
	manifest through a mapping then gets SIGBUS. *tensormount unmount* returns only
	after the cut.

After a kill the slots remain. The file is valid, and the next edit reuses its free
room.

# WHEN ANOTHER PROGRAM CHANGES A FILE

Every read of a local file, of any format, is followed by a look at its size, mtime and
ctime. Once its bytes may have changed, reads fail with EIO until it is mounted again.

Renaming, linking, *chmod*, *chown*, deleting it and renaming another file over it are no
change. A write is one even if its mtime is put back, as by *cp -p*, and so is *touch*.
A mount tells the two kinds apart with *inotify*(7), for up to 1,024 files. Otherwise, as in
other commands or for another machine's changes over NFS, a new ctime counts as a change
unless it comes with a new mode, owner or number of links.

A zTensor file may also be appended to, by a writable mount or by upstream's library.
An append leaves the manifest that was read in place, and an overwrite does not. A manifest
in a slot is the exception, since slots are reused: its digests are compared with those of
the file's present manifest instead. For such a file, and for one that lacks digests, up to 32
samples of its blobs must stay the same too.

A writer checks before it writes that the file has the size and the journal that it left
there, and that nobody else has written to it while it was idle.

# THE JOURNAL

A manifest in a slot has the root key *tensormount.journal*, which other readers
skip. Its value is a byte string of five little-endian 64-bit numbers:

[[ *session*
:[ random, and the same throughout a mount
|  *generation*
:  rises with each commit of a session
|  *data_end*
:  no commit has used a byte from here on
|  *unsynced_from*
:  blobs from here on may not have reached the disk; 2^64-1 for none
|  *checksum*
:  XXH3-64 of the manifest's bytes after this field, seeded with that of the bytes before it

An unsynced manifest can reach the disk before its blobs. So when a file has a
journal and nobody holds its lock, opening it checks the digests of the blobs from
*unsynced_from* on. A file that fails this, or whose end is torn, is refused with a
pointer to *repair*.

*repair* searches backwards for footers, and takes a state only if the file cut there
passes every check of an opening. Slots are used in no fixed order, so from a state
with a journal it searches on down to *data_end* for a higher generation of the same
session. It skips the footers of zTensor files that are stored as tensor data.

# RECORDS

Writing a large manifest for each change would take quadratic time. So above 4,096 tensors or
attributes, or parts of the tensor that changes, a commit adds a record behind the current manifest, in its slot. The manifest is written
half a second later, at a sync, when the slot is full, and whenever the history changes. An overlay
counts only the tensors and attributes that it changes.

*tensormount* reads a file with its records. After a kill, upstream's library and older versions of
*tensormount* see the manifest alone, which is whole but lacks the last second. *repair*, *compact* or a
writable mount make the records part of the manifest, so run one of them before another program writes
to the file. Records that such a program has overtaken are never applied. Opening the local file then
warns that they are lost, until *tensormount* next edits it.

A manifest that takes records has its journal's _session_ as a number under the root key
*tensormount.records*. They start right behind it, or in version 1.2 at the start of its padding's bytes:

[[ *checksum*
:[ XXH3-64 of the length and the body, seeded with the checksum of the record before, or of the journal
|  *length*
:  of the body; both are little-endian 64-bit numbers
|  *body*
:  a CBOR array of _data_end_, _unsynced_from_, the status and the edits

Records count up to the first whose checksum is wrong. The two offsets replace those of the journal, so
a record's blobs are checked after power loss as a manifest's are.

The edits are an array, and apply in order. Each is an array of a path and a value, or of a path alone to
remove the value. A path is an array of 1 to 8 text keys that lead down from the manifest's root,
through maps that setting a value makes where they are missing:

```
[[["objects", "old"]], [["objects", "new"], {"shape": [3], ...}]]
```

The status is a byte string. It starts with the five numbers of *STATUS*, in which the seal is 0. Each
25 bytes after that are an entry's three numbers and a byte, which is 1 to remove the entry with that
fingerprint and 0 to set it.

# STATUS

An edit, also of an overlay, gives the manifest the root key *tensormount.status*. It holds times,
dimensions of -1 and the room that blobs grow into, none of which are attributes of the model. Other readers
skip it, and *convert* leaves it out. Its value is a byte string of little-endian 64-bit numbers,
in which a time is a signed count of nanoseconds since 1970. It starts with five:

[[ *seal*
:[ XXH3-64 of the encoded value of *objects*, seeded with that of *attributes* or of no bytes
|  *changed*
:  the time of the model's last change
|  *renamed*
:  the time at which a name last came or went
|  *rearranged*
:  the time of the last change that no tensor's own time shows
|  *base*
:  in an overlay, *changed* of its base, or the latest mtime of the base's files; else 0

An entry of three numbers follows for each tensor, in rising order of the first. An overlay has
none for the tensors that it leaves alone.

[[ *fingerprint*
:[ says which tensor, as below
|  *mtime*
:  a time
|  *details*
:  bits 0 to 6: 1 plus the dimension that is -1, or 0. Bit 7: the time was inherited from the file. From bit 8: how many bytes are reserved for the blob, from its offset on, or 0

Other writers drop the key, as upstream's append does, or copy it blindly. So an entry counts only
for a tensor that has its fingerprint, and any other tensor has the file's mtime and no -1. The first
five numbers and the reserved room count only while the seal matches, and in an overlay the times
only while *base* does. A value of another type or size is ignored.

A fingerprint is a chain of XXH3-64 hashes, each seeded with the one before, over texts and 8-byte
numbers. A part's chain starts from 0, and takes its name, type and decoded size, and then:

[[ *If the part*
:[ *It takes*
|  has patches
:  what its original takes, and then what each patch's part takes
|  is of an overlay's base
:  the names of the tensor and of the part there, and that tensor's time
|  has a digest
:  the digest, as it is spelled
|  has none
:  its offset, and its shard's digest or an empty text

The tensor's chain starts from the sum of its parts' hashes, and takes its layout, each dimension,
and its name. Type and layout are spelled as in the xattrs.

# VERSION 1.2

Its manifest must end where its trailer starts. So a manifest in a slot ends with the
key *tensormount.padding*, whose value is a byte string, with an 8-byte length, that
spans all up to the trailer. The journal's checksum stops before that value. A commit
is then one write of the trailer, as in version 2. The trailer has no hash, so the
journal is the manifest's first key: however the rest is torn, its checksum is found.

A move has to write a manifest and its trailer in one piece. That is the one write
that a kill can tear, and the reason for the exception in W2.

New blobs get a CRC-32C of their stored bytes, which upstream 1.2 checks. In version
2 they get an XXH3 of their decoded bytes.

A 1.2 file is not written if two of its tensors have one name, or if one lies beyond
the end of its data.

# WHERE BYTES GO

A file of up to 256 KiB waits in memory until it is committed, and is placed exactly.
A larger one that is written from front to back goes straight to the end of the data.
Under *compress* it passes through the worker threads in frames of 128 KiB, each with
zstd's checksum.

A file that is written in any other order is kept raw, and compressed when it is
committed. One that grows after a commit is kept raw, extended in place or moved with
room to double, and compressed at unmount. Writers that run at once may have to move
too. The room that this leaves is a hole or dead, and *tensormount compact* reclaims
it.

A log is never compressed. It gets room for three times its size, and at least 64 KiB, and the
status keeps that room for later mounts. The part that is not used yet is a hole, and ends at least
4,096 bytes before the last manifest. A log that outgrows its room moves, unless nothing lies behind
it, so the dead copies add up to less than 1.5 times its size. *compact* drops the room.

A tensor that is appended to in a later mount than the one that wrote it gets such room too, without the
64 KiB. Under *compress* it stays raw, unless it had no room yet and the mount at least doubles it.

A raw tensor of 256 KiB or more is copied by the kernel, at the same offset within a block, so that on XFS and Btrfs the
copy shares the blocks that do not change. It is still read, to check its digest and to make the new one.

# FILLING

A file gets a _gap_ when it grows without being written, by *truncate*, *fallocate* or a seek. If its bytes
are of this mount, and its gaps are written after some of its data has been committed while it stayed open,
it is copied once and then _filled_: it is committed without a digest, and its gaps are written in place.
This is what *np.memmap* with a flush for each row does. The kernel writes a mapping in whole pages, so
zeros that come through one count as never written.

The copy is synced before its first commit. A write that changes any other committed byte copies the
tensor again. The last *close* of a writer gives it its digest, and compresses it; so does writing its last gap.
Linking or copying it and naming a state give it a digest too, and a fill that goes on starts with a new copy.
A blob that has had a digest never changes. After a kill the tensor stays without a digest.

# SEE ALSO

*tensormount*(1), *tensormount*(5), *tensormount-history*(7)
