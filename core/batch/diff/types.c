#include "batch/diff/types.h"

#include "model/attributes.h"
#include "model/block_type.h"
#include "model/canonical.h"
#include "model/dense.h"
#include "model/layout.h"

static bool is_dense(const struct tmt_tensor *tensor)
{
	return tmt_span_equal(tensor->layout, TMT_DENSE);
}

const struct tmt_part *tmt_counterpart(const struct tmt_tensor *other,
				       const struct tmt_tensor *tensor, size_t index)
{
	for (size_t i = 0; i < other->part_count; i++) {
		const struct tmt_part *part = &other->parts[(index + i) % other->part_count];
		if (tmt_span_equal(part->name, tensor->parts[index].name))
			return part;
	}
	return NULL;
}

static struct tmt_span item_in(const struct tmt_buffer *buffer)
{
	return buffer->len > 0 && !buffer->failed ? tmt_buffer_span(buffer) : TMT_NO_SPAN;
}

struct tmt_span tmt_own_attributes(struct tmt_buffer *room, const struct tmt_tensor *tensor)
{
	struct tmt_error ignored;
	if (is_dense(tensor))
		tmt_buffer_add_span(room, tensor->attributes);
	else if (tmt_block_type_of(tensor->layout) || tmt_dense_check(tensor, &ignored) == 0)
		tmt_layout_add_other_attributes(room, tensor);
	return item_in(room);
}

static void add_parameters(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	TMT_BUFFER(own);
	TMT_BUFFER(parameters);
	tmt_attributes_patch(&parameters, tensor->attributes, TMT_NO_SPAN,
			     tmt_own_attributes(&own, tensor));
	tmt_canonical_add(out, item_in(&parameters));
	out->failed |= own.failed || parameters.failed;
}

static bool have_same_parameters(const struct tmt_tensor *a, const struct tmt_tensor *b)
{
	TMT_BUFFER(first);
	TMT_BUFFER(second);
	add_parameters(&first, a);
	add_parameters(&second, b);
	return !first.failed && !second.failed &&
	       tmt_span_equal(tmt_buffer_span(&first), tmt_buffer_span(&second));
}

unsigned tmt_types_diff(const struct tmt_tensor *a, const struct tmt_tensor *b)
{
	unsigned changes = 0;
	if (a->rank != b->rank ||
	    (a->rank > 0 && memcmp(a->shape, b->shape, a->rank * sizeof(*a->shape)) != 0))
		changes |= TMT_CHANGED_SHAPE;
	if (!tmt_span_equal(a->layout, b->layout) || a->part_count != b->part_count)
		return changes | TMT_CHANGED_LAYOUT;
	if (!is_dense(a) && !have_same_parameters(a, b))
		changes |= TMT_CHANGED_LAYOUT;
	for (size_t i = 0; i < a->part_count; i++) {
		const struct tmt_part *other = tmt_counterpart(b, a, i);
		/* With a name that is repeated, a part of B could otherwise go unread. */
		if (!other || tmt_counterpart(a, b, (size_t)(other - b->parts)) != &a->parts[i])
			changes |= TMT_CHANGED_LAYOUT;
		else if (a->parts[i].dtype != other->dtype ||
			 !tmt_span_equal(tmt_part_type_name(&a->parts[i]),
					 tmt_part_type_name(other)))
			changes |= TMT_CHANGED_DTYPE;
	}
	return changes;
}
