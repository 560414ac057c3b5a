#include "stream/check.h"

#include "base/interrupt.h"
#include "base/workspace.h"

/* Small enough to stay in a processor's cache between being read and being hashed. */
#define STEP (128 * TMT_KIB)
/* When reads arrive out of order, a reader re-reads up to this much to bring the hash up to it. */
#define MAX_CATCH_UP (8 * TMT_MIB)
#define MIN_GRANULE (64 * TMT_KIB)
enum { MAX_GRANULES = 1 << 20, WORD_BITS = 64 };

enum verdict { UNDECIDED, PASSED, FAILED };

struct key {
	uint64_t source, offset, stored_size, size;
	uint64_t digest_hash;
};

struct tmt_check_state {
	struct tmt_link link;
	struct key key;
	unsigned users; /* under the table's lock */

	_Atomic enum verdict verdict;
	_Atomic uint64_t position;
	char *failure; /* set before the verdict is; NULL without memory */

	pthread_mutex_t hashing;   /* for changing the three fields above, and for `digest` */
	struct tmt_digest *digest; /* only while there are users */

	_Atomic uint64_t read[]; /* a bit for each granule, a range of fixed size, that was read */
};

static struct tmt_per_thread buffers = TMT_WORKSPACES;

static uint64_t granule_of(const struct tmt_check_state *state)
{
	return tmt_max(MIN_GRANULE, state->key.size / MAX_GRANULES + 1);
}

static size_t state_size(uint64_t chunk_size)
{
	size_t words = tmt_min(chunk_size / MIN_GRANULE, MAX_GRANULES) / WORD_BITS + 1;
	return sizeof(struct tmt_check_state) + words * sizeof(uint64_t);
}

static void free_state(struct tmt_table *verdicts, struct tmt_check_state *state)
{
	tmt_table_remove(verdicts, &state->link);
	free(state->failure);
	free(state);
}

void tmt_verdicts_free(struct tmt_table *verdicts)
{
	for (size_t i = 0; verdicts->count > 0; i++)
		while (verdicts->buckets[i])
			free_state(verdicts, (struct tmt_check_state *)verdicts->buckets[i]);
	tmt_table_free(verdicts);
}

void tmt_verdicts_forget(struct tmt_runtime *runtime, tmt_chunk_filter *is_needed, void *context)
{
	struct tmt_table *verdicts = &runtime->verdicts;
	TMT_LOCKED(&runtime->verdicts_lock);
	for (size_t i = 0; i < verdicts->bucket_count; i++)
		for (struct tmt_link *link = verdicts->buckets[i], *next; link; link = next) {
			struct tmt_check_state *state = (struct tmt_check_state *)link;
			const struct key *key = &state->key;
			next = link->next;
			if (state->users > 0 ||
			    is_needed(context, key->source, key->offset, key->stored_size))
				continue;
			tmt_cache_charge(runtime->cache, -(int64_t)state_size(key->size));
			free_state(verdicts, state);
		}
}

/* NULL without memory. */
static struct tmt_check_state *use_state(struct tmt_runtime *runtime, struct key key)
{
	struct tmt_table *states = &runtime->verdicts;
	uint64_t hash = tmt_hash(&key, sizeof(key), 0);
	TMT_LOCKED(&runtime->verdicts_lock);
	for (struct tmt_link *link = NULL; (link = tmt_table_next(states, hash, link));) {
		struct tmt_check_state *known = (struct tmt_check_state *)link;
		if (memcmp(&known->key, &key, sizeof(key)) == 0) {
			known->users++;
			return known;
		}
	}
	struct tmt_check_state *state = calloc(1, state_size(key.size));
	if (!state)
		return NULL;
	state->key = key;
	state->users = 1;
	pthread_mutex_init(&state->hashing, NULL);
	tmt_table_add(states, &state->link, hash);
	tmt_cache_charge(runtime->cache, (int64_t)state_size(key.size));
	return state;
}

