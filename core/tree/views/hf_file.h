/* The read-only files of .as/hf: weights and indexes, and side files that cannot be edited. */
#pragma once

#include "format/hf/folder.h"
#include "tree/views/views.h"

extern const struct tmt_node_kind tmt_hf_file_kind;

/* These need the tree lock. */

/* Makes a new node of that kind show a file, and keeps a reference to its folder. */
void tmt_hf_file_init(struct tmt_node *node, struct tmt_hf_folder *folder,
		      const struct tmt_hf_file *file, const struct tmt_view_snapshot *snapshot);

/* If the node shows the same bytes as `file`, makes it one of this generation and returns true. */
bool tmt_hf_file_renew(struct tmt_node *node, const struct tmt_hf_file *file, uint64_t generation);

uint64_t tmt_hf_file_generation(const struct tmt_node *node);
