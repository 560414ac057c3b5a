/* Decides which of a component's tensors go into which safetensors file. */
#pragma once

#include "format/hf/folder.h"

/* One model of a pipeline, or all of any other. */
struct tmt_hf_component {
	struct tmt_span path; /* of its folder, with a slash at the end; or empty */
	const char *stem;     /* what its loader expects the files' names to start with */
	/* Its tensors and attributes without the path, and the weight files that they came from. */
	struct tmt_model *model;
};

struct tmt_hf_shard {
	struct tmt_model *model;	      /* a reference */
	const struct tmt_weight_file *origin; /* the file that it stands for, or NULL */
	bool is_unchanged;		      /* from that file */
};

/* Adds a tmt_hf_shard for each file, at least one. Even after a failure, the caller releases them.
 */
int tmt_hf_add_shards(struct tmt_buffer *out, const struct tmt_hf_folder *folder,
		      const struct tmt_hf_component *component, struct tmt_error *err);

/* Whether an index or a file's writer adds this attribute for itself. */
bool tmt_hf_is_derived_key(struct tmt_span key);
