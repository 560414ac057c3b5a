/* The transform that moves the side files from a model's tensors to its `files`, sorted by name.
 * One that no folder could hold is skipped as damaged. */
#include "model/side_file.h"
#include "model/transform/transform.h"

/* As bytes, but with the slash first, so that what lies below a name follows it directly. */
static int compare_paths(const void *left, const void *right)
{
	struct tmt_span a = ((const struct tmt_tensor *)left)->key,
			b = ((const struct tmt_tensor *)right)->key;
	for (size_t i = 0; i < a.len && i < b.len; i++)
		if (a.bytes[i] != b.bytes[i])
			return tmt_order(a.bytes[i] == '/' ? 0 : 1 + (uint8_t)a.bytes[i],
					 b.bytes[i] == '/' ? 0 : 1 + (uint8_t)b.bytes[i]);
	return tmt_order(a.len, b.len);
}

static int check_file(const struct tmt_tensor *file, const struct tmt_tensor *previous,
		      struct tmt_error *err)
{
	TMT_TRY(tmt_side_file_check_path(file->name, err));
	size_t len = previous ? previous->name.len : 0;
	if (previous && file->name.len >= len &&
	    memcmp(file->name.bytes, previous->name.bytes, len) == 0 &&
	    (file->name.len == len || file->name.bytes[len] == '/'))
		return tmt_fail(err, EINVAL, "the side file '%s' is in its way",
				TMT_SHOW(previous->name));
	return 0;
}

static int apply(const struct tmt_transform_input *input, void *state, struct tmt_error *err)
{
	struct tmt_model *model = input->model;
	tmt_side_files_remove(model, &model->files);
	TMT_TRY(tmt_buffer_check(&model->files, err));
	tmt_buffer_sort(&model->files, sizeof(struct tmt_tensor), compare_paths);
	struct tmt_tensor *files = TMT_ITEMS(&model->files, struct tmt_tensor);
	size_t kept = 0;
	TMT_FOR_SIDE_FILES(file, model)
	{
		file->name = tmt_span_after(file->key, strlen(TMT_SIDE_FILE_PREFIX));
		if (check_file(file, kept ? &files[kept - 1] : NULL, err) == 0) {
			files[kept++] = *file;
			continue;
		}
		tmt_buffer_add(input->hidden, file, sizeof(*file));
		TMT_TRY(tmt_model_skip_damaged(model, file->key, err->text, err));
	}
	model->files.len = kept * sizeof(*files);
	return 0;
}

const struct tmt_transform tmt_transform_side_files = { .apply = apply };
