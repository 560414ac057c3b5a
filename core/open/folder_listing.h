/* One folder's entries, as far as they can belong to a model. */
#pragma once

#include "open/checkpoint.h"
#include "source/directory.h"

struct tmt_folder_listing {
	const char *path;
	uint64_t stamp; /* of the folder itself, before it was read; 0 on a server */
	/* tmt_directory_entry, in natural order. Weights that we cannot read, such as Flax's, are
	 * TMT_ENTRY_UNUSABLE, and so are the later parts of a split. */
	struct tmt_buffer entries;
	/* The formats of checkpoint that it may be of. If one owns all entries, they may be left
	 * out. */
	tmt_marks marks;
	struct tmt_arena arena;
};

void tmt_folder_listing_free(struct tmt_folder_listing *listing);
#define TMT_FOLDER_LISTING(name)                                                                   \
	TMT_CLEANUP(tmt_folder_listing_free) struct tmt_folder_listing name = { 0 }
#define TMT_FOR_ENTRIES(entry, listing)                                                            \
	TMT_FOR_ITEMS(const struct tmt_directory_entry, entry, &(listing)->entries)

/* Leaves out names that start with a dot, what editors leave, and the container's own overlay.
 * Borrows `path`. */
int tmt_folder_list(const struct tmt_container *root, const char *path,
		    struct tmt_folder_listing *out, struct tmt_error *err);

/* NULL if there is no such entry. */
const struct tmt_directory_entry *tmt_folder_entry(const struct tmt_folder_listing *listing,
						   const char *name);
