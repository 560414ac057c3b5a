/* Turns the codecs of a Zarr array into its order of axes, its filters and its shards. */
#include "format/zarr/zarr.h"

bool tmt_zarr_get_sizes(struct tmt_span list, size_t rank, uint64_t least, uint64_t *out)
{
	if (tmt_cbor_kind(list) != TMT_CBOR_ARRAY || tmt_cbor_count(list) != rank)
		return false;
	TMT_FOR_CBOR_ITEMS(item, list)
		if (!tmt_cbor_uint(item, out) || *out++ < least)
			return false;
	return true;
}

static int not_read(struct tmt_span name, const char *how, struct tmt_error *err)
{
	return tmt_fail(err, ENOTSUP, "its codec '%s' is not read%s", TMT_SHOW(name), how);
}

static int add_filter(struct zarr_array *array, struct tmt_filter filter, struct tmt_error *err)
{
	if (array->filters.count == TMT_MAX_FILTERS)
		return tmt_fail(err, ENOTSUP, "it has more codecs than the limit of 8");
	array->filters.at[array->filters.count++] = filter;
	return tmt_filter_load(filter.kind, err);
}

/* Whether a filter reads and writes the array's own type. */
static bool keeps_type(const struct zarr_array *array, struct tmt_span settings)
{
	struct tmt_span spellings[2];
	tmt_cbor_fields(settings, TMT_WORDS("dtype", "astype"), spellings);
	TMT_FOR_ARRAY(item, spellings) {
		struct tmt_span name;
		if (item->bytes && !tmt_cbor_is_null(*item) &&
		    (!tmt_cbor_text(*item, &name) || !array->dtype->numpy || array->is_big_endian ||
		     !(tmt_span_is(name, array->dtype->numpy) ||
		       tmt_span_is(name, array->dtype->alias))))
			return false;
	}
	return true;
}

static int add_delta(struct zarr_array *array, struct tmt_span settings, struct tmt_error *err)
{
	const struct tmt_dtype *dtype = array->dtype;
	bool is_float = tmt_dtype_is(dtype, "f32") || tmt_dtype_is(dtype, "f64");
	if (!keeps_type(array, settings) || dtype->bits % 8 ||
	    (!is_float && !strchr("iu", dtype->name[0])))
		return not_read(TMT_SPAN("delta"), " for this type", err);
	return add_filter(array,
			  (struct tmt_filter){ is_float ? TMT_FILTER_FLOAT_DELTA : TMT_FILTER_DELTA,
					       .width = (uint8_t)(dtype->bits / 8) },
			  err);
}

static int add_shuffle(struct zarr_array *array, struct tmt_span settings, struct tmt_error *err)
{
	uint64_t width;
	if (!tmt_cbor_uint(tmt_cbor_get(settings, "elementsize"), &width) || width > UINT8_MAX)
		return not_read(TMT_SPAN("shuffle"), " with this 'elementsize'", err);
	return add_filter(array,
			  (struct tmt_filter){ TMT_FILTER_SHUFFLE, .width = (uint8_t)width ?: 1 },
			  err);
}

/* Adds a codec by its name in numcodecs. */
static int add_codec(struct zarr_array *array, struct tmt_span name, struct tmt_span settings,
		     struct tmt_error *err)
{
	static const struct {
		const char *name;
		struct tmt_filter filter;
	} codecs[] = {
		{ "zstd", { .kind = TMT_FILTER_ZSTD } },
		{ "gzip", { .kind = TMT_FILTER_GZIP } },
		{ "zlib", { .kind = TMT_FILTER_ZLIB } },
		{ "lz4", { .kind = TMT_FILTER_LZ4 } },
		{ "blosc", { .kind = TMT_FILTER_BLOSC } },
		{ "crc32c", { .kind = TMT_FILTER_CRC32C } },
		{ "crc32", { TMT_FILTER_CRC32, .is_at_start = true } },
		{ "adler32", { TMT_FILTER_ADLER32, .is_at_start = true } },
	};
	if (tmt_span_is(name, "delta"))
		return add_delta(array, settings, err);
	if (tmt_span_is(name, "shuffle"))
		return add_shuffle(array, settings, err);
	/* These only round the values as they are written. */
	if (tmt_span_is(name, "bitround") || tmt_span_is(name, "quantize"))
		return keeps_type(array, settings) ? 0 : not_read(name, " for this type", err);
	TMT_FOR_ARRAY(codec, codecs) {
		if (!tmt_span_is(name, codec->name))
			continue;
		struct tmt_filter filter = codec->filter;
		struct tmt_span location;
		if (tmt_cbor_text(tmt_cbor_get(settings, "location"), &location))
			filter.is_at_start = tmt_span_is(location, "start");
		return add_filter(array, filter, err);
	}
	return not_read(name, "", err);
}

