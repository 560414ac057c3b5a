#include "open/listed.h"

#include "open/checkpoint.h"
#include "open/mounted.h"

int tmt_checkpoint_open_within(const struct tmt_container *directory, const char *path,
			       struct tmt_container **out, struct tmt_error *err)
{
	tmt_marks marks;
	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	/* In a mounted folder, each tensor file has become such a directory. */
	if (tmt_is_mounted_model(directory, path))
		return tmt_container_open_folder_within(directory, path, out, err);
	TMT_TRY(tmt_marks_of_folder(directory, path, &marks, err));
	if (marks)
		TMT_TRY(tmt_container_open_folder_within(directory, path, &container, err));
	/* A file may have a marker's name by chance, and the folder some other model. */
	for (size_t row = 0; container && tmt_formats[row]; row++)
		if (marks >> row & 1 &&
		    strcmp(tmt_formats[row]->name, container->model->format) == 0) {
			if (container->file.len == 0)
				container->file = TMT_NO_SPAN;
			*out = TMT_TAKE(container);
			return 0;
		}
	return tmt_fail(err, ENOMEDIUM, "it is no checkpoint");
}
