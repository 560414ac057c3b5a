#include "open/transforms.h"

#include "format/gguf/types.h"
#include "model/transform/dequantize.h"
#include "model/transform/selection.h"
#include "open/lora.h"
#include "open/overlay.h"
#include "store/blob_list.h"

/* Records the GGUF type of every attribute that may be edited, so that an edit keeps the type. */
static int pin_types(const struct tmt_transform_input *input, void *state, struct tmt_error *err)
{
	bool may_change = input->is_writable || input->container->options.overlay;
	return may_change ? tmt_gguf_pin_types(input->model, err) : 0;
}

/* In the order in which they apply. */
static const struct tmt_transform *const table[] = {
	&(const struct tmt_transform){ .apply = pin_types },
	&tmt_transform_overlay,
	&tmt_transform_side_files,
	/* Before the selection, so that dropping a scale cannot hide that a weight needs it. */
	&tmt_transform_schemes,
	&tmt_transform_dequantize,
	&tmt_transform_lora,
	&tmt_transform_selection,
	&tmt_transform_rename,
	&tmt_transform_subdir,
	&tmt_transform_dtype,
};

struct tmt_transforms {
	void *states[TMT_COUNT(table)]; /* NULL for a row that was not reached */
};

static int apply_row(struct tmt_container *container, size_t row, struct tmt_error *err)
{
	TMT_BUFFER(hidden);
	const struct tmt_transform_input input = {
		.options = &container->options.transform,
		.split_dots = container->options.tree,
		.verify = container->options.verify,
		.runtime = container->runtime,
		.model = container->model,
		.global_attributes = tmt_format_global_attributes(container->model->format),
		.source = container->source,
		.file = container->file,
		/* That is what lets subdir= name a directory which has no tensors. */
		.is_writable = container->store || (table[row] == &tmt_transform_subdir &&
						    container->options.may_lack_subdir),
		.hidden = &hidden,
		.container = container,
	};
	void *state = container->transforms->states[row] = calloc(1, table[row]->state_size + 1);
	if (!state)
		return tmt_fail_memory(err);
	TMT_TRY(table[row]->apply(&input, state, err));
	TMT_TRY(tmt_buffer_check(&hidden, err));
	TMT_FOR_ITEMS(struct tmt_tensor, tensor, &hidden)
		tmt_blob_list_add(&container->hidden_blobs, tensor);
	return tmt_buffer_check(&container->hidden_blobs, err);
}

int tmt_transforms_apply(struct tmt_container *container, struct tmt_error *err)
{
	if (!(container->transforms = calloc(1, sizeof(*container->transforms))))
		return tmt_fail_memory(err);
	for (size_t row = 0; row < TMT_COUNT(table); row++)
		TMT_TRY(apply_row(container, row, err));
	return 0;
}

int tmt_transforms_check_globs(const struct tmt_container *const *containers, size_t count,
			       struct tmt_error *err)
{
	if (count == 0 || !containers[0]->transforms)
		return 0;
	size_t row = 0;
	while (table[row] != &tmt_transform_selection)
		row++;
	TMT_BUFFER(selections);
	for (size_t i = 0; i < count; i++)
		tmt_buffer_add(&selections, containers[i]->transforms->states[row],
			       sizeof(struct tmt_selection));
	TMT_TRY(tmt_buffer_check(&selections, err));
	const struct tmt_container *root = containers[0]->parent ?: containers[0];
	int rc = tmt_selection_check_globs(
		&root->options.transform, TMT_ITEMS(&selections, struct tmt_selection), count, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", root->source->name) : 0;
}

void tmt_transforms_add_stored_attributes(struct tmt_buffer *out,
					  const struct tmt_container *container,
					  struct tmt_span served)
{
	tmt_buffer_add_span(out, served);
	for (size_t row = TMT_COUNT(table); container->transforms && row-- > 0 && !out->failed;)
		if (table[row]->restore_attributes)
			table[row]->restore_attributes(container->transforms->states[row], out);
}

void tmt_transforms_free(struct tmt_container *container)
{
	for (size_t row = TMT_COUNT(table); container->transforms && row-- > 0;) {
		void *state = container->transforms->states[row];
		if (state && table[row]->free)
			table[row]->free(state);
		free(state);
	}
	free(container->transforms);
	tmt_buffer_free(&container->hidden_blobs);
}
