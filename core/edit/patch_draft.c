/* Each commit adds a patch, and a reader has to look at them all. So a new patch absorbs those
 * before it when together they are FANOUT times the oldest of them. A part then has few patches,
 * and a byte is stored again only a logarithmic number of times. */
#include "edit/patch_draft.h"

#include "model/expression/patched.h"
#include "stream/layout/patch.h"

enum { FANOUT = 16 };
#define COPY_STEP (256 * TMT_KIB)

struct tmt_patch_draft {
	struct tmt_editor *editor;
	struct tmt_patch patch;
	struct tmt_draft *data; /* the bytes of its ranges, in the order of their first writes */
};

int tmt_patch_draft_new(struct tmt_editor *editor, uint64_t size, struct tmt_patch_draft **out,
			struct tmt_error *err)
{
	TMT_AUTOFREE struct tmt_patch_draft *draft = malloc(sizeof(*draft));
	if (!draft)
		return tmt_fail_memory(err);
	*draft = (struct tmt_patch_draft){ editor, { .kept = size, .size = size }, NULL };
	TMT_TRY(tmt_draft_new(editor, &draft->data, err));
	*out = TMT_TAKE(draft);
	return 0;
}

void tmt_patch_draft_free(struct tmt_patch_draft *draft)
{
	if (!draft)
		return;
	tmt_patch_free(&draft->patch);
	tmt_draft_free(draft->data);
	free(draft);
}

TMT_DEFINE_CLEANUP(tmt_patch_draft_free, struct tmt_patch_draft)

uint64_t tmt_patch_draft_size(const struct tmt_patch_draft *draft)
{
	return draft->patch.size;
}

uint64_t tmt_patch_draft_needs(const struct tmt_patch_draft *draft)
{
	const struct tmt_patch *patch = &draft->patch;
	return tmt_intervals_measure(&patch->ranges, 0, patch->kept) < patch->kept ? patch->kept :
										     0;
}

bool tmt_patch_draft_is_full(const struct tmt_patch_draft *draft)
{
	return tmt_intervals_count(&draft->patch.ranges) >= TMT_PATCH_MAX_RANGES;
}

int tmt_patch_draft_write(struct tmt_patch_draft *draft, struct tmt_span bytes, uint64_t offset,
			  struct tmt_error *err)
{
	struct tmt_buffer *ranges = &draft->patch.ranges;
	uint64_t end = offset + bytes.len;
	for (uint64_t at = offset; at < end;) {
		struct tmt_interval next = { end, end, 0 };
		tmt_intervals_first(ranges, at, end, &next);
		if (next.start > at) {
			next = (struct tmt_interval){ at, next.start, tmt_draft_size(draft->data) };
			tmt_intervals_add(ranges, next);
			TMT_TRY(tmt_buffer_check(ranges, err));
		}
		struct tmt_span piece = { bytes.bytes + (at - offset), next.end - at };
		TMT_TRY(tmt_draft_write(draft->data, piece, next.position, err));
		at = next.end;
	}
	draft->patch.size = tmt_max(draft->patch.size, end);
	return 0;
}

void tmt_patch_draft_resize(struct tmt_patch_draft *draft, uint64_t size)
{
	tmt_intervals_remove(&draft->patch.ranges, size, UINT64_MAX);
	draft->patch.kept = tmt_min(draft->patch.kept, size);
	draft->patch.size = size;
}

int tmt_patch_draft_apply(const struct tmt_patch_draft *draft, void *bytes, size_t len,
			  uint64_t offset, struct tmt_error *err)
{
	tmt_patch_cut(&draft->patch, bytes, len, offset);
	TMT_FOR_INTERVALS(range, &draft->patch.ranges, offset, offset + len)
	TMT_TRY(tmt_draft_read(draft->data, (char *)bytes + (range.start - offset),
			       range.end - range.start, range.position, err));
	return 0;
}

/* Whether its data is the result as it is, as after one pass from front to back. */
static bool is_whole(const struct tmt_patch_draft *draft)
{
	struct tmt_interval first;
	return tmt_draft_size(draft->data) == draft->patch.size &&
	       tmt_intervals_first(&draft->patch.ranges, 0, draft->patch.size, &first) &&
	       first.start == 0 && first.end == draft->patch.size;
}

int tmt_patch_draft_replay(struct tmt_patch_draft *draft, struct tmt_draft **whole,
			   struct tmt_error *err)
{
	if (is_whole(draft)) {
		TMT_SWAP(*whole, draft->data);
		return 0;
	}
	TMT_AUTOFREE char *chunk = malloc(COPY_STEP);
	if (!chunk)
		return tmt_fail_memory(err);
	TMT_FOR_ITEMS(const struct tmt_interval, range, &draft->patch.ranges)
		for (uint64_t at = range->start; at < range->end; at += COPY_STEP) {
			struct tmt_span piece = { chunk, tmt_min(range->end - at, COPY_STEP) };
			TMT_TRY(tmt_patch_draft_apply(draft, chunk, piece.len, at, err));
			TMT_TRY(tmt_draft_write(*whole, piece, at, err));
		}
	return tmt_draft_resize(*whole, draft->patch.size, err);
}

