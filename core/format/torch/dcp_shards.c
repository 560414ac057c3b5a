/* What HuggingFaceStorageWriter saves without consolidating: ordinary safetensors files, named
 * shard-RANK-model-INDEX-of-COUNT, whose metadata says where each of their tensors lies in the
 * whole. Nothing records the whole shapes, or how many ranks there were. */
#include "base/json.h"
#include "base/log.h"
#include "format/torch/pieces.h"
#include "model/attributes.h"

#include <stdio.h>

#define PATTERN "shard-[0-9]*-model-[0-9]*-of-[0-9]*.safetensors"
#define INFO_KEY "DCP_SHARDING_INFO"

struct shard {
	const char *name;
	uint64_t rank, index, count; /* the first two count from 1 */
};

static bool take_number(struct tmt_span *rest, const char *before, uint64_t *out)
{
	if (!tmt_span_starts(*rest, before))
		return false;
	*rest = tmt_span_after(*rest, strlen(before));
	struct tmt_span digits = { rest->bytes, strspn(rest->bytes, "0123456789") };
	*rest = tmt_span_after(*rest, digits.len);
	return tmt_span_to_u64(digits, out);
}

static bool parse_name(const char *name, struct shard *out)
{
	struct tmt_span rest = tmt_span_of(out->name = name);
	return take_number(&rest, "shard-", &out->rank) &&
	       take_number(&rest, "-model-", &out->index) &&
	       take_number(&rest, "-of-", &out->count) && tmt_span_is(rest, ".safetensors");
}

static int add_piece(struct tmt_joiner *joiner, const char *file, const struct tmt_tensor *piece,
		     struct tmt_span offsets, struct tmt_error *err)
{
	const struct tmt_part *part = piece->parts;
	uint64_t start[TMT_MAX_RANK], shape[TMT_MAX_RANK], end;
	size_t axis = 0;
	if (part->foreign_type.bytes || part->dtype->bits == 6)
		return tmt_fail(err, ENOTSUP, "pieces of %s cannot be joined",
				TMT_SHOW(tmt_part_type_name(part)));
	if (tmt_cbor_kind(offsets) != TMT_CBOR_ARRAY || tmt_cbor_count(offsets) != piece->rank)
		return tmt_malformed(err, "its offsets are missing");
	struct tmt_joined *tensor;
	TMT_TRY(tmt_joiner_tensor(joiner, piece->key, part->dtype, NULL, piece->rank, &tensor,
				  err));
	TMT_FOR_CBOR_ITEMS(offset, offsets) {
		bool is_paired = part->dtype->bits == 4 && axis + 1 == piece->rank;
		shape[axis] = piece->shape[axis] / (1 + is_paired);
		if (!tmt_cbor_uint(offset, &start[axis]) ||
		    __builtin_add_overflow(start[axis], shape[axis], &end))
			return tmt_malformed(err, "its offsets are not sizes");
		tensor->shape[axis] = tmt_max(tensor->shape[axis], end);
		axis++;
	}
	struct tmt_stored_piece stored = { 0 };
	struct tmt_part range = tmt_part_of_range(NULL, part->offset, part->size);
	TMT_TRY(tmt_joiner_keep(joiner, file, range, &stored.array, err));
	return tmt_joiner_add(joiner, tensor, (struct tmt_box){ start, shape, &stored },
			      sizeof(stored), err);
}

static int read_shard(struct tmt_joiner *joiner, const char *name, struct tmt_error *err)
{
	const struct tmt_folder_input *input = joiner->input;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOMODEL struct tmt_model *shard = NULL;
	const struct tmt_format *format;
	TMT_TRY(tmt_fileset_open(input->files, name, &source, err));
	TMT_TRY(tmt_format_detect(source, &format, err));
	if (format != &tmt_format_safetensors)
		return tmt_malformed(err, "it is not a safetensors file");
	TMT_TRY(tmt_format_read(format, input->runtime, source, source->size, &shard, err));
	struct tmt_span text;
	if (!tmt_cbor_text(tmt_cbor_get(shard->attributes, INFO_KEY), &text))
		return tmt_malformed(err, "it lacks " INFO_KEY ", which says where its pieces lie");
	TMT_FOR_SKIPPED(entry, shard)
		return tmt_malformed(err, "'%s': %s", TMT_SHOW(entry->name), entry->why);
	TMT_BUFFER(info);
	TMT_ATTRIBUTE_INDEX(index);
	TMT_TRY(tmt_json_parse(text, &info, err));
	if (tmt_cbor_kind(tmt_buffer_span(&info)) != TMT_CBOR_MAP)
		return tmt_malformed(err, "its " INFO_KEY " is not an object");
	TMT_TRY(tmt_attribute_index_build(&index, tmt_buffer_span(&info), err));
	const char *file = tmt_arena_printf(&input->files->arena, "%s", name);
	if (!file)
		return tmt_fail_memory(err);
	TMT_FOR_TENSORS(tensor, shard) {
		struct tmt_span place = tmt_attribute_index_get(&index, tensor->key);
		int rc = add_piece(joiner, file, tensor, tmt_cbor_get(place, "saved_offsets"), err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tensor->key));
	}
	return 0;
}

