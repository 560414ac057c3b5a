/* The rules of POSIX for making, removing and renaming entries, which the directories that can be
 * changed have in common. Each call checks them, and stages the change in an edit. */
#pragma once

#include "tree/edit.h"

/* Fails unless a new entry could have this name, and would keep it in the next mount. */
int tmt_place_check_name(struct tmt_place place, struct tmt_error *err);

/* Stages a new node at a place whose name has been checked. */
int tmt_place_add(struct tmt_edit *edit, struct tmt_place place, const struct tmt_node_kind *kind,
		  struct tmt_permissions permissions, struct tmt_node **out, struct tmt_error *err);

/* Commits an edit that adds `node`, and takes a reference to that. */
int tmt_place_commit_new(struct tmt_edit *edit, struct tmt_node *node, struct tmt_error *err);

/* Opens a new file, which has a reference for the caller. After a failure both are gone. */
int tmt_place_open_new(struct tmt_node *node, int flags, struct tmt_handle **handle,
		       struct tmt_error *err);

/* As unlink(2), or with `is_directory` rmdir(2). Gives the node that goes. */
int tmt_place_remove(struct tmt_edit *edit, struct tmt_place place, bool is_directory,
		     struct tmt_node **out, struct tmt_error *err);

struct tmt_renaming {
	struct tmt_node *node;	 /* NULL if there is nothing to do */
	struct tmt_node *target; /* what had the new name, or NULL */
};

/* As renameat2(2), but leaves it to the caller to check a name that is new. */
int tmt_place_rename(struct tmt_edit *edit, struct tmt_place from, struct tmt_place to,
		     unsigned flags, struct tmt_renaming *out, struct tmt_error *err);
