/* A read is split into a few regions, each a range of indices on every axis, and each chunk that a
 * region meets gives its share. The chunks that one index on the first axis meets are a "band". A
 * sequential reader needs all of a band at once; where that is more chunks than stay open, or where
 * they are compressed, the array is put together in large blocks of the cache. */
#include "stream/layout/chunks.h"

#include "base/buffer.h"
#include "base/interrupt.h"
#include "stream/blocks.h"

#define MAX_READ (256 * TMT_KIB)
/* Up to this size, the cost of a read is mostly that of the call. */
#define CHEAP_READ (2 * TMT_KIB)
#define MIN_BLOCK TMT_MIB
#define MAX_BLOCK (64 * TMT_MIB)
/* A block of a wider band would make one small read open too many chunks. */
enum { MAX_BAND_CHUNKS = 16384 };
enum { MIN_SLOTS = 8, MAX_SLOTS = TMT_MAX_OPEN_CHUNKS };

/* Chunk i has slot i % slot_count. Opening may take long, and holds up only that slot. */
struct slot {
	pthread_mutex_t lock;
	bool is_filled;
	_Atomic uint64_t last_read; /* the number, plus 1, of the last chunk that a reader took */
	uint64_t number;
	struct tmt_stream *stream; /* NULL for a missing chunk */
};

struct assembly {
	struct tmt_stream stream;
	const struct tmt_chunks *chunks;
	struct tmt_source *owner;
	uint64_t steps[TMT_MAX_RANK]; /* in bytes */
	uint64_t *reach; /* for each box, the last end on the first axis of those up to it */
	uint64_t band_chunks, band_size; /* at most */
	bool decodes_ahead;
	size_t slot_count;
	struct slot slots[MAX_SLOTS];
};

struct chunk {
	uint64_t number;
	struct tmt_chunk_place place;
	const uint64_t *start, *shape;
};

/* A region of the array, and where its first element goes. */
struct request {
	struct assembly *self;
	uint64_t start[TMT_MAX_RANK], shape[TMT_MAX_RANK];
	char *out;
	char *scratch;		 /* MAX_READ bytes, once they are needed */
	struct tmt_slice *slice; /* set to borrow the region's first bytes instead */
	size_t len;		 /* then, how many are wanted */
	struct tmt_error *err;
};

/* One chunk's share of a request. */
struct share {
	struct request *request;
	struct tmt_stream *stream;
	uint64_t counts[TMT_MAX_RANK], steps[TMT_MAX_RANK];
};

static int ignore_bytes(void *unused, const void *bytes, size_t len, uint64_t offset,
			struct tmt_error *err)
{
	return 0;
}

static int open_anew(struct assembly *self, const struct chunk *chunk, struct tmt_stream **out,
		     struct tmt_error *err)
{
	const struct tmt_chunks *chunks = self->chunks;
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	int rc = chunks->open(self->stream.runtime, chunks, chunk->place, &stream, err);
	if (rc == -ENOENT)
		return chunks->fill ? 0 : -EBADMSG;
	TMT_TRY(rc);
	uint64_t size = chunks->element_size;
	bool is_cropped = false;
	for (size_t axis = 0; axis < chunks->rank; axis++) {
		size *= chunk->shape[axis];
		is_cropped |= chunk->shape[axis] > chunks->shape[axis] - chunk->start[axis];
	}
	if (stream->size != size)
		return tmt_malformed(err, "it has %" PRIu64 " bytes instead of %" PRIu64,
				     stream->size, size);
	/* A checksum is checked by the read that completes its chunk, and none would. */
	if (is_cropped && chunks->has_checksums && !self->stream.runtime->ignores_checksums)
		TMT_TRY(tmt_stream_scan(stream, size, ignore_bytes, NULL, err));
	*out = TMT_TAKE(stream);
	return 0;
}

static int open_chunk(struct assembly *self, const struct chunk *chunk, struct tmt_stream **out,
		      struct tmt_error *err)
{
	struct slot *slot = &self->slots[chunk->number % self->slot_count];
	TMT_TRY_LOCKED(&slot->lock, err);
	if (!slot->is_filled || slot->number != chunk->number) {
		slot->is_filled = false;
		tmt_stream_unref(TMT_TAKE(slot->stream));
		TMT_TRY(open_anew(self, chunk, &slot->stream, err));
		slot->is_filled = true;
		slot->number = chunk->number;
	}
	*out = slot->stream ? tmt_stream_ref(slot->stream) : NULL;
	return 0;
}

