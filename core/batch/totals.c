#include "batch/totals.h"

#include "model/index.h"

static void count(struct tmt_total *total, const struct tmt_tensor *tensor)
{
	uint64_t elements;
	total->tensors++;
	total->parameters += tmt_tensor_count(tensor, &elements) ? elements : 0;
	total->size += tmt_tensor_size(tensor);
}

static struct tmt_total *total_for(struct tmt_totals *totals, struct tmt_span type)
{
	size_t i = 0;
	while (i < totals->type_count && !tmt_span_equal(totals->types[i].type, type))
		i++;
	if (i == TMT_MAX_TOTALS) {
		type = TMT_SPAN("other");
		i--;
	}
	totals->type_count = tmt_max(totals->type_count, i + 1);
	totals->types[i].type = type;
	return &totals->types[i];
}

static int compare_totals(const void *left, const void *right)
{
	const struct tmt_total *a = left, *b = right;
	return tmt_order(b->parameters, a->parameters) ?: tmt_span_compare(a->type, b->type);
}

struct tmt_totals tmt_totals_of(const struct tmt_model *model)
{
	struct tmt_totals totals = { 0 };
	TMT_FOR_TENSORS(tensor, model) {
		bool is_dense = tmt_span_equal(tensor->layout, TMT_DENSE);
		count(&totals.all, tensor);
		count(total_for(&totals, is_dense ? tmt_index_type_of(tensor) : tensor->layout),
		      tensor);
		totals.has_codes |= tensor->scheme != NULL;
		totals.stored_size += tmt_tensor_stored_size(tensor);
	}
	qsort(totals.types, totals.type_count, sizeof(*totals.types), compare_totals);
	return totals;
}
