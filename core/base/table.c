#include "base/table.h"

bool tmt_table_init(struct tmt_table *table)
{
	*table = (struct tmt_table){ .bucket_count = 64 };
	table->buckets = calloc(table->bucket_count, sizeof(struct tmt_link *));
	return table->buckets;
}

void tmt_table_free(struct tmt_table *table)
{
	free(TMT_TAKE(table->buckets));
}

static struct tmt_link **bucket_of(const struct tmt_table *table, uint64_t hash)
{
	return &table->buckets[hash & (table->bucket_count - 1)];
}

static void push(struct tmt_table *table, struct tmt_link *link)
{
	struct tmt_link **bucket = bucket_of(table, link->hash);
	link->next = *bucket;
	*bucket = link;
}

/* Without memory the chains just get longer. */
static void grow(struct tmt_table *table)
{
	struct tmt_table old = *table;
	struct tmt_link **buckets = calloc(4 * old.bucket_count, sizeof(struct tmt_link *));
	if (!buckets)
		return;
	table->buckets = buckets;
	table->bucket_count *= 4;
	for (size_t i = 0; i < old.bucket_count; i++)
		for (struct tmt_link *link = old.buckets[i], *next; link; link = next) {
			next = link->next;
			push(table, link);
		}
	free(old.buckets);
}

void tmt_table_add(struct tmt_table *table, struct tmt_link *link, uint64_t hash)
{
	if (++table->count > table->bucket_count)
		grow(table);
	link->hash = hash;
	push(table, link);
}

void tmt_table_remove(struct tmt_table *table, struct tmt_link *link)
{
	struct tmt_link **at = bucket_of(table, link->hash);
	while (*at != link)
		at = &(*at)->next;
	*at = link->next;
	table->count--;
}

struct tmt_link *tmt_table_next(const struct tmt_table *table, uint64_t hash,
				const struct tmt_link *after)
{
	struct tmt_link *link = after ? after->next : *bucket_of(table, hash);
	while (link && link->hash != hash)
		link = link->next;
	return link;
}
