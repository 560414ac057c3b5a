/* The manifest of a container that is being edited. Each tensor is kept as its encoded entry, so
 * those that no edit touches are written back byte for byte. Not thread-safe. */
#pragma once

#include "format/zt/zt.h"

struct tmt_manifest;

/* Borrows from `file`, which must outlive the manifest. */
int tmt_manifest_new(const struct tmt_zt_file *file, struct tmt_manifest **out,
		     struct tmt_error *err);
void tmt_manifest_free(struct tmt_manifest *manifest); /* takes NULL too */

size_t tmt_manifest_count(const struct tmt_manifest *manifest);
bool tmt_manifest_has(const struct tmt_manifest *manifest, struct tmt_span key);

/* Absent if there are none. Valid until they are set. */
struct tmt_span tmt_manifest_attributes(const struct tmt_manifest *manifest);

/* No less than tmt_manifest_render() would add. */
uint64_t tmt_manifest_size_bound(const struct tmt_manifest *manifest);

/* Edits are tentative until tmt_manifest_keep() or tmt_manifest_undo(), which cannot fail. */
int tmt_manifest_remove(struct tmt_manifest *manifest, struct tmt_span key, struct tmt_error *err);
int tmt_manifest_add(struct tmt_manifest *manifest, const struct tmt_tensor *tensor,
		     struct tmt_error *err); /* -EEXIST if its key is taken */
int tmt_manifest_set_attributes(struct tmt_manifest *manifest, struct tmt_span attributes,
				struct tmt_error *err);

/* An overlay's notes are the pairs of one map within the attributes. From this call on they are
 * edited one by one, as tensors are, and take the place of that map whatever it holds. */
#define TMT_OVERLAY_KEY "tensormount.overlay"
#define TMT_OVERLAY_NOTES_KEY "tensors"
int tmt_manifest_keep_notes(struct tmt_manifest *manifest, struct tmt_error *err);

size_t tmt_manifest_note_count(const struct tmt_manifest *manifest);

/* A note is a CBOR item; an absent span stands for none. Setting one is a tentative edit. */
struct tmt_span tmt_manifest_note(const struct tmt_manifest *manifest, struct tmt_span key);
int tmt_manifest_set_note(struct tmt_manifest *manifest, struct tmt_span key, struct tmt_span note,
			  struct tmt_error *err);

/* Whether the tentative edits, taken together, change anything. */
bool tmt_manifest_differs(const struct tmt_manifest *manifest);
void tmt_manifest_keep(struct tmt_manifest *manifest);
void tmt_manifest_undo(struct tmt_manifest *manifest);

/* Fills an empty buffer with the manifest. With a journal, in a version whose manifest must meet
 * its footer, it ends in padding of length 0: its last 8 bytes are that length, big-endian. */
void tmt_manifest_render(const struct tmt_manifest *manifest, const struct tmt_zt_journal *journal,
			 struct tmt_buffer *out);