bool tmt_patch_draft_prefers_copy(const struct tmt_patch_draft *draft, const struct tmt_part *part,
				  bool is_remote)
{
	if (tmt_patch_draft_needs(draft) == 0)
		return true;
	uint64_t stored = tmt_draft_size(draft->data);
	for (; tmt_part_is_patched(part); part = tmt_patched_beneath(part))
		stored += tmt_patched_blob(part)->size;
	/* Checking the original takes all of it, however little is left. */
	bool checks_too_much = tmt_original_is_checked(draft->editor->runtime, part) &&
			       draft->patch.kept < part->size / 2;
	return !is_remote && (stored > draft->patch.size / 2 || checks_too_much);
}

/* What remains of `part` without the patches that the draft absorbs, and how many it has. */
static const struct tmt_part *choose_beneath(const struct tmt_patch_draft *draft,
					     const struct tmt_part *part, size_t *patches)
{
	uint64_t block = tmt_store_version(draft->editor->store)->alignment;
	uint64_t bytes = tmt_draft_size(draft->data) + tmt_patch_index_size(&draft->patch);
	uint64_t room = tmt_round_up(bytes, block);
	const struct tmt_part *beneath = part;
	for (*patches = 0; tmt_part_is_patched(part); part = tmt_patched_beneath(part)) {
		uint64_t size = tmt_patched_blob(part)->size;
		bytes += size;
		room += tmt_round_up(size, block);
		++*patches;
		/* A blob takes a whole block, so what fits in that costs nothing. */
		if (bytes <= block || room / FANOUT >= tmt_round_up(size, block)) {
			beneath = tmt_patched_beneath(part);
			*patches = 0;
		}
	}
	return beneath;
}

/* Gives the ranges that the patches and then the draft replace, and lowers `*kept` to theirs. */
static void unite_ranges(const struct tmt_buffer *patches, const struct tmt_patch_draft *draft,
			 struct tmt_buffer *ranges, uint64_t *kept)
{
	tmt_buffer_add_span(ranges, tmt_buffer_span(&draft->patch.ranges));
	for (size_t i = TMT_ITEM_COUNT(patches, struct tmt_patch); i-- > 0;) {
		const struct tmt_patch *patch = TMT_ITEMS(patches, struct tmt_patch) + i;
		TMT_FOR_INTERVALS(range, &patch->ranges, 0, *kept)
		tmt_buffer_add(ranges, &range, sizeof(range));
		*kept = tmt_min(*kept, patch->kept);
	}
	tmt_intervals_unite(ranges);
}

/* Writes the draft anew, with the effect of `patches` before its own. */
static int absorb(struct tmt_patch_draft *draft, const struct tmt_buffer *patches,
		  struct tmt_error *err)
{
	TMT_CLEANUP(tmt_patch_draft_free_at) struct tmt_patch_draft *merged = NULL;
	TMT_AUTOFREE char *chunk = malloc(COPY_STEP);
	TMT_BUFFER(ranges);
	TMT_TRY(tmt_patch_draft_new(draft->editor, draft->patch.size, &merged, err));
	merged->patch.kept = draft->patch.kept;
	unite_ranges(patches, draft, &ranges, &merged->patch.kept);
	if (!chunk || ranges.failed)
		return tmt_fail_memory(err);
	if (tmt_intervals_count(&ranges) > TMT_PATCH_MAX_RANGES)
		return -E2BIG;
	TMT_FOR_ITEMS(const struct tmt_interval, range, &ranges)
		for (uint64_t at = range->start; at < range->end; at += COPY_STEP) {
			struct tmt_span piece = { chunk, tmt_min(range->end - at, COPY_STEP) };
			TMT_TRY(tmt_patches_apply(patches, chunk, piece.len, at, err));
			TMT_TRY(tmt_patch_draft_apply(draft, chunk, piece.len, at, err));
			TMT_TRY(tmt_patch_draft_write(merged, piece, at, err));
		}
	TMT_SWAP(*draft, *merged);
	return 0;
}

int tmt_patch_draft_seal(struct tmt_patch_draft *draft, const struct tmt_part *part,
			 struct tmt_arena *arena, struct tmt_part *out, struct tmt_error *err)
{
	size_t remaining;
	const struct tmt_part *beneath = choose_beneath(draft, part, &remaining);
	if (remaining >= TMT_MAX_PATCHES)
		return -E2BIG;
	TMT_PATCHES(absorbed);
	TMT_TRY(tmt_part_open_patches(draft->editor->runtime, part, beneath, &absorbed, err));
	/* Bytes that were written and cut off again must not stay in the blob. */
	bool has_dead_bytes = tmt_intervals_measure(&draft->patch.ranges, 0, UINT64_MAX) <
			      tmt_draft_size(draft->data);
	if (beneath != part || has_dead_bytes ||
	    tmt_intervals_count(&draft->patch.ranges) > TMT_PATCH_MAX_RANGES)
		TMT_TRY(absorb(draft, &absorbed, err));

	TMT_BUFFER(index);
	struct tmt_part blob;
	tmt_patch_add_index(&index, &draft->patch);
	TMT_TRY(tmt_buffer_check(&index, err));
	TMT_TRY(tmt_draft_write(draft->data, tmt_buffer_span(&index), tmt_draft_size(draft->data),
				err));
	TMT_TRY(tmt_draft_seal(draft->data, TMT_SEAL_FINAL, &blob, err));
	TMT_STORE_LOCKED(draft->editor->store);
	return tmt_part_patch(arena, beneath, &blob, draft->patch.size, out, err);
}

void tmt_patch_draft_committed(struct tmt_patch_draft *draft, const struct tmt_part *sealed)
{
	tmt_draft_committed(draft->data, tmt_patched_blob(sealed));
}
