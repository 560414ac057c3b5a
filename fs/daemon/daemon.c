#include "daemon/daemon.h"

#include "daemon/background.h"
#include "daemon/confinement.h"
#include "daemon/preflight.h"
#include "daemon/session.h"
#include "messages.h"
#include "open/commit.h"
#include "open/directory.h"
#include "open/transforms.h"
#include "source/file.h"
#include "source/url.h"
#include "source/watch.h"

static bool is_same_file(const char *a, const char *b)
{
	struct stat first, second;
	if (!b || strcmp(a, b) == 0)
		return b;
	return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

static bool is_within(const char *path, const char *directory)
{
	size_t len = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
	return strncmp(path, directory, len) == 0 && (path[len] == '\0' || path[len] == '/');
}

/* The files of a directory source are opened while it is mounted, so the mount must not hide them,
 * nor be among them. */
static int keep_apart(const char *directory, const char *mountpoint, struct tmt_error *err)
{
	if (is_within(mountpoint, directory) || is_within(directory, mountpoint))
		return tmt_fail(
			err, EINVAL,
			"%s: the mount point must lie outside the directory %s, and not above it",
			mountpoint, directory);
	tmt_file_keep_outside(mountpoint);
	return 0;
}

int daemon_run(const struct daemon_settings *settings, struct tmt_error *err)
{
	const char *source = settings->source, *log_path = settings->log_path;
	TMT_AUTOFREE char *mountpoint = NULL;
	/* Before the source is opened, so that a mount that cannot work creates no container. */
	TMT_TRY(preflight_check(settings->mountpoint, settings->is_for_others, &mountpoint, err));
	if (log_path &&
	    (is_same_file(log_path, source) || is_same_file(log_path, settings->options->overlay)))
		return tmt_fail(err, EINVAL, "%s: the log cannot go into the source", log_path);
	if (!settings->foreground)
		TMT_TRY(background_start(err));
	TMT_CLEANUP(mounter_stop) struct mounter mounter = { 0 };
	TMT_TRY(mounter_start(&mounter, settings, mountpoint, err));
	TMT_TRY(messages_open_log(log_path, settings->foreground, err));

	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	struct tmt_options options = *settings->options;
	tmt_watch_enable();
	if (!settings->is_unconfined)
		options.before_parsing = confine_for_parsing;
	TMT_TRY(tmt_container_open(source, &options, &container, err));
	const char *name = container->source->name;
	bool is_directory = container->directory;
	if (is_directory && !tmt_is_url(source))
		TMT_TRY(keep_apart(name, mountpoint, err));
	TMT_TRY(tmt_transforms_check_own_globs(container, err));
	TMT_TRY(tmt_tree_new(container, &tree, err));
	tmt_tree_set_mountpoint(tree, mountpoint);
	if (!settings->is_unconfined)
		confine_for_serving(container);
	tmt_container_start_background(container);
	if (is_directory && tmt_directory_lacks_tensors(container))
		tmt_log(TMT_WARNING, "%s: there is no tensor file in it", name);

	bool interrupted = true;
	struct tmt_error unsaved = { "" };
	int rc = session_run(tree, container->runtime, settings, &mounter, &interrupted, err);
	int saved = tmt_tree_finish(tree, interrupted, &unsaved);
	if (saved < 0)
		return tmt_fail(err, EIO, "%s: %s%s", name,
				saved == -EDOM ? "" : "not all is saved: ", unsaved.text);
	return rc;
}
