#include "tree/backing.h"

#include "model/location.h"
#include "source/file.h"
#include "tree/handle.h"
#include "tree/tensor_node.h"

static bool locate_tensor(const struct tmt_node *node, struct tmt_source_range *out)
{
	const struct tmt_container *container = node->tree->container;
	/* The records of a read-only tree never change, and so need no lock. */
	const struct tmt_part *part = tmt_record_of(node)->tensor->parts;
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	struct tmt_error ignored;
	if (container->runtime->ignores_checksums ||
	    (container->options.verify && !tmt_as_tensor_node(node)->is_verified))
		return false;
	return tmt_part_lies_raw(part) &&
	       tmt_part_open(container->runtime, part, &stream, &ignored) == 0 &&
	       tmt_stream_locate(stream, out);
}

enum tmt_backing tmt_handle_backing(const struct tmt_handle *handle, struct tmt_source_range *out)
{
	const struct tmt_node *node = handle->node;
	assert(!tmt_tree_is_writable(node->tree));
	if (node->kind == &tmt_tensor_file_kind)
		return locate_tensor(node, out) ? TMT_TENSOR_BYTES : TMT_NO_BACKING;
	bool is_whole = handle->stream && !node->kind->file->read &&
			tmt_stream_locate(handle->stream, out) && tmt_file_is_local(out->source) &&
			out->size == out->source->size;
	return is_whole ? TMT_WHOLE_FILE : TMT_NO_BACKING;
}
