/* A source is a file that ranges can be read from. Each transport implements the operations. */
#pragma once

#include "base/error.h"
#include "source/audience.h"

#include <stdatomic.h>

struct tmt_source;

/* A read of [offset, offset + len) by someone whose interest lies within [start, end). */
struct tmt_visit {
	uint64_t offset, len;
	uint64_t start, end;
};

struct tmt_source_ops {
	int (*read)(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		    struct tmt_error *err);
	int (*check)(struct tmt_source *source, struct tmt_error *err);
	/* Opens the file `relative` to this one's directory. */
	int (*open_sibling)(struct tmt_source *source, const char *relative,
			    struct tmt_source **out, struct tmt_error *err);
	void (*destroy)(struct tmt_source *source);
	/* Optional. */
	void (*expect)(struct tmt_source *source, uint64_t offset, uint64_t len);
	void (*follow)(struct tmt_source *source, struct tmt_visit visit);
	bool (*is_cached)(struct tmt_source *source, uint64_t offset, uint64_t len);
};

struct tmt_source {
	const struct tmt_source_ops *ops;
	uint64_t id;	       /* no other source of this process ever has it */
	const char *name;      /* for messages: the path or URL as it was given */
	uint64_t size;	       /* when it was opened */
	struct timespec mtime; /* likewise */
	int fd;		       /* holds the same bytes at the same offsets; -1 if there is none */
	const char *wrapper;   /* "gzip" or "zstd" if these bytes are decompressed; else NULL */
	bool is_remote;	       /* then -EIO and -EINTR may pass, and must not be remembered */
	struct tmt_audience audience;
	/* Whenever a file is opened with the same stamp, in any process, it has the same bytes. 0
	 * if the transport cannot promise that. */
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

static inline void tmt_source_unref_at(struct tmt_source **source)
{
	tmt_source_unref(*source);
}
#define TMT_AUTOSOURCE TMT_CLEANUP(tmt_source_unref_at)

/* Reads exactly `len` bytes, or fails. Thread-safe. */
int tmt_source_read(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		    struct tmt_error *err);

/* Hints, which never wait for a server and may be ignored. The first says that a range, which may
 * lie anywhere, will be read soon; the second comes before a read that may be one of a series. */
void tmt_source_expect(struct tmt_source *source, uint64_t offset, uint64_t len);
void tmt_source_follow(struct tmt_source *source, struct tmt_visit visit);

/* Whether reading a range would need no server. Never waits for one. */
bool tmt_source_is_cached(struct tmt_source *source, uint64_t offset, uint64_t len);

/* Fails with -EIO, from then on, once the content may differ from what was opened. Call it after
 * reading: bytes that were read before a check that passes are the old ones. Thread-safe. */
int tmt_source_check(struct tmt_source *source, struct tmt_error *err);

/* Whether a failure to read or open beside `source` says nothing about the file, so that it must
 * not be remembered. */
static inline bool tmt_source_failure_may_pass(const struct tmt_source *source, int rc)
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

/* Opens several, side by side if they are remote. After a failure `*failed` is the one to blame,
 * and some of the others are open. */
int tmt_source_open_siblings(struct tmt_source *source, struct tmt_sibling *siblings, size_t count,
			     size_t *failed, struct tmt_error *err);
