#include "catalog/catalog.h"

#include "base/cbor.h"

struct tmt_catalog *tmt_catalog_new(void)
{
	return calloc(1, sizeof(struct tmt_catalog));
}

void tmt_catalog_free(struct tmt_catalog *catalog)
{
	if (!catalog)
		return;
	for (size_t i = 0; i < TMT_ITEM_COUNT(&catalog->sources, struct tmt_source *); i++)
		tmt_source_unref(TMT_ITEMS(&catalog->sources, struct tmt_source *)[i]);
	tmt_buffer_free(&catalog->sources);
	tmt_buffer_free(&catalog->tensors);
	tmt_buffer_free(&catalog->skipped);
	tmt_arena_free(&catalog->arena);
	free(catalog);
}

int tmt_catalog_check_count(uint64_t count, struct tmt_error *err)
{
	if (count > TMT_MAX_TENSORS)
		return tmt_fail(err, EFBIG, "it has more tensors than the limit of 10 million");
	return 0;
}

int tmt_catalog_make_parts(struct tmt_catalog *catalog, struct tmt_tensor *tensor, uint64_t count,
			   struct tmt_error *err)
{
	TMT_TRY(tmt_catalog_check_count(count, err));
	tensor->parts = tmt_arena_alloc(&catalog->arena, count, sizeof(*tensor->parts));
	tensor->part_count = count;
	return tensor->parts ? 0 : tmt_fail_memory(err);
}

int tmt_catalog_make_shape(struct tmt_catalog *catalog, struct tmt_tensor *tensor,
			   struct tmt_span array, struct tmt_error *err)
{
	if (tmt_cbor_kind(array) != TMT_CBOR_ARRAY)
		return tmt_malformed(err, "its 'shape' is missing or not an array");
	uint64_t rank = tmt_cbor_count(array), elements;
	if (rank > TMT_MAX_RANK)
		return tmt_fail(err, EFBIG, "its rank of %" PRIu64 " is over the limit of 64",
				rank);
	uint64_t *shape = tmt_arena_alloc(&catalog->arena, rank, sizeof(*shape));
	if (!shape)
		return tmt_fail_memory(err);
	tensor->shape = shape;
	tensor->rank = rank;

	struct tmt_cbor_cursor cursor = tmt_cbor_enter(array);
	for (struct tmt_span item; tmt_cbor_next(&cursor, &item);)
		if (!tmt_cbor_uint(item, shape++))
			return tmt_malformed(err, "its shape holds something other than sizes");
	if (!tmt_tensor_count(tensor, &elements))
		return tmt_malformed(err, "its number of elements overflows 64 bits");
	return 0;
}

int tmt_catalog_add(struct tmt_catalog *catalog, const struct tmt_tensor *tensor,
		    struct tmt_error *err)
{
	TMT_TRY(tmt_catalog_check_count(tmt_catalog_count(catalog) + 1, err));
	for (size_t i = 0; i < tensor->part_count; i++)
		if (tensor->parts[i].size > INT64_MAX)
			tensor->parts[i].fault = TMT_SPAN("it is larger than any file can be");
	struct tmt_tensor *added = tmt_buffer_extend(&catalog->tensors, sizeof(*added));
	if (!added)
		return tmt_fail_memory(err);
	*added = *tensor;
	added->name = added->key;
	return 0;
}

static int skip(struct tmt_catalog *catalog, struct tmt_span name, const char *why,
		enum tmt_skip_kind kind, struct tmt_error *err)
{
	TMT_TRY(tmt_catalog_check_count(TMT_ITEM_COUNT(&catalog->skipped, struct tmt_skipped) + 1,
					err));
	struct tmt_skipped skipped = { tmt_arena_copy(&catalog->arena, name),
				       tmt_arena_printf(&catalog->arena, "%s", why), kind };
	if (!skipped.name.bytes || !skipped.why)
		return tmt_fail_memory(err);
	tmt_buffer_add(&catalog->skipped, &skipped, sizeof(skipped));
	return tmt_buffer_check(&catalog->skipped, err);
}

int tmt_catalog_skip(struct tmt_catalog *catalog, struct tmt_span name, const char *why,
		     struct tmt_error *err)
{
	return skip(catalog, name, why, TMT_SKIP_UNSUPPORTED, err);
}

int tmt_catalog_skip_damaged(struct tmt_catalog *catalog, struct tmt_span name, const char *why,
			     struct tmt_error *err)
{
	return skip(catalog, name, why, TMT_SKIP_DAMAGED, err);
}

int tmt_catalog_skip_object(struct tmt_catalog *catalog, struct tmt_span name, const char *why,
			    struct tmt_error *err)
{
	return skip(catalog, name, why, TMT_SKIP_OBJECT, err);
}

int tmt_catalog_set_fault(struct tmt_catalog *catalog, struct tmt_part *part, const char *why,
			  struct tmt_error *err)
{
	part->fault = tmt_arena_copy(&catalog->arena, tmt_span_of(why));
	return part->fault.bytes ? 0 : tmt_fail_memory(err);
}

int tmt_catalog_hold(struct tmt_catalog *catalog, struct tmt_source *source, struct tmt_error *err)
{
	struct tmt_source **held =
		tmt_buffer_extend(&catalog->sources, sizeof(struct tmt_source *));
	if (!held)
		return tmt_fail_memory(err);
	*held = tmt_source_ref(source);
	return 0;
}

int tmt_catalog_absorb(struct tmt_catalog *catalog, struct tmt_catalog *other,
		       struct tmt_error *err)
{
	tmt_arena_absorb(&catalog->arena, &other->arena);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&other->sources, struct tmt_source *); i++)
		TMT_TRY(tmt_catalog_hold(catalog,
					 TMT_ITEMS(&other->sources, struct tmt_source *)[i], err));
	tmt_buffer_add_span(&catalog->skipped, tmt_buffer_span(&other->skipped));
	return tmt_buffer_check(&catalog->skipped, err);
}
