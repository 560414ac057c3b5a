/* The files are the folder of a quantized model, with its configs. */
#include "fuzz.h"

bool fuzz_quantized(struct tmt_span input)
{
	static const char *const dtypes[] = { NULL, "f32", "f16", "bf16", NULL };
	struct tmt_options options = tmt_options_default();
	options.transform.dtype = tmt_dtype_of(dtypes[input.len % TMT_COUNT(dtypes)]);
	options.transform.is_dtype_auto = !options.transform.dtype;
	explore_folder(input, options);
	return true;
}
