/* ollama://[[HOST/]NAMESPACE/]MODEL[:TAG]: a model in Ollama's local store, which is only read. */
#pragma once

#include "open/container.h"

bool tmt_is_ollama_url(const char *source);

/* As tmt_container_load(). The template, parameters and licence are its side files. */
int tmt_ollama_load(const char *url, const struct tmt_options *options, struct tmt_container **out,
		    struct tmt_error *err);
