#include "batch/put.h"

#include "batch/put_type.h"
#include "source/file.h"
#include "source/url.h"
#include "store/new_file.h"

struct writing {
	const struct tmt_put *put;
	const struct tmt_array_input *input;
	struct tmt_handle *handle;
	struct tmt_put_type type;
	uint64_t size; /* of the input so far */
};

static int write_bytes(void *context, const void *bytes, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	struct writing *writing = context;
	struct tmt_span span = { bytes, len };
	uint64_t limit = tmt_put_type_limit(&writing->type);
	TMT_TRY(tmt_array_input_check_stop(writing->input, err));
	/* At once, since a pipe may never end. */
	if (offset + len > limit)
		return tmt_fail(
			err, EINVAL, "%s has more than the %" PRIu64 " bytes that fit the shape%s",
			writing->put->input_name, limit, tmt_put_type_advice(&writing->type));
	TMT_TRY(tmt_put_type_check_elements(&writing->type, span, offset, err));
	writing->put->progress->done = writing->size = offset + len;
	return tmt_handle_write(writing->handle, span, TMT_APPEND, err);
}

static int write_tensor(const struct tmt_put *put, struct tmt_tree *tree,
			struct tmt_runtime *runtime, struct tmt_error *err)
{
	TMT_WHOLE_WRITE(write);
	TMT_CLEANUP(tmt_array_input_free)
	struct tmt_array_input input = { .fd = put->input,
					 .name = put->input_name,
					 .stop = put->stop };
	TMT_TRY(tmt_whole_write_begin(&write, tree, put->name, put->appends, err));
	TMT_TRY(tmt_array_input_open(&input, runtime, err));
	struct writing writing = { .put = put, .input = &input, .handle = write.handle };
	TMT_TRY(tmt_put_type_choose(put, &input, &write, &writing.type, err));
	if (input.has_size) {
		TMT_TRY(tmt_put_type_check_size(&writing.type, input.size, err));
		put->progress->total = input.size;
	}
	TMT_TRY(tmt_whole_write_set_type(&write, &writing.type.tensor, err));
	TMT_TRY(tmt_array_input_scan(&input, runtime, write_bytes, &writing, err));
	/* Ctrl-C also ends the program that feeds a pipe, and that looks like the end of the data.
	 */
	TMT_TRY(tmt_array_input_check_stop(&input, err));
	TMT_TRY(tmt_put_type_check_size(&writing.type, writing.size, err));
	return tmt_whole_write_commit(&write, err);
}

static int edit_container(const struct tmt_put *put, struct tmt_container *container,
			  struct tmt_error *err)
{
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	TMT_TRY(tmt_tree_new(container, &tree, err));
	put->before_changing();
	/* A file comes to an end, unlike a pipe, so other writers can wait for their turn. */
	struct stat input;
	if (fstat(put->input, &input) == 0 && S_ISREG(input.st_mode))
		tmt_file_announce_closing(container->source);
	int rc = write_tensor(put, tree, container->runtime, err);
	if (rc < 0) {
		/* This cuts off the room that was made for the tensor. */
		struct tmt_error ignored;
		tmt_tree_finish(tree, true, &ignored);
		return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tmt_span_of(put->name)));
	}
	/* Another tensor whose type does not fit has got its warning, and is not this work's fault.
	 */
	rc = tmt_tree_finish(tree, false, err);
	return rc == -EDOM ? 0 : rc;
}

/* Makes the container, no more readable than the input, if it is missing. */
static int create_if_missing(const struct tmt_put *put, bool *is_new, struct tmt_error *err)
{
	struct stat input, container;
	if (fstat(put->input, &input) < 0)
		return tmt_fail_errno(err, "cannot examine %s", put->input_name);
	if (stat(put->path, &container) == 0 && container.st_dev == input.st_dev &&
	    container.st_ino == input.st_ino)
		return tmt_fail(err, EINVAL, "it cannot be its own input");
	*is_new = !tmt_is_url(put->path) && lstat(put->path, &container) < 0;
	if (!*is_new)
		return 0;
	put->before_changing();
	TMT_BUFFER(path);
	tmt_buffer_printf(&path, "/proc/self/fd/%d", put->input);
	return tmt_create_container(put->path, put->options->new_version,
				    S_ISREG(input.st_mode) ?
					    tmt_audience_of_file(tmt_buffer_string(&path), &input) :
					    (struct tmt_audience){ 0 },
				    err);
}

int tmt_put(const struct tmt_put *put, struct tmt_error *err)
{
	bool is_new = false;
	int rc = create_if_missing(put, &is_new, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", put->path);

	struct tmt_options options = *put->options;
	options.access = TMT_WRITE_OR_FAIL;
	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	rc = tmt_container_open(put->path, &options, &container, err);
	/* Another writer may have been quicker to lock the new file, which is then theirs. */
	if (rc < 0) {
		if (is_new && (rc == -EROFS || rc == -EACCES || rc == -ENOLCK))
			unlink(put->path);
		return rc;
	}
	is_new &= tmt_model_count(container->model) + container->model->files.len == 0 &&
		  tmt_cbor_count(container->model->attributes) == 0;
	rc = edit_container(put, container, err);
	if (rc < 0 && is_new)
		unlink(put->path);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", put->path) : 0;
}
