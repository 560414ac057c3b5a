/* A file that has been seen is remembered by its stamp. A store may have millions that have not; a
 * local one of those counts as unchanged if its ctime is from before the set was made, and as
 * missing all along if its directory's is. */
#include "source/fileset.h"

#include "base/digest.h"
#include "base/path.h"
#include "base/table.h"
#include "source/file.h"
#include "source/links.h"

#include <sys/queue.h>
#include <sys/resource.h>

/* Opening a file on a server again costs a request, so more of those are kept. */
enum { MAX_OPEN_LOCAL = 64, MAX_OPEN_REMOTE = 1024, MAX_KNOWN = 256 * 1024, MAX_DEPTH = 64 };

struct known {
	struct tmt_link link;
	TAILQ_ENTRY(known) lru; /* while `file` is set */
	struct known *next_early;
	struct tmt_source *file;
	uint64_t stamp, size; /* the stamp is 0 until one is known */
	uint64_t id;	      /* of the first source that was opened for it, or 0 */
	char name[];
};

struct set {
	struct tmt_fileset public;
	struct tmt_source *directory; /* NULL for the files beside a remote one */
	struct tmt_source *anchor;    /* whose siblings they are, if there is no directory */
	char *real_path;	      /* NULL unless the folder is local */
	struct stat root;
	size_t max_open;

	pthread_mutex_t lock; /* for the rest */
	struct timespec made_at;
	struct tmt_permissions permissions;
	bool is_sealed, has_met_change;
	struct tmt_table known;
	struct known *early; /* those that were seen before sealing */
	TAILQ_HEAD(, known) open;
	size_t open_count;
	struct tmt_arena memory;
};

