#include "tree/import/checkpoint.h"

#include "base/disk.h"
#include "edit/tensor_writer.h"
#include "format/archive/folder.h"
#include "format/zt/plan.h"
#include "model/attributes.h"
#include "model/wanted.h"
#include "open/load.h"
#include "overlay/overlay.h"
#include "stream/codec/wrapped.h"
#include "tree/import/graft.h"

#include <fcntl.h>

/* It lies in no directory, so that nothing in it can make the daemon open another file. */
struct lone_file {
	struct tmt_source source;
	int fd;
	char name[];
};

static int lone_read(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		     struct tmt_error *err)
{
	return tmt_disk_read(((struct lone_file *)source)->fd, out, len, offset, err);
}

static int lone_open_sibling(struct tmt_source *source, const char *relative,
			     struct tmt_source **out, struct tmt_error *err)
{
	return tmt_fail(err, EINVAL, "only a checkpoint in one file can be imported");
}

static void lone_destroy(struct tmt_source *source)
{
	close(((struct lone_file *)source)->fd);
	free(source);
}

static int open_lone_file(int fd, uint64_t size, const char *name, struct tmt_source **out,
			  struct tmt_error *err)
{
	static const struct tmt_source_ops ops = {
		.read = lone_read,
		.open_sibling = lone_open_sibling,
		.destroy = lone_destroy,
	};
	size_t name_size = strlen(name) + 1;
	TMT_AUTOFREE struct lone_file *file = calloc(1, sizeof(*file) + name_size);
	if (!file)
		return tmt_fail_memory(err);
	if ((file->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return tmt_fail_errno(err, "cannot open");
	tmt_source_init(&file->source, &ops, memcpy(file->name, name, name_size), size);
	*out = &TMT_TAKE(file)->source;
	return 0;
}

static int check_tensor(const struct tmt_tensor *tensor, struct tmt_error *err)
{
	struct tmt_span fault = tmt_tensor_fault(tensor);
	if (fault.bytes)
		return tmt_malformed(err, "tensor '%s': %.*s", TMT_SHOW(tensor->key),
				     (int)fault.len, fault.bytes);
	TMT_FOR_PARTS(part, tensor)
		if (part->shard)
			return tmt_malformed(err, "tensor '%s' lies in another file",
					     TMT_SHOW(tensor->key));
	return tmt_wanted_check(tensor, err);
}

static int check_whole(const struct tmt_model *model, struct tmt_error *err)
{
	if (tmt_archive_folder_of(model))
		return tmt_malformed(err, "it holds a folder, which 'tensormount commit' can take");
	if (model->zt && tmt_cbor_get(model->attributes, TMT_OVERLAY_KEY).bytes)
		return tmt_malformed(err, "it is an overlay, which lacks the tensors of its base");
	TMT_FOR_SKIPPED(entry, model)
		if (entry->kind != TMT_SKIP_OBJECT)
			return tmt_malformed(err, "'%s' cannot be read: %s", TMT_SHOW(entry->name),
					     entry->why);
	TMT_FOR_TENSORS(tensor, model)
		TMT_TRY(check_tensor(tensor, err));
	return tmt_model_count(model) > 0 ? 0 : tmt_malformed(err, "it holds no tensors");
}

/* Strides let a small file declare petabytes, and nothing can interrupt a close. */
static int check_size(const struct tmt_model *model, uint64_t file_size, struct tmt_error *err)
{
	enum { MAX_RATIO = 4096 };
	uint64_t left =
		tmt_max(16 * TMT_GIB, tmt_min(file_size, UINT64_MAX / MAX_RATIO) * MAX_RATIO);
	TMT_FOR_TENSORS(tensor, model)
		TMT_FOR_PARTS(part, tensor)
			if (__builtin_sub_overflow(left, part->size, &left))
				return tmt_fail(err, EFBIG, "it declares far more than it stores");
	return 0;
}

static void add_path(struct tmt_buffer *out, struct tmt_span directory, struct tmt_span name)
{
	tmt_buffer_add_span(out, directory);
	tmt_buffer_add_byte(out, '/');
	tmt_buffer_add_span(out, name);
}

/* Puts the directory before each tensor's name and each attribute's key, where -o subdir finds
 * them. The keys of the tensors also get the tree's own prefix. */
static int move_below(struct tmt_model *model, struct tmt_span prefix, struct tmt_span directory,
		      struct tmt_error *err)
{
	TMT_FOR_TENSORS(tensor, model) {
		TMT_BUFFER(key);
		tmt_buffer_add_span(&key, prefix);
		add_path(&key, directory, tensor->key);
		TMT_TRY(tmt_model_keep(model, &key, &tensor->key, err));
		tensor->name = tmt_span_after(tensor->key, prefix.len);
	}
	TMT_CBOR_MAP(moved);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(model->attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		TMT_BUFFER(path);
		add_path(&path, directory, key);
		TMT_TRY(tmt_buffer_check(&path, err));
		tmt_buffer_add_span(tmt_cbor_map_key(&moved, tmt_buffer_span(&path)), value);
	}
	model->attribute_types = TMT_NO_SPAN;
	return tmt_model_keep_map(model, &moved, &model->attributes, err);
}

static int read_model(struct tmt_tree *tree, struct tmt_source *file, struct tmt_span directory,
		      struct tmt_model **out, struct tmt_error *err)
{
	struct tmt_runtime *runtime = tree->container->runtime;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_TRY(tmt_source_unwrap(runtime, file, &source, err));
	const struct tmt_format *format;
	if (tmt_format_detect(source, &format, err) == 0 && format == &tmt_format_hdf5)
		return tmt_malformed(err, "a mount may not start the program that reads HDF5; "
					  "'tensormount commit' takes such a file");
	TMT_TRY(tmt_format_open(runtime, source, out, err));
	TMT_TRY(check_whole(*out, err));
	TMT_TRY(check_size(*out, file->size, err));
	TMT_TRY(move_below(*out, tree->container->model->prefix, directory, err));
	return tmt_zt_plan(runtime, *out, tmt_store_version(tree->editor.store), err);
}

static struct tmt_model *take_snapshot(struct tmt_tree *tree)
{
	TMT_EDIT_LOCKED(tree);
	return tmt_live_model_snapshot(&tree->model);
}

static bool may_change_in_place(const struct tmt_tensor *tensor)
{
	TMT_FOR_PARTS(part, tensor)
		if (part->can_grow || part->reserved > 0 || !part->digest.bytes)
			return true;
	return false;
}

static int offer_present_tensors(struct tmt_tree *tree, struct tmt_tensor_writer *writer,
				 struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *model = take_snapshot(tree);
	if (!model)
		return tmt_fail_memory(err);
	TMT_FOR_TENSORS(tensor, model)
		if (!may_change_in_place(tensor))
			TMT_TRY(tmt_tensor_writer_offer(writer, tensor, err));
	return 0;
}

static int write_tensors(struct tmt_tensor_writer *writer, const struct tmt_model *from,
			 struct tmt_model *to, struct tmt_error *err)
{
	TMT_FOR_TENSORS(tensor, from) {
		struct tmt_tensor *copy;
		int rc = tmt_tensor_writer_write(writer, tensor, NULL, &copy, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tensor->name));
		/* The model takes over the reference. */
		tmt_buffer_add(&to->tensors, copy, sizeof(*copy));
		if (to->tensors.failed) {
			tmt_tensor_unref(copy);
			return tmt_fail_memory(err);
		}
	}
	return 0;
}

static int store_model(struct tmt_tree *tree, const struct tmt_model *model,
		       struct tmt_span directory, struct tmt_permissions owner,
		       struct tmt_error *err)
{
	TMT_CLEANUP(tmt_tensor_writer_free)
	struct tmt_tensor_writer writer = {
		.store = tree->editor.store,
		.runtime = tree->container->runtime,
		.options = &tree->container->options,
		.source_runtime = tree->container->runtime,
	};
	TMT_AUTOMODEL struct tmt_model *stored = tmt_model_new();
	if (!stored)
		return tmt_fail_memory(err);
	stored->attributes = model->attributes;
	TMT_TRY(offer_present_tensors(tree, &writer, err));
	TMT_TRY(write_tensors(&writer, model, stored, err));
	TMT_TRY(tmt_graft(tree, stored, directory, owner, err));
	tmt_tensor_writer_keep(&writer);
	return 0;
}

/* Programs print these to their users, to whom "Exec format error" would say nothing. */
static int as_invalid(int rc)
{
	return rc == -EBADMSG || rc == -ENOEXEC || rc == -EUCLEAN || rc == -ENOTSUP ? -EINVAL : rc;
}

int tmt_import_checkpoint(struct tmt_tree *tree, int fd, uint64_t size, const char *name,
			  struct tmt_span directory, struct tmt_permissions owner,
			  struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *file = NULL;
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	TMT_TRY(open_lone_file(fd, size, name, &file, err));
	TMT_TRY(as_invalid(read_model(tree, file, directory, &model, err)));
	TMT_TRY(as_invalid(store_model(tree, model, directory, owner, err)));
	tmt_warn_of_problems(model, name);
	return 0;
}
