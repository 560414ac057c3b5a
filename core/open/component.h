/* Puts one model together from several files: a pipeline's components, an Ollama model's layers, or
 * a file for each tensor. */
#pragma once

#include "open/container.h"
#include "source/directory.h"

/* Moves the model of `part`, which has no transforms, into that of `whole`. `path` goes in front
 * of its names and attributes, and must last as long as that model. */
int tmt_component_add(struct tmt_container *whole, struct tmt_container *part, struct tmt_span path,
		      struct tmt_error *err);

/* Makes a file of the directory source `root` one of those of `whole`, to be opened when it is
 * read, and gives a part of all its bytes. */
int tmt_component_add_file(struct tmt_container *whole, const struct tmt_container *root,
			   const struct tmt_directory_entry *file, struct tmt_part *out,
			   struct tmt_error *err);

/* Makes `whole`, until now a directory source, the container of that model, called `name`. */
int tmt_component_finish(struct tmt_container *whole, const char *name, struct tmt_error *err);
