#include "store/compact_plan.h"

#include "model/delta.h"
#include "model/verify.h"
#include "store/blob_list.h"

enum { CHUNK = 256 * TMT_KIB };

struct entry {
	struct tmt_link link;
	struct tmt_blob blob;
	uint64_t digest_hash;	  /* 0 if it is not known */
	bool is_checked;	  /* against that digest */
	bool stays_apart;	  /* it is faulty, or shares bytes with another */
	const struct entry *same; /* the entry with equal bytes that stands for it, or NULL */
};

void tmt_compact_plan_free(struct tmt_compact_plan *plan)
{
	tmt_buffer_free(&plan->ranges);
	tmt_buffer_free(&plan->targets);
	tmt_buffer_free(&plan->blobs);
	tmt_table_free(&plan->table);
	tmt_arena_free(&plan->arena);
}

static uint64_t hash_of(struct tmt_blob blob)
{
	return tmt_hash(&blob, sizeof(blob), 0);
}

static struct entry *find(const struct tmt_compact_plan *plan, struct tmt_blob blob)
{
	for (struct tmt_link *link = NULL;
	     (link = tmt_table_next(&plan->table, hash_of(blob), link));) {
		struct entry *entry = TMT_CONTAINER_OF(link, struct entry, link);
		if (entry->blob.offset == blob.offset && entry->blob.length == blob.length)
			return entry;
	}
	return NULL;
}

/* NULL without memory. */
static struct entry *find_or_add(struct tmt_compact_plan *plan, const struct tmt_part *part)
{
	struct tmt_blob blob = { part->offset, part->stored_size };
	struct entry *entry = find(plan, blob);
	if (entry || !(entry = tmt_arena_alloc(&plan->arena, 1, sizeof(*entry))))
		return entry;
	entry->blob = blob;
	tmt_table_add(&plan->table, &entry->link, hash_of(blob));
	tmt_buffer_add(&plan->blobs, &entry, sizeof(struct entry *));
	return plan->blobs.failed ? NULL : entry;
}

static int add_part(struct tmt_compact_plan *plan, const struct tmt_part *part,
		    struct tmt_error *err)
{
	struct entry *entry = find_or_add(plan, part);
	for (size_t i = 0; entry && i < tmt_part_base_count(part); i++) {
		struct tmt_part base = tmt_part_base(part, i);
		if (base.stored_size > 0 && !find_or_add(plan, &base))
			entry = NULL;
	}
	if (!entry)
		return tmt_fail_memory(err);
	uint64_t hash =
		part->digest.len > 0 ? tmt_hash(part->digest.bytes, part->digest.len, 0) : 0;
	bool is_checked = entry->is_checked && entry->digest_hash == hash;
	entry->stays_apart |= part->fault.bytes != NULL;
	entry->digest_hash = hash;
	entry->is_checked = true;
	return is_checked || part->fault.bytes || plan->is_estimate ?
		       0 :
		       tmt_verify_part(plan->file->runtime, part, err);
}

int tmt_compact_plan_add(struct tmt_compact_plan *plan, const struct tmt_model *model,
			 struct tmt_error *err)
{
	if (!plan->table.buckets && !tmt_table_init(&plan->table))
		return tmt_fail_memory(err);
	TMT_FOR_TENSORS(tensor, model)
		TMT_FOR_PARTS(part, tensor) {
			int rc = part->shard || part->stored_size == 0 ? 0 :
									 add_part(plan, part, err);
			if (rc < 0)
				return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tensor->key));
		}
	return 0;
}

static int by_offset(const void *left, const void *right)
{
	const struct entry *a = *(struct entry *const *)left, *b = *(struct entry *const *)right;
	return tmt_order(a->blob.offset, b->blob.offset);
}

static int by_content(const void *left, const void *right)
{
	const struct entry *a = *(struct entry *const *)left, *b = *(struct entry *const *)right;
	return tmt_order(a->stays_apart, b->stays_apart)	 ?:
		       tmt_order(a->blob.length, b->blob.length) ?:
		       tmt_order(a->digest_hash, b->digest_hash) ?:
								   by_offset(left, right);
}

/* If another blob were put on one of these, a manifest could get two ranges that overlap. */
static void mark_overlaps(struct tmt_compact_plan *plan)
{
	struct entry *furthest = NULL;
	tmt_buffer_sort(&plan->blobs, sizeof(struct entry *), by_offset);
	TMT_FOR_ITEMS(struct entry *, at, &plan->blobs) {
		struct entry *entry = *at;
		uint64_t end = furthest ? furthest->blob.offset + furthest->blob.length : 0;
		if (furthest && entry->blob.offset < end)
			entry->stays_apart = furthest->stays_apart = true;
		if (entry->blob.offset + entry->blob.length > end)
			furthest = entry;
	}
}

/* Gives the blob the digest that a writer would have given it as a raw one. */
static int add_digest(const struct tmt_zt_file *file, struct entry *entry, char *chunk,
		      struct tmt_error *err)
{
	TMT_AUTOFREE struct tmt_digest *digest = tmt_digest_new(file->version->digest);
	char text[TMT_DIGEST_TEXT_MAX];
	if (!digest)
		return tmt_fail_memory(err);
	for (uint64_t done = 0, len; done < entry->blob.length; done += len) {
		len = tmt_min(entry->blob.length - done, CHUNK);
		TMT_TRY(tmt_source_read(file->source, chunk, len, entry->blob.offset + done, err));
		tmt_digest_add(digest, chunk, len);
	}
	tmt_digest_text(digest, text);
	entry->digest_hash = tmt_hash(text, strlen(text), 0);
	return 0;
}

