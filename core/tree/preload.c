#include "tree/preload.h"

#include "tree/tensor_file.h"

static bool is_cheap(const struct tmt_part *part)
{
	return part->source && part->source->fd >= 0 && !part->source->is_remote && !part->view &&
	       part->encoding && (part->encoding == &tmt_encoding_raw || !part->encoding->codec);
}

bool tmt_handle_preload(struct tmt_handle *handle, size_t limit, struct tmt_reading *out)
{
	struct tmt_node *node = handle->node;
	/* The records of a read-only tree never change, and so need no lock. */
	if (tmt_tree_is_writable(handle->tree) || handle->tree->container->options.verify ||
	    node->file != &tmt_tensor_file_ops)
		return false;
	const struct tmt_part *part = node->record.tensor->parts;
	unsigned none = 0;
	struct tmt_error ignored;
	return part->size > 0 && part->size <= limit && is_cheap(part) &&
	       atomic_compare_exchange_strong(&node->small_reads, &none, 1) &&
	       tmt_handle_read(handle, part->size, 0, out, &ignored) == 0 &&
	       tmt_reading_to_memory(out, &ignored) == 0;
}
