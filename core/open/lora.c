#include "open/lora.h"

#include "base/path.h"
#include "format/format.h"
#include "model/lora/base.h"
#include "model/lora/merge.h"
#include "open/adapter_files.h"
#include "open/load.h"
#include "source/url.h"

static int merge(const struct tmt_transform_input *input, const struct tmt_adapter_files *files,
		 struct tmt_error *err)
{
	TMT_BUFFER(config);
	TMT_AUTOMODEL struct tmt_model *weights = NULL;
	TMT_TRY(tmt_lora_read_config(files->config, &config, err));
	int rc = tmt_format_open(input->runtime, files->weights, &weights, err);
	if (rc == 0)
		rc = tmt_source_check(files->weights, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", tmt_path_file_name(files->weights->name));
	tmt_container_add_file(input->container, files->config);
	TMT_FOR_ITEMS(struct tmt_source *, source, &weights->sources)
		tmt_container_add_file(input->container, *source);
	return tmt_lora_merge(input, tmt_buffer_span(&config), weights, files->option->scale, err);
}

static int apply(const struct tmt_transform_input *input, void *state, struct tmt_error *err)
{
	const struct tmt_adapter_files *files = input->container->options.adapter_files;
	assert(files || input->options->adapters.len == 0);
	for (; files && input->options->adapters.len > 0; files = files->next) {
		TMT_BUFFER(shown);
		int rc = merge(input, files, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "lora=%s",
					   tmt_url_add_public(&shown, files->option->location));
	}
	return 0;
}

const struct tmt_transform tmt_transform_lora = { .apply = apply };