struct ahead_job {
	struct tmt_job job;
	struct assembly *self;
	uint64_t number, coordinates[TMT_MAX_RANK], start[TMT_MAX_RANK];
};

/* A failure is met again, and reported, if a reader gets this far. */
static void decode_ahead(struct tmt_job *job)
{
	TMT_AUTOFREE struct ahead_job *ahead = (struct ahead_job *)job;
	TMT_AUTOSTREAM struct tmt_stream *assembled = &ahead->self->stream;
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	struct chunk chunk = { ahead->number,
			       { .coordinates = ahead->coordinates },
			       ahead->start,
			       ahead->self->chunks->chunk_shape };
	struct tmt_error ignored;
	char byte;
	bool is_wanted = assembled->references > 1 &&
			 ahead->self->slots[chunk.number % ahead->self->slot_count].last_read <=
				 chunk.number;
	if (is_wanted && open_chunk(ahead->self, &chunk, &stream, &ignored) == 0 && stream)
		tmt_stream_read(stream, &byte, 1, 0, &ignored);
}

/* When a reader comes to a chunk from the band before, a worker decodes the chunk in the next. */
static void follow_reader(struct assembly *self, const struct chunk *chunk)
{
	const struct tmt_chunks *chunks = self->chunks;
	uint64_t number = chunk->number, before = number - self->band_chunks;
	if (atomic_exchange(&self->slots[number % self->slot_count].last_read, number + 1) ==
		    number + 1 ||
	    number < self->band_chunks ||
	    self->slots[before % self->slot_count].last_read != before + 1 ||
	    chunks->shape[0] - chunk->start[0] <= chunk->shape[0])
		return;
	struct ahead_job *ahead = malloc(sizeof(*ahead));
	if (!ahead)
		return;
	*ahead = (struct ahead_job){ .job.run = decode_ahead,
				     .self = self,
				     .number = number + self->band_chunks };
	for (size_t axis = 0; axis < chunks->rank; axis++) {
		ahead->coordinates[axis] = chunk->start[axis] / chunk->shape[axis] + (axis == 0);
		ahead->start[axis] = ahead->coordinates[axis] * chunk->shape[axis];
	}
	tmt_stream_ref(&self->stream);
	tmt_workers_submit(self->stream.runtime->workers, &ahead->job);
}

static void fill_run(char *to, size_t len, const void *element, size_t size)
{
	memcpy(to, element, size);
	for (size_t done = size; done < len; done *= 2)
		memcpy(to + done, to, tmt_min(done, len - done));
}

/* Copies the axes from `axis` on, of which those from `inner` on are runs of `run` bytes. With NULL
 * for `from`, fills them. */
static void copy_runs(const struct share *share, size_t axis, size_t inner, size_t run, char *to,
		      const char *from)
{
	const struct assembly *self = share->request->self;
	if (axis == inner && from)
		memcpy(to, from, run);
	else if (axis == inner)
		fill_run(to, run, self->chunks->fill, self->chunks->element_size);
	else
		for (uint64_t i = 0; i < share->counts[axis]; i++)
			copy_runs(share, axis + 1, inner, run, to + i * self->steps[axis],
				  from ? from + i * share->steps[axis] : NULL);
}

/* Halves the share along its first axis until the bytes that it spans in the chunk are few and
 * mostly wanted, or are one run. */
