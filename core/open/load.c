#include "open/load.h"

#include "base/log.h"
#include "format/format_hint.h"
#include "format/raw.h"
#include "format/zt/history.h"
#include "overlay/state_base.h"
#include "source/file.h"
#include "source/url.h"
#include "store/appends.h"
#include "store/new_file.h"
#include "store/recover.h"
#include "stream/codec/wrapped.h"

enum { RETRY_FOR_MS = 3000, RETRY_PAUSE_MS = 5 };

/* Hugging Face's cache keeps each file once, under its hash, in models--OWNER--NAME/blobs. */
static bool is_in_hugging_face_cache(const char *path)
{
	TMT_AUTOFREE char *real = realpath(path, NULL);
	char *slash = real ? strrchr(real, '/') : NULL;
	if (!slash)
		return false;
	struct tmt_span directory = { real, (size_t)(slash - real) };
	return tmt_span_ends(directory, "/blobs") &&
	       (strstr(real, "/models--") || strstr(real, "/datasets--") ||
		strstr(real, "/spaces--"));
}

int tmt_container_lock(const char *path, struct tmt_source **out, struct tmt_error *err)
{
	if (tmt_is_url(path))
		return tmt_fail(err, EROFS, "only a local file can be changed in place");
	if (is_in_hugging_face_cache(path))
		return tmt_fail(
			err, EROFS,
			"it is in the Hugging Face cache, whose files must not change; edit a "
			"copy, or keep the changes in an overlay (-o overlay=FILE.zt)");
	return tmt_file_open_locked(path, out, err);
}

static int read_model(struct tmt_container *container, struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	if (container->options.needs_directory)
		return tmt_fail(err, ENOTDIR, "it is not a directory");
	if (container->options.before_parsing)
		container->options.before_parsing(container);
	if (tmt_rawness_of(container->source) == TMT_RAW)
		source = tmt_source_ref(container->source);
	else
		TMT_TRY(tmt_source_unwrap(container->runtime, container->source, &source, err));
	TMT_TRY(tmt_format_open(container->runtime, source, &container->model, err));

	struct tmt_zt_file *zt = container->model->zt;
	if (!zt)
		return 0;
	if (source->wrapper)
		zt->why_read_only = "it is inside gzip or zstd";
	TMT_TRY(tmt_appends_allow(container->runtime, source, container->model, err));
	TMT_TRY(tmt_recover_warn_of_lost_records(container->model, err));
	if (zt->has_journal && !tmt_file_has_other_writer(source))
		return tmt_recover_check(container->runtime, container->model, err);
	return 0;
}

static void release_source(struct tmt_container *container)
{
	tmt_model_unref(TMT_TAKE(container->model));
	tmt_model_unref(TMT_TAKE(container->present));
	tmt_source_unref(TMT_TAKE(container->source));
}

/* Retries for a while, since another process may move or reuse the manifest as it is read. */
static int open_for_reading(struct tmt_container *container, const char *path,
			    struct tmt_error *err)
{
	for (uint64_t deadline = tmt_now_ms() + RETRY_FOR_MS;; tmt_sleep_ms(RETRY_PAUSE_MS)) {
		release_source(container);
		TMT_TRY(container->parent ? tmt_source_open_entry(container->parent->source, path,
								  &container->source, err) :
					    tmt_file_open(path, &container->source, err));
		bool had_writer = tmt_file_has_other_writer(container->source);
		int rc = read_model(container, err);
		/* A header that was read while the file changed may mix old and new bytes. */
		if (rc == 0)
			rc = tmt_source_check(container->source, err);
		bool is_transient = (rc == -EUCLEAN || rc == -EIO) &&
				    (had_writer || tmt_file_stat_has_changed(container->source));
		if (!is_transient || tmt_now_ms() > deadline)
			return rc;
	}
}

static int open_for_writing(struct tmt_container *container, const char *path,
			    struct tmt_error *err)
{
	if (container->options.create)
		TMT_TRY(tmt_create_container(path, container->options.new_version,
					     (struct tmt_audience){ 0 }, err));
	TMT_TRY(tmt_container_lock(path, &container->source, err));
	TMT_TRY(read_model(container, err));
	const struct tmt_zt_file *zt = container->model->zt;
	if (!zt || zt->why_read_only)
		return tmt_fail(err, EROFS, "%s",
				zt ? zt->why_read_only :
				     "only zTensor files are written in place; keep the changes in "
				     "an overlay (-o overlay=FILE.zt)");
	return tmt_store_open(container->source, zt, &container->store, err);
}

