/* What the files of an overlay's base show without being read whole: their stamps, their size, and
 * a hash of their headers and of samples of their tensors. The ranges are recorded with the hash,
 * so that checking it depends neither on how they were chosen nor on how the file is parsed. */
#include "overlay/base_hash.h"

/* Each sample of a remote model is a request. */
enum { LOCAL_SAMPLES = 512, REMOTE_SAMPLES = 32, SAMPLE_SIZE = 4096, MOST_FILES = 1024 };

struct file {
	struct tmt_source *source;
	uint64_t data_start, data_end;
};

struct files {
	struct file list[MOST_FILES];
	size_t count;
	uint64_t size; /* of all files, listed or not */
};

struct range {
	uint64_t file, offset, length;
};

/* A zTensor file's shards do not count: they may be missing, and it holds their digests. */
static size_t source_count(const struct tmt_model *base)
{
	return base->zt ? 1 : TMT_ITEM_COUNT(&base->sources, struct tmt_source *);
}

static bool is_in_memory(const struct tmt_source *source)
{
	return !source->ops->open_sibling;
}

/* NULL without memory. */
static struct files *list_files(const struct tmt_model *base)
{
	struct files *files = calloc(1, sizeof(*files));
	for (size_t i = 0; files && i < source_count(base); i++) {
		struct tmt_source *source = TMT_ITEMS(&base->sources, struct tmt_source *)[i];
		if (is_in_memory(source))
			continue;
		files->size += source->size;
		if (files->count < MOST_FILES)
			files->list[files->count++] = (struct file){ source, source->size, 0 };
	}
	return files;
}

uint64_t tmt_base_stamp(const struct tmt_model *base)
{
	uint64_t stamp = 0;
	for (size_t i = 0; i < source_count(base); i++) {
		const struct tmt_source *source = TMT_ITEMS(&base->sources, struct tmt_source *)[i];
		if (is_in_memory(source))
			continue;
		uint64_t word = htole64((source->outer ?: source)->stamp);
		if (word == 0)
			return 0;
		stamp = tmt_hash(&word, sizeof(word), stamp);
	}
	return stamp;
}

/* The number of the file that has the part's bytes, or the number of files. */
static size_t file_of(const struct files *files, const struct tmt_part *part)
{
	if (!part->source || part->stored_size == 0 ||
	    !tmt_within(part->offset, part->stored_size, part->source->size))
		return files->count;
	size_t index = 0;
	while (index < files->count && files->list[index].source != part->source)
		index++;
	return index;
}

static void add_range(struct tmt_buffer *ranges, size_t file, uint64_t offset, uint64_t length)
{
	if (length > 0)
		tmt_buffer_add(ranges,
			       &(struct range){ file, offset, tmt_min(length, TMT_MAX_HEADER) },
			       sizeof(struct range));
}

/* The headers are what lies before and behind the tensors. */
static void add_headers(const struct tmt_model *base, struct files *files,
			struct tmt_buffer *ranges)
{
	TMT_FOR_TENSORS(tensor, base)
		TMT_FOR_PARTS(part, tensor) {
			size_t index = file_of(files, part);
			if (index == files->count)
				continue;
			struct file *file = &files->list[index];
			file->data_start = tmt_min(file->data_start, part->offset);
			file->data_end = tmt_max(file->data_end, part->offset + part->stored_size);
		}
	for (size_t i = 0; i < files->count; i++) {
		const struct file *file = &files->list[i];
		uint64_t end = tmt_max(file->data_start, file->data_end);
		add_range(ranges, i, 0, file->data_start);
		add_range(ranges, i, end, file->source->size - end);
	}
}

/* Spreads the samples by tensor rather than by offset, since a fine-tune may change only a few
 * small ones. */
static void add_samples(const struct tmt_model *base, const struct files *files, size_t samples,
			struct tmt_buffer *ranges)
{
	size_t count = tmt_model_count(base), chosen = tmt_min(count, samples);
	for (size_t i = 0; i < chosen; i++) {
		const struct tmt_part *part =
			tmt_model_at(base, chosen > 1 ? i * (count - 1) / (chosen - 1) : 0)->parts;
		uint64_t length = tmt_min(part->stored_size, SAMPLE_SIZE),
			 room = part->stored_size - length;
		size_t file = file_of(files, part),
		       each = tmt_min(tmt_min(samples / chosen, 8), room / SAMPLE_SIZE + 1);
		for (size_t j = 0; file < files->count && j < each; j++)
			add_range(ranges, file,
				  part->offset + (each > 1 ? room / (each - 1) * j : room / 2),
				  length);
	}
}

