#include "format/hf/shards.h"

#include "format/format.h"
#include "model/attributes.h"
#include "model/index.h"
#include "model/name.h"

#define DEFAULT_SHARD_SIZE (5 * (uint64_t)TMT_GIB)

/* A tensor of the component, by its name. */
struct member {
	struct tmt_span name;
	const struct tmt_tensor *tensor;
	size_t shard; /* counted from 1; 0 until it has one */
};

struct cutter {
	const struct tmt_hf_folder *folder;
	struct tmt_model *model;
	struct tmt_buffer *shards;
	struct tmt_buffer members; /* sorted by name */
	struct tmt_span metadata;  /* of each file that is made */
};

static void cutter_free(struct cutter *cutter)
{
	tmt_buffer_free(&cutter->members);
}

bool tmt_hf_is_derived_key(struct tmt_span key)
{
	return tmt_span_is(key, "format") || tmt_span_is(key, "total_size") ||
	       tmt_span_is(key, "total_parameters");
}

/* Adds the attributes without those that a writer derives, in one spelling. */
static void add_own_attributes(struct tmt_buffer *out, struct tmt_span attributes)
{
	TMT_CBOR_MAP(map);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);)
		if (!tmt_hf_is_derived_key(key))
			tmt_buffer_add_span(tmt_cbor_map_key(&map, key), value);
	tmt_cbor_map_finish(&map, out);
}

static bool has_same_attributes(struct tmt_span a, struct tmt_span b)
{
	TMT_BUFFER(first);
	TMT_BUFFER(second);
	add_own_attributes(&first, a);
	add_own_attributes(&second, b);
	return !first.failed && !second.failed &&
	       tmt_span_equal(tmt_buffer_span(&first), tmt_buffer_span(&second));
}

static size_t shard_count(const struct cutter *cutter)
{
	return TMT_ITEM_COUNT(cutter->shards, struct tmt_hf_shard);
}

static struct tmt_hf_shard *shard_numbered(const struct cutter *cutter, size_t number)
{
	return TMT_ITEMS(cutter->shards, struct tmt_hf_shard) + number - 1;
}

static int add_shard(struct cutter *cutter, const struct tmt_weight_file *origin,
		     struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *model = tmt_model_new();
	struct tmt_hf_shard *shard =
		model ? tmt_buffer_extend(cutter->shards, sizeof(*shard)) : NULL;
	if (!shard)
		return tmt_fail_memory(err);
	model->original = tmt_model_ref(cutter->model);
	model->format = cutter->model->format;
	model->attributes = cutter->metadata;
	model->attribute_types = tmt_model_attribute_types(cutter->model);
	*shard = (struct tmt_hf_shard){ TMT_TAKE(model), origin, false };
	return 0;
}

static int put(struct tmt_hf_shard *shard, const struct tmt_tensor *tensor, struct tmt_error *err)
{
	tmt_buffer_add(&shard->model->tensors, tensor, sizeof(*tensor));
	return tmt_buffer_check(&shard->model->tensors, err);
}

static void drop_shards(struct cutter *cutter, bool only_empty_ones)
{
	size_t kept = 0;
	TMT_FOR_ITEMS(struct tmt_hf_shard, shard, cutter->shards)
		if (only_empty_ones && tmt_model_count(shard->model) > 0)
			*shard_numbered(cutter, ++kept) = *shard;
		else
			tmt_model_unref(shard->model);
	cutter->shards->len = kept * sizeof(struct tmt_hf_shard);
}

/* At most what a tensor adds to a file, with its entry in the header. */
static uint64_t cost_of(const struct tmt_tensor *tensor)
{
	enum { ENTRY = 100, DIMENSION = 21, ESCAPED = 2 };
	return tmt_tensor_size(tensor) + ENTRY + DIMENSION * tensor->rank +
	       ESCAPED * (tensor->name.len + tensor->attributes.len);
}

/* Fills one file after another, layer by layer. A tensor that is too large for any has one to
 * itself. */
