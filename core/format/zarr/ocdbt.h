/* OCDBT, TensorStore's key-value database, in which Orbax keeps its arrays. It is a B-tree whose
 * nodes and values are ranges of data files. Only its newest version is read. */
#pragma once

#include "source/fileset.h"

struct tmt_ocdbt_entry {
	struct tmt_span key;
	const char *file; /* that has the value at `offset`, or NULL if `bytes` is the value */
	const char *bytes;
	uint64_t offset, size;
};

struct tmt_ocdbt {
	const struct tmt_ocdbt_entry *entries; /* by key */
	size_t count;
};

/* Reads all keys of the database in the folder `prefix`, which is empty or ends in a slash, into
 * the arena of `files`. Keys are given that prefix. Fails if a data file is missing or cut short,
 * and with -ENOENT only if the manifest is missing. */
int tmt_ocdbt_read(struct tmt_fileset *files, const char *prefix, bool checks,
		   const struct tmt_ocdbt **out, struct tmt_error *err);

/* NULL if there is no such key. */
const struct tmt_ocdbt_entry *tmt_ocdbt_find(const struct tmt_ocdbt *database, struct tmt_span key);
