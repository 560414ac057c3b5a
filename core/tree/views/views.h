/* The views: .meta and .as, whose files show the model in other forms. */
#pragma once

#include "tree/edit.h"

/* Each makes its directory. They need the tree lock, and give false without memory. */
bool tmt_meta_build(struct tmt_tree *tree);
bool tmt_attributes_build(struct tmt_node *meta);
bool tmt_as_build(struct tmt_node *of); /* a directory of tensors */
bool tmt_npy_build(struct tmt_node *parent, struct tmt_node *of);
bool tmt_png_build(struct tmt_node *parent, struct tmt_node *of);
bool tmt_hf_build(struct tmt_node *parent);

/* The provide() of a directory of tensors, which makes its .as when that is first asked for. */
int tmt_as_provide(struct tmt_node *directory, struct tmt_span name);

/* What a view shows, at one moment. */
struct tmt_view_snapshot {
	struct tmt_model *model; /* a reference */
	uint64_t generation;
	struct timespec mtime;
	mode_t mode;
};

/* For a node in a .as: the model below the directory of that. Called without a lock. Sets all but
 * the model even if it fails. */
int tmt_view_take_snapshot(const struct tmt_node *node, struct tmt_view_snapshot *out,
			   struct tmt_error *err);

/* The mode of a file that shows all tensors. Needs either lock. */
mode_t tmt_view_mode(const struct tmt_tree *tree);

/* For the describe() of a file that shows the tensors of this generation: sets its mode. */
void tmt_view_describe(struct tmt_node *node, uint64_t generation, struct tmt_entry *entry);

/* Sets an attribute of the model from its text, or removes it if that is absent, and commits. */
int tmt_attributes_set(struct tmt_edit *edit, struct tmt_span key, struct tmt_span text,
		       struct tmt_error *err);

/* Brings the tree's `model_mode` up to date: the rights of those who may read every tensor. The
 * first needs the edit lock, and the second takes it if it has to. */
void tmt_access_update_locked(struct tmt_tree *tree);
void tmt_access_update(struct tmt_tree *tree);

/* The mode of one file that shows a directory of parts. Needs either lock. */
mode_t tmt_access_mode_of_parts(const struct tmt_node *directory);
