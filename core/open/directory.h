/* Reading a directory that is a source, and telling which of its files hold tensors. */
#pragma once

#include "source/remote.h"

enum tmt_entry_kind { TMT_ENTRY_PLAIN, TMT_ENTRY_DIRECTORY, TMT_ENTRY_CONTAINER };

struct tmt_directory_entry {
	enum tmt_entry_kind kind;
	const char *name;
	const char *path; /* links are not resolved, so that shards are found beside it */
	uint64_t size;
	struct timespec mtime;
};

typedef int tmt_directory_visitor(void *context, const struct tmt_directory_entry *entry,
				  struct tmt_error *err);

/* Visits the entries in natural order, following links. Warns of those that it leaves out: special
 * files, broken links, and links that lead in a circle or into the mount. `remote` is NULL for a
 * local directory; the files of a remote one are told by their names alone. */
int tmt_directory_read(struct tmt_remote *remote, const char *path, tmt_directory_visitor *visit,
		       void *context, struct tmt_error *err);
