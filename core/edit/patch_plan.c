/* A reader has to look at every patch, so they should be few; a change rewrites those that it
 * meets, so they should be small.
 *
 * A change absorbs the smallest patches when together they are FANOUT times the largest of them, so
 * merging stores a byte again only a logarithmic number of times. It stops at a share of all that
 * is patched. What is left of the patches that a change meets is split, so that the next change
 * nearby costs less, and is kept apart from the change, so that repeating that costs only itself.
 */
#include "edit/patch_plan.h"

/* SPLIT is below FANOUT, or the pieces would be merged again at once. */
enum { FANOUT = 16, SPLIT = 8, SHARES = 64 };
#define MIN_SPLIT_PIECE (16 * TMT_KIB)
#define MIN_MERGED_PIECE (256 * TMT_KIB)

void tmt_patch_plan_free(struct tmt_patch_plan *plan)
{
	tmt_buffer_free(&plan->drops);
	tmt_patches_free(&plan->pieces);
}

static bool meets(const struct tmt_patch *change, const struct tmt_patch *patch)
{
	struct tmt_interval found;
	TMT_FOR_ITEMS(const struct tmt_interval, range, &change->ranges)
		if (tmt_intervals_first(&patch->ranges, range->start, range->end, &found))
			return true;
	return tmt_intervals_first(&patch->ranges, change->kept, UINT64_MAX, &found);
}

static void add_range(struct tmt_buffer *ranges, uint64_t start, uint64_t end)
{
	if (start < end)
		tmt_buffer_add(ranges, &(struct tmt_interval){ start, end, 0 },
			       sizeof(struct tmt_interval));
}

/* Adds the ranges of a patch that the change neither replaces nor cuts off. */
static void add_survivors(struct tmt_buffer *out, const struct tmt_patch *patch,
			  const struct tmt_patch *change)
{
	TMT_FOR_INTERVALS(range, &patch->ranges, 0, change->kept) {
		uint64_t start = range.start;
		TMT_FOR_INTERVALS(replaced, &change->ranges, range.start, range.end) {
			add_range(out, start, replaced.start);
			start = replaced.end;
		}
		add_range(out, start, range.end);
	}
}

/* The size of a patch with these ranges. */
static uint64_t blob_size(const struct tmt_buffer *ranges)
{
	return tmt_intervals_measure(ranges, 0, UINT64_MAX) +
	       tmt_patch_index_size(tmt_intervals_count(ranges));
}

/* Deals the ranges out in order, to new patches of about `limit` bytes. */
static int add_pieces(struct tmt_patch_plan *plan, const struct tmt_buffer *ranges, uint64_t limit,
		      struct tmt_error *err)
{
	struct tmt_patch *piece = NULL;
	uint64_t data = 0;
	TMT_FOR_ITEMS(const struct tmt_interval, range, ranges)
		for (uint64_t at = range->start, len; at < range->end; at += len, data += len) {
			size_t count = piece ? tmt_intervals_count(&piece->ranges) : 0;
			if (!piece || count == TMT_PATCH_MAX_RANGES ||
			    data + tmt_patch_index_size(count + 1) >= limit) {
				if (!(piece = tmt_buffer_extend(&plan->pieces, sizeof(*piece))))
					return tmt_fail_memory(err);
				*piece = (struct tmt_patch){ 0 };
				data = count = 0;
			}
			len = tmt_min(range->end - at,
				      limit - data - tmt_patch_index_size(count + 1));
			add_range(&piece->ranges, at, at + len);
			TMT_TRY(tmt_buffer_check(&piece->ranges, err));
		}
	return 0;
}

struct candidate {
	uint64_t size;
	size_t index;
};

static int compare_sizes(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;
	return tmt_order(a->size, b->size) ?: tmt_order(a->index, b->index);
}

/* Leaves the candidates that a change of `bytes` absorbs. */
static void choose_absorbed(struct tmt_buffer *candidates, uint64_t bytes, uint64_t block)
{
	uint64_t room = tmt_round_up(bytes, block);
	size_t seen = 0, chosen = 0;
	tmt_buffer_sort(candidates, sizeof(struct candidate), compare_sizes);
	TMT_FOR_ITEMS(const struct candidate, candidate, candidates) {
		bytes += candidate->size;
		room += tmt_round_up(candidate->size, block);
		seen++;
		/* A blob takes a whole block, so what fits in that costs nothing. */
		if (bytes <= block || room / FANOUT >= tmt_round_up(candidate->size, block))
			chosen = seen;
	}
	candidates->len = chosen * sizeof(struct candidate);
}

int tmt_patch_plan_make(struct tmt_patch_plan *plan, const struct tmt_buffer *patches,
			const struct tmt_patch *change, uint64_t data_size, uint64_t block,
			struct tmt_error *err)
{
	const struct tmt_patch *old = TMT_ITEMS(patches, struct tmt_patch);
	size_t count = TMT_ITEM_COUNT(patches, struct tmt_patch);
	uint64_t own = blob_size(&change->ranges), total = own;
	for (size_t i = 0; i < count; i++)
		total += old[i].blob->size;
	uint64_t limit = tmt_round_up(tmt_max(total / SHARES, MIN_MERGED_PIECE), block);

	TMT_BUFFER(survivors);
	TMT_BUFFER(candidates);
	for (size_t i = 0; i < count; i++) {
		bool is_met = meets(change, &old[i]);
		struct candidate candidate = { old[i].blob->size, i };
		tmt_buffer_add(&plan->drops, &is_met, sizeof(is_met));
		if (is_met)
			add_survivors(&survivors, &old[i], change);
		else if (candidate.size < limit / 2 &&
			 tmt_intervals_count(&old[i].ranges) < TMT_PATCH_MAX_RANGES / 2)
			tmt_buffer_add(&candidates, &candidate, sizeof(candidate));
	}
	if (plan->drops.failed || survivors.failed || candidates.failed)
		return tmt_fail_memory(err);
	tmt_intervals_unite(&survivors);

	TMT_BUFFER(merged);
	uint64_t surviving = blob_size(&survivors);
	if (survivors.len > 0 && own + surviving <= block) {
		TMT_SWAP(merged, survivors);
		own += surviving;
	}
	uint64_t split = tmt_round_up(tmt_max(surviving / SPLIT, MIN_SPLIT_PIECE), block);
	TMT_TRY(add_pieces(plan, &survivors, tmt_min(split, limit), err));

	choose_absorbed(&candidates, own, block);
	TMT_FOR_ITEMS(const struct candidate, absorbed, &candidates) {
		TMT_ITEMS(&plan->drops, bool)[absorbed->index] = true;
		add_survivors(&merged, &old[absorbed->index], change);
	}
	/* Bytes that were written and cut off again must not stay in the blob either. */
	plan->keeps_change = merged.len == 0 && !merged.failed &&
			     tmt_intervals_count(&change->ranges) <= TMT_PATCH_MAX_RANGES &&
			     tmt_intervals_measure(&change->ranges, 0, UINT64_MAX) == data_size;
	if (plan->keeps_change)
		return 0;
	tmt_buffer_add_span(&merged, tmt_buffer_span(&change->ranges));
	TMT_TRY(tmt_buffer_check(&merged, err));
	tmt_intervals_unite(&merged);
	TMT_TRY(add_pieces(plan, &merged, limit, err));
	/* Even without ranges, a patch must record the new size. */
	if (plan->pieces.len == 0)
		tmt_buffer_add(&plan->pieces, &(struct tmt_patch){ 0 }, sizeof(struct tmt_patch));
	return tmt_buffer_check(&plan->pieces, err);
}
