#include "model/times.h"

#include "base/digest.h"
#include "model/expression/patched.h"
#include "model/part_hashes.h"

#define NS_PER_S INT64_C(1000000000)

int64_t tmt_time_from(struct timespec time)
{
	const int64_t most = INT64_MAX / NS_PER_S - 1;
	int64_t seconds = time.tv_sec > most ? most : tmt_time_later(time.tv_sec, -most);
	return seconds * NS_PER_S + time.tv_nsec;
}

struct timespec tmt_time_to_timespec(int64_t time)
{
	bool borrows = time % NS_PER_S < 0;
	return (struct timespec){ time / NS_PER_S - borrows, time % NS_PER_S + borrows * NS_PER_S };
}

int64_t tmt_time_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	return tmt_time_from(now);
}

static uint64_t hash_text(struct tmt_span text, uint64_t seed)
{
	return tmt_hash(text.bytes ?: "", text.len, seed);
}

static uint64_t hash_number(uint64_t number, uint64_t seed)
{
	uint64_t bytes = htole64(number);
	return tmt_hash(&bytes, sizeof(bytes), seed);
}

/* Continues a hash with what stands for the part's bytes. */
static uint64_t hash_bytes(const struct tmt_part *part, uint64_t hash)
{
	if (tmt_part_is_patched(part))
		return hash_bytes(tmt_patched_blob(part),
				  hash_bytes(tmt_patched_beneath(part), hash));
	/* Most bases have no digests, but their tensors' times change with their bytes. */
	if (part->origin) {
		const struct tmt_tensor *owner = part->origin->tensor;
		hash = hash_text(part->origin->part->name, hash_text(owner->key, hash));
		return hash_number((uint64_t)owner->mtime, hash);
	}
	if (part->digest.len > 0)
		return hash_text(part->digest, hash);
	return hash_text(part->shard ? part->shard->digest : TMT_NO_SPAN,
			 hash_number(part->offset, hash));
}

uint64_t tmt_part_hash(const struct tmt_part *part)
{
	uint64_t hash = hash_text(tmt_part_type_name(part), hash_text(part->name, 0));
	return hash_bytes(part, hash_number(part->size, hash));
}

static uint64_t hash_with(const struct tmt_tensor *tensor, uint64_t sum)
{
	uint64_t hash = hash_text(tensor->layout, sum);
	for (size_t i = 0; i < tensor->rank; i++)
		hash = hash_number(tensor->shape[i], hash);
	return hash;
}

uint64_t tmt_tensor_hash(const struct tmt_tensor *tensor)
{
	/* A sum, since a manifest does not keep the order of the parts. */
	uint64_t sum = 0;
	TMT_FOR_PARTS(part, tensor)
		sum += tmt_part_hash(part);
	return hash_with(tensor, sum);
}

uint64_t tmt_tensor_fingerprint_with(const struct tmt_tensor *tensor, uint64_t sum)
{
	return hash_text(tensor->key, hash_with(tensor, sum));
}

uint64_t tmt_tensor_fingerprint(const struct tmt_tensor *tensor)
{
	return hash_text(tensor->key, tmt_tensor_hash(tensor));
}

bool tmt_tensor_same_attributes(const struct tmt_tensor *a, const struct tmt_tensor *b)
{
	return tmt_cbor_count(a->attributes) + tmt_cbor_count(b->attributes) == 0 ||
	       tmt_span_equal(a->attributes, b->attributes);
}

/* Whether a view that takes the time of its newest tensor shows this change to make. It does not
 * for a copy that keeps an old time, or a file that is closed long after its last write. */
static bool is_shown_by_time(struct tmt_change change, int64_t changed, int64_t now)
{
	const struct tmt_tensor *before = change.before, *after = change.after;
	return after && after->mtime > changed && after->mtime >= now - NS_PER_S &&
	       (!before || tmt_span_equal(before->key, after->key));
}

void tmt_model_times_advance(struct tmt_model_times *times,
			     const struct tmt_transaction *transaction)
{
	bool renames = false, rearranges = transaction->attributes.map.bytes;
	int64_t now = tmt_time_now(), latest = times->changed;
	TMT_FOR_ITEMS(struct tmt_change, change, &transaction->changes) {
		const struct tmt_tensor *before = change->before, *after = change->after;
		bool keeps_name = before && after && tmt_span_equal(before->key, after->key);
		renames |= !keeps_name;
		if (keeps_name && tmt_tensor_hash(before) == tmt_tensor_hash(after) &&
		    tmt_tensor_same_attributes(before, after)) {
			/* Only its time may differ, and no view goes back with it. */
			if (after->mtime < before->mtime)
				times->rearranged =
					tmt_time_later(times->rearranged, before->mtime);
			else if (after->mtime > before->mtime)
				latest = tmt_time_later(latest, after->mtime);
		} else if (is_shown_by_time(*change, times->changed, now)) {
			latest = tmt_time_later(latest, after->mtime);
		} else {
			rearranges = true;
		}
	}
	times->changed = rearranges ? now : latest;
	if (rearranges)
		times->rearranged = now;
	if (renames)
		times->renamed = times->changed;
}

struct timespec tmt_view_time(struct tmt_model_times times, const struct tmt_model *shown)
{
	int64_t latest = times.rearranged;
	TMT_FOR_TENSORS(tensor, shown)
		if (tensor->time_kind != TMT_TIME_UNKNOWN)
			latest = tmt_time_later(latest, tensor->mtime);
	/* A tensor that is dated in the future must not hide every later change. */
	return tmt_time_to_timespec(latest < times.changed ? latest : times.changed);
}
