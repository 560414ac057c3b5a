/* How a tensor's parts make its values, worked out from its description alone. For dense.c. */
#pragma once

#include "model/tensor.h"
#include "stream/layout/scatter.h"

enum { TMT_RECIPE_INPUTS = 3 };

struct tmt_recipe {
	enum { TMT_RECIPE_CAST, TMT_RECIPE_GGML, TMT_RECIPE_AFFINE, TMT_RECIPE_SPARSE } kind;
	uint64_t elements;
	/* Without their streams. */
	union {
		struct tmt_numbers stored;
		struct tmt_affine affine;
		struct tmt_sparse sparse;
	};
	/* Which part each of those streams is of. */
	struct {
		const struct tmt_part *part;
		struct tmt_numbers *numbers;
	} inputs[TMT_RECIPE_INPUTS];
	size_t input_count;
};

/* These fill a recipe that has only its `elements`. Any failure means that there is none. */
int tmt_recipe_quant_group(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
			   struct tmt_error *err);
int tmt_recipe_mx(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
		  struct tmt_error *err);
int tmt_recipe_per_tensor(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
			  struct tmt_error *err);
int tmt_recipe_per_channel(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
			   struct tmt_error *err);
int tmt_recipe_coordinates(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
			   struct tmt_error *err);
int tmt_recipe_compressed(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
			  struct tmt_error *err);

/* Has `numbers` read from the part called `name`, which must hold exactly `count` of them: of the
 * type `as`, or if that is NULL, of its own. */
int tmt_recipe_use(struct tmt_recipe *recipe, struct tmt_numbers *numbers,
		   const struct tmt_tensor *tensor, const char *name, const char *as,
		   uint64_t count, struct tmt_error *err);

/* The product of some dimensions; UINT64_MAX if it overflows. */
uint64_t tmt_recipe_product(const uint64_t *sizes, size_t count);