static int add_numcodec(struct zarr_array *array, struct tmt_span codec, struct tmt_error *err)
{
	struct tmt_span name;
	if (!tmt_cbor_text(tmt_cbor_get(codec, "id"), &name))
		return tmt_malformed(err, "it has a codec without an 'id'");
	return add_codec(array, name, codec, err);
}

int tmt_zarr2_set_codecs(struct zarr_array *array, struct tmt_span document, struct tmt_error *err)
{
	struct tmt_span order = tmt_cbor_get(document, "order");
	struct tmt_span filters = tmt_cbor_get(document, "filters");
	struct tmt_span compressor = tmt_cbor_get(document, "compressor");
	bool is_fortran = tmt_cbor_text_is(order, "F");
	if (!is_fortran && !tmt_cbor_text_is(order, "C"))
		return tmt_malformed(err, "its 'order' is neither C nor F");
	if (filters.bytes && !tmt_cbor_is_null(filters) && tmt_cbor_kind(filters) != TMT_CBOR_ARRAY)
		return tmt_malformed(err, "its 'filters' are not a list");
	for (size_t i = 0; is_fortran && i < array->rank; i++)
		array->order[i] = (uint8_t)(array->rank - 1 - i);
	TMT_FOR_CBOR_ITEMS(filter, filters)
		TMT_TRY(add_numcodec(array, filter, err));
	return tmt_cbor_is_null(compressor) ? 0 : add_numcodec(array, compressor, err);
}

/* A codec of version 3 is its name, or an object with that and its settings. */
struct codec {
	struct tmt_span name, settings;
};

static struct codec codec_of(struct tmt_span item)
{
	struct codec codec = { .settings = tmt_cbor_get(item, "configuration") };
	if (!tmt_cbor_text(item, &codec.name) &&
	    !tmt_cbor_text(tmt_cbor_get(item, "name"), &codec.name))
		codec.name = TMT_SPAN("");
	if (tmt_span_starts(codec.name, "numcodecs."))
		codec.name = tmt_span_after(codec.name, strlen("numcodecs."));
	return codec;
}

static int transpose(struct zarr_array *array, struct tmt_span settings, struct tmt_error *err)
{
	uint64_t axes[ZARR_MAX_RANK], seen = 0;
	uint8_t before[ZARR_MAX_RANK];
	memcpy(before, array->order, sizeof(before));
	bool is_valid = tmt_zarr_get_sizes(tmt_cbor_get(settings, "order"), array->rank, 0, axes);
	for (size_t i = 0; is_valid && i < array->rank; i++) {
		if (!(is_valid = axes[i] < array->rank && !(seen >> axes[i] & 1)))
			break;
		seen |= (uint64_t)1 << axes[i];
		array->order[i] = before[axes[i]];
	}
	return is_valid ? 0 : tmt_malformed(err, "its 'transpose' has no order of its axes");
}

static int get_byte_order(struct tmt_span settings, size_t width, bool *is_big_endian,
			  struct tmt_error *err)
{
	struct tmt_span endian = tmt_cbor_get(settings, "endian");
	*is_big_endian = tmt_cbor_text_is(endian, "big");
	if (!*is_big_endian && !tmt_cbor_text_is(endian, "little") && endian.bytes && width > 1)
		return tmt_malformed(err, "its 'endian' is neither little nor big");
	return 0;
}

static int set_index(struct zarr_shards *shards, struct tmt_span settings, struct tmt_error *err)
{
	struct tmt_span location = tmt_cbor_get(settings, "index_location");
	shards->index_is_at_start = tmt_cbor_text_is(location, "start");
	if (location.bytes && !shards->index_is_at_start && !tmt_cbor_text_is(location, "end"))
		return tmt_malformed(err, "its 'index_location' is neither start nor end");
	size_t count = 0;
	TMT_FOR_CBOR_ITEMS(item, tmt_cbor_get(settings, "index_codecs")) {
		struct codec codec = codec_of(item);
		if (count > 1 || !tmt_span_is(codec.name, count ? "crc32c" : "bytes"))
			return not_read(codec.name, " in a shard's index", err);
		if (count++ == 0)
			TMT_TRY(get_byte_order(codec.settings, sizeof(uint64_t),
					       &shards->index_is_big_endian, err));
	}
	shards->index_has_crc = count == 2;
	return count ? 0 : tmt_malformed(err, "its shards have no 'index_codecs'");
}

