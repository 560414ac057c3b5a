/* Adds a tensor for the document that describes a Zarr array: .zarray, or zarr.json. */
#include "format/zarr/zarr.h"
#include "model/expression/chunked.h"
#include "model/expression/packed.h"

static int set_shapes(struct zarr_array *array, struct tmt_span shape, struct tmt_span chunk_shape,
		      struct tmt_error *err)
{
	array->rank = tmt_cbor_count(shape);
	if (array->rank > ZARR_MAX_RANK)
		return tmt_fail(err, ENOTSUP, "its rank is over the limit of 32");
	if (!tmt_zarr_get_sizes(shape, array->rank, 0, array->shape))
		return tmt_malformed(err, "it has no valid 'shape'");
	bool is_valid = tmt_zarr_get_sizes(chunk_shape, array->rank, 0, array->chunk_shape);
	for (size_t i = 0; is_valid && i < array->rank; i++) {
		array->order[i] = (uint8_t)i;
		/* Some writers give an empty axis empty chunks. */
		if (array->shape[i] == 0 && array->chunk_shape[i] == 0)
			array->chunk_shape[i] = 1;
		is_valid = array->chunk_shape[i] > 0;
	}
	return is_valid ? 0 : tmt_malformed(err, "its chunks have no valid shape");
}

static int set_separator(struct zarr_array *array, struct tmt_span item, struct tmt_error *err)
{
	if (tmt_cbor_text_is(item, "/") || tmt_cbor_text_is(item, "."))
		array->separator = item.bytes[item.len - 1];
	else if (!item.bytes || tmt_cbor_is_null(item))
		array->separator = array->keys_start_with_c ? '/' : '.';
	else
		return tmt_malformed(err, "the separator in its keys is neither '.' nor '/'");
	return 0;
}

static int describe_version_2(struct zarr_array *array, struct tmt_span document,
			      struct tmt_error *err)
{
	TMT_TRY(tmt_zarr_set_type(array, tmt_cbor_get(document, "dtype"), err));
	TMT_TRY(set_shapes(array, tmt_cbor_get(document, "shape"), tmt_cbor_get(document, "chunks"),
			   err));
	TMT_TRY(set_separator(array, tmt_cbor_get(document, "dimension_separator"), err));
	return tmt_zarr2_set_codecs(array, document, err);
}

static struct tmt_span setting_of(struct tmt_span extension, const char *key)
{
	return tmt_cbor_get(tmt_cbor_get(extension, "configuration"), key);
}

static bool is_called(struct tmt_span extension, const char *name)
{
	return tmt_cbor_text_is(extension, name) ||
	       tmt_cbor_text_is(tmt_cbor_get(extension, "name"), name);
}

/* An extension may change what the chunks mean, unless it says that it can be ignored. */
static int refuse_extensions(struct tmt_span document, struct tmt_error *err)
{
	static const char *const known[] = {
		"zarr_format", "node_type",	     "shape",	   "data_type",	      "chunk_grid",
		"codecs",      "chunk_key_encoding", "fill_value", "dimension_names", "attributes",
	};
	TMT_FOR_CBOR_PAIRS(key, value, document) {
		struct tmt_span must = tmt_cbor_get(value, "must_understand"), name;
		bool is_harmless = (must.bytes && (uint8_t)must.bytes[0] == TMT_CBOR_FALSE) ||
				   (tmt_cbor_text_is(key, "storage_transformers") &&
				    tmt_cbor_count(value) == 0);
		TMT_FOR_ARRAY(field, known)
			is_harmless |= tmt_cbor_text_is(key, *field);
		if (!is_harmless && tmt_cbor_text(key, &name))
			return tmt_fail(err, ENOTSUP, "its extension '%s' is not read",
					TMT_SHOW(name));
	}
	return 0;
}

static int describe_version_3(struct zarr_array *array, struct tmt_span document,
			      struct tmt_error *err)
{
	struct tmt_span grid = tmt_cbor_get(document, "chunk_grid");
	struct tmt_span keys = tmt_cbor_get(document, "chunk_key_encoding");
	TMT_TRY(refuse_extensions(document, err));
	TMT_TRY(tmt_zarr_set_type(array, tmt_cbor_get(document, "data_type"), err));
	if (!is_called(grid, "regular"))
		return tmt_fail(err, ENOTSUP, "its chunks are not a regular grid");
	TMT_TRY(set_shapes(array, tmt_cbor_get(document, "shape"), setting_of(grid, "chunk_shape"),
			   err));
	array->keys_start_with_c = is_called(keys, "default");
	if (!array->keys_start_with_c && !is_called(keys, "v2"))
		return tmt_fail(err, ENOTSUP, "its 'chunk_key_encoding' is not read");
	TMT_TRY(set_separator(array, setting_of(keys, "separator"), err));
	return tmt_zarr3_set_codecs(array, tmt_cbor_get(document, "codecs"), err);
}