static int cut_by_size(struct cutter *cutter, struct tmt_error *err)
{
	const uint64_t limit = cutter->folder->settings.shard_size ?: DEFAULT_SHARD_SIZE,
		       empty = 64 + 2 * cutter->metadata.len;
	uint64_t used = 0;
	size_t filling = 0;
	TMT_BUFFER(sorted);
	tmt_index_sort(&sorted, cutter->model);
	TMT_TRY(tmt_buffer_check(&sorted, err));
	TMT_FOR_ITEMS(const struct tmt_tensor *, tensor, &sorted) {
		uint64_t cost = cost_of(*tensor);
		bool is_alone = !tmt_within(empty, cost, limit);
		if (is_alone || !filling || !tmt_within(used, cost, limit)) {
			TMT_TRY(add_shard(cutter, NULL, err));
			filling = is_alone ? filling : shard_count(cutter);
			used = is_alone ? used : empty;
		}
		used += is_alone ? 0 : cost;
		TMT_TRY(put(shard_numbered(cutter, is_alone ? shard_count(cutter) : filling),
			    *tensor, err));
	}
	return shard_count(cutter) > 0 ? 0 : add_shard(cutter, NULL, err);
}

static int compare_members(const void *left, const void *right)
{
	return tmt_span_compare(((const struct member *)left)->name,
				((const struct member *)right)->name);
}

static struct member *member_named(const struct cutter *cutter, struct tmt_span name)
{
	struct member *found =
		(struct member *)tmt_name_search(&cutter->members, sizeof(*found), name);
	return found && tmt_span_equal(found->name, name) ? found : NULL;
}

/* Whether a tensor is still the one that a file's header describes. */
static bool is_as_stored(const struct tmt_tensor *tensor, const struct tmt_tensor *stored)
{
	const struct tmt_part *part = tensor->parts, *original = stored->parts;
	return tmt_tensor_is_file(tensor) && !part->expression &&
	       part->source == original->source && part->offset == original->offset &&
	       part->size == original->size && part->dtype == original->dtype &&
	       tmt_span_equal(part->foreign_type, original->foreign_type) &&
	       tmt_span_equal(tensor->layout, stored->layout) && tensor->rank == stored->rank &&
	       (tensor->rank == 0 ||
		memcmp(tensor->shape, stored->shape, tensor->rank * sizeof(uint64_t)) == 0) &&
	       tmt_span_equal(tensor->attributes, stored->attributes);
}

/* Whether -o verify has a rule for its content, which the file as it is would escape. */
static bool has_content_rule(const struct tmt_tensor *tensor)
{
	return tensor->parts->dtype->bits < 8 || tmt_dtype_is(tensor->parts->dtype, "bool");
}