static int compare_ranges(const void *left, const void *right)
{
	const struct range *a = left, *b = right;
	return tmt_order(a->file, b->file) ?: tmt_order(a->offset, b->offset);
}

static int hash_ranges(struct tmt_runtime *runtime, const struct files *files,
		       const struct tmt_buffer *ranges, char out[static TMT_DIGEST_TEXT_MAX],
		       struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(ranges, err));
	TMT_AUTOFREE struct tmt_digest *digest = tmt_digest_new(TMT_DIGEST_XXH3);
	if (!digest)
		return tmt_fail_memory(err);
	TMT_FOR_ITEMS(const struct range, range, ranges) {
		TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
		TMT_TRY(tmt_range_open(runtime, files->list[range->file].source, range->offset,
				       range->length, &stream, err));
		TMT_TRY(tmt_stream_add_to_digest(stream, digest, err));
	}
	tmt_digest_text(digest, out);
	return 0;
}

int tmt_base_samples_take(struct tmt_runtime *runtime, const struct tmt_model *base,
			  struct tmt_buffer *out, struct tmt_error *err)
{
	TMT_AUTOFREE struct files *files = list_files(base);
	TMT_BUFFER(ranges);
	if (!files)
		return tmt_fail_memory(err);
	if (files->size <= TMT_SAMPLED_WHOLE_UP_TO) {
		for (size_t i = 0; i < files->count; i++)
			add_range(&ranges, i, 0, files->list[i].source->size);
	} else {
		add_headers(base, files, &ranges);
		add_samples(base, files,
			    files->list[0].source->is_remote ? REMOTE_SAMPLES : LOCAL_SAMPLES,
			    &ranges);
	}
	tmt_buffer_sort(&ranges, sizeof(struct range), compare_ranges);
	char hash[TMT_DIGEST_TEXT_MAX];
	TMT_TRY(hash_ranges(runtime, files, &ranges, hash, err));

	TMT_CBOR_MAP(map);
	tmt_cbor_add_uint(tmt_cbor_map_key(&map, TMT_SPAN("size")), files->size);
	tmt_cbor_add_text(tmt_cbor_map_key(&map, TMT_SPAN("hash")), tmt_span_of(hash));
	struct tmt_buffer *list = tmt_cbor_map_key(&map, TMT_SPAN("ranges"));
	tmt_cbor_add_head(list, TMT_CBOR_ARRAY, TMT_ITEM_COUNT(&ranges, uint64_t));
	TMT_FOR_ITEMS(uint64_t, number, &ranges)
		tmt_cbor_add_uint(list, *number);
	tmt_cbor_map_finish(&map, out);
	return tmt_buffer_check(out, err);
}

/* False if they do not lie within the files, or are more than any writer would choose. */
static bool read_ranges(struct tmt_span list, const struct files *files, struct tmt_buffer *ranges)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(list);
	uint64_t total = 0;
	for (struct tmt_span file, offset, length; tmt_cbor_next(&cursor, &file);) {
		struct range range;
		if (!tmt_cbor_next_pair(&cursor, &offset, &length) ||
		    !tmt_cbor_uint(file, &range.file) || !tmt_cbor_uint(offset, &range.offset) ||
		    !tmt_cbor_uint(length, &range.length) || range.file >= files->count ||
		    !tmt_within(range.offset, range.length, files->list[range.file].source->size) ||
		    (total += range.length) > files->size + TMT_SAMPLED_WHOLE_UP_TO)
			return false;
		tmt_buffer_add(ranges, &range, sizeof(range));
	}
	return true;
}

int tmt_base_samples_check(struct tmt_runtime *runtime, const struct tmt_model *base,
			   struct tmt_span samples, struct tmt_error *err)
{
	TMT_AUTOFREE struct files *files = list_files(base);
	TMT_BUFFER(ranges);
	char hash[TMT_DIGEST_TEXT_MAX] = "";
	uint64_t size;
	if (!files)
		return tmt_fail_memory(err);
	if (!tmt_cbor_uint(tmt_cbor_get(samples, "size"), &size))
		return tmt_malformed(err, "it does not say what its base is");
	if (size != files->size)
		return tmt_fail(err, EINVAL,
				"it was made for another base, of %" PRIu64
				" bytes instead of %" PRIu64,
				size, files->size);
	if (read_ranges(tmt_cbor_get(samples, "ranges"), files, &ranges))
		TMT_TRY(hash_ranges(runtime, files, &ranges, hash, err));
	if (!hash[0] || !tmt_cbor_text_is(tmt_cbor_get(samples, "hash"), hash))
		return tmt_fail(
			err, EINVAL,
			"it was made for another base, of the same size but with other content");
	return 0;
}
