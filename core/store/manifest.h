/* The manifest of a container that is being edited. Each tensor is kept as its encoded entry, so
 * those that no edit touches are written back byte for byte. Not thread-safe. */
#pragma once

#include "base/cbor_tree.h"
#include "format/zt/zt.h"
#include "store/status_table.h"

struct tmt_manifest;

/* Borrows from `file`, which must outlive the manifest. */
int tmt_manifest_new(const struct tmt_zt_file *file, struct tmt_manifest **out,
		     struct tmt_error *err);
void tmt_manifest_free(struct tmt_manifest *manifest); /* takes NULL too */
TMT_DEFINE_CLEANUP(tmt_manifest_free, struct tmt_manifest)
#define TMT_AUTOMANIFEST TMT_CLEANUP(tmt_manifest_free_at)

/* All of it but the journal and the status. Its edits are kept and undone with the manifest's. */
struct tmt_cbor_tree *tmt_manifest_tree(struct tmt_manifest *manifest);

size_t tmt_manifest_count(const struct tmt_manifest *manifest);
size_t tmt_manifest_attribute_count(const struct tmt_manifest *manifest);
bool tmt_manifest_has(const struct tmt_manifest *manifest, struct tmt_span key);

/* An upper bound on the size of the encoded manifest. */
uint64_t tmt_manifest_size_bound(const struct tmt_manifest *manifest);

/* Edits are tentative until tmt_manifest_keep() or tmt_manifest_undo(), which cannot fail. */
int tmt_manifest_remove(struct tmt_manifest *manifest, struct tmt_span key, struct tmt_error *err);
int tmt_manifest_add(struct tmt_manifest *manifest, const struct tmt_tensor *tensor,
		     struct tmt_error *err); /* -EEXIST if its key is taken */
/* Gives the entry of a tensor's key the one part that `tensor` has, or takes that away. */
int tmt_manifest_set_part(struct tmt_manifest *manifest, const struct tmt_tensor *tensor,
			  bool removes, struct tmt_error *err);
int tmt_manifest_set_attributes(struct tmt_manifest *manifest, struct tmt_span attributes,
				struct tmt_error *err);

/* Sets one attribute, or with an absent `value` removes it. */
int tmt_manifest_set_attribute(struct tmt_manifest *manifest, struct tmt_span key,
			       struct tmt_span value, struct tmt_error *err);

/* Sets the root key TMT_ZT_HISTORY_KEY. */
int tmt_manifest_set_history(struct tmt_manifest *manifest, struct tmt_span link,
			     struct tmt_error *err);

/* Not in use until it is loaded. Its edits are kept and undone with the manifest's. */
struct tmt_status_table *tmt_manifest_status(struct tmt_manifest *manifest);

/* Whether the tentative edits, taken together, change anything. */
bool tmt_manifest_differs(const struct tmt_manifest *manifest);
void tmt_manifest_keep(struct tmt_manifest *manifest);
void tmt_manifest_undo(struct tmt_manifest *manifest);

/* Adds the tentative edits as a record (format/zt/records.h) that follows the checksum `previous`,
 * and returns its own. */
uint64_t tmt_manifest_add_record(const struct tmt_manifest *manifest,
				 const struct tmt_zt_journal *journal, uint64_t previous,
				 struct tmt_buffer *out);

/* Fills an empty buffer with the manifest. With a journal, in a version whose manifest must meet
 * its footer, it ends in padding of length 0: its last 8 bytes are that length, big-endian. Sets
 * the journal's checksum. */
int tmt_manifest_encode(struct tmt_manifest *manifest, struct tmt_zt_journal *journal,
			struct tmt_buffer *out, struct tmt_error *err);
