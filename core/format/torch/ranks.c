/* One torch.save file for each rank, with DTensors or ShardedTensors in it, as verl and FSDP write.
 * The files of a set have one name but for the rank's number. What is not distributed is a replica,
 * and is taken from the first rank that has it. */
#include "base/digest.h"
#include "base/log.h"
#include "format/format_hint.h"
#include "format/torch/placement.h"

#include <ctype.h>

#define MARKERS "*[0-9]*.pt", "*[0-9]*.pth", "*[0-9]*.bin", "*[0-9]*.ckpt"

/* A file's name, split at the number of its rank. */
struct rank_name {
	const char *whole;
	struct tmt_span before, after;
	uint64_t rank;
	int width; /* of a number that has leading zeros; else 0 */
};

/* A tensor or skipped entry that is not distributed. */
struct replica {
	struct tmt_link link;
	struct tmt_span name;
	const struct tmt_tensor *tensor; /* NULL for a skipped entry */
	bool differs;
};

struct ranks {
	const struct tmt_folder_input *input;
	struct tmt_joiner *joiner;
	struct tmt_table replicas;
	struct tmt_buffer differing; /* tmt_span */
	struct tmt_arena arena;
};

static void ranks_free(struct ranks *ranks)
{
	tmt_table_free(&ranks->replicas);
	tmt_buffer_free(&ranks->differing);
	tmt_arena_free(&ranks->arena);
}

/* The number is the one after "rank", else the one before "-of-", else the last. */
static bool split_name(const char *name, struct rank_name *out)
{
	if (!tmt_name_matches(name, TMT_WORDS(MARKERS)) || name[0] == '.')
		return false;
	struct tmt_span best = TMT_NO_SPAN;
	int best_score = 0;
	for (const char *at = name; *(at += strcspn(at, "0123456789"));) {
		struct tmt_span digits = { at, strspn(at, "0123456789") };
		struct tmt_span before = { name, (size_t)(at - name) };
		before.len -= before.len > 0 && !isalpha((unsigned char)at[-1]);
		at += digits.len;
		int score = tmt_span_ends(before, "rank")			? 2 :
			    tmt_name_matches(at, TMT_WORDS("[-_]of[-_][0-9]*")) ? 1 :
										  0;
		if (score >= best_score) {
			best = digits;
			best_score = score;
		}
	}
	if (!best.bytes)
		return false;
	*out = (struct rank_name){ name,
				   { name, (size_t)(best.bytes - name) },
				   tmt_span_of(best.bytes + best.len),
				   .width = best.bytes[0] == '0' ? (int)best.len : 0 };
	return tmt_span_to_u64(best, &out->rank);
}

static int compare_sets(const struct rank_name *a, const struct rank_name *b)
{
	return tmt_span_compare(a->before, b->before) ?: tmt_span_compare(a->after, b->after);
}

static int compare_names(const void *left, const void *right)
{
	const struct rank_name *a = left, *b = right;
	return compare_sets(a, b) ?: tmt_order(a->rank, b->rank);
}

/* The number of ranks that a name states, or 0. */
static uint64_t stated_count(const struct rank_name *name)
{
	const char *size = strstr(name->whole, "world_size_");
	const char *digits = size ? size + strlen("world_size_") :
			     tmt_name_matches(name->after.bytes, TMT_WORDS("[-_]of[-_]*")) ?
				    name->after.bytes + strlen("-of-") :
				    "";
	uint64_t count;
	return tmt_span_to_u64((struct tmt_span){ digits, strspn(digits, "0123456789") }, &count) ?
		       count :
		       0;
}

static int check_complete(const struct rank_name *set, size_t count, struct tmt_error *err)
{
	uint64_t stated = stated_count(set);
	/* Names such as 1-of-4 count from 1. */
	uint64_t first = set->rank == 1 && set[count - 1].rank == stated, next = first;
	for (size_t i = 0; i < count && set[i].rank == next; i++)
		next++;
	if (next - first == count && count >= stated)
		return 0;
	return tmt_malformed(err, "rank %" PRIu64 " is missing: there is no %s%0*" PRIu64 "%s",
			     next, TMT_SHOW(set->before), set->width, next, TMT_SHOW(set->after));
}

static struct replica *claim(struct ranks *ranks, struct tmt_span name, bool *is_new)
{
	uint64_t hash = tmt_hash(name.bytes, name.len, 0);
	*is_new = false;
	for (struct tmt_link *link = NULL; (link = tmt_table_next(&ranks->replicas, hash, link));)
		if (tmt_span_equal(((struct replica *)link)->name, name))
			return (struct replica *)link;
	struct replica *replica = tmt_arena_alloc(&ranks->arena, 1, sizeof(*replica));
	if (!replica)
		return NULL;
	replica->name = name;
	tmt_table_add(&ranks->replicas, &replica->link, hash);
	*is_new = true;
	return replica;
}