static int describe(struct zarr_array *array, struct tmt_span document, struct tmt_error *err)
{
	uint64_t version;
	if (!tmt_cbor_uint(tmt_cbor_get(document, "zarr_format"), &version) || version < 2 ||
	    version > 3)
		return tmt_fail(err, ENOTSUP, "its 'zarr_format' is neither 2 nor 3");
	TMT_TRY((version == 2 ? describe_version_2 : describe_version_3)(array, document, err));
	if (!array->store.has_all_chunks)
		tmt_zarr_set_fill(array, tmt_cbor_get(document, "fill_value"));
	array->chunk_size = zarr_element_size(array);
	for (size_t i = 0; i < array->rank; i++)
		if (__builtin_mul_overflow(array->chunk_size, array->chunk_shape[i],
					   &array->chunk_size))
			return tmt_malformed(err, "the size of its chunks overflows 64 bits");
	if (array->chunk_size > TMT_MAX_FILTERED && array->filters.count > 0 &&
	    !tmt_filters_can_stream(&array->filters))
		return tmt_fail(err, ENOTSUP,
				"its chunks are over the limit of 2 GiB for these codecs");
	return 0;
}

/* A few bytes can declare petabytes of missing chunks, and commands refuse to read what is so far
 * from its stored size. Finding that size takes listings, so only such a case gets it. */
static int correct_stored_size(const struct zarr_array *array, struct tmt_part *part,
			       struct tmt_error *err)
{
	uint64_t enough = part->size / 1024, total = 0;
	if (part->size <= 16 * TMT_GIB || !array->has_fill ||
	    (array->store.files->source.is_remote && !array->store.database))
		return 0;
	TMT_TRY(tmt_zarr_add_up(&array->store, array->prefix, enough, &total, err));
	part->stored_size = total < enough ? total : part->size;
	return 0;
}

static int make_part(struct tmt_model *model, const struct zarr_array *array, struct tmt_part *out,
		     struct tmt_error *err)
{
	bool is_narrow = array->dtype->bits < 8;
	struct tmt_chunks chunks = {
		.rank = array->rank,
		.shape = array->shape,
		.chunk_shape = array->chunk_shape,
		.open = tmt_zarr_open_chunk,
		.context = array,
		.fill = array->has_fill ? array->fill : NULL,
		.is_compressed = array->filters.count > 0,
		.has_checksums = array->filters.count > 0 || array->shards,
	};
	TMT_TRY(tmt_chunked_part(array->store.files, is_narrow ? tmt_u8 : array->dtype, chunks, out,
				 err));
	TMT_TRY(correct_stored_size(array, out, err));
	return is_narrow ? tmt_part_pack(out, array->dtype, &model->arena, err) : 0;
}

int tmt_zarr_add_array(struct tmt_model *model, const struct zarr_store *store, const char *prefix,
		       struct tmt_span name, struct tmt_span document, struct tmt_span attributes,
		       struct tmt_error *err)
{
	if (tmt_zarr_holds_objects(document))
		return tmt_model_skip_object(model, name, "it holds strings or times", err);
	struct tmt_arena *arena = &store->files->arena;
	struct zarr_array *array = tmt_arena_alloc(arena, 1, sizeof(*array));
	if (!array || !(array->prefix = tmt_arena_copy(arena, tmt_span_of(prefix)).bytes))
		return tmt_fail_memory(err);
	array->store = *store;
	struct tmt_part part;
	int rc = describe(array, document, err);
	if (rc == 0)
		rc = make_part(model, array, &part, err);
	if (rc < 0)
		return tmt_format_skip(model, name, rc, err);
	part.name = TMT_DATA;
	bool has_attributes =
		tmt_cbor_kind(attributes) == TMT_CBOR_MAP && tmt_cbor_count(attributes) > 0;
	struct tmt_tensor tensor = { .key = name,
				     .layout = TMT_DENSE,
				     .shape = array->shape,
				     .rank = array->rank,
				     .parts = &part,
				     .part_count = 1,
				     .attributes = has_attributes ? attributes : TMT_NO_SPAN };
	return tmt_model_add_copy(model, &tensor, err);
}
