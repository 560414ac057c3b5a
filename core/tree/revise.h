/* Works out a node's new record when its bytes, type or attributes change, and what follows for the
 * tensor of several parts that its directory may be. Each call stages that in an edit. */
#pragma once

#include "tree/edit.h"

/* The type that a node should have: the wanted one, or else its record's. */
void tmt_revise_get_type(const struct tmt_node *node, struct tmt_type_spec *out);

/* What to change in a node. What is NULL stays as it is. */
struct tmt_revision {
	const struct tmt_part *bytes; /* newly sealed; they make an unsaved file a tensor */
	const struct tmt_type_spec *type;
	const struct tmt_span *attributes;
	bool type_waits; /* for a file whose new bytes are still to come: only remember the type */
	/* The tensor that the file is renamed over, if it inherits its type and attributes. */
	const struct tmt_tensor *replaces;
	bool only_if_it_fits; /* otherwise the file stays as it is */
};

int tmt_revise(struct tmt_edit *edit, struct tmt_node *node, const struct tmt_revision *revision,
	       struct tmt_error *err);

/* Readies a tensor for another path. An inherited time gives way to the present, since the tensor
 * that had this path may have had the same time and size. */
void tmt_revise_moved(struct tmt_tensor *tensor);

/* Gives a node whose move is staged, and all below it, the names of their new paths. */
int tmt_revise_names(struct tmt_edit *edit, struct tmt_node *node, struct tmt_error *err);

/* Makes a directory one tensor if its files make one, and else its files tensors. Call it after
 * staging that a node enters or leaves the directory. Takes NULL too. */
int tmt_revise_directory(struct tmt_edit *edit, struct tmt_node *directory, struct tmt_error *err);
