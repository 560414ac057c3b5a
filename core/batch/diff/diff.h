/* How two models differ, whatever their formats, or two folders of them. */
#pragma once

#include "batch/diff/attributes.h"
#include "batch/diff/tensors.h"

struct tmt_comparison {
	char *const *sources;		   /* for each side */
	const struct tmt_options *options; /* likewise */
	/* With globs, the attributes of the models and their side files are not compared. */
	struct tmt_pairing pairing;
	bool tensors_only;
	/* With a tolerance, tensors whose values lie within it are equal whatever their types. */
	bool has_tolerance;
	double tolerance;
	struct tmt_progress *progress;
};

struct tmt_changed_attribute {
	struct tmt_span file; /* absent unless folders are compared file by file */
	struct tmt_span key;  /* NAME/KEY for that of a tensor */
	struct tmt_span a, b; /* CBOR items; one is absent if only the other side has the key */
};

/* A side file that differs, or a tensor file that only one folder has. */
struct tmt_changed_file {
	struct tmt_span name;
	bool is_in[TMT_SIDES];
};

struct tmt_diff {
	struct tmt_sides sides;
	struct tmt_buffer tensors;    /* tmt_difference: every pair, in natural order */
	struct tmt_buffer attributes; /* tmt_changed_attribute: the models', then the tensors' */
	struct tmt_buffer files;      /* tmt_changed_file */
	struct tmt_buffer pairs;      /* tmt_pair */
	struct tmt_arena arena;
};

void tmt_diff_free(struct tmt_diff *diff);

/* Fills in a zeroed `diff`, which must be freed even after a failure. */
int tmt_diff_run(struct tmt_diff *diff, const struct tmt_comparison *comparison,
		 struct tmt_error *err);

/* Puts the largest relative difference first, and last the pairs that have none. */
void tmt_diff_sort(struct tmt_diff *diff);
