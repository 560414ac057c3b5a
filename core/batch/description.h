/* What a model says of its own architecture and quantization, in config.json or in GGUF's metadata.
 */
#pragma once

#include "open/container.h"

/* A figure of the architecture, such as its number of layers. */
struct tmt_figure {
	const char *name;
	uint64_t value;
};

enum { TMT_MAX_FIGURES = 8 };

/* It borrows from the container, and from its own `config`. What is not known is absent. */
struct tmt_description {
	struct tmt_span architecture;
	struct tmt_figure figures[TMT_MAX_FIGURES];
	size_t figure_count;
	/* "gptq, 4 bits, groups of 128"; not escaped. Empty if nothing says that it is quantized.
	 */
	struct tmt_buffer quantization;
	struct tmt_buffer config; /* as CBOR */
};

void tmt_description_free(struct tmt_description *description);

/* Fills a zeroed description. Reads one side file at most, and warns if that cannot be done. */
int tmt_describe(const struct tmt_container *container, struct tmt_description *out,
		 struct tmt_error *err);
