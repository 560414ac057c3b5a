#include "stream/codec/filtered.h"

#include "base/workspace.h"
#include "stream/blocks.h"
#include "stream/codec/decoder.h"

#define MAX_BLOCK (16 * TMT_MIB)

struct filtered {
	struct tmt_blocks blocks;
	struct tmt_filters filters;
	char name[];
};

static struct tmt_per_thread inputs = TMT_WORKSPACES;

static int filtered_fill(struct tmt_blocks *blocks, struct tmt_block *block, struct tmt_error *err)
{
	struct tmt_stream *stored = blocks->stream.inputs[0];
	struct tmt_runtime *runtime = stored->runtime;
	char *bytes = tmt_workspace_get(&inputs, stored->size + 1);
	if (!bytes)
		return tmt_fail_memory(err);
	int rc = tmt_stream_read(stored, bytes, stored->size, 0, err);
	if (rc == 0)
		rc = tmt_filters_decode(&((struct filtered *)blocks)->filters,
					(struct tmt_span){ bytes, stored->size },
					!runtime->ignores_checksums, block->bytes, block->size,
					err);
	tmt_workspace_done(&inputs, bytes);
	runtime->counters.bytes_decoded += rc == 0 ? block->size : 0;
	const char *name = ((struct filtered *)blocks)->name;
	return rc < 0 && name[0] ? tmt_fail_in(err, rc, "%s", name) : rc;
}

bool tmt_filters_can_stream(const struct tmt_filters *filters)
{
	return filters->count == 1 &&
	       (filters->at[0].kind == TMT_FILTER_ZSTD || filters->at[0].kind == TMT_FILTER_GZIP);
}

/* The cache would drop so large a block after each read, so it is pinned while it is copied. */
static int spill(struct tmt_stream *decoded, struct tmt_stream **out, struct tmt_error *err)
{
	struct tmt_slice pinned;
	TMT_TRY(tmt_stream_borrow(decoded, 1, 0, &pinned, err));
	int rc = tmt_stream_spill(decoded, out, err);
	tmt_slice_release(&pinned);
	return rc;
}

int tmt_filtered_open(struct tmt_stream *stored, const struct tmt_filters *filters, uint64_t size,
		      size_t peers, const char *name, struct tmt_stream **out,
		      struct tmt_error *err)
{
	static const struct tmt_blocks_ops ops = { .fill = filtered_fill };
	uint64_t share = tmt_cache_room(stored->runtime->cache) / 2 / peers;
	if (size > MAX_BLOCK && tmt_filters_can_stream(filters)) {
		bool is_zstd = filters->at[0].kind == TMT_FILTER_ZSTD;
		struct tmt_decoder decoder = { stored, .codec = is_zstd ? &tmt_codec_zstd :
									  &tmt_codec_gzip };
		return tmt_unseekable_open(decoder, size, out, err);
	}
	if (filters->count == 0 ?
		    stored->size != size :
		    size > TMT_MAX_FILTERED || stored->size > tmt_filtered_bound(size))
		return tmt_malformed(err, "its %" PRIu64 " bytes cannot be a chunk of %" PRIu64,
				     stored->size, size);
	if (filters->count == 0) {
		*out = tmt_stream_ref(stored);
		return 0;
	}
	bool spills = size > share;
	size_t name_size = spills ? 1 : strlen(name) + 1;
	struct filtered *self = calloc(1, sizeof(*self) + name_size);
	if (!self)
		return tmt_fail_memory(err);
	tmt_blocks_init(&self->blocks, &ops, stored->runtime, size, size, 1);
	tmt_stream_add_input(&self->blocks.stream, stored);
	self->filters = *filters;
	memcpy(self->name, spills ? "" : name, name_size);
	TMT_AUTOSTREAM struct tmt_stream *decoded = &self->blocks.stream;
	if (spills)
		return spill(decoded, out, err);
	*out = TMT_TAKE(decoded);
	return 0;
}
