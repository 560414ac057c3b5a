/* Raw files: a tensor's elements and nothing else, described by the extended attributes that a
 * mount shows and that extract and cp -a copy. */
#pragma once

#include "format/format.h"
#include "model/type_spec.h"

/* What the xattrs of a file or directory say. What they lack is NULL or absent. */
struct tmt_raw_description {
	struct tmt_span name;
	struct tmt_type_spec type;
	struct tmt_span attributes; /* each user.KEY, as text */
	bool is_mismatched;	    /* it has user.tensor.wanted */
};

/* Takes any descriptor. The result borrows from `arena`. -EINVAL for a value that is malformed. */
int tmt_raw_describe(int fd, struct tmt_arena *arena, struct tmt_raw_description *out,
		     struct tmt_error *err);

/* Adds the tensor of a file, whose one part is untyped, or of a directory, whose parts have their
 * types. `parts` must last as long as the model. -EBADMSG if the bytes do not fit. */
int tmt_raw_add(struct tmt_model *model, struct tmt_span key,
		const struct tmt_raw_description *description, struct tmt_part *parts,
		size_t part_count, struct tmt_error *err);

enum tmt_rawness {
	TMT_NOT_RAW,
	/* Its xattrs say "bytes", or no longer fit it, so it may be a file of any format. */
	TMT_MAYBE_RAW,
	TMT_RAW, /* whatever its first bytes look like */
};

enum tmt_rawness tmt_rawness_of(struct tmt_source *source);

/* It has no magic, so it is in no table. */
extern const struct tmt_format tmt_format_raw;
