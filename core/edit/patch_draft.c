#include "edit/patch_draft.h"

#include "edit/patch_plan.h"
#include "edit/reading.h"
#include "model/expression/patched.h"

#define COPY_STEP (256 * TMT_KIB)

struct tmt_patch_draft {
	struct tmt_editor *editor;
	struct tmt_patch patch;
	struct tmt_draft *data;	  /* the bytes of its ranges, in the order of their first writes */
	struct tmt_buffer sealed; /* sealed_blob */
};

struct sealed_blob {
	struct tmt_draft *draft; /* owned */
	struct tmt_part part;
};

int tmt_patch_draft_new(struct tmt_editor *editor, uint64_t size, struct tmt_patch_draft **out,
			struct tmt_error *err)
{
	TMT_AUTOFREE struct tmt_patch_draft *draft = malloc(sizeof(*draft));
	if (!draft)
		return tmt_fail_memory(err);
	*draft = (struct tmt_patch_draft){ .editor = editor,
					   .patch = { .kept = size, .size = size } };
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
	TMT_FOR_ITEMS(struct sealed_blob, blob, &draft->sealed)
		tmt_draft_free(blob->draft);
	tmt_buffer_free(&draft->sealed);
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
	size_t kept = tmt_clamp_read(len, offset, draft->patch.kept);
	memset((char *)bytes + kept, 0, len - kept);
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

/* Seals the data of `from` with its index, and moves it to the draft's blobs. */
static int seal_blob(struct tmt_patch_draft *draft, struct tmt_patch_draft *from, uint64_t kept,
		     struct tmt_error *err)
{
	TMT_BUFFER(index);
	struct sealed_blob blob = { .draft = from->data };
	from->patch.kept = kept;
	tmt_patch_add_index(&index, &from->patch);
	TMT_TRY(tmt_buffer_check(&index, err));
	TMT_TRY(tmt_draft_write(blob.draft, tmt_buffer_span(&index), tmt_draft_size(blob.draft),
				err));
	TMT_TRY(tmt_draft_seal(blob.draft, TMT_SEAL_FINAL, &blob.part, err));
	tmt_buffer_add(&draft->sealed, &blob, sizeof(blob));
	TMT_TRY(tmt_buffer_check(&draft->sealed, err));
	from->data = NULL;
	return 0;
}

/* Seals a patch with the bytes that `patches` and then the draft give to `ranges`. */
static int seal_piece(struct tmt_patch_draft *draft, const struct tmt_buffer *patches,
		      const struct tmt_buffer *ranges, uint64_t kept, struct tmt_error *err)
{
	TMT_CLEANUP(tmt_patch_draft_free_at) struct tmt_patch_draft *piece = NULL;
	uint64_t size = tmt_intervals_measure(ranges, 0, UINT64_MAX);
	TMT_AUTOFREE char *chunk = malloc(tmt_min(size, COPY_STEP) + 1);
	if (!chunk)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_patch_draft_new(draft->editor, draft->patch.size, &piece, err));
	tmt_draft_expect(piece->data, size + tmt_patch_index_size(tmt_intervals_count(ranges)));
	TMT_FOR_ITEMS(const struct tmt_interval, range, ranges)
		for (uint64_t at = range->start; at < range->end; at += COPY_STEP) {
			struct tmt_span bytes = { chunk, tmt_min(range->end - at, COPY_STEP) };
			TMT_TRY(tmt_patches_apply(patches, chunk, bytes.len, at, err));
			TMT_TRY(tmt_patch_draft_apply(draft, chunk, bytes.len, at, err));
			TMT_TRY(tmt_patch_draft_write(piece, bytes, at, err));
		}
	return seal_blob(draft, piece, kept, err);
}

/* Gives `part` without those of its `count` patches that `drops` marks. */
static int drop_patches(struct tmt_arena *arena, const struct tmt_part *part, const bool *drops,
			size_t count, struct tmt_part *out, struct tmt_error *err)
{
	if (count == 0 || !memchr(drops, true, count)) {
		*out = *part;
		return 0;
	}
	TMT_TRY(drop_patches(arena, tmt_patched_beneath(part), drops, count - 1, out, err));
	return drops[count - 1] ?
		       0 :
		       tmt_part_patch(arena, out, tmt_patched_blob(part), part->size, out, err);
}

int tmt_patch_draft_seal(struct tmt_patch_draft *draft, const struct tmt_part *part,
			 struct tmt_arena *arena, struct tmt_part *out, struct tmt_error *err)
{
	struct tmt_editor *editor = draft->editor;
	TMT_PATCHES(patches);
	TMT_CLEANUP(tmt_patch_plan_free) struct tmt_patch_plan plan = { 0 };
	TMT_TRY(tmt_part_open_patches(editor->runtime, part, &patches, err));
	TMT_TRY(tmt_patch_plan_make(&plan, &patches, &draft->patch, tmt_draft_size(draft->data),
				    tmt_store_version(editor->store)->alignment, err));
	size_t count = TMT_ITEM_COUNT(&plan.pieces, struct tmt_patch) + plan.keeps_change;
	TMT_FOR_ITEMS(const bool, drops, &plan.drops)
		count += !*drops;
	if (count > TMT_MAX_PATCHES)
		return -E2BIG;

	/* The patch that cut the original may be one that goes. */
	uint64_t kept = tmt_patches_kept(&patches, draft->patch.kept);
	TMT_FOR_ITEMS(const struct tmt_patch, piece, &plan.pieces)
		TMT_TRY(seal_piece(draft, &patches, &piece->ranges, kept, err));
	if (plan.keeps_change)
		TMT_TRY(seal_blob(draft, draft, kept, err));

	TMT_STORE_LOCKED(editor->store);
	TMT_TRY(drop_patches(arena, part, TMT_ITEMS(&plan.drops, bool),
			     TMT_ITEM_COUNT(&plan.drops, bool), out, err));
	TMT_FOR_ITEMS(const struct sealed_blob, blob, &draft->sealed)
		TMT_TRY(tmt_part_patch(arena, out, &blob->part, draft->patch.size, out, err));
	return 0;
}

void tmt_patch_draft_committed(struct tmt_patch_draft *draft)
{
	TMT_FOR_ITEMS(struct sealed_blob, blob, &draft->sealed)
		tmt_draft_committed(blob->draft, &blob->part);
}
