/* The checkpoints of torch.distributed.checkpoint: a pickle, .metadata, says which range of which
 * .distcp file holds each chunk of each tensor. Saved without collectives, each rank has a pickle
 * of its own. No chunk is opened before it is read. */
#include "format/torch/dcp.h"

#include "base/digest.h"
#include "base/path.h"
#include "format/format_hint.h"
#include "format/torch/dense.h"
#include "model/attributes.h"

#include <limits.h>
#include <stdio.h>

#define MODULE "torch.distributed.checkpoint."

struct dcp {
	const struct tmt_folder_input *input;
	struct tmt_joiner *joiner;
	pthread_mutex_t *arena_lock;
	struct tmt_table files;	   /* tmt_dcp_file */
	struct tmt_buffer listing; /* tmt_fileset_entry, sorted by name; empty if there is none */
	struct tmt_table others;   /* struct other */
	struct tmt_cbor_map attributes;
	struct tmt_arena arena;
};

/* An item that is not joined, which several ranks may list. */
struct other {
	struct tmt_link link;
	struct tmt_span name;
};

/* A pair of `storage_data`. */
struct location {
	struct tmt_link link;
	struct tmt_span name;
	const struct tmt_pickled *offsets, *info;
};

static void dcp_free(struct dcp *dcp)
{
	tmt_table_free(&dcp->files);
	tmt_table_free(&dcp->others);
	tmt_buffer_free(&dcp->listing);
	tmt_cbor_map_free(&dcp->attributes);
	tmt_arena_free(&dcp->arena);
}

static int compare_entries(const void *left, const void *right)
{
	return strcmp(((const struct tmt_fileset_entry *)left)->name,
		      ((const struct tmt_fileset_entry *)right)->name);
}

/* A file on a server is not asked for before it is read, but a listing tells that it is there. */
static int examine(struct dcp *dcp, struct tmt_dcp_file *file, struct tmt_error *err)
{
	struct tmt_fileset *files = dcp->input->files;
	const struct tmt_fileset_entry *entry =
		bsearch(&(struct tmt_fileset_entry){ .name = file->name },
			tmt_buffer_span(&dcp->listing).bytes,
			TMT_ITEM_COUNT(&dcp->listing, struct tmt_fileset_entry), sizeof(*entry),
			compare_entries);
	if (!files->source.is_remote || !entry)
		return tmt_fileset_examine(files, file->name, &file->size, err);
	files->has_unseen_files = true;
	file->size = entry->size;
	return 0;
}

static int find_file(struct dcp *dcp, struct tmt_span name, struct tmt_dcp_file **out,
		     struct tmt_error *err)
{
	if (name.len == 0 || name.len > PATH_MAX || tmt_span_has(name, '\0'))
		return tmt_malformed(err, "the metadata names no file for it");
	uint64_t hash = tmt_hash(name.bytes, name.len, 0);
	for (struct tmt_link *link = NULL; (link = tmt_table_next(&dcp->files, hash, link));)
		if (tmt_span_is(name, (*out = (struct tmt_dcp_file *)link)->name))
			return 0;
	struct tmt_fileset *files = dcp->input->files;
	struct tmt_dcp_file *file = *out = tmt_arena_alloc(&files->arena, 1, sizeof(*file));
	if (!file || !(file->name = tmt_arena_copy(&files->arena, name).bytes))
		return tmt_fail_memory(err);
	file->files = files;
	file->arena_lock = dcp->arena_lock;
	tmt_table_add(&dcp->files, &file->link, hash);
	return examine(dcp, file, err);
}