static int compare_shards(const void *left, const void *right)
{
	const struct shard *a = left, *b = right;
	return tmt_order(a->index, b->index) ?: tmt_order(a->rank, b->rank);
}

/* A missing piece shows as a gap, unless it is the last. But a rank writes no file for an index in
 * which it has nothing, so a missing name is a fault only if tensors there are cut among all
 * others. */
static int check_last_rank(const struct tmt_joiner *joiner, size_t first_tensor,
			   const struct shard *last, size_t files, uint64_t ranks,
			   struct tmt_error *err)
{
	if (last->rank == ranks || files + 1 != ranks)
		return 0;
	char name[96];
	snprintf(name, sizeof(name),
		 "shard-%05" PRIu64 "-model-%05" PRIu64 "-of-%05" PRIu64 ".safetensors", ranks,
		 last->index, last->count);
	struct tmt_joined **tensors = TMT_ITEMS(&joiner->tensors, struct tmt_joined *);
	for (size_t i = first_tensor; i < TMT_ITEM_COUNT(&joiner->tensors, struct tmt_joined *);
	     i++)
		if (files > 1 && TMT_ITEM_COUNT(&tensors[i]->boxes, struct tmt_box) == files)
			return tmt_malformed(err, "%s is missing", name);
	tmt_log(TMT_WARNING, "%s: there is no %s; if it was lost, so are the ends of its tensors",
		joiner->input->files->source.name, name);
	return 0;
}

static int read_shards(struct tmt_joiner *joiner, const struct shard *shards, size_t count,
		       uint64_t ranks, struct tmt_error *err)
{
	for (size_t i = 0, first = 0, first_tensor = 0; i < count; i++) {
		const struct shard *shard = &shards[i];
		bool is_last = i + 1 == count;
		uint64_t next = is_last ? shard->count + 1 : shard[1].index;
		if (shard->count != shards->count)
			return tmt_malformed(err, "%s and %s are of different saves", shards->name,
					     shard->name);
		if (shards->index > 1 || next > shard->index + 1)
			return tmt_malformed(
				err, "no rank has the file model-%05" PRIu64 "-of-%05" PRIu64,
				shards->index > 1 ? 1 : shard->index + 1, shard->count);
		int rc = read_shard(joiner, shard->name, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "%s", shard->name);
		if (next == shard->index)
			continue;
		TMT_TRY(check_last_rank(joiner, first_tensor, shard, i + 1 - first, ranks, err));
		first = i + 1;
		first_tensor = TMT_ITEM_COUNT(&joiner->tensors, struct tmt_joined *);
	}
	return 0;
}

static int read_folder(const struct tmt_folder_input *input, struct tmt_error *err)
{
	TMT_ARENA(arena);
	TMT_BUFFER(listing);
	TMT_BUFFER(shards);
	TMT_JOINER(joiner, input);
	uint64_t ranks = 0;
	if (input->chosen)
		return -ENOMEDIUM;
	input->files->follows_links = true;
	TMT_TRY(tmt_fileset_list(input->files, "", &arena, &listing, err));
	TMT_FOR_ITEMS(struct tmt_fileset_entry, entry, &listing) {
		struct shard shard;
		/* With its metadata, which is written last, dcp.c would have taken the folder. */
		if (tmt_span_ends(tmt_span_of(entry->name), ".distcp"))
			return tmt_malformed(
				err,
				".metadata is missing: the save did not finish, or a copy left it out");
		if (!parse_name(entry->name, &shard))
			continue;
		if (shard.rank > ranks + 1)
			return tmt_malformed(err, "the files shard-%05" PRIu64 "-* are missing",
					     ranks + 1);
		ranks = tmt_max(ranks, shard.rank);
		tmt_buffer_add(&shards, &shard, sizeof(shard));
	}
	TMT_TRY(tmt_buffer_check(&shards, err));
	if (shards.len == 0)
		return -ENOMEDIUM;
	tmt_buffer_sort(&shards, sizeof(struct shard), compare_shards);
	TMT_TRY(read_shards(&joiner, TMT_ITEMS(&shards, struct shard),
			    TMT_ITEM_COUNT(&shards, struct shard), ranks, err));
	return tmt_joiner_finish(&joiner, err);
}

const struct tmt_format tmt_format_dcp_shards = {
	.name = "dcp",
	.in_folder = &(const struct tmt_folder_format){ .markers = { PATTERN, "__*.distcp" },
							.read = read_folder },
};
