#include "tree/views/npy_draft.h"

#include "base/disk.h"
#include "format/numpy/header.h"
#include "model/layout.h"
#include "source/file.h"
#include "tree/tensor_file.h"

#include <fcntl.h>

bool tmt_npy_add_header_of(struct tmt_buffer *out, const struct tmt_record *record)
{
	const struct tmt_tensor *tensor = record->tensor;
	const struct tmt_type_spec *wanted = record->wanted;
	struct tmt_error ignored;
	if (!tmt_tensor_is_file(tensor))
		return false;
	/* A file that is short of what was asked for stays visibly so, and can be completed. */
	if (record->mismatch && wanted && wanted->has_shape && !tmt_type_spec_infers(wanted) &&
	    wanted->dtype->numpy && !wanted->foreign_type.bytes &&
	    tmt_span_equal(wanted->layout, TMT_DENSE)) {
		uint64_t count, size;
		if (tmt_tensor_count(
			    &(struct tmt_tensor){ .shape = wanted->shape, .rank = wanted->rank },
			    &count) &&
		    tmt_dtype_size(wanted->dtype, count, &size) && size > tensor->parts->size) {
			tmt_npy_add_header(out, wanted->dtype, wanted->shape, wanted->rank);
			return true;
		}
	}
	if (!tmt_span_equal(tensor->layout, TMT_DENSE) || tensor->parts->foreign_type.bytes ||
	    !tensor->parts->dtype->numpy || tmt_layout_check(tensor, &ignored) < 0)
		return false;
	tmt_npy_add_header(out, tensor->parts->dtype, tensor->shape, tensor->rank);
	return true;
}

void tmt_npy_draft_clear(struct tmt_npy_draft *draft)
{
	tmt_buffer_free(&draft->header);
	tmt_model_unref(TMT_TAKE(draft->described));
	tmt_close_at(&draft->staging);
	draft->staging = -1;
	draft->is_direct = false;
	draft->held = 0;
}

static int read_tensor(struct tmt_handle *inner, char *out, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	TMT_READ_RESULT(result);
	TMT_TRY(tmt_handle_read(inner, len, offset, &result, err));
	TMT_TRY(tmt_read_result_to_memory(&result, err));
	for (size_t i = 0; i < result.count; out += result.slices[i++].len)
		memcpy(out, result.slices[i].bytes, result.slices[i].len);
	return result.len == len ? 0 :
				   tmt_fail(err, EIO, "the tensor was cut while it was being read");
}

int tmt_npy_draft_read(const struct tmt_npy_draft *draft, struct tmt_handle *inner, size_t len,
		       uint64_t offset, struct tmt_read_result *out, struct tmt_error *err)
{
	len = tmt_clamp_read(len, offset,
			     tmt_npy_draft_size(draft, tmt_content_size(inner->content)));
	size_t head = tmt_clamp_read(len, offset, draft->header.len);
	char *copy = tmt_read_result_allocate(out, len);
	if (!copy)
		return tmt_fail_memory(err);
	if (head > 0)
		memcpy(copy, draft->header.bytes + offset, head);
	if (head == len)
		return 0;
	return draft->is_direct ?
		       read_tensor(inner, copy + head, len - head,
				   offset + head - draft->header.len, err) :
		       tmt_disk_read(draft->staging, copy + head, len - head, offset + head, err);
}

static const struct tmt_tensor *array_of(const struct tmt_npy_draft *draft)
{
	return tmt_model_at(draft->described, 0);
}

uint64_t tmt_npy_draft_declared(const struct tmt_npy_draft *draft)
{
	return array_of(draft)->parts->size;
}

static int read_header(struct tmt_npy_draft *draft, struct tmt_runtime *runtime,
		       struct tmt_error *err)
{
	bool had_one = draft->described;
	size_t length;
	tmt_model_unref(TMT_TAKE(draft->described));
	TMT_TRY(tmt_npy_header_length(tmt_buffer_span(&draft->header), &length, err));
	TMT_TRY(tmt_npy_header_read(runtime, tmt_buffer_span(&draft->header), &draft->described,
				    err));
	const struct tmt_part *part = array_of(draft)->parts;
	bool is_direct = part->size == 0 || (!part->expression && !tmt_changes_words(part->words));
	if (length != draft->header.len || (had_one && is_direct != draft->is_direct))
		return tmt_fail(
			err, EINVAL,
			"a header that has been written can change only its type and shape");
	draft->is_direct = is_direct;
	if (!is_direct && draft->staging < 0)
		TMT_TRY(draft->staging = tmt_disk_open_temporary(err));
	return 0;
}

