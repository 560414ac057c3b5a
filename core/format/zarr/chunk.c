/* Opens one chunk of a Zarr array: finds its bytes, in a shard if need be, and decodes them. */
#include "format/zarr/zarr.h"
#include "stream/layout/chunks.h"

#include <stdio.h>

static void add_key(struct tmt_buffer *key, const struct zarr_array *array,
		    const uint64_t *coordinates)
{
	tmt_buffer_add_string(key, array->prefix);
	if (array->keys_start_with_c || array->rank == 0)
		tmt_buffer_add_byte(key, array->keys_start_with_c ? 'c' : '0');
	for (size_t axis = 0; axis < array->rank; axis++) {
		if (axis > 0 || array->keys_start_with_c)
			tmt_buffer_add_byte(key, (unsigned)array->separator);
		tmt_buffer_add_u64(key, coordinates[axis] /
						(array->shards ? array->shards->chunks[axis] : 1));
	}
}

static int check_index(struct tmt_stream *shard, uint64_t start, uint64_t size,
		       struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *index = NULL;
	TMT_AUTOFREE struct tmt_digest *digest = tmt_digest_new(TMT_DIGEST_CRC32C);
	char crc[sizeof(uint32_t)], recorded[TMT_DIGEST_TEXT_MAX];
	if (!digest)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_window_open(shard, start, size, &index, err));
	TMT_TRY(tmt_stream_add_to_digest(index, digest, err));
	TMT_TRY(tmt_stream_read(shard, crc, sizeof(crc), start + size, err));
	snprintf(recorded, sizeof(recorded), "crc32c:0x%08" PRIX32, tmt_load_le32(crc));
	if (!tmt_digest_matches(digest, tmt_span_of(recorded)))
		return tmt_malformed(err, "its index does not match its checksum");
	return 0;
}

static int open_in_shard(const struct zarr_array *array, struct tmt_stream *shard,
			 const uint64_t *coordinates, struct tmt_stream **out,
			 struct tmt_error *err)
{
	struct zarr_shards *shards = array->shards;
	uint64_t index_size = shards->index_size + (shards->index_has_crc ? sizeof(uint32_t) : 0);
	if (shard->size < index_size)
		return tmt_malformed(err, "it is too short to have its index");
	uint64_t start = shards->index_is_at_start ? 0 : shard->size - index_size;
	uint64_t number = 0, position = 0, entry[2];
	for (size_t axis = 0; axis < array->rank; axis++) {
		uint64_t count = shards->chunks[axis];
		number = number * tmt_divide_up(array->shape[axis],
						count * array->chunk_shape[axis]) +
			 coordinates[axis] / count;
		position += coordinates[axis] % count * shards->steps[axis];
	}
	_Atomic uint64_t *checked = &shards->checked[number % ZARR_CHECKED_SHARDS];
	if (shards->index_has_crc && !shard->runtime->ignores_checksums && *checked != number + 1) {
		TMT_TRY(check_index(shard, start, shards->index_size, err));
		*checked = number + 1;
	}

	TMT_TRY(tmt_stream_read(shard, entry, sizeof(entry), start + position * sizeof(entry),
				err));
	TMT_FOR_ARRAY(word, entry)
		*word = shards->index_is_big_endian ? be64toh(*word) : le64toh(*word);
	if (entry[0] == UINT64_MAX && entry[1] == UINT64_MAX)
		return tmt_fail(err, ENOENT, "it lacks its chunk %" PRIu64, position);
	if (!tmt_within(entry[0], entry[1], shard->size))
		return tmt_malformed(err, "its chunk %" PRIu64 " lies outside it", position);
	return tmt_window_open(shard, entry[0], entry[1], out, err);
}

static int open_in_c_order(const struct zarr_array *array, struct tmt_stream *decoded,
			   struct tmt_stream **out, struct tmt_error *err)
{
	uint64_t steps[ZARR_MAX_RANK], step = 1;
	bool is_transposed = false;
	for (size_t i = array->rank; i-- > 0;) {
		steps[array->order[i]] = step;
		step *= array->chunk_shape[array->order[i]];
		is_transposed |= array->order[i] != i;
	}
	if (!is_transposed) {
		*out = tmt_stream_ref(decoded);
		return 0;
	}
	struct tmt_strides strides = { zarr_element_size(array), array->rank, array->chunk_shape,
				       steps };
	return tmt_gather_open(decoded, array->filters.count > 0, &strides, out, err);
}

/* A sequential reader needs all the chunks that one row meets. Where those stay open, they must fit
 * in the cache together, or each would be decoded again for every read. */
static size_t count_peers(const struct zarr_array *array)
{

	uint64_t count = 1;
	for (size_t axis = 1; axis < array->rank; axis++)
		count *= tmt_divide_up(array->shape[axis], array->chunk_shape[axis]);
	return count <= TMT_MAX_OPEN_CHUNKS ? count : 1;
}

static int decode(const struct zarr_array *array, struct tmt_stream *stored, const char *key,
		  struct tmt_stream **out, struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *decoded = NULL;
	TMT_AUTOSTREAM struct tmt_stream *ordered = NULL;
	size_t width = zarr_element_size(array) / (array->dtype->name[0] == 'c' ? 2 : 1);
	TMT_TRY(tmt_filtered_open(stored, &array->filters, array->chunk_size, count_peers(array),
				  key, &decoded, err));
	if (!array->is_big_endian || width == 1)
		return open_in_c_order(array, decoded, out, err);
	TMT_TRY(open_in_c_order(array, decoded, &ordered, err));
	return tmt_swap_open(ordered, (struct tmt_word_change){ (uint8_t)width, .reverses = true },
			     out, err);
}

int tmt_zarr_open_chunk(struct tmt_runtime *runtime, const struct tmt_chunks *chunks,
			struct tmt_chunk_place place, struct tmt_stream **out,
			struct tmt_error *err)
{
	const struct zarr_array *array = chunks->context;
	TMT_AUTOSTREAM struct tmt_stream *value = NULL;
	TMT_AUTOSTREAM struct tmt_stream *inner = NULL;
	TMT_BUFFER(key);
	add_key(&key, array, place.coordinates);
	TMT_TRY(tmt_buffer_check(&key, err));
	TMT_TRY(tmt_zarr_open_key(runtime, &array->store, tmt_buffer_string(&key), &value, err));
	int rc = array->shards ? open_in_shard(array, value, place.coordinates, &inner, err) : 0;
	if (rc == 0)
		rc = decode(array, inner ?: value, TMT_SHOW(tmt_buffer_span(&key)), out, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", TMT_SHOW(tmt_buffer_span(&key))) : 0;
}