static int open_as_asked(struct tmt_container *container, const char *path, struct tmt_error *err)
{
	if (container->options.access == TMT_READ_ONLY || container->options.overlay)
		return open_for_reading(container, path, err);
	int rc = open_for_writing(container, path, err);
	if (rc != -EROFS && rc != -EACCES && rc != -EPERM)
		return rc;
	if (container->options.access == TMT_WRITE_OR_FAIL || access(path, F_OK) < 0)
		return tmt_fail_in(err, rc, "cannot be written");
	struct tmt_error why = *err;
	TMT_TRY(open_for_reading(container, path, err));
	tmt_log(TMT_WARNING, "%s: mounted read-only: %s", path, why.text);
	return 0;
}

/* Finishes opening a container whose source is a directory. */
static int open_directory(struct tmt_container *container, struct tmt_error *err)
{
	const char *name = container->source->name;
	const struct tmt_options *options = &container->options;
	static const char advice[] =
		"keep the changes to its model in an overlay (-o overlay=FILE.zt)";
	if (options->access == TMT_WRITE_OR_FAIL && !options->overlay)
		return tmt_fail(err, EROFS, "a directory cannot be written; %s", advice);
	if (options->access != TMT_READ_ONLY && !options->overlay)
		tmt_log(TMT_WARNING, "%s: mounted read-only: it is a directory", name);
	container->directory = name;
	return (container->model = tmt_model_new()) ? 0 : tmt_fail_memory(err);
}