static void release_state(struct tmt_runtime *runtime, struct tmt_check_state *state)
{
	TMT_LOCKED(&runtime->verdicts_lock);
	if (--state->users > 0)
		return;
	free(TMT_TAKE(state->digest));
	state->position = 0;
	/* Small chunks that passed are forgotten: there may be millions, each cheap to check. */
	if (state->verdict != FAILED && state->key.size <= MIN_GRANULE) {
		tmt_cache_charge(runtime->cache, -(int64_t)state_size(state->key.size));
		free_state(&runtime->verdicts, state);
	}
}

int tmt_check_open(struct tmt_check *check, struct tmt_runtime *runtime,
		   const struct tmt_chunk *chunk, struct tmt_error *err)
{
	struct key key = {
		chunk->source->id,
		chunk->offset,
		chunk->stored_size,
		chunk->size,
		tmt_hash(chunk->digest.bytes, chunk->digest.len, chunk->decoded != NULL),
	};
	*check = (struct tmt_check){ .runtime = runtime,
				     .chunk = *chunk,
				     .state = use_state(runtime, key) };
	if (!check->state)
		return tmt_fail_memory(err);
	/* Truncating does no harm: a digest that fills the buffer is too long to match anyway. */
	size_t len = tmt_min(chunk->digest.len, sizeof(check->digest));
	check->chunk.digest =
		(struct tmt_span){ memcpy(check->digest, chunk->digest.bytes, len), len };
	tmt_source_ref(chunk->source);
	if (chunk->decoded)
		tmt_stream_ref(chunk->decoded);
	return 0;
}

void tmt_check_close(struct tmt_check *check)
{
	release_state(check->runtime, check->state);
	tmt_stream_unref(check->chunk.decoded);
	tmt_source_unref(check->chunk.source);
}

int tmt_check_verdict(const struct tmt_check *check, struct tmt_error *err)
{
	enum verdict verdict = check->state->verdict;
	if (verdict == FAILED)
		return tmt_malformed(err, "%s", check->state->failure ?: "it fails its checksum");
	return verdict == PASSED;
}

uint64_t tmt_check_position(const struct tmt_check *check)
{
	return check->state->position;
}

void tmt_check_mark_read(struct tmt_check *check, uint64_t offset, uint64_t len)
{
	uint64_t granule = granule_of(check->state);
	for (uint64_t i = offset / granule; i <= (offset + len - 1) / granule; i++)
		check->state->read[i / WORD_BITS] |= (uint64_t)1 << i % WORD_BITS;
}

uint64_t tmt_check_first_unread(const struct tmt_check *check, uint64_t from, uint64_t to)
{
	uint64_t granule = granule_of(check->state);
	for (uint64_t i = from / granule; from < to; from = ++i * granule)
		if (!(check->state->read[i / WORD_BITS] >> i % WORD_BITS & 1))
			return from;
	return to;
}

/* The static functions from here on need the lock for hashing. */

static uint64_t hashed_size(const struct tmt_chunk *chunk)
{
	return chunk->decoded ? chunk->size : chunk->stored_size;
}

static void record_failure(struct tmt_check *check, const struct tmt_error *why)
{
	if (check->state->verdict != UNDECIDED)
		return;
	check->state->failure = strdup(why->text);
	check->state->verdict = FAILED;
	check->runtime->has_found_damage = true;
}

static void set_verdict(struct tmt_check *check)
{
	if (tmt_digest_matches(check->state->digest, check->chunk.digest)) {
		check->state->verdict = PASSED;
		return;
	}
	struct tmt_error why;
	char found[TMT_DIGEST_TEXT_MAX];
	bool is_zip = check->chunk.kind == TMT_DIGEST_CRC32;
	tmt_digest_text(check->state->digest, found);
	tmt_error_set(&why, "its %s is %s, but the %s records %s", is_zip ? "CRC" : "digest", found,
		      is_zip ? "archive" : "container", TMT_SHOW(check->chunk.digest));
	if (check->chunk.shard.bytes)
		tmt_error_prefix(&why, "shard '%s'", TMT_SHOW(check->chunk.shard));
	record_failure(check, &why);
}

/* Hashes bytes that start at the state's position. */
static int hash(struct tmt_check *check, struct tmt_span bytes, struct tmt_error *err)
{
	struct tmt_check_state *state = check->state;
	if (!state->digest && !(state->digest = tmt_digest_new(check->chunk.kind)))
		return tmt_fail_memory(err);
	tmt_digest_add(state->digest, bytes.bytes, bytes.len);
	state->position += bytes.len;
	if (state->position == hashed_size(&check->chunk))
		set_verdict(check);
	return 0;
}

