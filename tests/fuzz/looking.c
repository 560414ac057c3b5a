/* Describes, folds, inspects and draws the model of a folder, as info, ls --fold and show do. */
#include "batch/description.h"
#include "batch/fold.h"
#include "batch/inspect.h"
#include "fuzz.h"
#include "model/index.h"
#include "model/picture/png.h"

enum { MAX_DRAWN = 2, MAX_VALUES = 1 << 16, COLUMNS = 20 };

static void fold(const struct tmt_model *model)
{
	struct tmt_error err;
	TMT_BUFFER(sorted);
	TMT_BUFFER(rows);
	TMT_ARENA(arena);
	uint64_t size = 0;
	tmt_index_sort(&sorted, model);
	PROMISE(tmt_fold(&sorted, &rows, &arena, &err) == 0);
	TMT_FOR_ITEMS(struct tmt_folded, row, &rows)
		size += row->size;
	TMT_FOR_TENSORS(tensor, model)
		size -= tmt_tensor_size(tensor);
	PROMISE(size == 0);
}

static void look_at(const struct tmt_selected *selected)
{
	struct tmt_error err;
	struct tmt_progress progress = { 0 };
	TMT_CLEANUP(tmt_inspection_free_at) struct tmt_inspection *found = NULL;
	uint64_t count, columns[COLUMNS], counted = 0;
	if (!tmt_tensor_count(selected->tensor, &count) || count > MAX_VALUES ||
	    tmt_inspect(selected, 3, COLUMNS, &progress, &found, &err) < 0)
		return;
	tmt_histogram_columns(&found->histogram, columns, COLUMNS);
	TMT_FOR_ARRAY(column, columns)
		counted += *column;
	PROMISE(counted == found->stats.finite);
	PROMISE((found->first_nan < count) == (found->stats.nans > 0));

	TMT_AUTOSTREAM struct tmt_stream *picture = NULL;
	char end[8];
	PROMISE(tmt_png_open(selected->container->runtime, selected->tensor, false, &picture,
			     &err) == 0);
	PROMISE(tmt_stream_read(picture, end, sizeof(end), picture->size - sizeof(end), &err) == 0);
	PROMISE(memcmp(end, "IEND", 4) == 0);
}

static void look_at_folder(void)
{
	struct tmt_error err;
	struct tmt_options options = tmt_options_default();
	options.folder = TMT_FOLDER_AS_MODEL;
	TMT_BATCH(batch);
	TMT_CLEANUP(tmt_description_free) struct tmt_description description = { 0 };
	if (tmt_batch_select(&batch, ".", &options, NULL, 0, &err) < 0)
		return;
	PROMISE(tmt_describe(batch.root, &description, &err) == 0);
	fold(batch.root->model);
	for (size_t i = 0; i < tmt_min(tmt_selected_count(&batch), MAX_DRAWN); i++)
		look_at(tmt_selected_at(&batch, i));
}

bool fuzz_looking(struct tmt_span input)
{
	bundle_unpack(input);
	look_at_folder();
	bundle_clear();
	return true;
}
