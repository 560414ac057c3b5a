#include "source/directory.h"

int tmt_source_list(struct tmt_source *directory, const char *path, tmt_directory_visitor *visit,
		    void *context, struct tmt_error *err)
{
	return directory->ops->directory->list(directory, path, visit, context, err);
}

int tmt_source_open_entry(struct tmt_source *directory, const char *path, struct tmt_source **out,
			  struct tmt_error *err)
{
	return directory->ops->directory->open(directory, path, out, err);
}

int tmt_source_examine(const struct tmt_source *directory, struct tmt_directory_entry *entry,
		       struct tmt_error *err)
{
	const struct tmt_directory_source_ops *ops = directory->ops->directory;
	return ops->examine ? ops->examine(directory, entry, err) : 0;
}
