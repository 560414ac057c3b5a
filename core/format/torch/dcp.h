/* What the files of the format of torch.distributed.checkpoint share: dcp.c reads the metadata, and
 * dcp_chunk.c what it points to. */
#pragma once

#include "format/torch/pieces.h"

/* One range of a .distcp file. It lies in the arena of the set of files, as do all these types. */
struct tmt_dcp_range {
	struct tmt_dcp_file *file;
	uint64_t offset, length;
	bool is_compressed;
	bool shares_file;     /* with an earlier chunk of its tensor */
	struct tmt_span name; /* of its tensor */
	const struct tmt_dtype *dtype;
	_Atomic uint64_t source_id; /* of what it was first opened as, or 0 */
};

struct tmt_dcp_file {
	struct tmt_link link;
	struct tmt_fileset *files;
	const char *name;
	uint64_t size;
	const struct tmt_joined *last_tensor; /* only while the metadata is read */

	pthread_mutex_t *arena_lock; /* for the set's arena, and for what follows */
	/* The safetensors file within it, once that has been read: its tensors, sorted by name. */
	uint64_t header_offset;
	const struct tmt_dcp_entry *entries;
	size_t entry_count;
};

/* The range's bytes, decompressed. */
int tmt_dcp_open_range(struct tmt_runtime *runtime, const struct tmt_dcp_range *range,
		       struct tmt_source **out, struct tmt_error *err);
/* The open() of chunks whose items are such ranges. */
int tmt_dcp_open_chunk(struct tmt_runtime *runtime, const struct tmt_chunks *chunks,
		       struct tmt_chunk_place place, struct tmt_stream **out,
		       struct tmt_error *err);
