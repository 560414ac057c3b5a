/* What the config files of a model, or of one component, say about its quantization. */
#pragma once

#include "base/cbor.h"
#include "model/transform/transform.h"

/* Its spans lie in the arena that it was read with. */
struct tmt_quantization {
	struct tmt_span folder; /* "unet/", which starts its tensors' keys; or empty */
	struct tmt_span method; /* quant_method; absent if nothing names one */
	/* CBOR maps, or absent: config.json's quantization_config, and a file of the method's own.
	 */
	struct tmt_span settings, own_settings;
	const struct tmt_dtype *dtype; /* the float type that config.json declares, or NULL */
	bool has_conv1d;	       /* it is GPT-2 or the like, whose matrices are transposed */
	const char *fault;	       /* if set, why one of the files cannot be read */
};

/* Reads the side files in `folder`. With `looks_beside`, a model that has no config.json among them
 * takes the files beside its own. */
int tmt_quantization_read(const struct tmt_transform_input *input, struct tmt_span folder,
			  bool looks_beside, struct tmt_arena *arena, struct tmt_quantization *out,
			  struct tmt_error *err);

/* The value under a key of a CBOR map. Null counts as absent. */
struct tmt_span tmt_setting(struct tmt_span map, const char *key);

/* The same from either kind of settings. */
struct tmt_span tmt_quantization_get(const struct tmt_quantization *config, const char *key);

/* Whether an item is there, and is true as Python sees it. */
bool tmt_setting_is_set(struct tmt_span item);

/* As tmt_cbor_uint(), and also takes a number such as 4.0. */
bool tmt_setting_uint(struct tmt_span item, uint64_t *out);

/* Whether an item is this text, in either case. */
bool tmt_setting_is(struct tmt_span item, const char *text);

/* Makes the side files describe a dense model. */
int tmt_quantization_remove(const struct tmt_transform_input *input,
			    const struct tmt_quantization *config, struct tmt_error *err);
