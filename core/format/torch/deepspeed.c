/* DeepSpeed's ZeRO checkpoints, as zero_to_fp32 reads them. Each rank's optimizer file has a part
 * of the fp32 master weights, as flat vectors, and the model file says in which order the
 * parameters lie in those. Stages 1 and 2 cut each group of parameters among the ranks; stage 3
 * cuts each parameter. */
#include "format/format_hint.h"
#include "format/torch/dense.h"
#include "format/torch/pieces.h"

#include <limits.h>
#include <stdio.h>

#define OPTIMIZER_FILE "%szero_pp_rank_%" PRIu64 "_mp_rank_00_optim_states.pt"
#define RANKS_MODEL_FILE "zero_pp_rank_%" PRIu64 "_mp_rank_00_model_states.pt"
#define MODEL_FILE "mp_rank_00_model_states.pt"

/* One flat tensor in a rank's file. */
struct vector {
	const struct tmt_stored_array *array;
	uint64_t count;
};

struct zero {
	const struct tmt_folder_input *input;
	struct tmt_joiner *joiner;
	const char *folder; /* "" or "global_step1/" */
	const char *prefix; /* of the optimizer files: "" or "bf16_" */
	uint64_t ranks, stage;
	size_t groups;		    /* the number of vectors of each rank */
	struct tmt_buffer vectors;  /* struct vector, rank by rank */
	struct tmt_buffer paddings; /* uint64_t for each parameter, or empty */
	const char *file;	    /* the one that is being read, in the set's arena */
	uint64_t rank;
	bool has_frozen;
	struct tmt_buffer aliases; /* tmt_span: a name, then that of its target */
	struct tmt_arena arena;
};

static void zero_free(struct zero *zero)
{
	tmt_buffer_free(&zero->vectors);
	tmt_buffer_free(&zero->paddings);
	tmt_buffer_free(&zero->aliases);
	tmt_arena_free(&zero->arena);
}

/* Into how many shares each parameter is cut. */
static uint64_t shares_of(const struct zero *zero)
{
	return zero->stage == 3 && zero->ranks > 1 ? zero->ranks : 1;
}

static int read_file(struct zero *zero, const char *name,
		     int (*take)(struct tmt_torch *, struct tmt_pickled *, struct tmt_error *),
		     struct tmt_error *err)
{
	struct tmt_fileset *files = zero->input->files;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOMODEL struct tmt_model *model = tmt_model_new();
	if (!model || !(zero->file = tmt_arena_printf(&files->arena, "%s%s", zero->folder, name)))
		return tmt_fail_memory(err);
	TMT_TRY(tmt_fileset_open(files, zero->file, &source, err));
	int rc = tmt_torch_read_archive(
		&(struct tmt_format_input){ zero->input->runtime, source, source->size, model },
		&(struct tmt_torch_hooks){ .take_root = take, .context = zero }, err);
	tmt_arena_absorb(&files->arena, &model->arena);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", name) : 0;
}

static int read_vector(struct zero *zero, struct tmt_torch *torch, const struct tmt_pickled *value,
		       struct vector *out, struct tmt_error *err)
{
	struct dense dense;
	TMT_TRY(tmt_torch_read_piece(torch, value, &dense, err));
	out->count = dense.part.size / tmt_joined_element_size(dense.part.dtype);
	return tmt_joiner_keep(zero->joiner, zero->file, dense.part, &out->array, err);
}

static int read_paddings(struct zero *zero, struct tmt_torch *torch,
			 const struct tmt_pickled *groups, struct tmt_error *err)
{
	for (size_t i = 0; tmt_pickled_item(groups, i); i++) {
		const struct tmt_pickled *group = tmt_pickled_item(groups, i);
		TMT_TRY(tmt_pickle_spend(&torch->allowance, 8 + 16 * group->items.count, err));
		for (size_t j = 0; j < group->items.count; j++) {
			uint64_t padding;
			if (!tmt_pickled_size(group->items.at[j], &padding) || padding > UINT32_MAX)
				return tmt_malformed(err, "its paddings are not sizes");
			tmt_buffer_add(&zero->paddings, &padding, sizeof(padding));
		}
	}
	return tmt_buffer_check(&zero->paddings, err);
}

