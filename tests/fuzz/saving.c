/* The input is saved under .as/npy of a new container, in pieces. If it is a whole .npy file, the
 * container then holds the very array that opening the file itself gives. */
#include "fuzz.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

static struct tmt_error err;

static int write_in_pieces(struct tmt_handle *handle, struct tmt_span input)
{
	size_t piece = 1 + input.len % 61 * 5;
	for (size_t at = 0; at < input.len; at += piece) {
		struct tmt_span bytes = { input.bytes + at, tmt_min(piece, input.len - at) };
		TMT_TRY(tmt_handle_write(handle, bytes, at, &err));
	}
	TMT_BUFFER(echo);
	PROMISE(explore_range(handle, input.len + 1, 0, &echo) == 0);
	PROMISE(tmt_span_equal(tmt_buffer_span(&echo), input));
	return 0;
}

static bool save(struct tmt_span input)
{
	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	struct tmt_options options = tmt_options_default();
	struct tmt_entry directory, file;
	struct tmt_handle *handle;
	options.access = TMT_WRITE_OR_FAIL;
	options.create = true;
	PROMISE(tmt_container_open("saved", &options, &container, &err) == 0);
	PROMISE(tmt_tree_new(container, &tree, &err) == 0);
	PROMISE(tmt_tree_resolve(tree, ".as/npy", &directory) == 0);
	PROMISE(tmt_tree_create((struct tmt_place){ directory.node, "w.npy" },
				(struct tmt_permissions){ .mode = 0644 }, O_RDWR | O_CREAT, &file,
				&handle, &err) == 0);
	int written = write_in_pieces(handle, input);
	int closed = tmt_handle_flush(handle, &err);
	PROMISE(written == 0 || closed < 0);
	tmt_handle_release(handle);
	tmt_tree_finish(tree, false, &err);
	return closed == 0;
}

/* Adds the type, the shape and the bytes of a container's only tensor. */
static void describe(const struct tmt_container *container, struct tmt_buffer *out)
{
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	PROMISE(tmt_model_count(container->model) == 1);
	const struct tmt_tensor *tensor = tmt_model_at(container->model, 0);
	tmt_buffer_add_span(out, tmt_part_type_name(tensor->parts));
	tmt_tensor_add_shape(out, tensor);
	PROMISE(tmt_part_open(container->runtime, tensor->parts, &stream, &err) == 0);
	PROMISE(tmt_stream_read(stream, tmt_buffer_extend(out, stream->size), stream->size, 0,
				&err) == 0);
}

static bool ends_with_its_array(const struct tmt_container *container)
{
	if (strcmp(container->model->format, "npy") != 0 || tmt_model_count(container->model) == 0)
		return false;
	const struct tmt_part *part = tmt_model_at(container->model, 0)->parts;
	return part->size > 0 && part->offset + part->stored_size == container->source->size;
}

static void save_and_compare(struct tmt_span input)
{
	TMT_AUTOCONTAINER struct tmt_container *saved = NULL;
	TMT_AUTOCONTAINER struct tmt_container *bare = NULL;
	struct tmt_options options = tmt_options_default();
	bool is_saved = save(input);
	PROMISE(tmt_container_open("saved", &options, &saved, &err) == 0);
	PROMISE(is_saved || tmt_model_count(saved->model) == 0);

	if (!is_saved)
		return;
	bundle_write("bare", input);
	if (tmt_container_open("bare", &options, &bare, &err) < 0 || !ends_with_its_array(bare))
		return;
	TMT_BUFFER(found);
	TMT_BUFFER(expected);
	describe(saved, &found);
	describe(bare, &expected);
	PROMISE(tmt_span_equal(tmt_buffer_span(&found), tmt_buffer_span(&expected)));
}

bool fuzz_saving(struct tmt_span input)
{
	/* Room is set aside for whatever a header announces. */
	const struct rlimit most = { 64 * TMT_MIB, 64 * TMT_MIB };
	PROMISE(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && setrlimit(RLIMIT_FSIZE, &most) == 0);
	save_and_compare(input);
	bundle_clear();
	return true;
}
