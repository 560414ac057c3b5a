/* Checkpoints that are folders: tells them by their entries, and has their formats read them. */
#pragma once

#include "format/format.h"
#include "open/container.h"
#include "source/directory.h"

/* A set of the formats that a folder may be of, with a bit for each row of the table. */
typedef uint64_t tmt_marks;

/* The formats that a file of this name is a marker of. */
tmt_marks tmt_marks_of_name(const char *name);
/* Those of the formats with `lists_tensors` that a folder has a marker of. Only a folder that is
 * not local is listed for it. */
int tmt_marks_of_folder(const struct tmt_container *root, const char *path, tmt_marks *out,
			struct tmt_error *err);
/* Keeps the formats that have `lists_tensors`, or those that lack it. */
tmt_marks tmt_marks_listing(tmt_marks marks, bool lists_tensors);
/* Whether an entry of this name belongs to one of the formats. NULL asks whether all entries do. */
bool tmt_marks_own(tmt_marks marks, const char *name);

/* Loads the folder within `root` as the first of the formats in `*marks` that it is of, and leaves
 * only that one there. If it is of none, `*out` stays NULL. `chosen` is as in tmt_folder_input. */
int tmt_checkpoint_load(const struct tmt_container *root, const char *path, const char *chosen,
			tmt_marks *marks, struct tmt_container **out, struct tmt_error *err);
