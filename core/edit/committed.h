/* The committed bytes of an open file. They are never replaced in place, so whoever has a reference
 * reads them without the file's lock, and a reader that waits for a server holds up no edit. */
#pragma once

#include "model/tensor.h"

struct tmt_committed {
	atomic_uint references;
	struct tmt_tensor *file; /* of one part */

	pthread_mutex_t opening; /* for the rest */
	struct tmt_stream *stream;
	const struct tmt_tensor *to_verify;
	atomic_bool *verified;
	char *damage; /* why the stream does not open, so that it is not tried at every read */
};

/* Copies the part. If `to_verify` is set, that tensor is verified before the stream opens, and
 * `*verified` then set. NULL without memory. */
struct tmt_committed *tmt_committed_new(const struct tmt_part *part,
					const struct tmt_tensor *to_verify, atomic_bool *verified);

struct tmt_committed *tmt_committed_ref(struct tmt_committed *committed);
void tmt_committed_unref(struct tmt_committed *committed); /* takes NULL too */
TMT_DEFINE_CLEANUP(tmt_committed_unref, struct tmt_committed)
#define TMT_AUTOCOMMITTED TMT_CLEANUP(tmt_committed_unref_at)

/* Sets its `stream`, unless that has been done. Thread-safe, and can be interrupted. */
int tmt_committed_open(struct tmt_runtime *runtime, struct tmt_committed *committed,
		       struct tmt_error *err);