static int read_range(struct dcp *dcp, const struct tmt_pickled *info, struct tmt_dcp_range *range,
		      struct tmt_error *err)
{
	TMT_TRY(find_file(dcp, tmt_pickled_text(tmt_pickled_field(info, "relative_path")),
			  &range->file, err));
	if (!tmt_pickled_size(tmt_pickled_field(info, "offset"), &range->offset) ||
	    !tmt_pickled_size(tmt_pickled_field(info, "length"), &range->length))
		return tmt_malformed(err, "the metadata has no range for it");
	if (!tmt_within(range->offset, range->length, range->file->size)) {
		int rc =
			tmt_format_cut_short(range->file->size, range->offset + range->length, err);
		return tmt_fail_in(err, rc, "%s", TMT_SHOW(tmt_span_of(range->file->name)));
	}
	const struct tmt_pickled *transforms = tmt_pickled_field(info, "transform_descriptors");
	for (size_t i = 0; tmt_pickled_item(transforms, i); i++) {
		struct tmt_span transform = tmt_pickled_name(tmt_pickled_item(transforms, i));
		if (i > 0 || !tmt_span_is(transform, "stream.zstd/1"))
			return tmt_fail(err, ENOTSUP, "it is stored through the transform '%s'",
					TMT_SHOW(transform));
		range->is_compressed = true;
	}
	return 0;
}

/* The offsets of an item that is no tensor have no axes, like those of a scalar. */
static int read_key(const struct tmt_pickled *offsets, struct tmt_span name, uint64_t *numbers,
		    size_t *rank, uint64_t *hash, struct tmt_error *err)
{
	*rank = 0;
	if (offsets && offsets->kind != TMT_PICKLED_NONE)
		TMT_TRY(tmt_torch_read_sizes(offsets, numbers, rank, err));
	*hash = tmt_hash(numbers, *rank * sizeof(*numbers), tmt_hash(name.bytes, name.len, 0));
	return 0;
}

/* The pickle of one rank or of all. */
struct metadata {
	struct dcp *dcp;
	struct tmt_pickle *pickle;
	struct tmt_table locations;
};

static int index_locations(struct metadata *metadata, const struct tmt_pickled *storage,
			   struct tmt_error *err)
{
	size_t count = storage ? storage->pairs.count / 2 : 0, rank;
	struct location *all = tmt_arena_alloc(&metadata->pickle->arena, count + 1, sizeof(*all));
	if (!all || !tmt_table_init(&metadata->locations))
		return tmt_fail_memory(err);
	for (size_t i = 0; i < count; i++) {
		const struct tmt_pickled *key = storage->pairs.at[2 * i];
		uint64_t numbers[TMT_MAX_RANK], hash;
		all[i] = (struct location){ .name = tmt_pickled_text(tmt_pickled_field(key, "fqn")),
					    .offsets = tmt_pickled_field(key, "offset"),
					    .info = storage->pairs.at[2 * i + 1] };
		TMT_TRY(tmt_pickle_spend(&metadata->pickle->allowance, all[i].name.len, err));
		TMT_TRY(read_key(all[i].offsets, all[i].name, numbers, &rank, &hash, err));
		tmt_table_add(&metadata->locations, &all[i].link, hash);
	}
	return 0;
}

/* Gives the _StorageInfo of the chunk at `offsets`, or NULL; and those offsets as numbers. */
static int locate(struct metadata *metadata, struct tmt_span name,
		  const struct tmt_pickled *offsets, uint64_t *start, size_t *rank,
		  const struct tmt_pickled **out, struct tmt_error *err)
{
	uint64_t hash, other[TMT_MAX_RANK];
	size_t other_rank;
	TMT_TRY(tmt_pickle_spend(&metadata->pickle->allowance, 64 + name.len, err));
	TMT_TRY(read_key(offsets, name, start, rank, &hash, err));
	*out = NULL;
	for (struct tmt_link *link = NULL;
	     !*out && (link = tmt_table_next(&metadata->locations, hash, link));) {
		const struct location *location = (struct location *)link;
		TMT_TRY(read_key(location->offsets, name, other, &other_rank, &hash, err));
		if (tmt_span_equal(location->name, name) && other_rank == *rank &&
		    memcmp(start, other, *rank * sizeof(*start)) == 0)
			*out = location->info;
		hash = link->hash;
	}
	return 0;
}

