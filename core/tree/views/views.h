/* The views: .meta and .as, whose files show the model in other forms. */
#pragma once

#include "tree/edit.h"

/* Each makes its directory. They need the tree lock, and give false without memory. */
bool tmt_meta_build(struct tmt_tree *tree);
bool tmt_attributes_build(struct tmt_node *meta);
bool tmt_as_build(struct tmt_tree *tree);
bool tmt_npy_build(struct tmt_node *parent);

/* Sets an attribute of the model from its text, or removes it if that is absent, and commits. */
int tmt_attributes_set(struct tmt_edit *edit, struct tmt_span key, struct tmt_span text,
		       struct tmt_error *err);

/* Brings the tree's `model_mode` up to date: the rights of those who may read every tensor. The
 * first needs the edit lock, and the second takes it if it has to. */
void tmt_access_update_locked(struct tmt_tree *tree);
void tmt_access_update(struct tmt_tree *tree);

/* The mode of one file that shows a directory of parts. Needs either lock. */
mode_t tmt_access_mode_of_parts(const struct tmt_node *directory);
