#include "batch/cat.h"

#include "model/verify.h"
#include "open/transforms.h"
#include "source/url.h"

static int print_bytes(void *context, const void *bytes, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	const struct tmt_cat *cat = context;
	return cat->print(NULL, (struct tmt_span){ bytes, len }, err);
}

static int print_tensor(const struct tmt_cat *cat, const struct tmt_selected *selected,
			struct tmt_error *err)
{
	struct tmt_runtime *runtime = selected->container->runtime;
	if (cat->options->verify)
		TMT_TRY(tmt_verify_tensor(runtime, selected->tensor, err));
	TMT_FOR_PARTS(part, selected->tensor) {
		TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
		TMT_TRY(tmt_part_open(runtime, part, &stream, err));
		TMT_TRY(tmt_stream_scan(stream, stream->size, print_bytes, (void *)cat, err));
	}
	return 0;
}

static int print_matches(const struct tmt_cat *cat, struct tmt_batch *batch, char *const *glob,
			 struct tmt_error *err)
{
	TMT_TRY(tmt_batch_select(batch, cat->source, cat->options, glob, 1, err));
	if (batch->is_incomplete)
		return tmt_fail(err, EIO, "%s: not every file in it opens; name the one you mean",
				batch->root->source->name);
	if (!cat->accepts_loss)
		TMT_TRY(tmt_batch_check_loss(batch, err));
	TMT_FOR_ITEMS(struct tmt_selected, selected, &batch->selected) {
		int rc = print_tensor(cat, selected, err);
		if (rc < 0)
			return tmt_fail_in_tensor(err, rc, selected->container, selected->tensor);
	}
	return 0;
}

static int refuse_directory(const char *path, struct tmt_error *err)
{
	if (strstr(path, ".meta/attrs"))
		return tmt_fail(
			err, EISDIR,
			"it is a directory; 'tensormount info' lists the attributes, and .meta/attrs/KEY prints one");
	return tmt_fail(err, EISDIR, "it is a directory; name a file in it, or a glob");
}

static int print_operand(const struct tmt_cat *cat, struct tmt_batch *batch, struct tmt_tree *tree,
			 char *const *operand, struct tmt_error *err)
{
	struct tmt_entry entry;
	int rc = tmt_tree_resolve(tree, *operand, &entry);
	if (rc == 0) {
		rc = S_ISDIR(entry.status.st_mode) ?
			     refuse_directory(*operand, err) :
			     tmt_tree_file_scan(entry.node, cat->print, NULL, err);
		tmt_tree_forget(entry.node, 1);
	} else {
		if (rc == -ENOENT || rc == -ENOTDIR || rc == -ENAMETOOLONG) {
			int printed = print_matches(cat, batch, operand, err);
			/* Without a wildcard it was more likely meant as a path. */
			if (printed != -ENOENT || batch->selected.len > 0 ||
			    strpbrk(*operand, "*?["))
				return printed;
		}
		tmt_error_set(err, "%s", strerror(-rc));
	}
	TMT_BUFFER(shown);
	return rc < 0 ? tmt_fail_in(err, rc, "%s: %s", batch->root->source->name,
				    tmt_url_add_public(&shown, *operand)) :
			0;
}

int tmt_cat(const struct tmt_cat *cat, struct tmt_error *err)
{
	TMT_BATCH(batch);
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	TMT_TRY(tmt_batch_open_root(&batch, cat->source, cat->options, err));
	TMT_TRY(tmt_transforms_check_own_globs(batch.root, err));
	TMT_TRY(tmt_tree_new(batch.root, &tree, err));
	TMT_FOR_EACH(operand, cat->operands, cat->operand_count)
		TMT_TRY(print_operand(cat, &batch, tree, operand, err));
	return 0;
}
