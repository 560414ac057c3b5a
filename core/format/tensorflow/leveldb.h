/* The sorted table of LevelDB, which is the index of a TensorFlow checkpoint. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

struct tmt_leveldb_entry {
	struct tmt_span key, value;
};

/* Adds a tmt_leveldb_entry for each entry, in the order of their keys. Those go into `arena`, and
 * the values point into `file`. With `checks`, each block must match its CRC. */
int tmt_leveldb_read(struct tmt_span file, bool checks, struct tmt_arena *arena,
		     struct tmt_buffer *out, struct tmt_error *err);

/* NULL if there is no such key. */
const struct tmt_leveldb_entry *tmt_leveldb_find(const struct tmt_buffer *entries,
						 struct tmt_span key);

/* LevelDB and TensorFlow scramble a CRC-32C before they store it. */
static inline uint32_t tmt_leveldb_unmask(uint32_t masked)
{
	uint32_t rotated = masked - 0xa282ead8;
	return rotated >> 17 | rotated << 15;
}