static int read_chunk(const struct tmt_chunk *chunk, void *out, size_t len, uint64_t offset,
		      struct tmt_error *err)
{
	if (chunk->decoded)
		return tmt_stream_read(chunk->decoded, out, len, offset, err);
	offset += chunk->offset;
	tmt_source_follow(chunk->source,
			  (struct tmt_read_hint){ offset, len, chunk->offset,
						  chunk->offset + chunk->stored_size });
	int rc = len ? tmt_source_read(chunk->source, out, len, offset, err) : 0;
	/* A file that has changed is not a damaged one. */
	TMT_TRY(tmt_source_check(chunk->source, err));
	return rc;
}

static int hash_piece(struct tmt_check *check, uint64_t end, struct tmt_error *err)
{
	uint64_t position = check->state->position;
	size_t len = tmt_min(STEP, end - position);
	char *bytes = tmt_workspace_get(&buffers, len);
	int rc =
		bytes ? read_chunk(&check->chunk, bytes, len, position, err) : tmt_fail_memory(err);
	if (rc == 0)
		rc = hash(check, (struct tmt_span){ bytes, len }, err);
	else if (rc == -EBADMSG)
		record_failure(check, err);
	tmt_workspace_done(&buffers, bytes);
	tmt_stream_count_scanned(len);
	return rc;
}

int tmt_check_finish(struct tmt_check *check, struct tmt_error *err)
{
	TMT_TRY_LOCKED(&check->state->hashing, err);
	while (check->state->verdict == UNDECIDED) {
		TMT_TRY(tmt_interrupt_check(err));
		TMT_TRY(hash_piece(check, hashed_size(&check->chunk), err));
	}
	TMT_TRY(tmt_check_verdict(check, err));
	return 0;
}

int tmt_chunk_check(struct tmt_runtime *runtime, const struct tmt_chunk *chunk,
		    struct tmt_error *err)
{
	struct tmt_check check;
	TMT_TRY(tmt_check_open(&check, runtime, chunk, err));
	int rc = tmt_check_finish(&check, err);
	tmt_check_close(&check);
	return rc;
}

bool tmt_check_step(struct tmt_check *check, uint64_t end)
{
	struct tmt_check_state *state = check->state;
	struct tmt_error ignored;
	/* Whoever has the lock is hashing, and need not be waited for. */
	if (pthread_mutex_trylock(&state->hashing) != 0)
		return false;
	bool has_hashed = state->verdict == UNDECIDED && state->position < end &&
			  hash_piece(check, end, &ignored) == 0;
	pthread_mutex_unlock(&state->hashing);
	return has_hashed;
}

void tmt_check_offer(struct tmt_check *check, struct tmt_span bytes, uint64_t offset)
{
	struct tmt_check_state *state = check->state;
	struct tmt_error ignored;
	/* Only what has just been read is read again, so nothing more is fetched or decoded. */
	uint64_t position = state->position;
	if (position < offset && offset - position <= MAX_CATCH_UP &&
	    tmt_check_first_unread(check, position, offset) == offset)
		while (tmt_check_step(check, offset))
			continue;
	if (pthread_mutex_trylock(&state->hashing) != 0)
		return;
	position = state->position;
	if (state->verdict == UNDECIDED && offset <= position && position < offset + bytes.len)
		hash(check, tmt_span_after(bytes, position - offset), &ignored);
	pthread_mutex_unlock(&state->hashing);
}

void tmt_check_fail(struct tmt_check *check, const struct tmt_error *why)
{
	/* If another thread is hashing, do not wait: the next read will meet the same fault. */
	if (pthread_mutex_trylock(&check->state->hashing) != 0)
		return;
	record_failure(check, why);
	pthread_mutex_unlock(&check->state->hashing);
}

void tmt_check_pass(struct tmt_check *check)
{
	TMT_LOCKED(&check->state->hashing);
	if (check->state->verdict == UNDECIDED)
		check->state->verdict = PASSED;
}