static int copy_share(struct share *share, char *to, uint64_t from)
{
	struct request *request = share->request;
	const struct assembly *self = request->self;
	size_t inner = self->chunks->rank, first = 0;
	uint64_t run = self->chunks->element_size, span = run, wanted = run;
	for (size_t axis = inner; axis-- > 0;) {
		uint64_t count = share->counts[axis];
		span += (count - 1) * share->steps[axis];
		wanted *= count;
		first = count > 1 ? axis : first;
		if (inner == axis + 1 &&
		    (count == 1 || (share->steps[axis] == run && self->steps[axis] == run))) {
			inner = axis;
			run *= count;
		}
	}
	if (!share->stream) {
		copy_runs(share, 0, inner, run, to, NULL);
		return 0;
	}
	if (inner == 0)
		return tmt_stream_read(share->stream, to, run, from, request->err);
	if (span <= MAX_READ && span <= CHEAP_READ + 4 * wanted) {
		if (!request->scratch && !(request->scratch = malloc(MAX_READ)))
			return tmt_fail_memory(request->err);
		TMT_TRY(tmt_stream_read(share->stream, request->scratch, span, from, request->err));
		copy_runs(share, 0, inner, run, to, request->scratch);
		return 0;
	}
	uint64_t count = share->counts[first], half = count / 2;
	share->counts[first] = half;
	TMT_TRY(copy_share(share, to, from));
	share->counts[first] = count - half;
	TMT_TRY(copy_share(share, to + half * self->steps[first],
			   from + half * share->steps[first]));
	share->counts[first] = count;
	return 0;
}

/* Lends only what lies within one chunk, so that no reply mixes slices of a file with others. */
static int lend(struct request *request, const struct chunk *chunk, uint64_t skip)
{
	struct assembly *self = request->self;
	const struct tmt_chunks *chunks = self->chunks;
	for (size_t axis = 1; axis < chunks->rank; axis++)
		if (chunk->shape[axis] != chunks->shape[axis])
			return -ENOTSUP;
	if (!tmt_within(skip, request->len, chunk->shape[0] * self->steps[0]))
		return -ENOTSUP;
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	TMT_TRY(open_chunk(self, chunk, &stream, request->err));
	return stream ?
		       tmt_stream_borrow(stream, request->len, skip, request->slice, request->err) :
		       -ENOTSUP;
}

static int take_share(struct request *request, const struct chunk *chunk)
{
	struct assembly *self = request->self;
	struct share share;
	uint64_t step = self->chunks->element_size, from = 0, to = 0;
	for (size_t axis = self->chunks->rank; axis-- > 0;) {
		uint64_t start = tmt_max(chunk->start[axis], request->start[axis]);
		uint64_t end = tmt_min(chunk->start[axis] + chunk->shape[axis],
				       request->start[axis] + request->shape[axis]);
		if (start >= end)
			return 0;
		share.counts[axis] = end - start;
		share.steps[axis] = step;
		from += (start - chunk->start[axis]) * step;
		to += (start - request->start[axis]) * self->steps[axis];
		step *= chunk->shape[axis];
	}
	if (request->slice)
		return lend(request, chunk, from);
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	TMT_TRY(open_chunk(self, chunk, &stream, request->err));
	share.request = request;
	share.stream = stream;
	return copy_share(&share, request->out + to, from);
}

static int visit_chunk(struct request *request, const struct chunk *chunk)
{
	if (request->self->decodes_ahead)
		follow_reader(request->self, chunk);
	int rc = take_share(request, chunk);
	if (rc == 0 || (rc == -ENOTSUP && request->slice))
		return rc;
	TMT_BUFFER(place);
	for (size_t axis = 0; axis < request->self->chunks->rank; axis++)
		tmt_buffer_printf(&place, "%s%" PRIu64, axis ? "," : "", chunk->start[axis]);
	return tmt_fail_in(request->err, rc, "chunk at [%s]", tmt_buffer_string(&place));
}

static int visit_grid(struct request *request)
{
	const struct tmt_chunks *chunks = request->self->chunks;
	const uint64_t *size = chunks->chunk_shape;
	uint64_t at[TMT_MAX_RANK] = { 0 }, start[TMT_MAX_RANK];
	for (size_t axis = 0; axis < chunks->rank; axis++)
		at[axis] = request->start[axis] / size[axis];
	for (;;) {
		struct chunk chunk = { 0, { .coordinates = at }, start, size };
		for (size_t axis = 0; axis < chunks->rank; axis++) {
			start[axis] = at[axis] * size[axis];
			chunk.number =
				chunk.number * tmt_divide_up(chunks->shape[axis], size[axis]) +
				at[axis];
		}
		TMT_TRY(visit_chunk(request, &chunk));
		size_t axis = chunks->rank;
		while (axis-- > 0 &&
		       ++at[axis] * size[axis] >= request->start[axis] + request->shape[axis])
			at[axis] = request->start[axis] / size[axis];
		if (axis == SIZE_MAX)
			return 0;
	}
}

