#include "source/deferred.h"

#include "base/interrupt.h"

struct deferred {
	struct tmt_source source;
	struct tmt_source *directory;
	pthread_mutex_t opening;
	struct tmt_source *_Atomic file;
	char path[];
};

static int open_file(struct deferred *deferred, struct tmt_error *err)
{
	const struct tmt_source *listed = &deferred->source;
	TMT_TRY_LOCKED(&deferred->opening, err);
	if (deferred->file)
		return 0;
	TMT_AUTOSOURCE struct tmt_source *file = NULL;
	int rc = tmt_source_open_entry(deferred->directory, deferred->path, &file, err);
	if (rc < 0)
		return tmt_fail_in(err, rc == -EINTR ? rc : -EIO, "%s", deferred->path);
	if (file->size != listed->size || (listed->stamp && file->stamp != listed->stamp))
		return tmt_fail(err, EIO, "%s has changed since it was listed; mount it again",
				deferred->path);
	deferred->file = TMT_TAKE(file);
	return 0;
}

static struct tmt_source *file_of(struct tmt_source *source)
{
	return ((struct deferred *)source)->file;
}

static int deferred_read(struct tmt_source *source, void *out, size_t len, uint64_t offset,
			 struct tmt_error *err)
{
	if (!file_of(source))
		TMT_TRY(open_file((struct deferred *)source, err));
	return tmt_source_read(file_of(source), out, len, offset, err);
}

static int deferred_check(struct tmt_source *source, struct tmt_error *err)
{
	return file_of(source) ? tmt_source_check(file_of(source), err) : 0;
}

static void deferred_follow(struct tmt_source *source, struct tmt_read_hint visit)
{
	if (file_of(source))
		tmt_source_follow(file_of(source), visit);
}

static void deferred_set_idle(struct tmt_source *source, bool is_idle)
{
	if (file_of(source))
		tmt_source_set_idle(file_of(source), is_idle);
}

static void deferred_destroy(struct tmt_source *source)
{
	tmt_source_unref(file_of(source));
	free(source);
}

struct tmt_source *tmt_deferred_source_new(struct tmt_source *directory,
					   const struct tmt_directory_entry *entry)
{
	static const struct tmt_source_ops ops = {
		.read = deferred_read,
		.check = deferred_check,
		.follow = deferred_follow,
		.set_idle = deferred_set_idle,
		.destroy = deferred_destroy,
	};
	size_t size = strlen(entry->path) + 1;
	struct deferred *deferred = calloc(1, sizeof(*deferred) + size);
	if (!deferred)
		return NULL;
	struct tmt_source *source = &deferred->source;
	tmt_source_init(source, &ops, memcpy(deferred->path, entry->path, size), entry->size);
	source->mtime = entry->mtime;
	source->is_remote = directory->is_remote;
	source->stamp = entry->status.stamp;
	if (entry->status.is_known)
		source->audience = tmt_audience_of(entry->status.permissions);
	deferred->directory = directory;
	pthread_mutex_init(&deferred->opening, NULL);
	return source;
}
