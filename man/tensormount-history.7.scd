tensormount-history(7)

# NAME

tensormount-history - earlier states of a zTensor file: undo, named versions, and how they are stored

# DESCRIPTION

Committed bytes are never overwritten, so a zTensor 2 or 1.2 file, and an overlay, keeps its
earlier *states*. Other programs see only the current one.

*Automatic states*
	are called _1_, _2_ and so on. Each is the file as it was before a mount or a command that
	changed it. It costs the old manifest, and keeps the bytes that were replaced or removed.

*Named states*
	are made by *mkdir* in _.history_, or by *tensormount commit --name*. Only *rmdir* ends one.
	A name is any file name that is not a number.

```
$ tensormount -w model.zt mnt
$ mkdir mnt/.history/before-pruning
$ rm mnt/lm_head.weight mnt/norm.weight
$ ln mnt/.history/before-pruning/norm.weight mnt/
$ tensormount unmount mnt
$ tensormount revert model.zt
model.zt: back at state 1; another revert undoes this
```

# THE .history DIRECTORY

The root of such a mount has _.history_, which can be entered but is not listed. It has a read-only
tree for each state, with its own _.as_ and _.meta_, under the mount's options. A state is read when
it is first entered; mounting reads none. A zTensor file in a mirror has _.history_ too, but a mount
with *-o follow* or *-o state* has not. Only those who may read every current tensor may enter it.

*mkdir .history/*_NAME_
	keeps what is committed now, and waits for its data to reach the disk. Writes that have not
	been closed are not in it.

*rmdir .history/*_NAME_
	lets a state go, an automatic one too. *compact* frees its bytes.

*ln .history/*_NAME_*/*_TENSOR_ _PATH_
	restores a tensor with its type and attributes, and copies no data; *ln -f* replaces one. The
	exception is a tensor that has been appended to since and is still there, whose earlier
	bytes are copied.

*cp*
	restores the bytes of a tensor or a side file by copying them.

What is made and removed within one mount is in no state, unless it was named.

# COMMANDS

*-o state=*_NAME_
	makes any command, or a read-only mount, read that state. With *overlay*, it is a state of the
	overlay.

*tensormount log* _FILE_ [*--json*]
	lists the states, oldest first, and then the current one. It reads each manifest, and no tensor.

*tensormount revert* _FILE_ [_NAME_]
	makes that state, or else the latest automatic one, the current one. That is one commit and
	copies no data. The state that it replaces becomes an automatic one, so a second *revert*
	undoes the first. The tensors that it brings back get the present time.

*tensormount compact* _FILE_
	keeps the current and the named states, and drops the automatic ones, whose numbers start
	again. Blobs with equal digests are compared, and stored once if their bytes are equal; a raw
	and a compressed copy stay two. It refuses a file in which a state that it would keep is
	damaged; *-o noverify* accepts damaged tensors and links.

```
$ tensormount log model.zt
STATE           TIME                 ADDED  CHANGED  REMOVED  OWN SIZE
1               2026-03-02 09:14:07    272        0        0       0 B
before-pruning  2026-03-02 10:30:51      0        0        0       0 B
2               2026-03-02 10:31:20      0        0        1       0 B
(current)       2026-03-02 10:33:02      1        0        0       0 B
3 states; compact would free 81.9 kB
```

The counts compare a row with the one above, and include side files. *OWN SIZE* is the stored size of
what no other row uses. For a named state and the current one, use by automatic states does not count,
so it is what *rmdir* and *compact* together would free. The time of a named state is when it was named, and of any other that of its
last change. *log* exits with 1 if a state is damaged.

With *--json* it prints an object:

