/* The files are a model's folder, with a PEFT adapter in its folder "a". */
#include "fuzz.h"

bool fuzz_adapters(struct tmt_span input)
{
	struct tmt_error err = { "" };
	TMT_CLEANUP(tmt_options_free) struct tmt_options options = tmt_options_default();
	options.cache_size = 0;
	options.folder = TMT_FOLDER_AS_MODEL;
	options.verify = input.len % 3 == 0;
	options.transform.dtype = input.len % 5 == 0 ? tmt_dtype_of("bf16") : NULL;
	for (size_t i = 0; i <= input.len % 2; i++)
		tmt_buffer_add(&options.transform.adapters, &(struct tmt_adapter_option){ "a", 1 },
			       sizeof(struct tmt_adapter_option));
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
