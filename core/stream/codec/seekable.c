#include "stream/codec/seekable.h"

#include "base/workspace.h"
#include "stream/blocks.h"

/* For ZSTD_d_forceIgnoreChecksum. libzstd is linked statically, as this part of its API requires.
 */
#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>

#define SKIPPABLE_MAGIC 0x184d2a5eU
#define TABLE_MAGIC 0x8f92eab1U
#define MAX_FRAME (16 * TMT_MIB)
/* No encoder needs more for a frame of MAX_FRAME; it bounds what one read allocates. */
#define MAX_STORED_FRAME (2 * MAX_FRAME)

enum { TABLE_HEAD = 8, TABLE_TAIL = 9, ENTRY = 8, ENTRY_WITH_CHECKSUM = 12, HAS_CHECKSUMS = 0x80 };

struct seekable {
	struct tmt_blocks blocks;
	tmt_frame_decoder *decode_frame;
	struct tmt_stream *stored;
	struct tmt_stream *base; /* may be NULL */
	struct tmt_buffer ends;	 /* uint64_t: where each frame ends in `stored` */
};

static void *make_context(void)
{
	return ZSTD_createDCtx();
}

static void destroy_context(void *context)
{
	ZSTD_freeDCtx(context);
}

static struct tmt_per_thread contexts = { .make = make_context, .destroy = destroy_context };
static struct tmt_per_thread inputs = TMT_WORKSPACES;

static int decode_zstd(struct tmt_span frame, bool verifies, void *out, size_t size,
		       struct tmt_error *err)
{
	ZSTD_DCtx *context = tmt_per_thread_get(&contexts);
	if (!context)
		return tmt_fail_memory(err);
	ZSTD_DCtx_setParameter(context, ZSTD_d_forceIgnoreChecksum, !verifies);
	size_t got = ZSTD_decompressDCtx(context, out, size, frame.bytes, frame.len);
	if (ZSTD_isError(got))
		return tmt_malformed(err, "a zstd frame is damaged: %s", ZSTD_getErrorName(got));
	if (got != size)
		return tmt_malformed(err, "a zstd frame holds %zu bytes instead of %zu", got, size);
	return 0;
}

int tmt_zstd_decode_frame(struct tmt_span frame, void *out, size_t size, struct tmt_error *err)
{
	return decode_zstd(frame, true, out, size, err);
}

int tmt_zstd_decode_unchecked(struct tmt_span frame, void *out, size_t size, struct tmt_error *err)
{
	return decode_zstd(frame, false, out, size, err);
}

static int read_frame(struct seekable *seekable, uint64_t index, void *out, size_t size,
		      struct tmt_error *err)
{
	const uint64_t *ends = TMT_ITEMS(&seekable->ends, uint64_t);
	uint64_t start = index ? ends[index - 1] : 0;
	size_t len = ends[index] - start;
	if (seekable->base)
		TMT_TRY(tmt_seekable_read_once(seekable->base, out, size,
					       index * seekable->blocks.block_size, err));

	char *frame = tmt_workspace_get(&inputs, len);
	int rc = frame ? tmt_stream_read(seekable->stored, frame, len, start, err) :
			 tmt_fail_memory(err);
	if (rc == 0)
		rc = seekable->decode_frame((struct tmt_span){ frame, len }, out, size, err);
	tmt_workspace_done(&inputs, frame);
	return rc;
}

static int seekable_fill(struct tmt_blocks *blocks, struct tmt_block *block, struct tmt_error *err)
{
	TMT_TRY(read_frame((struct seekable *)blocks, block->key.index, block->bytes, block->size,
			   err));
	blocks->stream.runtime->counters.bytes_decoded += block->size;
	return 0;
}

static void seekable_release(struct tmt_blocks *blocks)
{
	struct seekable *seekable = (struct seekable *)blocks;
	tmt_cache_charge(blocks->stream.runtime->cache, -(int64_t)seekable->ends.capacity);
	tmt_buffer_free(&seekable->ends);
}

static const struct tmt_blocks_ops seekable_ops = { .fill = seekable_fill,
						    .release = seekable_release };

struct table {
	uint64_t start; /* in the stored bytes, which is also where the frames end */
	uint32_t count;
	size_t entry_size;
	uint32_t frame_size;
	uint64_t stored_sum, decoded_sum;
};

static int locate_table(struct tmt_stream *stored, struct table *table, struct tmt_error *err)
{
	uint8_t head[TABLE_HEAD], tail[TABLE_TAIL];
	if (stored->size < sizeof(head) + sizeof(tail))
		return tmt_malformed(err, "its zstd data has no seek table");
	TMT_TRY(tmt_stream_read(stored, tail, sizeof(tail), stored->size - sizeof(tail), err));
	if (tmt_load_le32(tail + 5) != TABLE_MAGIC)
		return tmt_malformed(err, "its zstd data has no seek table");

	table->count = tmt_load_le32(tail);
	table->entry_size = tail[4] & HAS_CHECKSUMS ? ENTRY_WITH_CHECKSUM : ENTRY;
	uint64_t body = (uint64_t)table->count * table->entry_size + sizeof(tail);
	if (tail[4] & ~HAS_CHECKSUMS || body > stored->size - sizeof(head))
		return tmt_malformed(err, "the end of its seek table is damaged");
	table->start = stored->size - body - sizeof(head);
	TMT_TRY(tmt_stream_read(stored, head, sizeof(head), table->start, err));
	if (tmt_load_le32(head) != SKIPPABLE_MAGIC || tmt_load_le32(head + 4) != body)
		return tmt_malformed(err, "the start of its seek table is damaged");
	return 0;
}

