/* What all the files being written to one container share. */
#pragma once

#include "store/store.h"

struct tmt_editor {
	struct tmt_store *store;
	struct tmt_runtime *runtime;
	bool compress;
	int compress_level;
	bool planes;
	bool base_is_remote; /* copying from an overlay's base waits for a server */

	/* These keep memory bounded however many files are open. */
	_Atomic uint64_t buffered_bytes;
	atomic_uint streaming_compressors;
	pthread_mutex_t late_compression; /* held while compressing what is complete already */
};
