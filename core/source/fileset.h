/* The files of one checkpoint: those below a folder, which may be local, on a server or in an
 * archive. They are opened by their relative paths when they are needed, and few are kept open.
 *
 * A file is served only as it was when the set was made. One that has been written, replaced or
 * deleted since gives -EIO, so that two saves are never mixed. All calls are thread-safe, but for
 * the use of `arena`. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "source/directory.h"

struct tmt_fileset {
	/* Has the folder's name, and counts the references. Its audience is the users who may read
	 * every file that was opened or examined before tmt_fileset_seal(). */
	struct tmt_source source;
	/* For what a format needs when it opens a chunk, which may be after its model has gone. */
	struct tmt_arena arena;
	/* Lets links lead out of the folder, for files whose magic is checked before they are used.
	 */
	bool follows_links;
	/* Whether tensors may lie in files that were not opened or examined with the headers. */
	bool has_unseen_files;
};

/* An entry of a listing. */
struct tmt_fileset_entry {
	const char *name;
	uint64_t size;
	bool is_directory;
};

/* The files below the folder `path` of a directory source. */
int tmt_fileset_of_folder(struct tmt_source *directory, const char *path, struct tmt_fileset **out,
			  struct tmt_error *err);
/* The files beside and below a file. They can be listed only if it is local. */
int tmt_fileset_beside(struct tmt_source *file, struct tmt_fileset **out, struct tmt_error *err);
/* Another set of the same files, which has seen none of them. */
int tmt_fileset_again(struct tmt_fileset *files, struct tmt_fileset **out, struct tmt_error *err);
void tmt_fileset_unref(struct tmt_fileset *files); /* takes NULL too */
TMT_DEFINE_CLEANUP(tmt_fileset_unref, struct tmt_fileset)
#define TMT_AUTOFILESET TMT_CLEANUP(tmt_fileset_unref_at)
/* The set that a source stands for, or NULL. */
struct tmt_fileset *tmt_fileset_of(struct tmt_source *source);

/* Gives a reference to a file. Fails with -ENOENT if it never was there, and with -EPERM if its
 * path or a link leaves the folder. A failure names the file. */
int tmt_fileset_open(struct tmt_fileset *files, const char *relative, struct tmt_source **out,
		     struct tmt_error *err);
/* Adds all of a file's bytes. -EFBIG if they are more than `limit`. */
int tmt_fileset_load(struct tmt_fileset *files, const char *relative, uint64_t limit,
		     struct tmt_buffer *out, struct tmt_error *err);
/* Adds a tmt_fileset_entry for each entry of a subfolder, or for "" of the folder, in natural
 * order. The names go into `arena`. -ENOTSUP if the server cannot list. */
int tmt_fileset_list(struct tmt_fileset *files, const char *relative, struct tmt_arena *arena,
		     struct tmt_buffer *out, struct tmt_error *err);
/* Fails as opening the file would, but opens no local one. `*size` gets its size. */
int tmt_fileset_examine(struct tmt_fileset *files, const char *relative, uint64_t *size,
			struct tmt_error *err);

/* Call it once the headers have been read. From then on, a file that fewer users may read than
 * those seen so far is refused, since the model's permissions have been settled. `source` gets a
 * stamp of those files, which is also its content, so that an overlay's samples of its base differ
 * if any file does. */
void tmt_fileset_seal(struct tmt_fileset *files);
/* Narrows `permissions` to the users who may read the files that were seen before sealing. */
void tmt_fileset_narrow(struct tmt_fileset *files, struct tmt_permissions *permissions);
/* Whether a local file or listing that was seen before sealing has changed, or a read has met a
 * change. */
bool tmt_fileset_is_outdated(struct tmt_fileset *files);
/* Whether the entry of the folder at this whole path, or a file below it, has been opened, examined
 * or listed. */
bool tmt_fileset_has_seen(struct tmt_fileset *files, const char *path);
/* With `has_unseen_files`, lists everything below the folder but the local file `except`, and takes
 * it into the stamp. */
int tmt_fileset_stamp_unseen(struct tmt_fileset *files, const char *except, struct tmt_error *err);
