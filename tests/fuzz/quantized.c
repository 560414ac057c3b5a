/* The files are the folder of a quantized model, with its configs. */
#include "fuzz.h"

bool fuzz_quantized(struct tmt_span input)
{
	static const char *const dtypes[] = { NULL, "f32", "f16", "bf16", NULL };
	struct tmt_error err = { "" };
	struct tmt_options options = tmt_options_default();
	options.cache_size = 0;
	options.folder = TMT_FOLDER_AS_MODEL;
	options.verify = input.len % 3 == 0;
	options.transform.dtype = tmt_dtype_of(dtypes[input.len % TMT_COUNT(dtypes)]);
	options.transform.is_dtype_auto = !options.transform.dtype;
	bundle_unpack(input);
	struct tmt_container *container = NULL;
	if (tmt_container_open(".", &options, &container, &err) == 0)
		explore_container(container);
	else
		PROMISE(strlen(err.text) > strlen(".: "));
	tmt_container_free(container);
	bundle_clear();
	return true;
}