static int read_chunk(struct metadata *metadata, struct tmt_joined *tensor, struct tmt_span name,
		      const struct tmt_pickled *chunk, struct tmt_error *err)
{
	struct dcp *dcp = metadata->dcp;
	uint64_t start[TMT_MAX_RANK], shape[TMT_MAX_RANK];
	size_t rank, start_rank;
	const struct tmt_pickled *info;
	TMT_TRY(tmt_torch_read_sizes(tmt_pickled_field(chunk, "sizes"), shape, &rank, err));
	TMT_TRY(locate(metadata, name, tmt_pickled_field(chunk, "offsets"), start, &start_rank,
		       &info, err));
	if (rank != tensor->rank || start_rank != rank)
		return tmt_malformed(err, "a chunk of it has another number of axes");
	/* One that is not stored is empty, is another rank's, or shows as a gap. */
	if (!info)
		return 0;
	struct tmt_dcp_range range = { .name = name, .dtype = tensor->dtype };
	TMT_TRY(read_range(dcp, info, &range, err));
	dcp->joiner->chunks.is_compressed |= range.is_compressed;
	/* Safetensors' ranges all start at the header, and have just the length of their tensor. */
	uint64_t size = tmt_joined_element_size(tensor->dtype);
	for (size_t axis = 0; axis < rank; axis++)
		size *= shape[axis];
	if (range.length == size && !range.is_compressed)
		dcp->joiner->chunks.has_checksums = false;
	if (size > 0) {
		range.shares_file = range.file->last_tensor == tensor;
		range.file->last_tensor = tensor;
	}
	return tmt_joiner_add(dcp->joiner, tensor, (struct tmt_box){ start, shape, &range },
			      sizeof(range), err);
}

static int read_tensor(struct metadata *metadata, struct tmt_span name,
		       const struct tmt_pickled *item, struct tmt_error *err)
{
	struct dcp *dcp = metadata->dcp;
	const struct tmt_pickled *properties = tmt_pickled_field(item, "properties");
	const struct tmt_pickled *chunks = tmt_pickled_field(item, "chunks");
	const struct tmt_pickled *type =
		tmt_pickled_field(properties, "dtype") ?:
			tmt_pickled_item(properties ? properties->state : NULL, 0);
	const struct tmt_dtype *dtype;
	uint64_t shape[TMT_MAX_RANK];
	size_t rank;
	struct tmt_joined *tensor;
	int rc = tmt_torch_read_dtype(tmt_pickled_name(type), &dtype, err);
	if (rc < 0)
		return tmt_format_skip(dcp->input->model, name, rc, err);
	TMT_TRY(tmt_torch_read_sizes(tmt_pickled_field(item, "size"), shape, &rank, err));
	TMT_TRY(tmt_joiner_tensor(dcp->joiner, name, dtype, shape, rank, &tensor, err));
	if (!(name = tmt_arena_copy(&dcp->input->files->arena, name)).bytes)
		return tmt_fail_memory(err);
	for (size_t i = 0; tmt_pickled_item(chunks, i); i++)
		TMT_TRY(read_chunk(metadata, tensor, name, tmt_pickled_item(chunks, i), err));
	return 0;
}

/* Returns 1 the first time that it is given a name. */
static int claim_other(struct dcp *dcp, struct tmt_span name, struct tmt_error *err)
{
	uint64_t hash = tmt_hash(name.bytes, name.len, 0);
	for (struct tmt_link *link = NULL; (link = tmt_table_next(&dcp->others, hash, link));)
		if (tmt_span_equal(((struct other *)link)->name, name))
			return 0;
	struct other *other = tmt_arena_alloc(&dcp->arena, 1, sizeof(*other));
	if (!other || !(other->name = tmt_arena_copy(&dcp->arena, name)).bytes)
		return tmt_fail_memory(err);
	tmt_table_add(&dcp->others, &other->link, hash);
	return 1;
}

/* An item that is no tensor is a torch.save archive too, and is served as one under its name. */
static int add_archive(struct dcp *dcp, struct tmt_span name, const struct tmt_dcp_range *range,
		       struct tmt_error *err)
{
	struct tmt_model *model = dcp->input->model;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOMODEL struct tmt_model *item = tmt_model_new();
	struct tmt_torch_hooks hooks = { .prefix = tmt_arena_copy(&dcp->arena, name).bytes };
	if (!item || !hooks.prefix)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_dcp_open_range(dcp->input->runtime, range, &source, err));
	TMT_TRY(tmt_torch_read_archive(
		&(struct tmt_format_input){ dcp->input->runtime, source, source->size, item },
		&hooks, err));
	tmt_cbor_map_copy_others(&dcp->attributes, item->attributes, (const char *const[]){ NULL });
	if (tmt_model_count(item) > 0)
		TMT_TRY(tmt_model_hold(item, source, err));
	if (tmt_model_count(item) > 0 || item->skipped.len > 0)
		TMT_TRY(tmt_model_absorb(model, item, err));
	TMT_FOR_TENSORS(tensor, item)
		TMT_TRY(tmt_model_add(model, tensor, err));
	return 0;
}