/* The settings are in the order of axes that earlier codecs have made. */
static int set_shards(struct zarr_array *array, struct tmt_span settings, struct tmt_error *err)
{
	uint64_t inner[ZARR_MAX_RANK], count = 1;
	struct zarr_shards *shards =
		tmt_arena_alloc(&array->store.files->arena, 1, sizeof(*shards));
	if (!(array->shards = shards))
		return tmt_fail_memory(err);
	if (!tmt_zarr_get_sizes(tmt_cbor_get(settings, "chunk_shape"), array->rank, 1, inner))
		return tmt_malformed(err, "its shards have no valid 'chunk_shape'");
	for (size_t i = array->rank; i-- > 0;) {
		size_t axis = array->order[i];
		if (array->chunk_shape[axis] % inner[i])
			return tmt_malformed(err, "its chunks do not divide its shards");
		shards->chunks[axis] = array->chunk_shape[axis] / inner[i];
		shards->steps[axis] = count;
		array->chunk_shape[axis] = inner[i];
		if (__builtin_mul_overflow(count, shards->chunks[axis], &count) ||
		    count > TMT_MAX_HEADER / (2 * sizeof(uint64_t)))
			return tmt_fail(err, ENOTSUP, "a shard's index is over the limit of 1 GiB");
	}
	shards->index_size = count * 2 * sizeof(uint64_t);
	return set_index(shards, settings, err);
}

static bool is_transposed(const struct zarr_array *array)
{
	for (size_t i = 0; i < array->rank; i++)
		if (array->order[i] != i)
			return true;
	return false;
}

static int add_array_codec(struct zarr_array *array, struct codec codec, struct tmt_error *err)
{
	bool is_transpose = tmt_span_is(codec.name, "transpose");
	/* Differences are taken in the order that the writer had in memory, which is not recorded.
	 */
	if (is_transpose ? array->filters.count > 0 :
			   tmt_span_is(codec.name, "delta") && is_transposed(array))
		return not_read(TMT_SPAN("delta"), " beside 'transpose'", err);
	if (is_transpose)
		return transpose(array, codec.settings, err);
	if (tmt_span_is(codec.name, "delta") || tmt_span_is(codec.name, "bitround") ||
	    tmt_span_is(codec.name, "quantize"))
		return add_codec(array, codec.name, codec.settings, err);
	return not_read(codec.name, "", err);
}

int tmt_zarr3_set_codecs(struct zarr_array *array, struct tmt_span codecs, struct tmt_error *err)
{
	bool is_bytes = false;
	uint64_t left = tmt_cbor_kind(codecs) == TMT_CBOR_ARRAY ? tmt_cbor_count(codecs) : 0;
	if (left == 0)
		return tmt_malformed(err, "it has no list of 'codecs'");
	TMT_FOR_CBOR_ITEMS(item, codecs) {
		struct codec codec = codec_of(item);
		left--;
		if (is_bytes) {
			TMT_TRY(add_codec(array, codec.name, codec.settings, err));
		} else if (tmt_span_is(codec.name, "sharding_indexed")) {
			if (array->shards || left > 0 || array->filters.count > 0)
				return not_read(codec.name, " within other codecs", err);
			TMT_TRY(set_shards(array, codec.settings, err));
			return tmt_zarr3_set_codecs(array, tmt_cbor_get(codec.settings, "codecs"),
						    err);
		} else if (tmt_span_is(codec.name, "bytes")) {
			is_bytes = true;
			TMT_TRY(get_byte_order(codec.settings, zarr_element_size(array),
					       &array->is_big_endian, err));
			if (array->is_big_endian && array->filters.count > 0)
				return not_read(TMT_SPAN("delta"), " for this type", err);
		} else {
			TMT_TRY(add_array_codec(array, codec, err));
		}
	}
	return is_bytes ? 0 : tmt_malformed(err, "none of its codecs makes bytes");
}
