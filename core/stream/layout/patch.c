#include "stream/layout/patch.h"

/* The index is an entry for each range, and then the trailer. */
enum { AT_START = 0, AT_LENGTH = 8, AT_POSITION = 16, ENTRY = 24 };
enum { AT_KEPT = 0, AT_SIZE = 8, AT_COUNT = 16, TRAILER = 24 };

void tmt_patch_free(struct tmt_patch *patch)
{
	tmt_buffer_free(&patch->ranges);
	tmt_stream_unref(TMT_TAKE(patch->blob));
}

void tmt_patches_free(struct tmt_buffer *patches)
{
	TMT_FOR_ITEMS(struct tmt_patch, patch, patches)
		tmt_patch_free(patch);
	tmt_buffer_free(patches);
}

uint64_t tmt_patch_index_size(size_t ranges)
{
	return ranges * ENTRY + TRAILER;
}

void tmt_patch_add_index(struct tmt_buffer *out, const struct tmt_patch *patch)
{
	char entry[ENTRY], trailer[TRAILER];
	TMT_FOR_ITEMS(const struct tmt_interval, range, &patch->ranges) {
		tmt_store_le64(entry + AT_START, range->start);
		tmt_store_le64(entry + AT_LENGTH, range->end - range->start);
		tmt_store_le64(entry + AT_POSITION, range->position);
		tmt_buffer_add(out, entry, sizeof(entry));
	}
	tmt_store_le64(trailer + AT_KEPT, patch->kept);
	tmt_store_le64(trailer + AT_SIZE, patch->size);
	tmt_store_le64(trailer + AT_COUNT, tmt_intervals_count(&patch->ranges));
	tmt_buffer_add(out, trailer, sizeof(trailer));
}

static int read_ranges(struct tmt_patch *patch, size_t count, struct tmt_error *err)
{
	uint64_t data_size = patch->blob->size - TRAILER - count * ENTRY, end = 0;
	TMT_AUTOFREE char *entries = malloc(count * ENTRY + 1);
	if (!entries)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_stream_read(patch->blob, entries, count * ENTRY, data_size, err));
	for (const char *entry = entries; entry < entries + count * ENTRY; entry += ENTRY) {
		uint64_t start = tmt_load_le64(entry + AT_START),
			 len = tmt_load_le64(entry + AT_LENGTH),
			 position = tmt_load_le64(entry + AT_POSITION);
		if (len == 0 || start < end || !tmt_within(start, len, patch->size) ||
		    !tmt_within(position, len, data_size))
			return tmt_malformed(
				err, "a patch has a bad range, of %" PRIu64 " bytes at %" PRIu64,
				len, start);
		end = start + len;
		struct tmt_interval range = { start, end, position };
		tmt_buffer_add(&patch->ranges, &range, sizeof(range));
	}
	return tmt_buffer_check(&patch->ranges, err);
}

int tmt_patches_add(struct tmt_buffer *patches, struct tmt_stream *blob, struct tmt_error *err)
{
	char trailer[TRAILER];
	if (blob->size < TRAILER)
		return tmt_malformed(err, "a patch has only %" PRIu64 " bytes", blob->size);
	TMT_TRY(tmt_stream_read(blob, trailer, TRAILER, blob->size - TRAILER, err));
	uint64_t count = tmt_load_le64(trailer + AT_COUNT);
	if (count > tmt_min(TMT_PATCH_MAX_RANGES, (blob->size - TRAILER) / ENTRY))
		return tmt_malformed(err, "a patch cannot have %" PRIu64 " ranges", count);
	struct tmt_patch *patch = tmt_buffer_extend(patches, sizeof(*patch));
	if (!patch)
		return tmt_fail_memory(err);
	*patch = (struct tmt_patch){ .kept = tmt_load_le64(trailer + AT_KEPT),
				     .size = tmt_load_le64(trailer + AT_SIZE),
				     .blob = tmt_stream_ref(blob) };
	return read_ranges(patch, count, err);
}

uint64_t tmt_patches_kept(const struct tmt_buffer *patches, uint64_t kept)
{
	TMT_FOR_ITEMS(const struct tmt_patch, patch, patches)
		kept = tmt_min(kept, patch->kept);
	return kept;
}

/* The first patch that a range needs: the last that replaces all of it, if there is one. */
static size_t find_first_needed(const struct tmt_buffer *patches, size_t len, uint64_t offset,
				bool *replaces_all)
{
	size_t index = TMT_ITEM_COUNT(patches, struct tmt_patch);
	for (*replaces_all = false; index > 0 && !*replaces_all;) {
		const struct tmt_patch *patch = TMT_ITEMS(patches, struct tmt_patch) + --index;
		*replaces_all = tmt_intervals_measure(&patch->ranges, offset, offset + len) == len;
	}
	return index;
}

