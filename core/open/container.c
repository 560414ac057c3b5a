#include "open/container.h"

#include "open/load.h"
#include "open/transforms.h"
#include "source/url.h"

static int transform(struct tmt_container *container, const char *path, struct tmt_error *err)
{
	if (container->parent) {
		const char *below = path + strlen(container->parent->directory);
		container->file = tmt_arena_copy(&container->model->arena,
						 tmt_span_of(below + (*below == '/')));
		if (!container->file.bytes)
			return tmt_fail_memory(err);
	}
	TMT_TRY(tmt_transforms_apply(container, err));
	tmt_warn_of_problems(container->model, container->source->name);
	return 0;
}

static int open_container(const char *path, const struct tmt_options *options,
			  const struct tmt_container *parent, struct tmt_container **out,
			  struct tmt_error *err)
{
	TMT_BUFFER(name);
	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	TMT_TRY(tmt_container_load(path, options, parent, &container, err));
	int rc = container->directory ? 0 : transform(container, path, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", tmt_url_add_public(&name, path));
	*out = TMT_TAKE(container);
	return 0;
}

int tmt_container_open(const char *path, const struct tmt_options *options,
		       struct tmt_container **out, struct tmt_error *err)
{
	return open_container(path, options, NULL, out, err);
}

int tmt_container_open_within(const struct tmt_container *directory, const char *path,
			      struct tmt_container **out, struct tmt_error *err)
{
	struct tmt_options options = directory->options;
	options.access = TMT_READ_ONLY;
	options.before_parsing = NULL;
	return open_container(path, &options, directory, out, err);
}

void tmt_container_free(struct tmt_container *container)
{
	if (!container)
		return;
	tmt_transforms_free(container);
	tmt_container_unload(container);
}
