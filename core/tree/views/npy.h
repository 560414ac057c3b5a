/* .as/npy, which mirrors the tensors' area. Its nodes are twins of the nodes that they show. They
 * are in no directory: one is made when it is asked for, and lives only while it is referred to. */
#pragma once

#include "tree/node.h"

/* These need the tree's lock. A twin that they give may have no reference yet. */

int tmt_npy_look_up(struct tmt_tree *tree, struct tmt_node *directory, struct tmt_span name,
		    struct tmt_node **out);

/* As tmt_tree_list(), behind "." and "..". */
int tmt_npy_list(struct tmt_tree *tree, struct tmt_node *directory, uint64_t cookie, bool reference,
		 tmt_tree_lister *accept, void *context);

/* The file that shows a tensor, or the directory that shows one. NULL without memory. */
struct tmt_node *tmt_npy_twin(struct tmt_tree *tree, struct tmt_node *shown, bool is_file);

/* These are tree.h's, for a directory of this area. */

int tmt_npy_create(struct tmt_tree *tree, struct tmt_place place, struct tmt_identity identity,
		   int flags, struct tmt_entry *out, struct tmt_handle **handle,
		   struct tmt_error *err);
int tmt_npy_mkdir(struct tmt_tree *tree, struct tmt_place place, struct tmt_identity identity,
		  struct tmt_entry *out, struct tmt_error *err);
int tmt_npy_remove(struct tmt_tree *tree, struct tmt_place place, bool is_directory,
		   struct tmt_error *err);
int tmt_npy_rename(struct tmt_tree *tree, struct tmt_place from, struct tmt_place to,
		   unsigned flags, struct tmt_error *err);
