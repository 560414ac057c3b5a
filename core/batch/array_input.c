#include "batch/array_input.h"

#include "base/disk.h"
#include "base/interrupt.h"
#include "format/numpy/header.h"
#include "format/numpy/npy.h"
#include "format/raw.h"
#include "model/block_type.h"
#include "source/file.h"

#include <poll.h>

#define STEP (512 * TMT_KIB)

void tmt_array_input_free(struct tmt_array_input *input)
{
	tmt_model_unref(TMT_TAKE(input->npy));
	tmt_buffer_free(&input->start);
	tmt_arena_free(&input->arena);
}

int tmt_array_input_check_stop(const struct tmt_array_input *input, struct tmt_error *err)
{
	return *input->stop ? tmt_fail(err, EINTR, "interrupted") : 0;
}

/* Reads until the buffer has `len` bytes, or the input ends. */
static int fill(struct tmt_array_input *input, struct tmt_buffer *buffer, size_t len,
		struct tmt_error *err)
{
	size_t had = buffer->len;
	if (had < len && !tmt_buffer_extend(buffer, len - had))
		return tmt_fail_memory(err);
	for (buffer->len = had; buffer->len < len && !input->is_at_end;) {
		TMT_TRY(tmt_array_input_check_stop(input, err));
		struct pollfd readable = { .fd = input->fd, .events = POLLIN };
		if (poll(&readable, 1, TMT_INTERRUPT_POLL_MS) <= 0)
			continue;
		ssize_t got = read(input->fd, buffer->bytes + buffer->len, len - buffer->len);
		if (got < 0 && errno != EINTR && errno != EAGAIN)
			return tmt_fail_errno(err, "cannot read %s", input->name);
		buffer->len += got > 0 ? (size_t)got : 0;
		input->is_at_end = got == 0;
	}
	return 0;
}

/* The files of /proc and /sys take no blocks, and their sizes and times mean nothing. */
static bool is_ordinary_file(const struct tmt_array_input *input)
{
	return S_ISREG(input->status.st_mode) && input->status.st_blocks > 0;
}

static int read_xattrs(struct tmt_array_input *input, struct tmt_error *err)
{
	struct tmt_raw_description description;
	TMT_TRY(tmt_raw_describe(input->fd, &input->arena, &description, err));
	input->type = description.type;
	if (input->type.layout.bytes && !tmt_span_equal(input->type.layout, TMT_DENSE) &&
	    tmt_block_type_is_big_endian(description.attributes))
		return tmt_fail(err, ENOTSUP, "its blocks are from a big-endian file");
	return 0;
}

static int read_npy_header(struct tmt_array_input *input, struct tmt_runtime *runtime,
			   struct tmt_error *err)
{
	for (size_t length = 0;;) {
		if (tmt_npy_header_length(tmt_buffer_span(&input->start), &length, err) < 0)
			return tmt_fail(err, EINVAL, "it is not a .npy file");
		if (input->start.len == length)
			break;
		TMT_TRY(fill(input, &input->start, length, err));
		if (input->start.len < length)
			return tmt_fail(err, EINVAL, "it ends before a whole .npy header");
	}
	TMT_TRY(tmt_npy_header_read(runtime, tmt_buffer_span(&input->start), &input->npy, err));
	const struct tmt_tensor *array = tmt_model_at(input->npy, 0);
	tmt_type_spec_of(array, &input->type);
	input->type.has_shape = input->has_size = true;
	input->size = array->parts->size;
	input->header_size = input->start.len;
	input->start.len = 0;
	return 0;
}

static int describe(struct tmt_array_input *input, struct tmt_runtime *runtime,
		    struct tmt_error *err)
{
	TMT_TRY(read_xattrs(input, err));
	/* A file with a dtype of its own holds raw elements, whatever they look like. */
	if (input->type.dtype || !(tmt_span_starts(tmt_buffer_span(&input->start), TMT_NPY_MAGIC) ||
				   tmt_span_ends(tmt_span_of(input->name), ".npy")))
		return 0;
	return read_npy_header(input, runtime, err);
}

int tmt_array_input_open(struct tmt_array_input *input, struct tmt_runtime *runtime,
			 struct tmt_error *err)
{
	if (fstat(input->fd, &input->status) < 0)
		return tmt_fail_errno(err, "cannot examine %s", input->name);
	off_t position = lseek(input->fd, 0, SEEK_CUR);
	input->has_size =
		is_ordinary_file(input) && position >= 0 && position <= input->status.st_size;
	input->size = input->has_size ? (uint64_t)(input->status.st_size - position) : 0;
	TMT_TRY(fill(input, &input->start, strlen(TMT_NPY_MAGIC), err));
	int rc = describe(input, runtime, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", input->name) : 0;
}

static int check_unchanged(const struct tmt_array_input *input, struct tmt_error *err)
{
	struct stat now;
	if (is_ordinary_file(input) && fstat(input->fd, &now) == 0 &&
	    (now.st_size != input->status.st_size ||
	     memcmp(&now.st_mtim, &input->status.st_mtim, sizeof(now.st_mtim)) != 0))
		return tmt_fail(err, EIO, "%s changed while it was being read", input->name);
	return 0;
}

/* Passes on the rest of the input as it is. */
static int scan_bytes(struct tmt_array_input *input, tmt_stream_visitor *visit, void *context,
		      struct tmt_error *err)
{
	struct tmt_buffer *chunk = &input->start;
	uint64_t offset = 0;
	do {
		TMT_TRY(fill(input, chunk, STEP, err));
		if (input->npy && chunk->len > input->size - offset)
			return tmt_fail(err, EINVAL,
					"%s has more data than its .npy header declares",
					input->name);
		if (chunk->len > 0)
			TMT_TRY(visit(context, chunk->bytes, chunk->len, offset, err));
		offset += chunk->len;
		chunk->len = 0;
	} while (!input->is_at_end);
	if (input->npy && offset < input->size)
		return tmt_fail(err, EINVAL,
				"%s has %" PRIu64
				" bytes of data, but its .npy header declares %" PRIu64,
				input->name, offset, input->size);
	return check_unchanged(input, err);
}

/* A temporary file in which the data lies where it did in the .npy file. */
struct staging {
	int fd;
	uint64_t start;
};

static int write_staged(void *context, const void *bytes, size_t len, uint64_t offset,
			struct tmt_error *err)
{
	const struct staging *staging = context;
	int rc = tmt_disk_write(staging->fd, bytes, len, staging->start + offset, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", tmt_disk_temporary_directory()) : 0;
}

int tmt_array_input_scan(struct tmt_array_input *input, struct tmt_runtime *runtime,
			 tmt_stream_visitor *visit, void *context, struct tmt_error *err)
{
	struct tmt_part part =
		input->npy ? *tmt_model_at(input->npy, 0)->parts : (struct tmt_part){ 0 };
	if (part.size == 0 || (!part.expression && !tmt_changes_words(part.words)))
		return scan_bytes(input, visit, context, err);

	TMT_AUTOCLOSE int fd = tmt_disk_open_temporary(err);
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	TMT_TRY(fd);
	TMT_TRY(scan_bytes(input, write_staged, &(struct staging){ fd, input->header_size }, err));
	TMT_TRY(tmt_file_from_descriptor(fd, "a temporary file", &source, err));
	part.source = source;
	TMT_TRY(tmt_part_open(runtime, &part, &stream, err));
	return tmt_stream_scan(stream, stream->size, visit, context, err);
}