/* The number of ranks is one number, or one for each group. */
static int check_partitions(struct zero *zero, const struct tmt_pickled *counts,
			    struct tmt_error *err)
{
	uint64_t ranks = 0, other;
	if (!tmt_pickled_size(tmt_pickled_item(counts, 0) ?: counts, &ranks) || ranks == 0)
		return tmt_malformed(err, "it has no partition_count");
	for (size_t i = 1; tmt_pickled_size(tmt_pickled_item(counts, i), &other); i++)
		if (other != ranks)
			return tmt_fail(
				err, ENOTSUP,
				"it was saved with expert parallelism, which is not joined");
	if (zero->rank > 0 && ranks != zero->ranks)
		return tmt_malformed(err, "it is of a save with another number of ranks");
	zero->ranks = ranks;
	return 0;
}

static int take_optimizer(struct tmt_torch *torch, struct tmt_pickled *root, struct tmt_error *err)
{
	struct zero *zero = torch->hooks->context;
	const struct tmt_pickled *state = tmt_pickled_get(root, "optimizer_state_dict");
	const struct tmt_pickled *flat = tmt_pickled_get(state, "fp32_flat_groups");
	const struct tmt_pickled *groups =
		flat ?: tmt_pickled_get(state, "single_partition_of_fp32_groups");
	if (!tmt_pickled_is(groups, TMT_PICKLED_SEQUENCE))
		return tmt_fail(err, ENOTSUP,
				"it has no fp32 weights; they may have been offloaded to NVMe");
	TMT_TRY(check_partitions(zero, tmt_pickled_get(state, "partition_count"), err));
	if (zero->rank == 0) {
		/* One form of stage 1 does not record its stage, and stages 1 and 2 are alike. */
		zero->stage = flat ? 3 : 2;
		zero->groups = groups->items.count;
		TMT_TRY(read_paddings(zero, torch,
				      tmt_pickled_get(state, "param_alignment_paddings"), err));
	}
	if (groups->items.count != zero->groups || (zero->stage == 3) != (flat != NULL))
		return tmt_malformed(err, "its groups of parameters are not those of rank 0");
	for (size_t i = 0; i < zero->groups; i++) {
		struct vector vector;
		TMT_TRY(read_vector(zero, torch, groups->items.at[i], &vector, err));
		tmt_buffer_add(&zero->vectors, &vector, sizeof(vector));
	}
	return tmt_buffer_check(&zero->vectors, err);
}

/* A place in several vectors that count as one: `left` of them, `stride` apart. */
struct cursor {
	const struct vector *vector;
	size_t left, stride;
	uint64_t at; /* in the first */
};

/* Moves on by `count` elements, which become those of `tensor` from `start` on, unless that is
 * NULL. */
static int take_elements(struct zero *zero, struct cursor *cursor, uint64_t count,
			 struct tmt_joined *tensor, uint64_t start, struct tmt_error *err)
{
	while (count > 0 && cursor->left > 0) {
		uint64_t len = tmt_min(count, cursor->vector->count - cursor->at);
		struct tmt_stored_piece piece = { cursor->vector->array, .start = cursor->at };
		if (tensor && len > 0 && piece.array->part.dtype != tensor->dtype)
			return tmt_malformed(err, "the ranks disagree on its type");
		if (tensor)
			TMT_TRY(tmt_joiner_add(zero->joiner, tensor,
					       (struct tmt_box){ &start, &len, &piece },
					       sizeof(piece), err));
		start += len;
		count -= len;
		if ((cursor->at += len) < cursor->vector->count)
			continue;
		cursor->at = 0;
		cursor->vector += --cursor->left ? cursor->stride : 0;
	}
	return tensor && count > 0 ? tmt_malformed(err, "the ranks hold too few elements for it") :
				     0;
}

static uint64_t elements_left(struct cursor cursor)
{
	uint64_t count = 0;
	for (size_t i = 0; i < cursor.left; i++)
		count += cursor.vector[i * cursor.stride].count;
	return count - cursor.at;
}