/* Only a blob that is as long as another is read for this. */
static int add_missing_digests(struct tmt_compact_plan *plan, char *chunk, struct tmt_error *err)
{
	struct entry **all = TMT_ITEMS(&plan->blobs, struct entry *);
	size_t count = TMT_ITEM_COUNT(&plan->blobs, struct entry *);
	tmt_buffer_sort(&plan->blobs, sizeof(struct entry *), by_content);
	for (size_t i = 0; i < count; i++) {
		uint64_t length = all[i]->blob.length;
		if (!all[i]->digest_hash && !all[i]->stays_apart &&
		    ((i > 0 && all[i - 1]->blob.length == length) ||
		     (i + 1 < count && all[i + 1]->blob.length == length)))
			TMT_TRY(add_digest(plan->file, all[i], chunk, err));
	}
	return 0;
}

/* Returns 1 if two blobs of one length have the same bytes, else 0. */
static int compare_bytes(struct tmt_source *source, struct tmt_blob a, struct tmt_blob b,
			 char *chunks, struct tmt_error *err)
{
	for (uint64_t done = 0, len; done < a.length; done += len) {
		len = tmt_min(a.length - done, CHUNK);
		TMT_TRY(tmt_source_read(source, chunks, len, a.offset + done, err));
		TMT_TRY(tmt_source_read(source, chunks + CHUNK, len, b.offset + done, err));
		if (memcmp(chunks, chunks + CHUNK, len) != 0)
			return 0;
	}
	return 1;
}

static int find_equal_blobs(struct tmt_compact_plan *plan, struct tmt_error *err)
{
	TMT_AUTOFREE char *chunks = malloc(2 * (size_t)CHUNK);
	if (!chunks)
		return tmt_fail_memory(err);
	mark_overlaps(plan);
	if (!plan->is_estimate)
		TMT_TRY(add_missing_digests(plan, chunks, err));
	tmt_buffer_sort(&plan->blobs, sizeof(struct entry *), by_content);
	const struct entry *first = NULL; /* of those with its length and digest */
	TMT_FOR_ITEMS(struct entry *, at, &plan->blobs) {
		struct entry *entry = *at;
		if (!first || entry->stays_apart || !entry->digest_hash ||
		    entry->blob.length != first->blob.length ||
		    entry->digest_hash != first->digest_hash) {
			first = entry;
			continue;
		}
		int rc = plan->is_estimate ? 1 :
					     compare_bytes(plan->file->source, first->blob,
							   entry->blob, chunks, err);
		TMT_TRY(rc);
		entry->same = rc ? first : NULL;
	}
	return 0;
}

int tmt_compact_plan_finish(struct tmt_compact_plan *plan, struct tmt_error *err)
{
	TMT_TRY(find_equal_blobs(plan, err));
	struct entry **all = TMT_ITEMS(&plan->blobs, struct entry *);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&plan->blobs, struct entry *); i++)
		if (!all[i]->same)
			tmt_buffer_add(&plan->ranges, &all[i]->blob, sizeof(struct tmt_blob));
	tmt_blob_list_merge(&plan->ranges);
	plan->alignment = tmt_blob_list_alignment(&plan->ranges, plan->file->version->alignment);
	plan->data_end = TMT_ZT_MAGIC_SIZE;
	TMT_FOR_ITEMS(const struct tmt_blob, range, &plan->ranges) {
		/* A blob that a 1.2 file has misaligned must not become readable by moving. */
		uint64_t target = tmt_round_up(plan->data_end, plan->alignment) +
				  range->offset % plan->alignment;
		tmt_buffer_add(&plan->targets, &target, sizeof(target));
		plan->data_end = target + range->length;
	}
	TMT_TRY(tmt_buffer_check(&plan->ranges, err));
	return tmt_buffer_check(&plan->targets, err);
}

static int compare_to_range(const void *key, const void *item)
{
	uint64_t offset = *(const uint64_t *)key;
	const struct tmt_blob *range = item;
	return offset < range->offset ? -1 : offset - range->offset >= range->length;
}

uint64_t tmt_compact_plan_offset(const void *context, const struct tmt_part *part)
{
	const struct tmt_compact_plan *plan = context;
	const struct entry *entry =
		find(plan, (struct tmt_blob){ part->offset, part->stored_size });
	if (!entry)
		return plan->alignment; /* it is empty */
	uint64_t offset = (entry->same ?: entry)->blob.offset;
	const struct tmt_blob *ranges = TMT_ITEMS(&plan->ranges, struct tmt_blob);
	const struct tmt_blob *range =
		bsearch(&offset, ranges, TMT_ITEM_COUNT(&plan->ranges, struct tmt_blob),
			sizeof(*ranges), compare_to_range);
	return TMT_ITEMS(&plan->targets, uint64_t)[range - ranges] + (offset - range->offset);
}