static int read_other(struct metadata *metadata, struct tmt_span name, struct tmt_error *err)
{
	struct dcp *dcp = metadata->dcp;
	struct tmt_dcp_range range = { 0 };
	const struct tmt_pickled *info;
	uint64_t unused[1];
	size_t rank;
	TMT_TRY(locate(metadata, name, NULL, unused, &rank, &info, err));
	int is_new = claim_other(dcp, name, err);
	if (is_new <= 0)
		return is_new;
	TMT_TRY(read_range(dcp, info, &range, err));
	int rc = add_archive(dcp, name, &range, err);
	return tmt_format_skip(dcp->input->model, name, rc == -ENOEXEC ? -EBADMSG : rc, err);
}

static int read_items(struct metadata *metadata, const struct tmt_pickled *root,
		      struct tmt_error *err)
{
	const struct tmt_pickled *items = tmt_pickled_field(root, "state_dict_metadata");
	if (!items || !tmt_span_starts(tmt_pickled_name(root), MODULE))
		return tmt_malformed(err, "its metadata lists no items");
	TMT_TRY(index_locations(metadata, tmt_pickled_field(root, "storage_data"), err));
	for (size_t i = 0; i < items->pairs.count; i += 2) {
		struct tmt_span name = tmt_pickled_text(items->pairs.at[i]);
		const struct tmt_pickled *item = items->pairs.at[i + 1];
		if (!name.bytes)
			return tmt_malformed(err, "its metadata has an item without a name");
		TMT_TRY(tmt_pickle_spend(&metadata->pickle->allowance, 256 + name.len, err));
		int rc = tmt_span_ends(tmt_pickled_name(item), ".BytesStorageMetadata") ?
				 read_other(metadata, name, err) :
				 read_tensor(metadata, name, item, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "'%s'", TMT_SHOW(name));
	}
	return 0;
}

static bool dcp_probe(struct tmt_span head, uint64_t size)
{
	head.len = tmt_min(head.len, 64);
	return tmt_span_starts(head, "\x80") && tmt_span_contains(head, MODULE "metadata");
}

static int read_metadata(struct dcp *dcp, struct tmt_source *source, struct tmt_error *err)
{
	TMT_PICKLE(pickle, source->size);
	TMT_CURSOR(cursor);
	struct tmt_pickled *root;
	TMT_TRY(tmt_format_check_header_size(source->size, err));
	TMT_TRY(tmt_cursor_open(&cursor,
				&(struct tmt_format_input){ dcp->input->runtime, source,
							    source->size, dcp->input->model },
				err));
	int rc = tmt_pickle_read(&pickle, &cursor, &root);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", tmt_path_file_name(source->name));
	struct metadata metadata = { dcp, &pickle, { 0 } };
	rc = read_items(&metadata, root, err);
	tmt_table_free(&metadata.locations);
	return rc;
}

/* The number of the rank in a name such as "__3_0.distcp" or "__3.metadata", plus one; else 0. */
static uint64_t ranks_implied_by(const char *name)
{
	uint64_t rank;
	bool has_rank =
		tmt_name_matches(name, TMT_WORDS("__*.distcp", "__*.metadata")) &&
		tmt_span_to_u64((struct tmt_span){ name + 2, strcspn(name + 2, "_.") }, &rank);
	return has_rank ? tmt_min(rank, UINT32_MAX) + 1 : 0;
}

