/* A folder whose files appear only when all of them are complete.
 *
 * They are written into a hidden staging directory. For a folder that is new, that lies beside it
 * and is renamed. For one that exists, which may be a mount point, it lies inside, and the files
 * are moved out of it with signals blocked. What a kill leaves is removed by the next attempt. */
#pragma once

#include "store/new_file.h"

#define TMT_STAGING_NAME ".tensormount-partial"

struct tmt_new_folder {
	const char *path, *staging;
	int staging_fd; /* locked; -1 unless the staging directory is ours to remove */
	bool exists;
	struct tmt_audience audience;
	struct tmt_buffer moves; /* what is to be done to a folder that exists */
	struct tmt_arena arena;
};

/* Removes the staging directory unless it has become the folder. */
void tmt_new_folder_close(struct tmt_new_folder *folder);
#define TMT_NEW_FOLDER(name)                                                                       \
	TMT_CLEANUP(tmt_new_folder_close) struct tmt_new_folder name = { .staging_fd = -1 }

/* The same for the handler of a fatal signal, on the thread that makes the folder. */
void tmt_new_folder_abandon(void);

int tmt_new_folder_open(struct tmt_new_folder *folder, const char *path,
			struct tmt_audience audience, struct tmt_error *err);

/* Opens `file`, which is to lie at `relative`. Once it is written, publish it as `*staged`. */
int tmt_new_folder_add(struct tmt_new_folder *folder, const char *relative,
		       struct tmt_new_file *file, const char **staged, struct tmt_error *err);

/* Has a file of the folder that exists go away as the new ones come. */
int tmt_new_folder_remove(struct tmt_new_folder *folder, const char *relative,
			  struct tmt_error *err);

/* After a failure the folder is as it was. */
int tmt_new_folder_publish(struct tmt_new_folder *folder, struct tmt_error *err);