static int open_path(struct tmt_container *container, const char *path, struct tmt_error *err)
{
	struct stat status;
	TMT_TRY(tmt_file_check_outside(path, err));
	if (stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
		return open_as_asked(container, path, err);
	if (tmt_format_hint_of_name(path))
		return tmt_fail(err, ENOEXEC, "%s", tmt_format_hint_of_name(path));
	TMT_TRY(tmt_local_directory_open(path, &container->source, err));
	return open_directory(container, err);
}

static int open_url(struct tmt_container *container, const char *url, struct tmt_error *err)
{
	static const char why_read_only[] =
		"it is remote; keep the changes in an overlay (-o overlay=FILE.zt)";
	const struct tmt_options *options = &container->options;
	bool would_write = options->access != TMT_READ_ONLY && !options->overlay;
	if (would_write && options->access == TMT_WRITE_OR_FAIL)
		return tmt_fail(err, EROFS, "cannot be written: %s", why_read_only);
	struct tmt_remote_setup setup = {
		.cache_dir = options->cache_dir,
		.cache_dir_size = options->cache_dir_size,
		.memory = tmt_remote_memory(options->cache_size),
		.bytes_fetched = &container->runtime->counters.bytes_fetched,
	};
	tmt_cache_charge(container->runtime->cache, (int64_t)setup.memory);
	TMT_TRY(tmt_remote_connect(url, &setup, &container->remote, &container->source, err));
	if (tmt_source_is_directory(container->source))
		return open_directory(container, err);
	TMT_TRY(read_model(container, err));
	if (would_write)
		tmt_log(TMT_WARNING, "%s: mounted read-only: %s", container->source->name,
			why_read_only);
	return 0;
}

static bool is_later(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

/* The container is as new as its newest file, and as private as its most private one. */
void tmt_container_add_file(struct tmt_container *container, const struct tmt_source *file)
{
	if (is_later(file->mtime, container->mtime))
		container->mtime = file->mtime;
	container->audience =
		tmt_audience_common(container->audience, (file->outer ?: file)->audience);
}

void tmt_container_add_overlay_file(struct tmt_container *container, const struct tmt_source *file)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	/* A base that is dated in the future would hide the time of every edit. */
	if (is_later(container->mtime, now))
		container->mtime = file->mtime;
	tmt_container_add_file(container, file);
}

struct tmt_runtime *tmt_runtime_for(const struct tmt_options *options)
{
	struct tmt_runtime *runtime = tmt_runtime_new(options->cache_size);
	if (runtime) {
		runtime->ignores_checksums = options->noverify;
		runtime->outside_links = options->outside_links;
	}
	return runtime;
}

/* Puts the state that the options name in place of the present model. */
static int select_state(struct tmt_container *container, struct tmt_error *err)
{
	const struct tmt_zt_file *file = container->model->zt;
	const struct tmt_state *state;
	struct tmt_model *model;
	TMT_HISTORY(history);
	if (container->store)
		return tmt_fail(err, EROFS,
				"an earlier state cannot be written; revert to it first");
	if (!file || !file->version)
		return tmt_fail(err, EINVAL, "option 'state' needs a zTensor file or an overlay");
	TMT_TRY(tmt_history_of_file(file, &history, err));
	TMT_TRY(tmt_history_find(&history, tmt_span_of(container->options.state), &state, err));
	TMT_TRY(tmt_state_read(file, state, history.size, &model, err));
	container->present = container->model;
	container->model = model;
	struct tmt_span base = tmt_overlay_recorded_base(container->present);
	return tmt_overlay_update_state_base(model, base, base, err);
}

static int load(struct tmt_container *container, const char *path, struct tmt_error *err)
{
	if (container->parent) {
		container->runtime = container->parent->runtime;
		TMT_TRY(open_for_reading(container, path, err));
	} else {
		container->runtime =
			container->options.shared_runtime ?: tmt_runtime_for(&container->options);
		if (!container->runtime)
			return tmt_fail_memory(err);
		TMT_TRY(tmt_is_url(path) ? open_url(container, path, err) :
					   open_path(container, path, err));
	}
	container->mtime = container->source->mtime;
	/* With an overlay, the states are the overlay's. */
	if (container->options.state && !container->options.overlay)
		TMT_TRY(select_state(container, err));
	if (container->directory)
		return 0;
	TMT_TRY(tmt_zt_shards_resolve(container, err));
	tmt_container_add_file(container, container->source);
	TMT_FOR_ITEMS(struct tmt_source *, file, &container->model->sources)
		tmt_container_add_file(container, *file);
	return 0;
}

static void explain_torn_end(const struct tmt_container *container, struct tmt_error *err)
{
	struct tmt_error cause = *err;
	bool is_local = container->source && tmt_file_is_local(container->source);
	if (is_local && tmt_file_has_other_writer(container->source))
		tmt_error_set(err, "%s: another process is writing it; try again", cause.text);
	else
		tmt_error_set(err, "%s: it is cut short, or its end is damaged%s", cause.text,
			      is_local ? "; if a write to it was interrupted, 'tensormount repair' "
					 "goes back to its last whole state" :
					 "");
}

int tmt_container_load(const char *path, const struct tmt_options *options,
		       const struct tmt_container *parent, struct tmt_container **out,
		       struct tmt_error *err)
{
	struct tmt_container *container = calloc(1, sizeof(*container));
	if (!container)
		return tmt_fail_memory(err);
	container->options = *options;
	container->parent = parent;
	int rc = load(container, path, err);
	if (rc == 0) {
		*out = container;
		return 0;
	}
	if (rc == -EUCLEAN)
		explain_torn_end(container, err);
	if (rc == -ENOENT && options->access == TMT_READ_ONLY && tmt_path_may_be_on_hub(path)) {
		struct tmt_error cause = *err;
		tmt_error_set(err, "%s; a model on the Hugging Face hub is hf://%s", cause.text,
			      path);
	}
	tmt_container_unload(container);
	TMT_BUFFER(name);
	return tmt_fail_in(err, rc, "%s", tmt_url_add_public(&name, path));
}

static struct tmt_options options_within(const struct tmt_container *directory)
{
	struct tmt_options options = directory->options;
	options.access = TMT_READ_ONLY;
	options.before_parsing = NULL;
	return options;
}

int tmt_container_load_within(const struct tmt_container *directory, const char *path,
			      struct tmt_container **out, struct tmt_error *err)
{
	struct tmt_options options = options_within(directory);
	return tmt_container_load(path, &options, directory, out, err);
}

struct tmt_container *tmt_container_of_directory(const struct tmt_container *directory)
{
	TMT_AUTOFREE struct tmt_container *container = calloc(1, sizeof(*container));
	if (!container || !(container->model = tmt_model_new()))
		return NULL;
	container->options = options_within(directory);
	container->parent = directory;
	container->runtime = directory->runtime;
	container->directory = directory->directory;
	container->source = tmt_source_ref(directory->source);
	return TMT_TAKE(container);
}

void tmt_container_unload(struct tmt_container *container)
{
	if (!container)
		return;
	/* Freeing the runtime waits for its workers, which may be waiting for a server. */
	tmt_remote_stop(container->remote);
	tmt_store_free(container->store);
	release_source(container);
	if (!container->parent && !container->options.shared_runtime)
		tmt_runtime_free(container->runtime);
	tmt_source_unref(container->folder);
	tmt_remote_free(container->remote);
	free(container);
}