[[ *states*
:[ a list of objects with *name*, *automatic*, *time* (ISO 8601, UTC), *tensors*, *added*, *changed*, *removed*, *own_bytes*, and *error* or null
|  *current*
:  the same without *name* and *automatic*
|  *gone*
:  the names of states that another program has dropped, as far as they are known
|  *complete*
:  false if any state is gone
|  *unused_bytes*
:  on the disk, and in no state
|  *reclaimable_bytes*
:  by which *compact* would shorten the file, going by the digests

# COMMITTING CHECKPOINTS

*tensormount commit FILE.zt SOURCE* makes any model that *convert* reads, with its attributes and
side files, the current state. What was current stays as an earlier state.

```
for step in 100 200 300; do
	tensormount commit -o compress,planes,delta --name step$step run.zt checkpoint-$step/
done
tensormount convert -o state=step200 run.zt step200/
```

*compact* keeps only the states that were given a *--name*. A tensor whose bytes are in any state,
under any name or type, is not stored again: it is found by its digest, and then compared. A stored
tensor whose digest is missing or SHA-256 is found only under its own name, in the current state.
New tensors follow *-o compress* and *planes*; all other options say how SOURCE is read.

With *-o delta*, a changed tensor is stored as its difference from the earlier tensor of its name,
where that is smaller. To store a fine-tune against its base model, commit the base first. Only
tensormount reads deltas, and other programs must not write to such a file; see
*tensormount-delta*(5).

The tensors and the name are one commit, which is on the disk when the command returns. After a
failure or a kill the file has its earlier state. A file that is mounted writable is refused; use
_.import_.

# IMPORTING INTO A MOUNT

A writable mount has the unlisted directory _.import_. A checkpoint that is saved or copied there
becomes the tensors of a directory at the root, named as the file less its extension:

```
torch.save(state, "mnt/.import/step100.pt")     # gives mnt/step100/...
```

This happens in one commit, when the file is closed. It replaces all that the directory held. The
checkpoint's attributes become those of the model under _step100/_, where *-o subdir=step100* finds
them. Tensors that an earlier import or mount has left in the current state are not stored again.

If any array of the file cannot be read, *close* fails, nothing changes, and _.meta/errors_ says
why. *torch.save* and *cp* report that. The checkpoint must be one file, and not HDF5 or an archive
of a folder; *commit* takes those. Its side files become plain tensors.

Under a temporary name, a file waits until it is renamed within _.import_, and *rename* gets any
failure. Such names start with a dot; end in _.tmp_, _.temp_, _.part_, _.partial_, _.incomplete_ or
_~_; are those of Python's *tempfile*; or go on after a checkpoint's extension, as _model.pt.4711_
does. A file that waits does not survive a kill, and *unmount* fails and names it.

Until then the bytes take room in *$TMPDIR*, or _/var/tmp_. Afterwards the name and size stay in
_.import_ until unmount, but the file cannot be read or renamed, and removing it leaves the tensors.

# OVERLAYS

*log*, *revert* and *compact* take the overlay as their file, and need no base. So *log* counts a
tensor as added when the overlay first holds it, even if it replaces one of the base. State _1_ of a
new overlay is the base itself.

States follow a base that is moved. After *-o rebase*, those from before open only on the old
base, or with *-o state=*_NAME_*,rebase*. A state that was made before the base had been hashed
knows it by its samples alone; see *tensormount-overlay*(5).

# A FILE HIDES NOTHING

What was removed either belongs to a state that *log* lists, or is gone. Data that a mount writes and
drops again is punched out at unmount, and then reads as zeros.

That needs a filesystem with holes and leases (see *fcntl*(2)), and that no other program has the
file open, since it might still be reading that data. Otherwise, after a kill, and for a state of an
earlier mount that was let go, *log* counts the bytes as used by no state until *compact* drops them.

In an overlay, a tensor that was written there and then patched can keep replaced bytes for longer; see
*PATCHES* in *tensormount-overlay*(5).

To pass a file on without its past, *convert* it: the result has no states.

# OTHER WRITERS

An append by upstream's library drops the history's key, but leaves the manifest before it in place.
The states are found there, and the next edit links to them again. In a remote file they may be missed.

A release of tensormount without states keeps them when it edits a file, but adds none. Its *compact*
drops them all. *log*, _.meta/errors_ and any use of such a state then say that they are gone.

# FORMAT

A state is a manifest in the file's own version, anywhere before the current one. An automatic state
is the manifest that a mount started from, where it lies; after a kill it is a copy. A named state is
a copy behind its blobs, without the key below.

The root key *tensormount.history* of the current manifest, which other readers skip, holds a _link_:
a map, in deterministic CBOR, of what one mount or command did to the states.

[[ *last*
:[ the highest number that an automatic state has had
|  *states*
:  a list, oldest first, of maps with *name*, *time* in nanoseconds since 1970, and *manifest*, a pointer
|  *removed*
:  a list of names of states in earlier links that were let go
|  *earlier*
:  a pointer to the link before, which is the value of this key in an older manifest

All but *last* may be missing. A pointer is a list of an offset in the file, a length, and the XXH3-64
of those bytes, and counts only if the hash matches. Each link lies wholly before the one that points
to it. Of several mentions of a name the newest decides, and within a link *states* is newer than
*removed*. *compact* writes one link with all named states.

Blobs of different states may overlap, where a tensor grew in place. The room that a state's status
reserves does not count.

# SEE ALSO

*tensormount*(1), *tensormount*(5), *tensormount-store*(5), *tensormount-overlay*(5)