/* Finds or adds the flat tensor for a pair of a dict of shapes, and gives its number of elements.
 */
static int declare(struct zero *zero, struct tmt_pickled *const *pair,
		   const struct tmt_dtype *dtype, struct tmt_joined **out, uint64_t *count,
		   struct tmt_error *err)
{
	uint64_t shape[TMT_MAX_RANK];
	struct tmt_tensor described = { .shape = shape };
	TMT_TRY(tmt_torch_read_sizes(pair[1], shape, &described.rank, err));
	if (!tmt_pickled_text(pair[0]).bytes || !tmt_tensor_count(&described, count) ||
	    *count > INT64_MAX)
		return tmt_malformed(err, "its name or shape is damaged");
	TMT_TRY(tmt_joiner_tensor(zero->joiner, tmt_pickled_text(pair[0]), dtype, shape,
				  described.rank, out, err));
	(*out)->is_flat = true;
	return 0;
}

/* `cursors` has one for each rank in stage 3, and else one for the group. */
static int add_parameter(struct zero *zero, struct tmt_torch *torch,
			 struct tmt_pickled *const *pair, struct cursor *cursors,
			 struct tmt_error *err)
{
	struct tmt_joined *tensor;
	uint64_t count, shares = shares_of(zero);
	TMT_TRY(tmt_pickle_spend(&torch->allowance, 256 + tmt_pickled_text(pair[0]).len, err));
	if (tmt_joiner_find(zero->joiner, tmt_pickled_text(pair[0])))
		return tmt_malformed(err, "it is listed twice");
	TMT_TRY(declare(zero, pair, cursors->vector->array->part.dtype, &tensor, &count, err));
	uint64_t share = tmt_divide_up(count, shares);
	for (uint64_t i = 0; i < shares; i++) {
		uint64_t start = tmt_min(i * share, count), len = tmt_min(share, count - start);
		TMT_TRY(take_elements(zero, &cursors[i], len, tensor, start, err));
		TMT_TRY(take_elements(zero, &cursors[i], share - len, NULL, 0, err));
	}
	return 0;
}

static int fail_in_pair(struct tmt_error *err, int rc, struct tmt_pickled *const *pair)
{
	return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tmt_pickled_text(pair[0])));
}

/* Elements that no parameter takes mean that the layout is another one than we think. Stages 1 and
 * 2 pad a group to a multiple of twice the number of ranks. */
static int check_consumed(const struct zero *zero, struct cursor cursor, struct tmt_error *err)
{
	uint64_t left = elements_left(cursor);
	if (left >= (zero->stage == 3 ? 1 : 2 * zero->ranks))
		return tmt_malformed(
			err, "the ranks hold %" PRIu64 " elements more than its parameters have",
			left);
	return 0;
}

static int add_trained(struct zero *zero, struct tmt_torch *torch, const struct tmt_pickled *shapes,
		       struct tmt_error *err)
{
	const struct vector *vectors = TMT_ITEMS(&zero->vectors, struct vector);
	/* Old versions have one dict in place of a list of them. */
	size_t groups = shapes->pairs.count > 0 ? 1 : shapes->items.count, number = 0;
	if (zero->groups == 0 || (zero->stage != 3 && groups != zero->groups))
		return tmt_malformed(err, "its groups of parameters are not the optimizer's");
	struct cursor *cursors = tmt_arena_alloc(&zero->arena, zero->ranks, sizeof(*cursors));
	if (!cursors)
		return tmt_fail_memory(err);
	for (uint64_t rank = 0; rank < zero->ranks; rank++)
		cursors[rank] =
			(struct cursor){ vectors + rank * zero->groups, zero->groups, 1, 0 };
	for (size_t g = 0; g < groups; g++) {
		const struct tmt_pickled *group = tmt_pickled_item(shapes, g) ?: shapes;
		if (zero->stage != 3)
			*cursors = (struct cursor){ vectors + g, zero->ranks, zero->groups, 0 };
		for (size_t i = 0; i < group->pairs.count; i += 2, number++) {
			int rc = add_parameter(zero, torch, group->pairs.at + i, cursors, err);
			if (rc < 0)
				return fail_in_pair(err, rc, group->pairs.at + i);
			if (number < TMT_ITEM_COUNT(&zero->paddings, uint64_t))
				TMT_TRY(take_elements(zero, cursors,
						      TMT_ITEMS(&zero->paddings, uint64_t)[number],
						      NULL, 0, err));
		}
		if (zero->stage != 3 || g + 1 == groups)
			TMT_TRY(check_consumed(zero, *cursors, err));
	}
	return 0;
}

