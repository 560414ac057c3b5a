tensormount-daemon(7)

# NAME

tensormount-daemon - mounting as a user, in Docker, from fstab or systemd; and what the daemon may do

# WHO MAY MOUNT

A user who is not root needs *fusermount3*(1), which reads _/etc/mtab_; access to
_/dev/fuse_; and a mount point that they may write to. Nobody else can enter the mount, not even root,
unless *allow_other* is given; a user may give that only if _/etc/fuse.conf_ has
the line *user_allow_other*.

A Docker container needs these flags to mount, and the last only under AppArmor:

```
--device /dev/fuse --cap-add SYS_ADMIN --security-opt apparmor=unconfined
```

Without them every other command still works. A container can also be given a mount
that the host has made with *allow_other*, by *-v* _mountpoint_:/model:ro.

# FSTAB AND SYSTEMD

In *fstab*(5) the type is *fuse.tensormount*, and the program must be in
_/usr/bin_ or _/usr/local/bin_. Say *ro* for a source that cannot be written, since
*mount*(8) passes *rw* otherwise:

```
/srv/llama.gguf  /mnt/llama  fuse.tensormount  ro,allow_other,nofail  0  0
```

With *-f*, the daemon tells *NOTIFY_SOCKET* when it serves and when it stops. So
systemd starts a unit that is ordered after this one only once the files are there:

```
[Unit]
Description=The tensors of llama.gguf
RequiresMountsFor=/srv /mnt

[Service]
Type=notify
ExecStart=/usr/bin/tensormount -f -o allow_other /srv/llama.gguf /mnt/llama
ExecStopPost=-/usr/bin/umount --quiet --lazy /mnt/llama
KillMode=mixed
Restart=on-failure

[Install]
WantedBy=multi-user.target
```

On SIGTERM the daemon unmounts and saves. *ExecStopPost* removes the mount that a
killed one leaves.

# REMOUNTING

Root can make a writable mount read-only, and writable again:

```
mount -o remount,ro /mnt/work
mount -o remount,rw /mnt/work
```

The first fails while a file is open for writing. Otherwise it saves and syncs
everything, and reports what *unmount* would; the daemon keeps its lock on the
container. What was mounted read-only cannot be made writable. A remount also
changes *noexec*, *sync* and *noatime*. It ignores _source_ and all other options,
since *mount*(8) repeats those of *fstab*.

# WHILE IT RUNS

*df* and *findmnt* show the source. If a daemon is killed its mount stays, and
answers "Transport endpoint is not connected" until *tensormount unmount* removes
it. The kernel refuses writes to a read-only mount by itself, so those leave no
line in _.meta/errors_.

A daemon in the background keeps none of its caller's descriptors. A URL's password
and query are erased from the command line that *ps*(1) shows, as the program starts.

# CONFINEMENT

Before it parses a byte of the source, the daemon gives up what it does not need. It
can gain no privilege by running a program, and root keeps only CAP_DAC_OVERRIDE,
CAP_DAC_READ_SEARCH and CAP_SYS_RESOURCE. Where the kernel has *landlock*(7), it keeps
no more than the descriptors that it has open and the rights below. While it reads the
headers it can also read every file, run tensormount-hdf5, and write the overlay, or
the directory of one that it has to make.

[[ *Right*
:[ *Kept*
|  Reading
:  /proc, /usr and /lib; everything for a directory, *files*, *follow*, a URL, HDF5, or more shards than half the limit on descriptors
|  Writing
:  files in TMPDIR, and their names only if its filesystem lacks O_TMPFILE; for a URL, all of its cache directory
|  Running
:  tensormount-hdf5 and its loader, for HDF5 or a directory; it is confined in the same way
|  TCP
:  outgoing, for a URL

TCP is confined from Linux 6.7 on, and truncation by name from 6.2. Without
Landlock nothing is said, and only the privileges go.

Not confined are: the other commands; signals, UDP and Unix sockets; and a
file's mode, times and xattrs. The daemon keeps its user, so do not mount a
stranger's file as root where another user will do.

A confined process can neither mount, unmount nor register a file for passthrough.
So a second, small one, which *top*(1) shows as *tensormount-end*, does these for
it, and ends with the daemon. It registers only read-only descriptors of regular
files that the daemon hands it, and only for a read-only mount.

# SEE ALSO

*tensormount*(1), *fusermount3*(1), *mount.fuse3*(8), *landlock*(7)
