/* A mount's .meta/index.cbor, and the xattrs of raw files. */
#include "open/mounted.h"
#include "fuzz.h"
#include "open/component.h"
#include "open/load.h"
#include "open/transforms.h"

#include <sys/xattr.h>

/* A plain folder stands in for the mount. */
static void try_as_index(void)
{
	struct tmt_error err;
	struct tmt_options options = tmt_options_default();
	options.cache_size = 0;
	TMT_AUTOCONTAINER struct tmt_container *root = NULL;
	PROMISE(tmt_container_load(".", &options, NULL, &root, &err) == 0);
	const char *path = root->directory;
	if (tmt_mounted_model_read(root, root, path, &err) == 0 &&
	    tmt_component_finish(root, path, &err) == 0 && tmt_transforms_apply(root, &err) == 0)
		explore_container(root);
}

bool fuzz_mounted(struct tmt_span input)
{
	bundle_unpack(input);
	try_as_index();
	bundle_clear();
	return true;
}

/* Each line is PATH, a tab, the name of an xattr after "user.", a tab, and its value. */
static void set_xattrs(char *lines)
{
	for (char *line; (line = strsep(&lines, "\n"));) {
		const char *path = strsep(&line, "\t"), *key = strsep(&line, "\t");
		char name[100];
		if (!line || *path == '/' || strchr(path, '.'))
			continue;
		snprintf(name, sizeof(name), "user.%s", key);
		setxattr(path, name, line, strlen(line), 0);
	}
}

bool fuzz_raw_files(struct tmt_span input)
{
	struct tmt_error err;
	struct tmt_options options = tmt_options_default();
	options.cache_size = 0;
	options.folder = TMT_FOLDER_AS_MODEL;
	bundle_unpack(input);
	TMT_AUTOFREE char *lines = strndup(input.bytes, input.len);
	PROMISE(lines);
	set_xattrs(lines);
	const char *const sources[] = { ".", "w" };
	TMT_FOR_ARRAY(source, sources) {
		TMT_AUTOCONTAINER struct tmt_container *container = NULL;
		if (tmt_container_open(*source, &options, &container, &err) == 0)
			explore_container(container);
	}
	bundle_clear();
	return true;
}
