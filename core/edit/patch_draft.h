/* The changes to a committed part from its first write until they are committed as a patch. Only
 * the bytes that are written are stored, and those of the part are not read. Not thread-safe,
 * except that reads may run beside each other. After a failure it can only be freed. */
#pragma once

#include "edit/draft.h"

struct tmt_patch_draft;

/* No changes yet, to a part of `size` bytes. */
int tmt_patch_draft_new(struct tmt_editor *editor, uint64_t size, struct tmt_patch_draft **out,
			struct tmt_error *err);

/* Gives back all the room that was not committed. Takes NULL too. */
void tmt_patch_draft_free(struct tmt_patch_draft *draft);

uint64_t tmt_patch_draft_size(const struct tmt_patch_draft *draft);

/* How many of the part's first bytes the result depends on. */
uint64_t tmt_patch_draft_needs(const struct tmt_patch_draft *draft);

/* Whether it has all the ranges that a patch may have. */
bool tmt_patch_draft_is_full(const struct tmt_patch_draft *draft);

int tmt_patch_draft_write(struct tmt_patch_draft *draft, struct tmt_span bytes, uint64_t offset,
			  struct tmt_error *err);
void tmt_patch_draft_resize(struct tmt_patch_draft *draft, uint64_t size);

/* Makes the changes to `len` bytes of the part, which are those from `offset` on. */
int tmt_patch_draft_apply(const struct tmt_patch_draft *draft, void *bytes, size_t len,
			  uint64_t offset, struct tmt_error *err);

/* Makes them to `*whole`, a draft of the bytes that they need. If they need none, `*whole` may be
 * replaced. Afterwards `draft` can only be freed. */
int tmt_patch_draft_replay(struct tmt_patch_draft *draft, struct tmt_draft **whole,
			   struct tmt_error *err);

/* Whether a whole copy serves better than one more patch on `part`. `is_remote` is for its
 * original. */
bool tmt_patch_draft_prefers_copy(const struct tmt_patch_draft *draft, const struct tmt_part *part,
				  bool is_remote);

/* Puts the patch in the container, and gives `part` with it, and with no other patch that has the
 * bytes that it replaces. The store's lock guards `arena`, which must last as long as the model.
 * -E2BIG, which changes nothing, if the part would have too many patches. */
int tmt_patch_draft_seal(struct tmt_patch_draft *draft, const struct tmt_part *part,
			 struct tmt_arena *arena, struct tmt_part *out, struct tmt_error *err);

/* Call it once the sealed part is committed. The draft can then only be freed. */
void tmt_patch_draft_committed(struct tmt_patch_draft *draft);
