tensormount-follow(7)

# NAME

tensormount-follow - reading a zTensor file while it is being written

# DESCRIPTION

A mount keeps the state that it opened. With *-o follow* it is read-only, and shows each new state
of a local zTensor file within two seconds:

```
$ tensormount -o follow run.zt watch
$ tail -c +1 -f watch/loss | od -An -v -f -w4
```

The writer may be a writable mount, *tensormount put* or upstream's library, and may start, stop or
be killed at any time. The mount follows the path rather than the file, so it also goes on after
*tensormount compact*, after another file is renamed or copied over it, and after a symbolic link is
pointed elsewhere. It never keeps a writer out, but like any program that has the file open it makes
a writer's unmount, or a *put*, take a second longer; see *tensormount-store*(5).

The file is looked at ten times a second, and states that come faster are passed over. Names,
extended attributes, _.meta_ and _.as_ all change at one moment. *tree*, *subdir*, *only*, *except*,
*dtype* and *verify* apply to every state. The first state must have the *subdir* and a match for
each glob; a later one without them shows as an empty directory.

# OPEN FILES

[[ *What happens to the tensor*
:[ *What an open file or a mapping has*
|  Bytes are appended
:  those too, once they are committed; for a log, whole rows
|  Its type, shape or attributes change
:  the same bytes, and the new extended attributes
|  It is renamed
:  the same bytes, and those that are appended under the new name
|  It is replaced, truncated or removed
:  the old bytes, until it is closed

A replacement that starts with all of the old bytes counts as an append. Under *dtype*, a new type
counts as a replacement, since the values change.

A file under _.as_ or _.meta_ keeps the bytes of the state in which it was opened. Two files that
are opened one after the other may be of two states; to get all tensors of one, read
_.as/model.safetensors_.

Old bytes are read from the file that had them, which stays open and so keeps its disk space. If
that file is overwritten in place, as by *cp*, reading them fails with EIO.

*inotify*(7) reports nothing. *tail -f* knows that, and polls.

# WHEN A STATE CANNOT BE OPENED

If the file is missing, torn, of another format, or refused by an option such as *dtype*, the mount
keeps the last state that it could open. After two seconds it says why, in the log and in
_.meta/errors_. It goes on as soon as the file can be opened again, as after *tensormount repair*.

# WHAT IS REFUSED

Another format, a file inside gzip or zstd, a URL, a directory, a file that the mount would hide,
and the options *-w*, *create*, *overlay* and *files*. *rw* is ignored, since *mount*(8) always
passes it. A local directory needs no option, because its mirror shows changes by itself.

# COSTS

Each state costs about as much as mounting the file, so one with very many tensors takes longer
than two seconds to show. The kernel caches pages but no names or sizes, and there is no
passthrough, so opening a file is slower than in another mount.

The new rows of a growing tensor are checked against its digest without reading the old ones again.
If an open tensor has moved, and no digest shows that it is unchanged, its old and new bytes are
compared before the state shows.

A state stays in memory, with one descriptor, while it is the latest or an open file reads from it.
The daemon keeps the right to read every file, since the path may come to lead anywhere.

# SEE ALSO

*tensormount*(1), *tensormount*(5), *tensormount-store*(5)