/* The dicts of shapes and of fragments have their keys in one order. */
static int add_frozen(struct zero *zero, struct tmt_torch *torch, const struct tmt_pickled *root,
		      struct tmt_error *err)
{
	const struct tmt_pickled *shapes = tmt_pickled_get(root, "frozen_param_shapes");
	const struct tmt_pickled *fragments = tmt_pickled_get(root, "frozen_param_fragments");
	for (size_t i = 0;
	     shapes && fragments && i < tmt_min(shapes->pairs.count, fragments->pairs.count);
	     i += 2) {
		struct tmt_pickled *const *pair = shapes->pairs.at + i;
		struct vector vector;
		struct tmt_joined *tensor;
		uint64_t count;
		TMT_TRY(tmt_pickle_spend(&torch->allowance, tmt_pickled_text(pair[0]).len, err));
		if (!tmt_span_equal(tmt_pickled_text(pair[0]),
				    tmt_pickled_text(fragments->pairs.at[i])))
			return tmt_malformed(err,
					     "its frozen parameters and their shapes do not match");
		int rc = read_vector(zero, torch, fragments->pairs.at[i + 1], &vector, err);
		if (rc >= 0)
			rc = declare(zero, pair, vector.array->part.dtype, &tensor, &count, err);
		if (rc < 0)
			return fail_in_pair(err, rc, pair);
		uint64_t share = tmt_divide_up(count, shares_of(zero));
		uint64_t start = tmt_min(zero->rank * share, count);
		rc = take_elements(zero, &(struct cursor){ &vector, 1, 1, 0 },
				   tmt_min(share, count - start), tensor, start, err);
		if (rc < 0)
			return fail_in_pair(err, rc, pair);
		zero->has_frozen = true;
	}
	return 0;
}

static int take_frozen(struct tmt_torch *torch, struct tmt_pickled *root, struct tmt_error *err)
{
	return add_frozen(torch->hooks->context, torch, root, err);
}

/* An alias is a tensor with the boxes of its target. Old versions list pairs in place of a dict. */
static int note_aliases(struct zero *zero, struct tmt_torch *torch,
			const struct tmt_pickled *shared, struct tmt_error *err)
{
	size_t count = !shared ? 0 : shared->pairs.count ?: 2 * shared->items.count;
	for (size_t i = 0; i < count; i++) {
		struct tmt_span name = tmt_pickled_text(
			shared->pairs.count ? shared->pairs.at[i] :
					      tmt_pickled_item(shared->items.at[i / 2], i % 2));
		if (!name.bytes)
			return tmt_malformed(err, "its shared parameters have no names");
		TMT_TRY(tmt_pickle_spend(&torch->allowance, 64 + name.len, err));
		if (!(name = tmt_arena_copy(&zero->arena, name)).bytes)
			return tmt_fail_memory(err);
		tmt_buffer_add(&zero->aliases, &name, sizeof(name));
	}
	return tmt_buffer_check(&zero->aliases, err);
}

/* Aliases are declared before the module is read and get their boxes last, when all ranks are in.
 */
