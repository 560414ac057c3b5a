/* Reads from an HTTP reply which range of which version of a file it carries (RFC 9110). */
#pragma once

#include "source/remote/http/reply.h"

#define TMT_UNKNOWN_SIZE UINT64_MAX

/* It is kept in the disk cache as it lies in memory. */
struct tmt_version {
	uint64_t size;
	int64_t modified; /* 0 if it is not known */
	char etag[240];	  /* "" if there is none; one that is too long is replaced by its hash */
};

/* The part of the file that an answer carries. The file's size may be TMT_UNKNOWN_SIZE. */
struct tmt_served_range {
	struct tmt_version version;
	uint64_t offset, len; /* `len` may be TMT_UNKNOWN_SIZE if it is the whole */
	bool is_whole;	      /* whether the range was ignored */
};

/* Reads an answer to a request for a range at `offset`. -EAGAIN if it carries some other. */
int tmt_served_range_read(const struct tmt_reply *reply, uint64_t offset,
			  struct tmt_served_range *out, struct tmt_error *err);

/* Whether the file was written in this very second, and could be again without a trace. */
bool tmt_version_is_unsettled(const struct tmt_version *version, const struct tmt_reply *reply);

/* Whether a later answer with other content would show another version. */
bool tmt_version_shows_changes(const struct tmt_version *version, const struct tmt_reply *reply);

/* Whether no other content can ever come with the same version. */
bool tmt_version_is_unique(const struct tmt_version *version, const struct tmt_reply *reply);

bool tmt_version_equal(const struct tmt_version *a, const struct tmt_version *b);
