/* A source is a file that byte ranges can be read from, or a directory of such files. Each
 * transport (local, remote, memory) implements the operations. */
#pragma once

#include "base/error.h"
#include "base/permissions.h"

#include <stdatomic.h>

struct tmt_source;

/* A read of [offset, offset + len) within the tensor or other range [start, end). */
struct tmt_read_hint {
	uint64_t offset, len;
	uint64_t start, end;
};

struct tmt_source_ops {
	/* A file has `read`; a directory has `directory` instead, as in directory.h. */
	int (*read)(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		    struct tmt_error *err);
	const struct tmt_directory_source_ops *directory;
	/* Opens the file `relative` to this one's directory. NULL if it lies in no directory. */
	int (*open_sibling)(struct tmt_source *source, const char *relative,
			    struct tmt_source **out, struct tmt_error *err);

	/* The rest are optional. Without `destroy`, the source is passed to free(). */
	void (*destroy)(struct tmt_source *source);
	int (*check)(struct tmt_source *source, struct tmt_error *err);
	void (*expect)(struct tmt_source *source, uint64_t offset, uint64_t len);
	void (*follow)(struct tmt_source *source, struct tmt_read_hint visit);
	bool (*is_cached)(struct tmt_source *source, uint64_t offset, uint64_t len);
	void (*set_idle)(struct tmt_source *source, bool is_idle);
};

struct tmt_source {
	const struct tmt_source_ops *ops;
	uint64_t id;	       /* no other source has it, but for later states of a followed file */
	const char *name;      /* for messages: the path or URL as it was given */
	uint64_t size;	       /* when it was opened */
	struct timespec mtime; /* likewise */
	_Atomic int fd;	       /* holds the same bytes at the same offsets; -1 if there is none */
	const char *wrapper;   /* "gzip" or "zstd" if these bytes are decompressed; else NULL */
	bool is_remote;	       /* if so, -EIO and -EINTR may be transient */
	struct tmt_audience audience;
	/* A fingerprint of the file's version: two opens with the same stamp, in any process, read
	 * the same bytes. 0 if the transport cannot promise that. */
	uint64_t stamp;
	/* With a wrapper, the compressed file, whose audience and stamp count; else NULL. */
	struct tmt_source *outer;
	atomic_uint references;
};

/* For transports: starts a source with one reference and no descriptor. */
void tmt_source_init(struct tmt_source *source, const struct tmt_source_ops *ops, const char *name,
		     uint64_t size);

struct tmt_source *tmt_source_ref(struct tmt_source *source);
void tmt_source_unref(struct tmt_source *source); /* takes NULL too */

TMT_DEFINE_CLEANUP(tmt_source_unref, struct tmt_source)
#define TMT_AUTOSOURCE TMT_CLEANUP(tmt_source_unref_at)

/* Reads exactly `len` bytes, or fails. Thread-safe. */
int tmt_source_read(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		    struct tmt_error *err);

/* Hints, which never wait for a server and may be ignored. The first says that a range, which may
 * lie anywhere, will be read soon; the second comes before a read that may be one of a series. */
void tmt_source_expect(struct tmt_source *source, uint64_t offset, uint64_t len);
void tmt_source_follow(struct tmt_source *source, struct tmt_read_hint visit);

/* Whether reading a range would need no server. Never waits for one. */
bool tmt_source_is_cached(struct tmt_source *source, uint64_t offset, uint64_t len);

/* An idle source keeps no descriptor, so that deleting its file frees the space, and opens the file
 * anew for each read. Make it idle only while no slice of it is lent. Thread-safe. */
void tmt_source_set_idle(struct tmt_source *source, bool is_idle);

/* Fails with -EIO, from then on, once the content may differ from what was opened. Call it after
 * reading: bytes that were read before a check that passes are the old ones. Thread-safe. */
int tmt_source_check(struct tmt_source *source, struct tmt_error *err);

/* Whether a failure to read `source` or to open a sibling is transient, so that it must not be
 * cached as a fact about the file. */
static inline bool tmt_source_failure_is_transient(const struct tmt_source *source, int rc)
{
	return rc == -ENOMEM || rc == -EINTR || rc == -EMFILE || rc == -ENFILE || rc == -EAGAIN ||
	       (rc == -EIO && source->is_remote);
}

/* Opens a file that this one names. Refuses a name that does not lie beside or below it. */
int tmt_source_open_sibling(struct tmt_source *source, const char *relative,
			    struct tmt_source **out, struct tmt_error *err);

struct tmt_sibling {
	const char *relative;
	struct tmt_source *source; /* NULL at first */
};

/* Opens several siblings, in parallel if they are remote. After a failure `*failed` is the index of
 * the first that failed, and some of the others are open. */
int tmt_source_open_siblings(struct tmt_source *source, struct tmt_sibling *siblings, size_t count,
			     size_t *failed, struct tmt_error *err);
