#include "model/verify.h"

#include "base/log.h"
#include "base/units.h"
#include "model/expression/strided.h"
#include "model/layout.h"
#include "model/part_stream.h"

int tmt_verify_part(struct tmt_runtime *runtime, const struct tmt_part *part, struct tmt_error *err)
{
	bool is_trusted = runtime->ignores_checksums || part->is_fresh;
	return is_trusted ? 0 : tmt_part_check(runtime, part, err);
}

int tmt_verify_digest(struct tmt_runtime *runtime, const struct tmt_part *part,
		      struct tmt_error *err)
{
	TMT_TRY(tmt_part_check(runtime, part, err));
	bool uses_shard = !part->digest.bytes && part->shard && part->source;
	struct tmt_span digest = uses_shard ? part->shard->digest : part->digest;
	if ((uses_shard || digest.bytes) && tmt_digest_kind_of(digest) == TMT_DIGEST_UNKNOWN)
		return tmt_fail(err, ENOTSUP, "the digest %s is of an unknown kind",
				TMT_SHOW(digest));
	return 0;
}

/* Strides may repeat elements, and HDF5 makes up the chunks that were never written, so a small
 * file can declare petabytes. No compression in these formats reaches MAX_RATIO. */
static int check_cost(const struct tmt_part *part, struct tmt_error *err)
{
	enum { MAX_RATIO = 4096 };
	if (part->expression && part->size > 16 * TMT_GIB &&
	    part->size / MAX_RATIO > part->stored_size)
		return tmt_fail(err, EFBIG,
				"it declares %s but stores only %s, and is too large to check",
				TMT_SHOW_SIZE(part->size), TMT_SHOW_SIZE(part->stored_size));
	return 0;
}

static int open_without_repeats(struct tmt_runtime *runtime, const struct tmt_part *part,
				struct tmt_stream **out, struct tmt_error *err)
{
	struct tmt_part plain = *part;
	TMT_ARENA(arena);
	TMT_TRY(tmt_part_drop_repeats(&plain, &arena, err));
	TMT_TRY(check_cost(&plain, err));
	return tmt_part_open(runtime, &plain, out, err);
}

static int ignore_bytes(void *unused, const void *bytes, size_t len, uint64_t offset,
			struct tmt_error *err)
{
	return 0;
}

int tmt_verify_readable(struct tmt_runtime *runtime, const struct tmt_part *part,
			struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	TMT_TRY(open_without_repeats(runtime, part, &stream, err));
	return tmt_stream_scan(stream, stream->size, ignore_bytes, NULL, err);
}

static int check_bools(void *unused, const void *bytes, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	for (size_t i = 0; i < len; i++)
		if (((const uint8_t *)bytes)[i] > 1)
			return tmt_malformed(err, "bool %" PRIu64 " is neither 0 nor 1",
					     offset + i);
	return 0;
}

static int verify_elements(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
			   const struct tmt_part *part, struct tmt_error *err)
{
	uint64_t elements;
	bool has_spare_nibble = tmt_dtype_is(part->dtype, "f4_e2m1") && part->size > 0 &&
				tmt_span_equal(tensor->layout, TMT_DENSE) &&
				tmt_tensor_count(tensor, &elements) && elements % 2;
	if (!has_spare_nibble && !tmt_dtype_is(part->dtype, "bool"))
		return 0;

	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	TMT_TRY(open_without_repeats(runtime, part, &stream, err));
	if (!has_spare_nibble)
		return tmt_stream_scan(stream, stream->size, check_bools, NULL, err);
	uint8_t last;
	TMT_TRY(tmt_stream_read(stream, &last, 1, stream->size - 1, err));
	return last >> 4 ? tmt_malformed(err, "the nibble after its last element is not 0") : 0;
}

/* Reads u32 or u64 indices one after another. */
struct indices {
	struct tmt_stream *stream;
	size_t width;
	uint64_t offset;
	uint8_t batch[16 * TMT_KIB];
};

static void indices_close(struct indices *indices)
{
	tmt_stream_unref(indices->stream);
}
#define INDICES(name) TMT_CLEANUP(indices_close) struct indices name = { 0 }

static int indices_open(struct indices *indices, struct tmt_runtime *runtime,
			const struct tmt_part *part, struct tmt_error *err)
{
	indices->width = part->dtype->bits / 8;
	TMT_TRY(check_cost(part, err));
	return tmt_part_open(runtime, part, &indices->stream, err);
}

static int indices_next(struct indices *indices, uint64_t *index, struct tmt_error *err)
{
	size_t at = indices->offset % sizeof(indices->batch);
	uint64_t left = indices->stream->size - indices->offset;
	if (at == 0)
		TMT_TRY(tmt_stream_read(indices->stream, indices->batch,
					tmt_min(left, sizeof(indices->batch)), indices->offset,
					err));
	*index = indices->width == 4 ? tmt_load_le32(indices->batch + at) :
				       tmt_load_le64(indices->batch + at);
	indices->offset += indices->width;
	return 0;
}

