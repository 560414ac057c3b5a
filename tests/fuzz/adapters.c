/* The files are a model's folder, with a PEFT adapter in its folder "a". */
#include "fuzz.h"

bool fuzz_adapters(struct tmt_span input)
{
	TMT_CLEANUP(tmt_options_free) struct tmt_options options = tmt_options_default();
	options.transform.dtype = input.len % 5 == 0 ? tmt_dtype_of("bf16") : NULL;
	for (size_t i = 0; i <= input.len % 2; i++)
		tmt_buffer_add(&options.transform.adapters, &(struct tmt_adapter_option){ "a", 1 },
			       sizeof(struct tmt_adapter_option));
	explore_folder(input, options);
	return true;
}
