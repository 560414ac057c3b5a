/* Conversions of the sparse layouts: zTensor's two, and PyTorch's, which add columns, blocks,
 * batches and dense dimensions. Those follow from the shape of the values. */
#include "base/cbor.h"
#include "model/expression/conversion.h"
#include "stream/layout/scatter.h"

struct shape {
	size_t rank;
	uint64_t sizes[TMT_MAX_RANK];
};

static int open_sparse(const void *parameters, struct tmt_stream *const *inputs,
		       struct tmt_values_spec spec, struct tmt_stream **out, struct tmt_error *err)
{
	struct tmt_sparse sparse = *(const struct tmt_sparse *)parameters;
	sparse.values.stream = inputs[0];
	sparse.indices.stream = inputs[1];
	sparse.starts.stream = inputs[2];
	return tmt_scatter_open(&sparse, spec, out, err);
}

/* Starts `sparse`, adds the values as the first input, and gives their shape. */
static int add_values(struct tmt_conversion *conversion, struct tmt_sparse *sparse,
		      struct shape *values, struct tmt_error *err)
{
	const struct tmt_tensor *tensor = conversion->tensor;
	*sparse = (struct tmt_sparse){ .batch = 1, .block = { 1, 1 } };
	if (conversion->elements > (uint64_t)1 << 53)
		return tmt_malformed(err, "it is too large to be made dense");

	*values = (struct shape){ 0 };
	if (tmt_span_starts(tensor->layout, "torch.")) {
		TMT_FOR_CBOR_ITEMS(item, tmt_cbor_get(tensor->attributes, "values_shape"))
			if (values->rank == TMT_MAX_RANK ||
			    !tmt_cbor_uint(item, &values->sizes[values->rank++]))
				return tmt_malformed(err, "its 'values_shape' is not a shape");
	} else {
		const struct tmt_part *coords = tmt_tensor_part(tensor, "coords");
		values->sizes[values->rank++] =
			coords ? tmt_part_count(coords) / tensor->rank :
				 tmt_part_count(tmt_tensor_part(tensor, "indices"));
	}
	return tmt_conversion_add_input(conversion, &sparse->values, "values", NULL,
					tmt_shape_product(values->sizes, values->rank), err);
}

static bool same_sizes(const uint64_t *a, const uint64_t *b, size_t count)
{
	return count == 0 || memcmp(a, b, count * sizeof(*a)) == 0;
}

static int mismatch(struct tmt_error *err)
{
	return tmt_malformed(err, "its parts do not fit its shape");
}

int tmt_convert_coordinates(struct tmt_conversion *conversion, struct tmt_error *err)
{
	const struct tmt_tensor *tensor = conversion->tensor;
	struct tmt_sparse sparse;
	struct shape values;
	TMT_TRY(add_values(conversion, &sparse, &values, err));
	size_t dense = values.rank - 1;
	if (values.rank == 0 || dense > tensor->rank ||
	    !same_sizes(values.sizes + 1, tensor->shape + tensor->rank - dense, dense))
		return mismatch(err);
	sparse.entries = values.sizes[0];
	sparse.cell = tmt_shape_product(values.sizes + 1, dense);
	sparse.rank = tensor->rank - dense;
	for (size_t i = 0; i < sparse.rank; i++)
		sparse.shape[i] = tensor->shape[i];
	uint64_t indices = tmt_shape_product((uint64_t[]){ sparse.rank, sparse.entries }, 2);
	TMT_TRY(tmt_conversion_add_input(conversion, &sparse.indices, "coords", NULL, indices,
					 err));
	return tmt_conversion_finish(conversion, open_sparse, &sparse, sizeof(sparse), err);
}

/* The values are [batch..., entries, (height, width,) dense...], and the tensor is
 * [batch..., rows, columns, dense...]. */
static int try_batch_rank(struct tmt_conversion *conversion, struct tmt_sparse *sparse,
			  const struct shape *values, bool has_blocks, size_t batch,
			  struct tmt_error *err)
{
	const struct tmt_tensor *tensor = conversion->tensor;
	size_t dense = tensor->rank - 2 - batch;
	if (!same_sizes(values->sizes, tensor->shape, batch) ||
	    !same_sizes(values->sizes + values->rank - dense, tensor->shape + batch + 2, dense))
		return mismatch(err);
	sparse->batch = tmt_shape_product(tensor->shape, batch);
	sparse->entries = values->sizes[batch];
	sparse->cell = tmt_shape_product(tensor->shape + batch + 2, dense);
	for (size_t i = 0; i < 2; i++) {
		sparse->block[i] = has_blocks ? values->sizes[batch + 1 + i] : 1;
		if (sparse->block[i] == 0 || tensor->shape[batch + i] % sparse->block[i])
			return mismatch(err);
		sparse->shape[i] = tensor->shape[batch + i] / sparse->block[i];
	}
	conversion->input_count = 1; /* the values; an earlier try may have added more */
	TMT_TRY(tmt_conversion_add_input(conversion, &sparse->indices, "indices", NULL,
					 tmt_shape_product(values->sizes, batch + 1), err));
	uint64_t starts[] = { sparse->batch, sparse->shape[sparse->by_columns] + 1 };
	return tmt_conversion_add_input(conversion, &sparse->starts, "indptr", NULL,
					tmt_shape_product(starts, 2), err);
}

int tmt_convert_compressed(struct tmt_conversion *conversion, struct tmt_error *err)
{
	const struct tmt_tensor *tensor = conversion->tensor;
	struct tmt_sparse sparse;
	struct shape values;
	TMT_TRY(add_values(conversion, &sparse, &values, err));
	bool has_blocks = tmt_span_starts(tensor->layout, "torch.sparse_b");
	sparse.by_columns = tmt_span_ends(tensor->layout, "c");
	if (values.rank + 1 != tensor->rank + (has_blocks ? 2 : 0))
		return mismatch(err);
	for (size_t batch = 0; batch + 2 <= tensor->rank; batch++)
		if (try_batch_rank(conversion, &sparse, &values, has_blocks, batch, err) == 0)
			return tmt_conversion_finish(conversion, open_sparse, &sparse,
						     sizeof(sparse), err);
	return mismatch(err);
}
