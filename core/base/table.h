/* An intrusive hash table: the links live in the items, so that adding an item cannot fail. */
#pragma once

#include "base/util.h"

struct tmt_link {
	struct tmt_link *next;
	uint64_t hash;
};

struct tmt_table {
	struct tmt_link **buckets;
	size_t bucket_count;
	size_t count;
};

/* False without memory. */
bool tmt_table_init(struct tmt_table *table);

/* Frees the buckets; the items are the caller's. */
void tmt_table_free(struct tmt_table *table);

void tmt_table_add(struct tmt_table *table, struct tmt_link *link, uint64_t hash);
void tmt_table_remove(struct tmt_table *table, struct tmt_link *link);

/* The next item with this hash after the item `after`, or the first if that is NULL. */
struct tmt_link *tmt_table_next(const struct tmt_table *table, uint64_t hash,
				const struct tmt_link *after);