/* Takes from `bytes` what belongs to the header. */
static int write_header(struct tmt_npy_draft *draft, struct tmt_runtime *runtime,
			struct tmt_span *bytes, uint64_t *offset, struct tmt_error *err)
{
	struct tmt_buffer *header = &draft->header;
	if (!draft->described && *offset != header->len)
		return tmt_fail(err, EINVAL,
				"the header of a .npy file must be written first, and in order");
	size_t length = header->len;
	if (!draft->described)
		TMT_TRY(tmt_npy_header_length(tmt_buffer_span(header), &length, err));
	size_t len = tmt_min(bytes->len, length - *offset);
	tmt_buffer_resize(header, tmt_max(header->len, *offset + len));
	TMT_TRY(tmt_buffer_check(header, err));
	memcpy(header->bytes + *offset, bytes->bytes, len);
	*bytes = tmt_span_after(*bytes, len);
	*offset += len;
	draft->held = tmt_max(draft->held, header->len);
	TMT_TRY(tmt_npy_header_length(tmt_buffer_span(header), &length, err));
	return draft->described || header->len == length ? read_header(draft, runtime, err) : 0;
}

int tmt_npy_draft_write(struct tmt_npy_draft *draft, struct tmt_handle *inner,
			struct tmt_span bytes, uint64_t offset, struct tmt_error *err)
{
	while (bytes.len > 0 && (!draft->described || offset < draft->header.len))
		TMT_TRY(write_header(draft, inner->node->tree->container->runtime, &bytes, &offset,
				     err));
	if (bytes.len == 0)
		return 0;
	if (draft->is_direct) {
		if (offset == draft->header.len)
			TMT_TRY(tmt_handle_allocate(inner, FALLOC_FL_KEEP_SIZE, 0,
						    array_of(draft)->parts->size, err));
		return tmt_handle_write(inner, bytes, offset - draft->header.len, err);
	}
	TMT_TRY(tmt_disk_write(draft->staging, bytes.bytes, bytes.len, offset, err));
	draft->held = tmt_max(draft->held, offset + bytes.len);
	return 0;
}

int tmt_npy_draft_resize(struct tmt_npy_draft *draft, struct tmt_handle *inner, uint64_t size,
			 struct tmt_error *err)
{
	if (size == 0)
		tmt_npy_draft_clear(draft);
	else if (!draft->described || size < draft->header.len)
		return tmt_fail(err, EINVAL,
				"a .npy file needs its whole header before it can be given a size");
	if (draft->staging < 0)
		return tmt_tree_truncate(inner->node, inner, size - draft->header.len, err);
	TMT_TRY(tmt_disk_truncate(draft->staging, size, err));
	draft->held = size;
	return 0;
}

static int write_converted(void *inner, const void *bytes, size_t len, uint64_t offset,
			   struct tmt_error *err)
{
	return tmt_handle_write(inner, (struct tmt_span){ bytes, len }, offset, err);
}

static int convert_staged(const struct tmt_npy_draft *draft, struct tmt_handle *inner,
			  struct tmt_error *err)
{
	struct tmt_part part = *array_of(draft)->parts;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	if (draft->held != draft->header.len + part.size)
		return tmt_fail(
			err, EINVAL,
			"an array in Fortran order or big-endian must be whole when it is closed");
	TMT_TRY(tmt_file_from_descriptor(draft->staging, "a temporary file", &source, err));
	part.source = source;
	TMT_TRY(tmt_part_open(inner->node->tree->container->runtime, &part, &stream, err));
	TMT_TRY(tmt_tree_truncate(inner->node, inner, 0, err));
	return tmt_stream_scan(stream, stream->size, write_converted, inner, err);
}

int tmt_npy_draft_commit(const struct tmt_npy_draft *draft, struct tmt_handle *inner,
			 struct tmt_error *err)
{
	if (!draft->described)
		return tmt_fail(err, EINVAL, "it was closed before the end of its .npy header");
	if (!draft->is_direct)
		TMT_TRY(convert_staged(draft, inner, err));
	TMT_HELD_FILE(held);
	TMT_TRY(tmt_tensor_file_hold(inner->node, &held, err));
	TMT_TRY(inner->writer.failure);
	struct tmt_type_spec type;
	tmt_type_spec_of(array_of(draft), &type);
	type.has_shape = type.is_requested = true;
	return tmt_tensor_file_commit_as(&held, &type, false, err);
}

void tmt_npy_draft_discard(struct tmt_handle *inner)
{
	/* A tensor that has never been committed goes, whichever open has made it. */
	{
		TMT_CONTENT_LOCKED(inner->content);
		TMT_TREE_LOCKED(inner->node->tree);
		inner->writer.has_changed |= tmt_record_of(inner->node)->role == TMT_UNSAVED;
	}
	inner->node->kind->file->discard(inner);
}