static bool is_whole_member(const struct tmt_part *part)
{
	return part->member && !part->expression && part->size == part->member->size;
}

/* Statistics such as a batch norm's may differ between ranks, but a shape that does is a piece. */
static int compare_replica(struct ranks *ranks, struct replica *replica,
			   const struct tmt_tensor *other, struct tmt_error *err)
{
	const struct tmt_tensor *first = replica->tensor;
	if (!first)
		return 0;
	if (first->rank != other->rank || first->parts->dtype != other->parts->dtype ||
	    memcmp(first->shape, other->shape, first->rank * sizeof(*first->shape)) != 0)
		return tmt_malformed(
			err,
			"tensor '%s' is not distributed, but the ranks disagree on its type or shape",
			TMT_SHOW(other->key));
	if (!replica->differs && is_whole_member(first->parts) && is_whole_member(other->parts) &&
	    first->parts->member->crc != other->parts->member->crc) {
		replica->differs = true;
		tmt_buffer_add(&ranks->differing, &replica->name, sizeof(replica->name));
	}
	return 0;
}

/* Names and parts stay in the file's arena, which the set of files takes over. */
static int take_replicas(struct ranks *ranks, const struct tmt_model *file, const char *name,
			 struct tmt_source *source, struct tmt_error *err)
{
	struct tmt_model *model = ranks->input->model;
	bool is_new, needs_sources = false;
	TMT_FOR_TENSORS(tensor, file) {
		struct replica *replica = claim(ranks, tensor->key, &is_new);
		if (!replica)
			return tmt_fail_memory(err);
		if (!is_new) {
			TMT_TRY(compare_replica(ranks, replica, tensor, err));
			continue;
		}
		if (!(replica->tensor = tmt_arena_dup(&ranks->arena, tensor, sizeof(*tensor))))
			return tmt_fail_memory(err);
		bool is_plain = tmt_span_equal(tensor->layout, TMT_DENSE) &&
				tensor->parts->source == source && tensor->parts->dtype->bits >= 8;
		needs_sources |= !is_plain;
		TMT_TRY(is_plain ? tmt_joiner_add_whole(ranks->joiner, name, tensor->key,
							tensor->shape, tensor->rank, *tensor->parts,
							err) :
				   tmt_model_add(model, tensor, err));
	}
	TMT_FOR_SKIPPED(entry, file) {
		if (!claim(ranks, entry->name, &is_new))
			return tmt_fail_memory(err);
		if (is_new || entry->kind != TMT_SKIP_OBJECT)
			tmt_buffer_add(&model->skipped, entry, sizeof(*entry));
	}
	model->attributes = model->attributes.bytes ? model->attributes : file->attributes;
	TMT_FOR_ITEMS(struct tmt_source *, held, &file->sources)
		TMT_TRY(needs_sources ? tmt_model_hold(model, *held, err) : 0);
	return tmt_buffer_check(&model->skipped, err);
}

static int take_distributed(struct tmt_torch *torch, struct tmt_span name,
			    const struct tmt_torch_wrapper *wrapper, struct tmt_error *err)
{
	return tmt_placement_add(torch->hooks->context, torch, name, wrapper, err);
}

static int read_rank(struct ranks *ranks, const char *name, struct tmt_error *err)
{
	struct tmt_fileset *files = ranks->input->files;
	struct tmt_rank_file file = { ranks->joiner, tmt_arena_printf(&files->arena, "%s", name) };
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOMODEL struct tmt_model *model = tmt_model_new();
	if (!model || !file.name)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_fileset_open(files, name, &source, err));
	int rc =
		tmt_model_hold(model, source, err) ?:
			tmt_torch_read_archive(&(struct tmt_format_input){ ranks->input->runtime, source, source->size, model }, &(struct tmt_torch_hooks){ .take_distributed = take_distributed, .context = &file }, err) ?:
			take_replicas(ranks, model, file.name, source, err);
	tmt_arena_absorb(&files->arena, &model->arena);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", name) : 0;
}

static int find_distributed(struct tmt_torch *torch, struct tmt_pickled *root,
			    struct tmt_error *err)
{
	*(bool *)torch->hooks->context = torch->pickle->has_distributed;
	return 0;
}