/* The first box from which on any may include this index on the first axis. */
static size_t first_box_at(const struct assembly *self, uint64_t row)
{
	size_t low = 0, high = self->chunks->box_count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (self->reach[middle] <= row)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static int visit_chunks(struct request *request)
{
	const struct tmt_chunks *chunks = request->self->chunks;
	if (chunks->chunk_shape)
		return visit_grid(request);
	for (size_t i = chunks->rank ? first_box_at(request->self, request->start[0]) : 0;
	     i < chunks->box_count; i++) {
		const struct tmt_box *box = &chunks->boxes[i];
		if (chunks->rank && box->start[0] >= request->start[0] + request->shape[0])
			break;
		TMT_TRY(visit_chunk(request,
				    &(struct chunk){ i, { .box = box }, box->start, box->shape }));
	}
	return 0;
}

/* Reads the largest region that starts at `offset` and has at most `len` bytes, and sets `*done` to
 * its size. Both are whole elements. */
static int read_region(struct request *request, uint64_t offset, uint64_t len, uint64_t *done)
{
	const struct tmt_chunks *chunks = request->self->chunks;
	*done = chunks->rank ? 0 : len;
	for (size_t axis = 0; axis < chunks->rank; axis++) {
		uint64_t step = request->self->steps[axis];
		request->start[axis] = offset / step % chunks->shape[axis];
		request->shape[axis] = *done ? chunks->shape[axis] : 1;
		if (*done == 0 && offset % step == 0 && len >= step) {
			request->shape[axis] =
				tmt_min(len / step, chunks->shape[axis] - request->start[axis]);
			*done = request->shape[axis] * step;
		}
	}
	return visit_chunks(request);
}

static int assembly_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
			 struct tmt_error *err)
{
	struct request request = { .self = (struct assembly *)stream, .err = err };
	size_t size = request.self->chunks->element_size;
	char element[TMT_MAX_ELEMENT];
	int rc = 0;
	for (uint64_t done = 0, got; rc == 0 && done < len; done += got) {
		size_t skip = (offset + done) % size, left = len - done;
		bool is_partial = skip > 0 || left < size;
		request.out = is_partial ? element : (char *)out + done;
		rc = read_region(&request, offset + done - skip,
				 is_partial ? size : left - left % size, &got);
		if (rc == 0 && is_partial)
			memcpy((char *)out + done, element + skip,
			       got = tmt_min(size - skip, left));
	}
	free(request.scratch);
	return rc;
}

static int assembly_borrow(struct tmt_stream *stream, size_t len, uint64_t offset,
			   struct tmt_slice *out, struct tmt_error *err)
{
	struct assembly *self = (struct assembly *)stream;
	size_t size = self->chunks->element_size;
	if (self->chunks->rank == 0 || self->band_chunks > 1 || offset % size)
		return -ENOTSUP;
	struct request request = { .self = self, .slice = out, .len = len, .err = err };
	uint64_t done;
	return read_region(&request, offset, size, &done);
}

static void assembly_release(struct tmt_stream *stream)
{
	struct assembly *self = (struct assembly *)stream;
	TMT_FOR_ARRAY(slot, self->slots) {
		tmt_stream_unref(slot->stream);
		pthread_mutex_destroy(&slot->lock);
	}
	free(self->reach);
	tmt_source_unref(self->owner);
}