/* Without a listing, the ranks end where the files do. */
static int read_each_ranks_metadata(struct dcp *dcp, struct tmt_error *err)
{
	uint64_t ranks = 1;
	TMT_FOR_ITEMS(struct tmt_fileset_entry, entry, &dcp->listing)
		ranks = tmt_max(ranks, ranks_implied_by(entry->name));
	for (uint64_t rank = 0; rank < ranks || dcp->listing.len == 0; rank++) {
		TMT_AUTOSOURCE struct tmt_source *source = NULL;
		char name[48];
		snprintf(name, sizeof(name), "__%" PRIu64 ".metadata", rank);
		int rc = tmt_fileset_open(dcp->input->files, name, &source, err);
		if (rc == -ENOENT && rank >= ranks)
			break;
		TMT_TRY(rc);
		TMT_TRY(read_metadata(dcp, source, err));
	}
	return 0;
}

/* `metadata` is NULL if each rank has its own. */
static int read_checkpoint(const struct tmt_folder_input *input, struct tmt_source *metadata,
			   struct tmt_error *err)
{
	TMT_JOINER(joiner, input);
	TMT_CLEANUP(dcp_free)
	struct dcp dcp = { input, &joiner,
			   .arena_lock = tmt_arena_alloc(&input->files->arena, 1,
							 sizeof(pthread_mutex_t)) };
	if (!dcp.arena_lock || !tmt_table_init(&dcp.files) || !tmt_table_init(&dcp.others))
		return tmt_fail_memory(err);
	pthread_mutex_init(dcp.arena_lock, NULL);
	joiner.chunks = (struct tmt_chunks){ .open = tmt_dcp_open_chunk, .has_checksums = true };
	input->files->follows_links = true;
	int rc = !metadata || input->files->source.is_remote ?
			 tmt_fileset_list(input->files, "", &dcp.arena, &dcp.listing, err) :
			 0;
	if (rc != -ENOTSUP)
		TMT_TRY(rc);
	tmt_buffer_sort(&dcp.listing, sizeof(struct tmt_fileset_entry), compare_entries);
	TMT_TRY(metadata ? read_metadata(&dcp, metadata, err) :
			   read_each_ranks_metadata(&dcp, err));
	TMT_TRY(tmt_joiner_finish(&joiner, err));
	return dcp.attributes.count > 0 ? tmt_model_keep_map(input->model, &dcp.attributes,
							     &input->model->attributes, err) :
					  0;
}

static int read_folder(const struct tmt_folder_input *input, struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *metadata = NULL;
	input->files->follows_links = true;
	int rc = tmt_fileset_open(input->files, ".metadata", &metadata, err);
	if (rc == -ENOENT)
		return read_checkpoint(input, NULL, err);
	TMT_TRY(rc);
	char bytes[64];
	struct tmt_span head = { bytes, tmt_min(metadata->size, sizeof(bytes)) };
	TMT_TRY(tmt_source_read(metadata, bytes, head.len, 0, err));
	if (dcp_probe(head, metadata->size))
		return read_checkpoint(input, metadata, err);
	/* Other programs have files of this name. */
	uint64_t size;
	if (tmt_fileset_examine(input->files, "__0_0.distcp", &size, err) == -ENOENT)
		return -ENOMEDIUM;
	return tmt_malformed(err, ".metadata: %s", tmt_format_hint_describe(head));
}

/* Plain HTTP has no folders, so there the metadata stands for its checkpoint. */
static int read_file(const struct tmt_format_input *file, struct tmt_error *err)
{
	struct tmt_folder_input input = { file->runtime, .model = file->model };
	TMT_TRY(tmt_format_siblings(file, &input.files, err));
	bool is_one_ranks = ranks_implied_by(tmt_path_file_name(file->source->name)) > 0;
	return read_checkpoint(&input, is_one_ranks ? NULL : file->source, err);
}

const struct tmt_format tmt_format_dcp = {
	.name = "dcp",
	.global_attributes = (const char *const[]){ NULL },
	.probe = dcp_probe,
	.needs_usual_name = true,
	.read = read_file,
	.in_folder =
		&(const struct tmt_folder_format){
			.markers = { ".metadata", "__0.metadata", "__1.metadata" },
			.own_entries = { "*.distcp", "__*.metadata" },
			.lists_tensors = true,
			.read = read_folder,
		},
};