/* Returns 1 if the first of a set's files that can be read has distributed tensors. */
static int is_distributed(const struct tmt_folder_input *input, const struct rank_name *set,
			  size_t count, struct tmt_error *err)
{
	for (size_t i = 0; i < tmt_min(count, 2); i++) {
		TMT_AUTOSOURCE struct tmt_source *source = NULL;
		TMT_AUTOMODEL struct tmt_model *model = tmt_model_new();
		if (!model)
			return tmt_fail_memory(err);
		bool has_any = false;
		int rc = tmt_fileset_open(input->files, set[i].whole, &source, err) ?:
				 tmt_torch_read_archive(
					 &(struct tmt_format_input){ input->runtime, source,
								     source->size, model },
					 &(struct tmt_torch_hooks){ .take_root = find_distributed,
								    .context = &has_any },
					 err);
		if (rc == 0 || tmt_source_failure_is_transient(&input->files->source, rc))
			return rc ?: has_any;
	}
	return 0;
}

static size_t size_of_set(const struct rank_name *set, const struct rank_name *end)
{
	size_t count = 1;
	while (set + count < end && compare_sets(set, set + count) == 0)
		count++;
	return count;
}

/* A trainer's other state is the model only if -o weights asks for it. `*out` stays NULL if no set
 * has distributed tensors. */
static int choose_set(const struct tmt_folder_input *input, const struct rank_name *names,
		      const struct rank_name *end, const struct rank_name **out,
		      struct tmt_error *err)
{
	/* Probing must not make the files of other sets count as the checkpoint's. */
	struct tmt_folder_input probe = *input;
	TMT_AUTOFILESET struct tmt_fileset *files = NULL;
	TMT_TRY(tmt_fileset_again(input->files, &files, err));
	probe.files = files;
	struct rank_name chosen;
	if (input->chosen && !split_name(input->chosen, &chosen))
		return 0;
	for (const struct rank_name *set = names; set < end; set += size_of_set(set, end)) {
		size_t count = size_of_set(set, end);
		bool may_be = input->chosen ? compare_sets(set, &chosen) == 0 :
					      !tmt_name_matches(set->whole,
								TMT_WORDS("*optim*", "extra_state*",
									  "rng_state*"));
		if (!may_be || (count == 1 && !strstr(set->whole, "rank")))
			continue;
		int rc = is_distributed(&probe, set, count, err);
		TMT_TRY(rc);
		if (rc > 0 && *out)
			return tmt_fail(
				err, EINVAL,
				"it holds several sets of ranks' files, such as %s and %s; choose one with -o weights=FILE",
				(*out)->whole, set->whole);
		*out = rc > 0 ? set : *out;
	}
	return 0;
}

static int read_folder(const struct tmt_folder_input *input, struct tmt_error *err)
{
	TMT_BUFFER(listing);
	TMT_BUFFER(names);
	TMT_JOINER(joiner, input);
	TMT_CLEANUP(ranks_free) struct ranks ranks = { input, .joiner = &joiner };
	input->files->follows_links = true;
	TMT_TRY(tmt_fileset_list(input->files, "", &ranks.arena, &listing, err));
	TMT_FOR_ITEMS(struct tmt_fileset_entry, entry, &listing) {
		struct rank_name name;
		if (!entry->is_directory && split_name(entry->name, &name))
			tmt_buffer_add(&names, &name, sizeof(name));
	}
	if (names.failed || !tmt_table_init(&ranks.replicas))
		return tmt_fail_memory(err);
	if (names.len == 0)
		return -ENOMEDIUM;
	tmt_buffer_sort(&names, sizeof(struct rank_name), compare_names);
	const struct rank_name *first = TMT_ITEMS(&names, struct rank_name), *set = NULL;
	const struct rank_name *end = first + TMT_ITEM_COUNT(&names, struct rank_name);
	TMT_TRY(choose_set(input, first, end, &set, err));
	if (!set)
		return -ENOMEDIUM;
	size_t count = size_of_set(set, end);
	TMT_TRY(check_complete(set, count, err));
	TMT_FOR_EACH(name, set, count)
		TMT_TRY(read_rank(&ranks, name->whole, err));
	if (ranks.differing.len > 0)
		tmt_log_names(
			TMT_WARNING, input->files->source.name,
			"these are not distributed but differ between ranks; the first rank's are served",
			&ranks.differing);
	return tmt_joiner_finish(&joiner, err);
}

const struct tmt_format tmt_format_torch_ranks = {
	.name = "torch_ranks",
	.global_attributes = (const char *const[]){ NULL },
	.in_folder = &(const struct tmt_folder_format){ .markers = { MARKERS },
							.own_entries = { "fsdp_config.json" },
							.read = read_folder },
};
