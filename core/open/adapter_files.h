/* Opens the files of the adapters that -o lora names, and parses nothing. That happens before the
 * source is opened, since a process that is confined cannot connect to a server. */
#pragma once

#include "open/options.h"

struct tmt_adapter_files {
	struct tmt_adapter_files *next; /* in the order of the options */
	const struct tmt_adapter_option *option;
	struct tmt_source *config, *weights;
	struct tmt_remote *remote; /* NULL if they are local */
	_Atomic uint64_t bytes_fetched;
};

/* Sets the options' `adapter_files` and `other_remote`, and gives the files to the caller. Does
 * nothing if there are no adapters, or if the options already borrow their files. */
int tmt_adapter_files_open(struct tmt_options *options, struct tmt_adapter_files **out,
			   struct tmt_error *err);

/* As tmt_remote_stop() and tmt_remote_free(), for the whole list. They take NULL too. */
void tmt_adapter_files_stop(struct tmt_adapter_files *files);
void tmt_adapter_files_free(struct tmt_adapter_files *files);
TMT_DEFINE_CLEANUP(tmt_adapter_files_free, struct tmt_adapter_files)
#define TMT_AUTOADAPTERS TMT_CLEANUP(tmt_adapter_files_free_at)