static int check_indices(struct indices *indices, uint64_t count, uint64_t limit, bool must_rise,
			 struct tmt_error *err)
{
	for (uint64_t i = 0, previous = 0, index; i < count; i++, previous = index) {
		TMT_TRY(indices_next(indices, &index, err));
		if (index >= limit)
			return tmt_malformed(err, "index %" PRIu64 " lies outside its shape",
					     index);
		if (must_rise && i > 0 && index <= previous)
			return tmt_malformed(err, "the columns of a row do not rise");
	}
	return 0;
}

static int verify_csr(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
		      struct tmt_error *err)
{
	INDICES(rows);
	INDICES(columns);
	TMT_TRY(indices_open(&rows, runtime, tmt_tensor_part(tensor, "indptr"), err));
	TMT_TRY(indices_open(&columns, runtime, tmt_tensor_part(tensor, "indices"), err));
	bool must_rise = tmt_span_is(tensor->native_layout, "zt.sparse_csr/1");
	uint64_t entries = columns.stream->size / columns.width, start = 0;
	for (uint64_t row = 0, end; row <= tensor->shape[0]; row++, start = end) {
		TMT_TRY(indices_next(&rows, &end, err));
		if (end < start || end > (row ? entries : 0) ||
		    (row == tensor->shape[0] && end != entries))
			return tmt_malformed(err, "'indptr' does not rise from 0 to %" PRIu64,
					     entries);
		TMT_TRY(check_indices(&columns, end - start, tensor->shape[1], must_rise, err));
	}
	return 0;
}

static int verify_coo(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
		      struct tmt_error *err)
{
	INDICES(coords);
	TMT_TRY(indices_open(&coords, runtime, tmt_tensor_part(tensor, "coords"), err));
	uint64_t entries = coords.stream->size / coords.width / tensor->rank;
	for (size_t axis = 0; axis < tensor->rank; axis++)
		TMT_TRY(check_indices(&coords, entries, tensor->shape[axis], false, err));
	return 0;
}

int tmt_verify_indices(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
		       struct tmt_error *err)
{
	/* Files whose sparse parts do not fit together are valid, and served as bytes. */
	if (tmt_layout_check(tensor, err) < 0)
		return 0;
	if (tmt_span_is(tensor->layout, "sparse_csr"))
		return verify_csr(runtime, tensor, err);
	return tmt_span_is(tensor->layout, "sparse_coo") ? verify_coo(runtime, tensor, err) : 0;
}

int tmt_verify_tensor(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
		      struct tmt_error *err)
{
	TMT_FOR_PARTS(part, tensor) {
		int rc = tmt_verify_digest(runtime, part, err);
		if (rc == -ENOTSUP)
			tmt_log(TMT_WARNING, "tensor '%s' is not verified: %s",
				TMT_SHOW(tensor->key), err->text);
		else
			TMT_TRY(rc);
		TMT_TRY(verify_elements(runtime, tensor, part, err));
	}
	return tmt_verify_indices(runtime, tensor, err);
}

struct unverified {
	struct tmt_tensor tensor;
	atomic_bool has_passed;
};

static int open_verified(struct tmt_runtime *runtime, const struct tmt_part *part,
			 struct tmt_stream **out, struct tmt_error *err)
{
	struct unverified *original = (struct unverified *)part->expression->data;
	if (!original->has_passed)
		TMT_TRY(tmt_verify_tensor(runtime, &original->tensor, err));
	original->has_passed = true;
	return tmt_part_open(runtime, part->expression->inputs[0], out, err);
}

int tmt_verify_on_open(struct tmt_tensor *tensor, struct tmt_arena *arena, struct tmt_error *err)
{
	struct unverified *original = tmt_arena_alloc(arena, 1, sizeof(*original));
	struct tmt_part *parts = tmt_arena_alloc(arena, tensor->part_count, sizeof(*parts));
	if (!original || !parts)
		return tmt_fail_memory(err);
	original->tensor = *tensor;
	for (size_t i = 0; i < tensor->part_count; i++) {
		const struct tmt_part *input = &tensor->parts[i];
		struct tmt_expression verified = { open_verified, original, &input,
						   .input_count = 1 };
		parts[i] =
			(struct tmt_part){ .name = input->name,
					   .dtype = input->dtype,
					   .foreign_type = input->foreign_type,
					   .size = input->size,
					   .expression = tmt_expression_copy(arena, verified, 0) };
		if (!parts[i].expression)
			return tmt_fail_memory(err);
	}
	tensor->parts = parts;
	return 0;
}