static int measure_bands(struct assembly *self, struct tmt_error *err)
{
	const struct tmt_chunks *chunks = self->chunks;
	uint64_t rows = 0;
	self->band_chunks = 1;
	if (chunks->rank == 0 || self->stream.size == 0)
		return 0;
	if (chunks->chunk_shape) {
		rows = tmt_min(chunks->chunk_shape[0], chunks->shape[0]);
		for (size_t axis = 1; axis < chunks->rank; axis++)
			self->band_chunks *=
				tmt_divide_up(chunks->shape[axis], chunks->chunk_shape[axis]);
	} else if (!(self->reach = calloc(chunks->box_count, sizeof(*self->reach)))) {
		return tmt_fail_memory(err);
	}
	for (size_t i = 0, alike = 0; self->reach && i < chunks->box_count; i++) {
		const struct tmt_box *box = &chunks->boxes[i];
		self->reach[i] = tmt_max(i ? self->reach[i - 1] : 0, box->start[0] + box->shape[0]);
		alike = i && box[-1].start[0] == box->start[0] ? alike + 1 : 1;
		self->band_chunks = tmt_max(self->band_chunks, alike);
		rows = tmt_max(rows, box->shape[0]);
	}
	self->band_size = rows * self->steps[0];
	return 0;
}

/* 0 if the array is best read straight from its chunks. */
static size_t choose_block_size(const struct assembly *self)
{
	uint64_t most = tmt_min(tmt_cache_room(self->stream.runtime->cache) / 4, MAX_BLOCK);
	bool stays_open = self->band_chunks <= self->slot_count;
	if (self->stream.size <= 4 * MIN_BLOCK || self->band_chunks > MAX_BAND_CHUNKS ||
	    (stays_open && !self->chunks->is_compressed))
		return 0;
	if (self->band_size <= MIN_BLOCK)
		return MIN_BLOCK / self->band_size * self->band_size;
	if (self->band_size <= tmt_min(stays_open ? 4 * MIN_BLOCK : most, most))
		return self->band_size;
	/* A large compressed chunk decodes ahead by itself. */
	return stays_open ? 0 : most;
}

int tmt_chunks_open(struct tmt_runtime *runtime, const struct tmt_chunks *chunks,
		    struct tmt_source *owner, struct tmt_stream **out, struct tmt_error *err)
{
	static const struct tmt_stream_ops ops = { .read = assembly_read,
						   .borrow = assembly_borrow,
						   .release = assembly_release };
	static const struct tmt_blocks_ops blocks_ops = { .fill = tmt_blocks_fill_from_input };
	struct assembly *self = calloc(1, sizeof(*self));
	if (!self)
		return tmt_fail_memory(err);
	uint64_t size = chunks->element_size;
	for (size_t axis = chunks->rank; axis-- > 0;) {
		self->steps[axis] = size;
		size *= chunks->shape[axis];
	}
	tmt_stream_init(&self->stream, &ops, runtime, size);
	TMT_AUTOSTREAM struct tmt_stream *assembled = &self->stream;
	self->chunks = chunks;
	self->owner = tmt_source_ref(owner);
	TMT_FOR_ARRAY(slot, self->slots)
		pthread_mutex_init(&slot->lock, NULL);
	TMT_TRY(measure_bands(self, err));
	self->slot_count =
		tmt_min(tmt_max(2 * tmt_min(self->band_chunks, MAX_SLOTS), MIN_SLOTS), MAX_SLOTS);

	size_t block_size = choose_block_size(self);
	if (block_size == 0) {
		self->decodes_ahead = chunks->chunk_shape && chunks->is_compressed &&
				      size > 4 * MIN_BLOCK &&
				      2 * self->band_chunks <= self->slot_count &&
				      self->band_size <= tmt_cache_room(runtime->cache) / 3;
		*out = TMT_TAKE(assembled);
		return 0;
	}
	struct tmt_blocks *blocks = calloc(1, sizeof(*blocks));
	if (!blocks)
		return tmt_fail_memory(err);
	tmt_blocks_init(blocks, &blocks_ops, runtime, size, block_size,
			tmt_divide_up(size, block_size));
	tmt_stream_add_input(&blocks->stream, assembled);
	*out = &blocks->stream;
	return 0;
}

int tmt_chunks_check(struct tmt_runtime *runtime, const struct tmt_chunks *chunks,
		     struct tmt_source *owner, struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	if (!chunks->has_checksums || runtime->ignores_checksums)
		return 0;
	TMT_TRY(tmt_chunks_open(runtime, chunks, owner, &stream, err));
	return tmt_stream_scan(stream, stream->size, ignore_bytes, NULL, err);
}