static int apply_from(const struct tmt_buffer *patches, size_t first, char *bytes, size_t len,
		      uint64_t offset, struct tmt_error *err)
{
	for (size_t i = first; i < TMT_ITEM_COUNT(patches, struct tmt_patch); i++) {
		const struct tmt_patch *patch = TMT_ITEMS(patches, struct tmt_patch) + i;
		TMT_FOR_INTERVALS(range, &patch->ranges, offset, offset + len)
			TMT_TRY(tmt_stream_read(patch->blob, bytes + (range.start - offset),
						range.end - range.start, range.position, err));
	}
	return 0;
}

int tmt_patches_apply(const struct tmt_buffer *patches, void *bytes, size_t len, uint64_t offset,
		      struct tmt_error *err)
{
	bool replaces_all;
	return apply_from(patches, find_first_needed(patches, len, offset, &replaces_all), bytes,
			  len, offset, err);
}

struct patched {
	struct tmt_stream stream;
	struct tmt_stream *original;
	struct tmt_buffer patches;
	uint64_t kept; /* of the original, by all the patches */
	bool reads_all;
	atomic_bool has_unread_tail;
};

static int ignore_bytes(void *unused, const void *bytes, size_t len, uint64_t offset,
			struct tmt_error *err)
{
	return 0;
}

/* Reads what is cut off the original, once a reader has come to it. */
static int read_tail(struct patched *self, uint64_t end, struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *tail = NULL;
	if (!self->has_unread_tail || end < self->kept)
		return 0;
	TMT_TRY(tmt_window_open(self->original, self->kept, self->original->size - self->kept,
				&tail, err));
	TMT_TRY(tmt_stream_scan(tail, tail->size, ignore_bytes, NULL, err));
	self->has_unread_tail = false;
	return 0;
}

static int patched_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
			struct tmt_error *err)
{
	struct patched *self = (struct patched *)stream;
	bool replaces_all;
	size_t first = find_first_needed(&self->patches, len, offset, &replaces_all),
	       kept = tmt_min(len, self->kept - tmt_min(offset, self->kept));
	if (kept > 0 && (self->reads_all || !replaces_all)) {
		TMT_TRY(tmt_stream_read(self->original, out, kept, offset, err));
		TMT_TRY(read_tail(self, offset + kept, err));
	}
	memset((char *)out + kept, 0, len - kept);
	return apply_from(&self->patches, first, out, len, offset, err);
}

/* Lends only a range that no patch touches, so that no reply mixes slices of a file with others. */
static int patched_borrow(struct tmt_stream *stream, size_t len, uint64_t offset,
			  struct tmt_slice *out, struct tmt_error *err)
{
	struct patched *self = (struct patched *)stream;
	struct tmt_interval range;
	if (offset + len >= self->kept)
		return -ENOTSUP;
	TMT_FOR_ITEMS(const struct tmt_patch, patch, &self->patches)
		if (tmt_intervals_first(&patch->ranges, offset, offset + len, &range))
			return -ENOTSUP;
	return tmt_stream_borrow(self->original, len, offset, out, err);
}

static void patched_release(struct tmt_stream *stream)
{
	tmt_patches_free(&((struct patched *)stream)->patches);
}

int tmt_patched_open(struct tmt_stream *original, struct tmt_buffer *patches, bool reads_all,
		     struct tmt_stream **out, struct tmt_error *err)
{
	static const struct tmt_stream_ops ops = { .read = patched_read,
						   .borrow = patched_borrow,
						   .release = patched_release };
	size_t last = TMT_ITEM_COUNT(patches, struct tmt_patch) - 1;
	uint64_t size = TMT_ITEMS(patches, struct tmt_patch)[last].size,
		 kept = tmt_patches_kept(patches, UINT64_MAX);
	if (kept > tmt_min(original->size, size))
		return tmt_malformed(err, "a patch cannot keep %" PRIu64 " bytes", kept);
	struct patched *self = calloc(1, sizeof(*self));
	if (!self)
		return tmt_fail_memory(err);
	tmt_stream_init(&self->stream, &ops, original->runtime, size);
	self->original = tmt_stream_add_input(&self->stream, original);
	TMT_SWAP(self->patches, *patches);
	self->kept = kept;
	self->reads_all = reads_all;
	self->has_unread_tail = reads_all && kept < original->size;
	*out = &self->stream;
	return 0;
}