static int add_entry(struct table *table, uint64_t index, const uint8_t *entry,
		     struct tmt_buffer *ends, struct tmt_error *err)
{
	uint32_t stored = tmt_load_le32(entry), decoded = tmt_load_le32(entry + 4);
	if (index == 0)
		table->frame_size = decoded;
	if (decoded > MAX_FRAME || stored > MAX_STORED_FRAME)
		return tmt_malformed(err, "zstd frame %" PRIu64 " is over the limit of 16 MiB",
				     index);
	if (index + 1 < table->count && decoded != table->frame_size)
		return tmt_malformed(err, "zstd frame %" PRIu64 " differs in size from the first",
				     index);
	table->stored_sum += stored;
	table->decoded_sum += decoded;
	tmt_buffer_add(ends, &table->stored_sum, sizeof(table->stored_sum));
	return tmt_buffer_check(ends, err);
}

static int read_table(struct tmt_stream *stored, struct table *table, struct tmt_buffer *ends,
		      struct tmt_error *err)
{
	enum { BATCH = 2048 };
	uint8_t entries[BATCH * ENTRY_WITH_CHECKSUM];
	TMT_TRY(locate_table(stored, table, err));
	for (uint64_t first = 0; first < table->count; first += BATCH) {
		size_t count = tmt_min(BATCH, table->count - first);
		TMT_TRY(tmt_stream_read(stored, entries, count * table->entry_size,
					table->start + TABLE_HEAD + first * table->entry_size,
					err));
		for (size_t i = 0; i < count; i++)
			TMT_TRY(add_entry(table, first + i, entries + i * table->entry_size, ends,
					  err));
	}
	return 0;
}

int tmt_seekable_open(tmt_frame_decoder *decode_frame, struct tmt_stream *stored, uint64_t size,
		      struct tmt_stream **out, struct tmt_error *err)
{
	struct table table = { 0 };
	TMT_BUFFER(ends);
	TMT_TRY(read_table(stored, &table, &ends, err));
	if (table.stored_sum != table.start || table.decoded_sum != size)
		return tmt_malformed(err, "its seek table does not add up to its size");

	struct seekable *seekable = calloc(1, sizeof(*seekable));
	if (!seekable)
		return tmt_fail_memory(err);
	tmt_blocks_init(&seekable->blocks, &seekable_ops, stored->runtime, size, table.frame_size,
			table.count);
	seekable->decode_frame = decode_frame;
	seekable->stored = tmt_stream_add_input(&seekable->blocks.stream, stored);
	seekable->ends = ends;
	tmt_cache_charge(stored->runtime->cache, (int64_t)ends.capacity);
	ends = (struct tmt_buffer){ 0 };
	*out = &seekable->blocks.stream;
	return 0;
}

int tmt_seekable_open_on(struct tmt_stream *base, tmt_frame_decoder *decode_frame,
			 struct tmt_stream *stored, struct tmt_stream **out, struct tmt_error *err)
{
	TMT_TRY(tmt_seekable_open(decode_frame, stored, base->size, out, err));
	((struct seekable *)*out)->base = tmt_stream_add_input(*out, base);
	return 0;
}

int tmt_seekable_read_once(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
			   struct tmt_error *err)
{
	struct tmt_blocks *blocks = tmt_blocks_of(stream, &seekable_ops);
	if (blocks && blocks->block_size > 0 && offset % blocks->block_size == 0) {
		uint64_t index = offset / blocks->block_size;
		if (index < blocks->count && len == tmt_blocks_size_of(blocks, index))
			return read_frame((struct seekable *)blocks, index, out, len, err);
	}
	return tmt_stream_read(stream, out, len, offset, err);
}

bool tmt_seekable_has_checksums(struct tmt_stream *stream)
{
	enum { DESCRIPTOR_AT = 4, CHECKSUM_FLAG = 4 };
	struct seekable *seekable = (struct seekable *)tmt_blocks_of(stream, &seekable_ops);
	if (!seekable)
		return false;
	/* Only in zstd's frames is the checksum optional. */
	if (seekable->decode_frame != tmt_zstd_decode_frame)
		return true;
	uint8_t descriptor;
	struct tmt_error ignored;
	return tmt_stream_read(seekable->stored, &descriptor, 1, DESCRIPTOR_AT, &ignored) == 0 &&
	       descriptor & CHECKSUM_FLAG;
}

static void add_le32(struct tmt_buffer *out, uint64_t value)
{
	uint32_t little = htole32((uint32_t)value);
	tmt_buffer_add(out, &little, sizeof(little));
}

void tmt_seekable_add_table(struct tmt_buffer *out, const uint64_t *ends, size_t count,
			    size_t frame_size, uint64_t size)
{
	add_le32(out, SKIPPABLE_MAGIC);
	add_le32(out, count * ENTRY + TABLE_TAIL);
	for (size_t i = 0; i < count; i++) {
		add_le32(out, ends[i] - (i ? ends[i - 1] : 0));
		add_le32(out, tmt_min(frame_size, size - i * frame_size));
	}
	add_le32(out, count);
	tmt_buffer_add_byte(out, 0);
	add_le32(out, TABLE_MAGIC);
}