/* Starts a shard for a weight file, and assigns to it the tensors that its header names. */
static int claim_by_name(struct cutter *cutter, const struct tmt_weight_file *file,
			 struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *header = NULL;
	int rc = tmt_format_read(&tmt_format_safetensors, cutter->folder->runtime, file->source,
				 file->source->size, &header, err);
	if (rc == 0)
		rc = tmt_source_check(file->source, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", file->source->name);
	TMT_TRY(add_shard(cutter, file, err));
	bool is_unchanged = header->skipped.len == 0 &&
			    has_same_attributes(file->attributes, cutter->model->attributes);
	TMT_FOR_TENSORS(stored, header) {
		struct member *member = member_named(cutter, stored->key);
		is_unchanged &= member && !member->shard && is_as_stored(member->tensor, stored) &&
				!(cutter->folder->settings.verify && has_content_rule(stored));
		if (member && !member->shard)
			member->shard = shard_count(cutter);
	}
	shard_numbered(cutter, shard_count(cutter))->is_unchanged = is_unchanged;
	return 0;
}

/* The file of a tensor's bytes, or of those that it is mainly computed from. */
static const struct tmt_source *source_of(const struct tmt_tensor *tensor)
{
	const struct tmt_part *part = tensor->parts;
	while (tmt_part_is_computed(part))
		part = part->expression->inputs[0];
	return part->source;
}

/* A tensor that no header names goes to a file that is made anew anyway, its own if it was renamed,
 * or else to one more file. A model of one file stays that. */
static int place_unclaimed(struct cutter *cutter, const struct tmt_tensor *tensor, size_t *number,
			   struct tmt_error *err)
{
	*number = 0;
	for (size_t i = 1; i <= shard_count(cutter); i++) {
		const struct tmt_hf_shard *shard = shard_numbered(cutter, i);
		if (!shard->is_unchanged &&
		    (!*number || (shard->origin && shard->origin->source == source_of(tensor))))
			*number = i;
	}
	if (!*number && shard_count(cutter) > 1)
		TMT_TRY(add_shard(cutter, NULL, err));
	*number = *number ?: shard_count(cutter);
	shard_numbered(cutter, *number)->is_unchanged = false;
	return 0;
}

/* Adds no shard if the component has no weight file. */
static int keep_files(struct cutter *cutter, struct tmt_error *err)
{
	TMT_FOR_TENSORS(tensor, cutter->model)
		tmt_buffer_add(&cutter->members, &(struct member){ tensor->name, tensor, 0 },
			       sizeof(struct member));
	TMT_TRY(tmt_buffer_check(&cutter->members, err));
	tmt_buffer_sort(&cutter->members, sizeof(struct member), compare_members);
	TMT_FOR_ITEMS(const struct tmt_weight_file, file, &cutter->model->weight_files)
		if (!file->is_index)
			TMT_TRY(claim_by_name(cutter, file, err));
	if (shard_count(cutter) == 0)
		return 0;
	TMT_FOR_TENSORS(tensor, cutter->model) {
		const struct member *member = member_named(cutter, tensor->name);
		size_t number = member ? member->shard : 0;
		if (!number)
			TMT_TRY(place_unclaimed(cutter, tensor, &number, err));
		/* A repeated name must make its file fail, rather than hide behind the other. */
		shard_numbered(cutter, number)->is_unchanged &= !member || member->tensor == tensor;
		TMT_TRY(put(shard_numbered(cutter, number), tensor, err));
	}
	drop_shards(cutter, true);
	return 0;
}

/* Keeping the old cut is worth it if a file stays as it is, or if nothing asks for another. */
static bool is_worth_keeping(const struct cutter *cutter)
{
	bool fits = !cutter->folder->settings.shard_size;
	TMT_FOR_ITEMS(const struct tmt_hf_shard, shard, cutter->shards) {
		if (shard->is_unchanged)
			return true;
		uint64_t size = 0;
		TMT_FOR_TENSORS(tensor, shard->model)
			size += tmt_tensor_size(tensor);
		fits &= size <= tmt_max(DEFAULT_SHARD_SIZE,
					shard->origin ? shard->origin->source->size : 0);
	}
	return fits && shard_count(cutter) > 0;
}

/* A shard must not repeat the totals of an index that it no longer belongs to. */
static int choose_metadata(struct cutter *cutter, struct tmt_error *err)
{
	TMT_CBOR_MAP(map);
	TMT_BUFFER(encoded);
	tmt_cbor_map_copy_others(&map, cutter->model->attributes,
				 (const char *const[]){ "total_size", "total_parameters", NULL });
	tmt_attributes_finish(&map, &encoded);
	return tmt_model_keep(cutter->model, &encoded, &cutter->metadata, err);
}

int tmt_hf_add_shards(struct tmt_buffer *out, const struct tmt_hf_folder *folder,
		      const struct tmt_hf_component *component, struct tmt_error *err)
{
	TMT_CLEANUP(cutter_free)
	struct cutter cutter = { .folder = folder, .model = component->model, .shards = out };
	TMT_TRY(choose_metadata(&cutter, err));
	if (!folder->settings.cuts_anew)
		TMT_TRY(keep_files(&cutter, err));
	if (is_worth_keeping(&cutter))
		return 0;
	drop_shards(&cutter, false);
	return cut_by_size(&cutter, err);
}