static int add_aliases(struct zero *zero, bool with_boxes, struct tmt_error *err)
{
	const struct tmt_span *names = TMT_ITEMS(&zero->aliases, struct tmt_span);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&zero->aliases, struct tmt_span); i += 2) {
		struct tmt_joined *target = tmt_joiner_find(zero->joiner, names[i + 1]), *alias;
		if (!target)
			continue;
		int rc = tmt_joiner_tensor(zero->joiner, names[i], target->dtype, target->shape,
					   target->rank, &alias, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(names[i]));
		if (!with_boxes || alias->boxes.len > 0)
			continue;
		zero->joiner->piece_count += TMT_ITEM_COUNT(&target->boxes, struct tmt_box);
		if (zero->joiner->piece_count > TMT_MAX_PIECES)
			return tmt_fail(err, EFBIG,
					"it has more pieces than the limit of 50 million");
		alias->is_flat = target->is_flat;
		tmt_buffer_add_span(&alias->boxes, tmt_buffer_span(&target->boxes));
		TMT_TRY(tmt_buffer_check(&alias->boxes, err));
	}
	return 0;
}

static bool is_buffer(const struct tmt_pickled *buffers, struct tmt_span name)
{
	for (size_t i = 0; tmt_pickled_item(buffers, i); i++)
		if (tmt_span_equal(tmt_pickled_text(tmt_pickled_item(buffers, i)), name))
			return true;
	return false;
}

/* What is left in the module are buffers, and frozen parameters that have no fragments. */
static int add_rest(struct zero *zero, struct tmt_torch *torch, const struct tmt_pickled *root,
		    struct tmt_error *err)
{
	struct tmt_model *model = zero->input->model;
	const struct tmt_pickled *module = tmt_pickled_get(root, "module");
	const struct tmt_pickled *buffers = tmt_pickled_get(root, "buffer_names");
	for (size_t i = 0; module && i < module->pairs.count; i += 2) {
		struct tmt_span name = tmt_pickled_text(module->pairs.at[i]);
		const struct tmt_pickled *value = module->pairs.at[i + 1];
		struct dense dense;
		TMT_TRY(tmt_pickle_spend(&torch->allowance, 64 + name.len, err));
		if (!name.bytes || value->kind < TMT_PICKLED_SEQUENCE ||
		    tmt_joiner_find(zero->joiner, name))
			continue;
		int rc = tmt_torch_read_piece(torch, value, &dense, err);
		if (rc == 0 && zero->stage == 3 && dense.part.size == 0) {
			TMT_TRY(tmt_pickle_spend(&torch->allowance,
						 buffers ? buffers->items.count : 0, err));
			if (!is_buffer(buffers, name))
				rc = tmt_fail(err, ENOTSUP,
					      "it is a parameter whose values were not saved");
		}
		TMT_TRY(rc < 0 ? tmt_format_skip(model, name, rc, err) :
				 tmt_joiner_add_whole(zero->joiner, zero->file, name,
						      dense.array.shape, dense.array.rank,
						      dense.part, err));
	}
	return 0;
}

static int take_model(struct tmt_torch *torch, struct tmt_pickled *root, struct tmt_error *err)
{
	struct zero *zero = torch->hooks->context;
	const struct tmt_pickled *shapes = tmt_pickled_get(root, "param_shapes");
	uint64_t mp_ranks;
	if (tmt_pickled_size(tmt_pickled_get(root, "mp_world_size"), &mp_ranks) && mp_ranks > 1)
		return tmt_fail(
			err, ENOTSUP,
			"it was saved with tensor or pipeline parallelism, which is not joined");
	if (!shapes || shapes->kind == TMT_PICKLED_NONE)
		return tmt_malformed(err, "it has no param_shapes");
	TMT_TRY(add_trained(zero, torch, shapes, err));
	TMT_TRY(add_frozen(zero, torch, root, err));
	TMT_TRY(note_aliases(zero, torch, tmt_pickled_get(root, "shared_params"), err));
	TMT_TRY(add_aliases(zero, false, err));
	return add_rest(zero, torch, root, err);
}

