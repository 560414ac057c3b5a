/* How two sets of attributes differ, by value, whichever formats they were stored in. */
#pragma once

#include "model/tensor.h"

struct tmt_attribute_difference {
	const struct tmt_tensor *tensor; /* NULL for an attribute of the container */
	struct tmt_span key;
	struct tmt_span a, b; /* CBOR items; one is absent if only the other side has the key */
};

struct tmt_attribute_comparison {
	/* One side is GGUF, whose floats are f32: such a float equals its shortest decimal. */
	bool has_f32;
	/* Gets each attribute that differs, in natural order. What it gets lasts for the call. */
	void (*visit)(void *context, const struct tmt_attribute_difference *difference);
	void *context;
};

/* Compares the attributes of `tensor` with those of its counterpart, or with NULL those of two
 * containers, less the keys that writers add for themselves. Numbers are equal whatever their
 * types, and a value equals the text that stands for it in a format that holds only text. */
int tmt_attributes_diff(const struct tmt_attribute_comparison *comparison,
			const struct tmt_tensor *tensor, struct tmt_span a, struct tmt_span b,
			struct tmt_error *err);

/* For two lists of one length: how many members differ, with the first of those and its index in
 * `first`. 0 for anything else. */
struct tmt_member_difference {
	uint64_t index;
	struct tmt_span a, b;
};
uint64_t tmt_attribute_members_diff(struct tmt_span a, struct tmt_span b,
				    struct tmt_member_difference *first);