static bool is_later(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

static const char *add_path(struct tmt_buffer *out, const struct set *set, const char *relative)
{
	tmt_buffer_printf(out, "%s%s%s", set->public.source.name, *relative ? "/" : "", relative);
	return tmt_buffer_string(out);
}

/* These three need the lock. */
static struct known *find(struct set *set, struct tmt_span name)
{
	uint64_t hash = tmt_hash(name.bytes, name.len, 0);
	for (struct tmt_link *link = NULL; (link = tmt_table_next(&set->known, hash, link));)
		if (tmt_span_is(name, ((struct known *)link)->name))
			return (struct known *)link;
	return NULL;
}

/* NULL if no more can be remembered. */
static struct known *remember(struct set *set, struct tmt_span name)
{
	struct known *known = find(set, name);
	if (known || (set->is_sealed && set->known.count >= MAX_KNOWN))
		return known;
	if (!(known = tmt_arena_alloc(&set->memory, 1, sizeof(*known) + name.len + 1)))
		return NULL;
	memcpy(known->name, name.bytes, name.len);
	tmt_table_add(&set->known, &known->link, tmt_hash(name.bytes, name.len, 0));
	if (!set->is_sealed) {
		known->next_early = set->early;
		set->early = known;
	}
	return known;
}

static struct tmt_source *take_oldest(struct set *set)
{
	struct known *oldest = TAILQ_FIRST(&set->open);
	TAILQ_REMOVE(&set->open, oldest, lru);
	set->open_count--;
	return TMT_TAKE(oldest->file);
}

static int fail_as_changed(struct set *set, struct tmt_error *err)
{
	set->has_met_change = true;
	return tmt_fail(err, EIO, "it has changed since the checkpoint was opened; mount it again");
}

/* Whether the nearest directory above a missing path has had the same entries all along. */
static bool was_always_missing(const struct set *set, const char *path)
{
	TMT_AUTOFREE char *above = strdup(path);
	struct stat status;
	for (char *slash; above && (slash = strrchr(above, '/'));) {
		*slash = '\0';
		if (stat(above, &status) == 0)
			return !is_later(status.st_ctim, set->made_at);
	}
	return false;
}

static int explain_missing(struct set *set, const char *relative, const char *path,
			   struct tmt_error *err)
{
	struct stat link;
	if (set->real_path && lstat(path, &link) == 0)
		return tmt_fail(err, EIO, "it is a link that leads nowhere");
	bool may_be_deleted = set->real_path && !was_always_missing(set, path);
	TMT_LOCKED(&set->lock);
	if (find(set, tmt_span_of(relative)) || (set->is_sealed && may_be_deleted))
		return fail_as_changed(set, err);
	return tmt_fail(err, ENOENT, "it is missing");
}

/* What is known of a file at present. */
struct sighting {
	uint64_t stamp, size;
	struct timespec mtime, ctime;
	struct tmt_audience audience;
	struct tmt_permissions permissions; /* of a local one */
};

static int sight_local(struct set *set, const char *path, struct sighting *out,
		       struct tmt_error *err)
{
	struct stat status;
	TMT_TRY(tmt_file_check_outside(path, err));
	if (stat(set->public.source.name, &status) < 0 || status.st_ino != set->root.st_ino ||
	    status.st_dev != set->root.st_dev) {
		TMT_LOCKED(&set->lock);
		return fail_as_changed(set, err);
	}
	struct tmt_directory_entry entry = { .path = path };
	TMT_TRY(tmt_source_examine(set->directory, &entry, err));
	TMT_AUTOFREE char *real = realpath(path, NULL);
	if (!real || stat(real, &status) < 0)
		return tmt_fail_errno(err, "cannot examine it");
	if (!set->public.follows_links && tmt_path_inside(real, set->real_path) < 0)
		return tmt_fail(
			err, EPERM,
			"a link leads out of the folder; if you trust it, pass -o outside_links");
	if (!S_ISREG(status.st_mode))
		return tmt_fail(err, S_ISDIR(status.st_mode) ? EISDIR : ESPIPE,
				"it is not a regular file");
	*out = (struct sighting){
		.stamp = tmt_file_stamp(&status),
		.size = (uint64_t)status.st_size,
		.mtime = status.st_mtim,
		.ctime = status.st_ctim,
		.audience = tmt_audience_of_file(real, &status),
		.permissions = entry.status.permissions,
	};
	return 0;
}

static int admit_early(struct set *set, const char *relative, const struct sighting *seen,
		       struct tmt_error *err)
{
	struct tmt_source *source = &set->public.source;
	source->audience = tmt_audience_common(source->audience, seen->audience);
	if (is_later(seen->mtime, source->mtime))
		source->mtime = seen->mtime;
	/* A file server's clock may be ahead of ours. */
	if (is_later(seen->ctime, set->made_at))
		set->made_at = seen->ctime;
	if (set->real_path)
		tmt_permissions_narrow(&set->permissions, seen->permissions, R_OK);
	struct tmt_span top = { relative, strcspn(relative, "/") };
	return remember(set, top) ? 0 : tmt_fail_memory(err);
}

static int admit_late(struct set *set, const struct sighting *seen, struct tmt_error *err)
{
	struct tmt_audience all = set->public.source.audience;
	if (is_later(seen->ctime, set->made_at))
		return fail_as_changed(set, err);
	if (tmt_audience_common(all, seen->audience).reach != all.reach)
		return tmt_fail(err, EACCES,
				"fewer users may read it than the checkpoint's other files; "
				"give them all the same mode");
	return 0;
}

/* Compares a file with what is known of it. Keeps `file`, unless that is NULL. */
static int admit(struct set *set, const char *relative, const struct sighting *seen,
		 struct tmt_source *file, struct tmt_error *err)
{
	TMT_LOCKED(&set->lock);
	struct known *known = find(set, tmt_span_of(relative));
	if (known && (known->stamp != seen->stamp || known->size != seen->size))
		return fail_as_changed(set, err);
	if (!known) {
		TMT_TRY(set->is_sealed ? admit_late(set, seen, err) :
					 admit_early(set, relative, seen, err));
		if (!(known = remember(set, tmt_span_of(relative))))
			return set->is_sealed ? 0 : tmt_fail_memory(err);
		known->stamp = seen->stamp;
		known->size = seen->size;
	}
	if (!file || known->file)
		return 0;
	/* The same bytes keep one id, so that the verdicts on their checksums are remembered. */
	if (!file->is_remote)
		file->id = known->id = known->id ?: file->id;
	known->file = tmt_source_ref(file);
	TAILQ_INSERT_TAIL(&set->open, known, lru);
	if (++set->open_count > set->max_open)
		tmt_source_unref(take_oldest(set));
	return 0;
}

static bool stays_inside(const char *relative)
{
	for (const char *at = relative;; at++) {
		struct tmt_span name = { at, strcspn(at, "/") };
		if (name.len == 0 || tmt_span_is(name, ".."))
			return false;
		if (!*(at += name.len))
			return true;
	}
}

/* With NULL for `out`, a local file is only examined. */
static int reach(struct set *set, const char *relative, struct tmt_source **out, uint64_t *size,
		 struct tmt_error *err)
{
	if (!stays_inside(relative))
		return tmt_fail(err, EPERM, "its path leaves the checkpoint's folder");
	TMT_BUFFER(buffer);
	TMT_AUTOSOURCE struct tmt_source *file = NULL;
	const char *path = add_path(&buffer, set, relative);
	TMT_TRY(tmt_buffer_check(&buffer, err));
	struct sighting seen = { 0 };
	int rc = set->real_path ? sight_local(set, path, &seen, err) : 0;
	if (rc == 0 && (out || !set->real_path))
		rc = set->directory ? tmt_source_open_entry(set->directory, path, &file, err) :
				      tmt_source_open_sibling(set->anchor, relative, &file, err);
	if (rc == -ENOENT || rc == -ENOTDIR)
		return explain_missing(set, relative, path, err);
	TMT_TRY(rc);
	if (file && !set->real_path) {
		seen = (struct sighting){ file->stamp, file->size, file->mtime,
					  .audience = file->audience };
	} else if (file && file->stamp != seen.stamp) {
		TMT_LOCKED(&set->lock);
		return fail_as_changed(set, err);
	}
	TMT_TRY(admit(set, relative, &seen, file, err));
	*size = seen.size;
	if (out)
		*out = TMT_TAKE(file);
	return 0;
}

static struct tmt_source *find_open(struct set *set, const char *relative)
{
	TMT_LOCKED(&set->lock);
	struct known *known = find(set, tmt_span_of(relative));
	if (!known || !known->file)
		return NULL;
	TAILQ_REMOVE(&set->open, known, lru);
	TAILQ_INSERT_TAIL(&set->open, known, lru);
	return tmt_source_ref(known->file);
}

int tmt_fileset_open(struct tmt_fileset *files, const char *relative, struct tmt_source **out,
		     struct tmt_error *err)
{
	uint64_t size;
	if ((*out = find_open((struct set *)files, relative)))
		return 0;
	int rc = reach((struct set *)files, relative, out, &size, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", TMT_SHOW(tmt_span_of(relative))) : 0;
}

int tmt_fileset_examine(struct tmt_fileset *files, const char *relative, uint64_t *size,
			struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *file = find_open((struct set *)files, relative);
	*size = file ? file->size : 0;
	int rc = file ? 0 : reach((struct set *)files, relative, NULL, size, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", TMT_SHOW(tmt_span_of(relative))) : 0;
}

int tmt_fileset_load(struct tmt_fileset *files, const char *relative, uint64_t limit,
		     struct tmt_buffer *out, struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *file = NULL;
	TMT_TRY(tmt_fileset_open(files, relative, &file, err));
	if (file->size > limit)
		return tmt_fail(err, EFBIG, "%s: it is over the limit of %" PRIu64 " bytes",
				TMT_SHOW(tmt_span_of(relative)), limit);
	if (file->size == 0)
		return 0;
	void *room = tmt_buffer_extend(out, file->size);
	if (!room)
		return tmt_fail_memory(err);
	int rc = tmt_source_read(file, room, file->size, 0, err) ?: tmt_source_check(file, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", TMT_SHOW(tmt_span_of(relative))) : 0;
}

struct lister {
	struct tmt_arena *arena;
	struct tmt_buffer *out;
};

static int add_entry(void *context, const struct tmt_directory_entry *found, struct tmt_error *err)
{
	struct lister *lister = context;
	struct tmt_fileset_entry entry = { tmt_arena_printf(lister->arena, "%s", found->name),
					   found->size, found->kind == TMT_ENTRY_DIRECTORY };
	tmt_buffer_add(lister->out, &entry, sizeof(entry));
	return entry.name ? tmt_buffer_check(lister->out, err) : tmt_fail_memory(err);
}

/* Remembers a local directory's stamp, which tells when entries have come or gone. */
static int note_listing(struct set *set, const char *relative, const char *path,
			struct tmt_error *err)
{
	struct tmt_directory_entry self = { .path = path };
	TMT_TRY(tmt_source_examine(set->directory, &self, err));
	TMT_AUTOFREE char *real = set->real_path ? realpath(path, NULL) : NULL;
	if (real && !set->public.follows_links && tmt_path_inside(real, set->real_path) < 0)
		return tmt_fail(
			err, EPERM,
			"a link leads out of the folder; if you trust it, pass -o outside_links");
	TMT_LOCKED(&set->lock);
	struct known *known = set->is_sealed ? NULL : remember(set, tmt_span_of(relative));
	if (known && !known->stamp)
		known->stamp = self.status.stamp;
	return 0;
}

int tmt_fileset_list(struct tmt_fileset *files, const char *relative, struct tmt_arena *arena,
		     struct tmt_buffer *out, struct tmt_error *err)
{
	struct set *set = (struct set *)files;
	if (!set->directory)
		return tmt_fail(err, ENOTSUP, "the files beside it cannot be listed");
	TMT_BUFFER(buffer);
	const char *path = add_path(&buffer, set, relative);
	TMT_TRY(tmt_buffer_check(&buffer, err));
	int rc = !*relative || stays_inside(relative) ?
			 note_listing(set, relative, path, err) :
			 tmt_fail(err, EPERM, "its path leaves the checkpoint's folder");
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", TMT_SHOW(tmt_span_of(relative)));
	return tmt_source_list(set->directory, path, add_entry, &(struct lister){ arena, out },
			       err);
}

void tmt_fileset_seal(struct tmt_fileset *files)
{
	struct set *set = (struct set *)files;
	TMT_LOCKED(&set->lock);
	set->is_sealed = true;
	files->source.size = sizeof(files->source.stamp);
	/* A file without a stamp makes the set differ from every other, whatever it holds. */
	for (const struct known *known = set->early; known; known = known->next_early)
		if (known->size > 0)
			files->source.stamp +=
				known->stamp ?
					tmt_hash(known->name, strlen(known->name), known->stamp) :
					tmt_hash(&set->made_at, sizeof(set->made_at), 0);
}

bool tmt_fileset_has_seen(struct tmt_fileset *files, const char *path)
{
	struct set *set = (struct set *)files;
	size_t len = strlen(files->source.name);
	TMT_LOCKED(&set->lock);
	return strncmp(path, files->source.name, len) == 0 && path[len] == '/' &&
	       find(set, tmt_span_of(path + len + 1));
}

void tmt_fileset_narrow(struct tmt_fileset *files, struct tmt_permissions *permissions)
{
	struct set *set = (struct set *)files;
	TMT_LOCKED(&set->lock);
	if (set->real_path)
		tmt_permissions_narrow(permissions, set->permissions, R_OK);
}

bool tmt_fileset_is_outdated(struct tmt_fileset *files)
{
	struct set *set = (struct set *)files;
	pthread_mutex_lock(&set->lock);
	bool is_outdated = set->has_met_change;
	pthread_mutex_unlock(&set->lock);
	/* This list no longer changes once the set is sealed. */
	for (const struct known *known = set->early; set->real_path && known && !is_outdated;
	     known = known->next_early) {
		TMT_BUFFER(path);
		is_outdated = known->stamp &&
			      tmt_path_is_outdated(add_path(&path, set, known->name), known->stamp);
	}
	return is_outdated;
}

struct stamping {
	struct set *set;
	uint64_t stamp;
	unsigned depth;
	const struct stat *except;
};

static int add_to_stamp(void *context, const struct tmt_directory_entry *entry,
			struct tmt_error *err)
{
	struct stamping *stamping = context;
	if (entry->kind == TMT_ENTRY_DIRECTORY) {
		if (stamping->depth == MAX_DEPTH || entry->status.is_outside)
			return 0;
		stamping->depth++;
		int rc = tmt_source_list(stamping->set->directory, entry->path, add_to_stamp,
					 stamping, err);
		stamping->depth--;
		return rc;
	}
	if (entry->status.is_known && entry->status.inode == stamping->except->st_ino &&
	    entry->status.device == stamping->except->st_dev)
		return 0;
	const char *below = entry->path + strlen(stamping->set->public.source.name);
	const uint64_t words[] = { htole64(entry->status.stamp), htole64(entry->size),
				   htole64((uint64_t)entry->mtime.tv_sec) };
	stamping->stamp =
		tmt_hash(words, sizeof(words), tmt_hash(below, strlen(below), stamping->stamp));
	return 0;
}

int tmt_fileset_stamp_unseen(struct tmt_fileset *files, const char *except, struct tmt_error *err)
{
	struct set *set = (struct set *)files;
	struct stat excepted = { 0 };
	struct stamping stamping = { set, files->source.stamp, .except = &excepted };
	if (!set->directory || !files->has_unseen_files)
		return 0;
	stat(except, &excepted);
	TMT_TRY(tmt_source_list(set->directory, files->source.name, add_to_stamp, &stamping, err));
	files->source.stamp = stamping.stamp;
	return 0;
}

static int read_stamp(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		      struct tmt_error *err)
{
	uint64_t stamp = htole64(source->stamp);
	if (!tmt_within(offset, len, source->size))
		return tmt_fail(err, EISDIR, "it is a folder");
	memcpy(out, (char *)&stamp + offset, len);
	return 0;
}

static int open_sibling(struct tmt_source *source, const char *relative, struct tmt_source **out,
			struct tmt_error *err)
{
	return tmt_fileset_open((struct tmt_fileset *)source, relative, out, err);
}

static void set_idle(struct tmt_source *source, bool is_idle)
{
	struct set *set = (struct set *)source;
	TMT_LOCKED(&set->lock);
	while (is_idle && set->open_count > 0) {
		TMT_AUTOSOURCE struct tmt_source *file = take_oldest(set);
		tmt_source_set_idle(file, true);
	}
}

static void destroy(struct tmt_source *source)
{
	struct set *set = (struct set *)source;
	while (set->open_count > 0)
		tmt_source_unref(take_oldest(set));
	tmt_source_unref(set->directory);
	tmt_source_unref(set->anchor);
	tmt_table_free(&set->known);
	tmt_arena_free(&set->public.arena);
	tmt_arena_free(&set->memory);
	free(set->real_path);
	free(set);
}

static const struct tmt_source_ops set_ops = {
	.read = read_stamp,
	.open_sibling = open_sibling,
	.set_idle = set_idle,
	.destroy = destroy,
};

struct tmt_fileset *tmt_fileset_of(struct tmt_source *source)
{
	return source && source->ops == &set_ops ? (struct tmt_fileset *)source : NULL;
}

void tmt_fileset_unref(struct tmt_fileset *files)
{
	tmt_source_unref(files ? &files->source : NULL);
}

static int make(struct tmt_source *base, struct tmt_span path, struct tmt_fileset **out,
		struct tmt_error *err)
{
	struct set *set = calloc(1, sizeof(*set));
	if (!set)
		return tmt_fail_memory(err);
	TMT_AUTOFILESET struct tmt_fileset *files = &set->public;
	tmt_source_init(&files->source, &set_ops, tmt_arena_copy(&set->memory, path).bytes, 0);
	pthread_mutex_init(&set->lock, NULL);
	TAILQ_INIT(&set->open);
	if (!tmt_table_init(&set->known) || !files->source.name)
		return tmt_fail_memory(err);
	files->source.is_remote = base->is_remote;
	*(tmt_source_is_directory(base) ? &set->directory : &set->anchor) = tmt_source_ref(base);
	clock_gettime(CLOCK_REALTIME, &set->made_at);
	struct rlimit limit = { RLIM_INFINITY, RLIM_INFINITY };
	getrlimit(RLIMIT_NOFILE, &limit);
	set->max_open =
		tmt_min(base->is_remote ? MAX_OPEN_REMOTE : MAX_OPEN_LOCAL, limit.rlim_cur / 8 + 1);
	if (base->ops->directory && base->ops->directory->examine) {
		TMT_TRY(tmt_file_check_outside(files->source.name, err));
		set->real_path = realpath(files->source.name, NULL);
		if (!set->real_path || stat(set->real_path, &set->root) < 0)
			return tmt_fail_errno(err, "cannot examine it");
		set->permissions = (struct tmt_permissions){ set->root.st_uid, set->root.st_gid,
							     S_IRUSR | S_IRGRP | S_IROTH };
	}
	*out = TMT_TAKE(files);
	return 0;
}

int tmt_fileset_of_folder(struct tmt_source *directory, const char *path, struct tmt_fileset **out,
			  struct tmt_error *err)
{
	return make(directory, tmt_span_of(path), out, err);
}

int tmt_fileset_beside(struct tmt_source *file, struct tmt_fileset **out, struct tmt_error *err)
{
	if (!file->ops->open_sibling)
		return tmt_fail(err, ENOENT, "it lies in no folder");
	if (!tmt_file_is_local(file->outer ?: file)) {
		size_t len = (size_t)(tmt_path_file_name(file->name) - file->name);
		return make(file, (struct tmt_span){ file->name, len - (len > 0) }, out, err);
	}
	TMT_BUFFER(path);
	TMT_AUTOSOURCE struct tmt_source *directory = NULL;
	TMT_TRY(tmt_local_directory_open(tmt_path_beside(&path, file->name, "."), &directory, err));
	return make(directory, tmt_span_of(directory->name), out, err);
}

int tmt_fileset_again(struct tmt_fileset *files, struct tmt_fileset **out, struct tmt_error *err)
{
	const struct set *set = (struct set *)files;
	TMT_TRY(make(set->directory ?: set->anchor, tmt_span_of(files->source.name), out, err));
	(*out)->follows_links = files->follows_links;
	return 0;
}