/* Sets the prefix, and gives the number of optimizer files. */
static int survey(struct zero *zero, const struct tmt_buffer *listing, uint64_t *count,
		  struct tmt_error *err)
{
	TMT_FOR_ITEMS(struct tmt_fileset_entry, entry, listing) {
		const char *name = entry->name;
		if (!tmt_name_matches(name, TMT_WORDS("*_model_states.pt", "*-model_states.pt",
						      "*_optim_states.pt")) ||
		    tmt_name_is_leftover(name))
			continue;
		const char *kind = strstr(name, "exp")				? "expert" :
				   tmt_name_matches(name, TMT_WORDS("layer_*")) ? "pipeline" :
				   !strstr(name, "mp_rank_00_") ? "tensor or pipeline" :
								  NULL;
		if (kind)
			return tmt_fail(err, ENOTSUP,
					"%s: it was saved with %s parallelism, which is not joined",
					name, kind);
		if (!tmt_name_matches(name, TMT_WORDS("*zero_pp_rank_*_optim_states.pt")))
			continue;
		++*count;
		zero->prefix = tmt_span_starts(tmt_span_of(name), "bf16_") ? "bf16_" : "";
	}
	return 0;
}

/* Lists the folder itself if it has the ranks' files, and else the one that `latest` names. */
static int find_folder(struct zero *zero, uint64_t *count, struct tmt_error *err)
{
	struct tmt_fileset *files = zero->input->files;
	TMT_BUFFER(listing);
	TMT_BUFFER(latest);
	TMT_TRY(tmt_fileset_list(files, "", &zero->arena, &listing, err));
	TMT_TRY(survey(zero, &listing, count, err));
	int rc = *count > 0 ? 0 : tmt_fileset_load(files, "latest", NAME_MAX, &latest, err);
	if (*count > 0 || rc == -ENOENT || rc == -EFBIG)
		return 0;
	TMT_TRY(rc);
	struct tmt_span tag = tmt_span_trim_text(tmt_buffer_span(&latest));
	const char *found = NULL;
	bool has_steps = false;
	TMT_FOR_ITEMS(struct tmt_fileset_entry, entry, &listing) {
		found = entry->is_directory && tmt_span_is(tag, entry->name) ? entry->name : found;
		has_steps |=
			tmt_name_matches(entry->name, TMT_WORDS("global_step*", "zero_to_fp32.py"));
	}
	if (!found && has_steps)
		return tmt_malformed(err, "'latest' names '%s', which is no folder in it",
				     TMT_SHOW(tag));
	if (!found)
		return 0;
	if (!(zero->folder = tmt_arena_printf(&zero->arena, "%s/", found)))
		return tmt_fail_memory(err);
	listing.len = 0;
	TMT_TRY(tmt_fileset_list(files, found, &zero->arena, &listing, err));
	return survey(zero, &listing, count, err);
}

static int read_folder(const struct tmt_folder_input *input, struct tmt_error *err)
{
	TMT_JOINER(joiner, input);
	TMT_CLEANUP(zero_free) struct zero zero = { input, &joiner, "", "", .ranks = 1 };
	uint64_t count = 0;
	char name[128];
	if (input->chosen)
		return -ENOMEDIUM;
	input->files->follows_links = true;
	TMT_TRY(find_folder(&zero, &count, err));
	if (count == 0)
		return -ENOMEDIUM;
	for (; zero.rank < zero.ranks; zero.rank++) {
		snprintf(name, sizeof(name), OPTIMIZER_FILE, zero.prefix, zero.rank);
		TMT_TRY(read_file(&zero, name, take_optimizer, err));
	}
	if (count != zero.ranks)
		return tmt_malformed(err,
				     "it has %" PRIu64 " optimizer files, but was saved by %" PRIu64
				     " ranks",
				     count, zero.ranks);
	for (zero.rank = 0; zero.rank < shares_of(&zero); zero.rank++) {
		snprintf(name, sizeof(name), RANKS_MODEL_FILE, zero.rank);
		if (zero.rank == 0 || zero.has_frozen)
			TMT_TRY(read_file(&zero, zero.stage == 3 ? name : MODEL_FILE,
					  zero.rank == 0 ? take_model : take_frozen, err));
	}
	TMT_TRY(add_aliases(&zero, true, err));
	return tmt_joiner_finish(&joiner, err);
}

const struct tmt_format tmt_format_deepspeed = {
	.name = "deepspeed",
	.in_folder =
		&(const struct tmt_folder_format){
			.markers = { "latest", "*zero_pp_rank_*_optim_states.pt" },
			.own_entries = { "zero_to_fp32.py", "*_model_states.pt" },
			.read = read_folder,
		},
};
