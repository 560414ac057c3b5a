/* A file that gets its name only when it is complete and on the disk. */
#pragma once

#include "format/zt.h"

struct tmt_new_file {
	int fd;
	char *temporary_path; /* NULL while it has no name at all */
};

/* Removes the file unless it was published. */
void tmt_new_file_close(struct tmt_new_file *file);
#define TMT_NEW_FILE(name) TMT_CLEANUP(tmt_new_file_close) struct tmt_new_file name = { -1, NULL }

/* Makes an empty file in the directory of `path`. */
int tmt_new_file_open(struct tmt_new_file *file, const char *path, struct tmt_error *err);

/* Syncs the file and names it `path`. Without `replace`, -EEXIST if that name is taken. */
int tmt_new_file_publish(struct tmt_new_file *file, const char *path, bool replace,
			 struct tmt_error *err);

/* Completes a zTensor file whose blobs end at `data_end`: magic, manifest and footer. */
int tmt_new_file_frame(struct tmt_new_file *file, const struct tmt_zt_version *version,
		       struct tmt_span manifest, uint64_t data_end, struct tmt_error *err);

/* Makes a zTensor file without tensors, unless something is called `path` already. */
int tmt_create_container(const char *path, const struct tmt_zt_version *version,
			 struct tmt_error *err);
