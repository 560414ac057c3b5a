/* The rules that turn the arbitrary names in a model into paths, as tensormount(5) gives them. The
 * commands and the tree both get their paths from here. Not thread-safe. */
#pragma once

#include "model/model.h"

/* Deep enough for any name of 1,024 bytes, and shallow enough to recurse. */
enum { TMT_MAX_DEPTH = 512 };

/* A directory takes memory, and a short name can ask for hundreds. */
static inline size_t tmt_max_directories(size_t tensors)
{
	return 32768 + 4 * tensors;
}

/* A file or directory under its name. */
struct tmt_dirent {
	struct tmt_link link;	   /* in the table, by parent and name */
	struct tmt_dirent *parent; /* NULL for the root, and outside the table */
	char *name;		   /* release it with free() */
	/* The text that the name stands for in the model, if escaping has changed it. It lies in
	 * the name's allocation. */
	struct tmt_span unescaped;
	uint32_t placement; /* its index in the result of tmt_paths_lay_out() */
	bool is_directory;
	char separator; /* follows a directory's component in the names below it */
};

/* `unescaped` may be absent. False without memory. */
bool tmt_dirent_set_name(struct tmt_dirent *entry, struct tmt_span name, struct tmt_span unescaped);

/* What the entry's name stands for in the model. */
struct tmt_span tmt_dirent_component(const struct tmt_dirent *entry);

/* Adds its path, without a leading slash. */
void tmt_dirent_add_path(struct tmt_buffer *out, const struct tmt_dirent *entry);

/* The calls that take a `table` keep the entries of one tree in it. */
struct tmt_dirent *tmt_paths_find(const struct tmt_table *table, const struct tmt_dirent *directory,
				  struct tmt_span name);
void tmt_paths_insert(struct tmt_table *table, struct tmt_dirent *entry); /* under its `parent` */
void tmt_paths_remove(struct tmt_table *table, struct tmt_dirent *entry);

/* Whether a component can be a file name as it is. */
bool tmt_paths_is_clean(struct tmt_span component);

/* Names an entry after `component`, escaped and made unique in its `parent`. False without memory.
 */
bool tmt_paths_choose_name(const struct tmt_table *table, struct tmt_dirent *entry,
			   struct tmt_span component);

/* What an entry stands for: a tensor, one of its parts, or with neither a plain directory. */
struct tmt_placement {
	struct tmt_dirent *entry;
	struct tmt_tensor *tensor;
	const struct tmt_part *part;
	/* For tmt_paths_lay_out() itself. */
	uint32_t last_file, previous_file;
	bool was_offered;
};

/* Makes the entries of a model below `root`, and sets each tensor's `path`. Adds a tmt_placement
 * for each, parents first, even if it then fails; the caller frees those entries. Each lies at the
 * start of `entry_size` zeroed bytes. Dots make directories if the root's separator is one.
 * `source` is for a warning. */
int tmt_paths_lay_out(struct tmt_table *table, struct tmt_dirent *root, struct tmt_model *model,
		      size_t entry_size, const char *source, struct tmt_buffer *placements,
		      struct tmt_error *err);

/* Only sets each tensor's `path`. */
int tmt_paths_assign(struct tmt_model *model, bool split_dots, const char *source,
		     struct tmt_error *err);
