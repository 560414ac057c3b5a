/* A file that gets its name only when it is complete. */
#pragma once

#include "format/zt/zt.h"

#include <fcntl.h>

struct tmt_new_file {
	int directory; /* what relative paths start from; borrowed */
	int fd;
	char *temporary_path; /* NULL while it has no name at all */
	/* Before opening the file, set this to the audience of the files that it is made from. */
	struct tmt_audience audience;
};

/* Removes the file unless it was published. */
void tmt_new_file_close(struct tmt_new_file *file);
#define TMT_NEW_FILE(name) TMT_NEW_FILE_AT(name, AT_FDCWD)
#define TMT_NEW_FILE_AT(name, at)                                                                  \
	TMT_CLEANUP(tmt_new_file_close) struct tmt_new_file name = { .directory = (at), .fd = -1 }

/* For the handler of a fatal signal, on the thread that makes the file: removes the latest one if
 * it has a temporary name. */
void tmt_new_file_abandon(void);

/* Makes an empty file in the directory of `path`. Only its audience can read it, as far as the
 * umask allows, and only those of them who can read the file that is now at `path`. */
int tmt_new_file_open(struct tmt_new_file *file, const char *path, struct tmt_error *err);

/* Names the file `path`. Without `replace`, -EEXIST if that name is taken. */
int tmt_new_file_name(struct tmt_new_file *file, const char *path, bool replace,
		      struct tmt_error *err);

/* The same, but syncs the file before and the name after. Not for TMT_NEW_FILE_AT. */
int tmt_new_file_publish(struct tmt_new_file *file, const char *path, bool replace,
			 struct tmt_error *err);

/* Opens the complete file as any reader would, fails unless it has so many tensors, and gives its
 * size. */
int tmt_new_file_read_back(const struct tmt_new_file *file, const struct tmt_format *format,
			   struct tmt_runtime *runtime, size_t tensors, uint64_t *size,
			   struct tmt_error *err);

/* Completes a zTensor file whose blobs end at `data_end`: magic, manifest and footer. */
int tmt_new_file_frame(struct tmt_new_file *file, const struct tmt_zt_version *version,
		       struct tmt_span manifest, uint64_t data_end, struct tmt_error *err);

/* Makes a zTensor file without tensors, unless something is called `path` already. Refuses a name
 * that is usual for another format. */
int tmt_create_container(const char *path, const struct tmt_zt_version *version,
			 struct tmt_audience audience, struct tmt_error *err);
