#include "source/directory.h"

#include "base/buffer.h"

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

struct folder {
	struct tmt_source source;
	struct tmt_source *directory;
	char path[];
};

static int open_in_folder(struct tmt_source *source, const char *relative, struct tmt_source **out,
			  struct tmt_error *err)
{
	TMT_BUFFER(path);
	tmt_buffer_printf(&path, "%s/%s", source->name, relative);
	TMT_TRY(tmt_buffer_check(&path, err));
	return tmt_source_open_entry(((struct folder *)source)->directory, tmt_buffer_string(&path),
				     out, err);
}

struct tmt_source *tmt_source_of_folder(struct tmt_source *directory, const char *path)
{
	static const struct tmt_source_ops ops = { .open_sibling = open_in_folder };
	size_t size = strlen(path) + 1;
	struct folder *folder = malloc(sizeof(*folder) + size);
	if (!folder)
		return NULL;
	tmt_source_init(&folder->source, &ops, memcpy(folder->path, path, size), 0);
	folder->source.is_remote = directory->is_remote;
	folder->directory = directory;
	return &folder->source;
}
