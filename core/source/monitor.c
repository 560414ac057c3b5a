#include "source/monitor.h"

#include "base/digest.h"
#include "base/disk.h"
#include "source/watch.h"

#include <sys/file.h>

enum {
	HASH_STEP = 4096,
	/* The kernel sets the ctime before it queues the event that explains it. */
	EVENT_WAIT_MS = 200,
	/* A writer that has undone its writes sets the mtime to the old one plus 1 ns. No real
	 * write follows another within this time. */
	UNDONE_WITHIN_NS = 100,
	NS_PER_S = 1000 * 1000 * 1000,
};

struct hashed_range {
	uint64_t offset, len, hash;
};

struct tmt_monitor {
	struct tmt_source *source;
	struct tmt_watch *watch;
	bool holds_lock;
	bool allows_appends;
	struct tmt_append_test *test;
	struct tmt_buffer guarded;

	pthread_mutex_t lock; /* for the rest */
	bool has_changed;
	struct stat seen;
	struct tmt_watch_counts seen_events;
	bool seen_writer;
	bool has_lost_name;

	bool is_writing;
	uint64_t written_size;
	struct hashed_range mark;
	uint64_t seen_disk_changes; /* when `seen_events` was taken; 0 if one was under way */
};

struct tmt_monitor *tmt_monitor_new(struct tmt_source *source, int fd, const struct stat *status,
				    bool holds_lock)
{
	struct tmt_monitor *monitor = calloc(1, sizeof(*monitor));
	if (!monitor)
		return NULL;
	monitor->source = source;
	monitor->holds_lock = holds_lock;
	monitor->seen = *status;
	monitor->watch = status->st_nlink > 0 ? tmt_watch_new(fd) : NULL;
	monitor->seen_events = tmt_watch_poll(monitor->watch);
	pthread_mutex_init(&monitor->lock, NULL);
	return monitor;
}

void tmt_monitor_free(struct tmt_monitor *monitor)
{
	if (!monitor)
		return;
	tmt_watch_free(monitor->watch);
	tmt_buffer_free(&monitor->guarded);
	free(monitor->test);
	free(monitor);
}

bool tmt_monitor_sees_writer(const struct tmt_monitor *monitor, int fd)
{
	if (monitor->holds_lock)
		return false;
	if (flock(fd, LOCK_SH | LOCK_NB) < 0)
		return errno == EWOULDBLOCK;
	flock(fd, LOCK_UN);
	return false;
}

static int hash_range(const struct tmt_monitor *monitor, struct hashed_range *range,
		      struct tmt_error *err)
{
	char bytes[HASH_STEP];
	range->hash = 0;
	for (uint64_t done = 0; done < range->len; done += sizeof(bytes)) {
		size_t len = tmt_min(range->len - done, sizeof(bytes));
		TMT_TRY(tmt_source_read(monitor->source, bytes, len, range->offset + done, err));
		range->hash = tmt_hash(bytes, len, range->hash);
	}
	return 0;
}

int tmt_monitor_guard(struct tmt_monitor *monitor, uint64_t offset, uint64_t len,
		      struct tmt_error *err)
{
	struct hashed_range range = { .offset = offset, .len = len };
	TMT_TRY(hash_range(monitor, &range, err));
	tmt_buffer_add(&monitor->guarded, &range, sizeof(range));
	return tmt_buffer_check(&monitor->guarded, err);
}

void tmt_monitor_allow_appends(struct tmt_monitor *monitor, struct tmt_append_test *test)
{
	monitor->allows_appends = true;
	monitor->test = test;
	monitor->seen_writer = tmt_monitor_sees_writer(monitor, monitor->source->fd);
}

/* The functions below return 1 for "the old bytes are there", 0 for "they may not be", or a
 * negative errno if that cannot be told now. */

static int compare_range(const struct tmt_monitor *monitor, struct hashed_range range,
			 uint64_t size, struct tmt_error *err)
{
	uint64_t expected = range.hash;
	if (!tmt_within(range.offset, range.len, size))
		return 0;
	TMT_TRY(hash_range(monitor, &range, err));
	return range.hash == expected;
}

static int compare_guarded(const struct tmt_monitor *monitor, uint64_t size, bool large_too,
			   struct tmt_error *err)
{
	int rc = 1;
	for (size_t i = 0; rc == 1 && i < TMT_ITEM_COUNT(&monitor->guarded, struct hashed_range);
	     i++) {
		struct hashed_range range = TMT_ITEMS(&monitor->guarded, struct hashed_range)[i];
		if (large_too || range.len <= HASH_STEP)
			rc = compare_range(monitor, range, size, err);
	}
	return rc;
}

static bool same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* Whether the path has stopped naming the file since the last call. A daemon relies on its watch
 * instead, since it leaves the working directory that the path may be relative to. */
static bool has_just_lost_name(struct tmt_monitor *monitor)
{
	struct stat named;
	if (tmt_watch_is_enabled() || monitor->has_lost_name)
		return false;
	monitor->has_lost_name =
		stat(monitor->source->name, &named) < 0 || named.st_ino != monitor->seen.st_ino;
	return monitor->has_lost_name;
}

/* For a file whose ctime alone is new: whether a rename, link or chmod explains that. */
static bool only_metadata_changed(struct tmt_monitor *monitor, const struct stat *now)
{
	const struct stat *seen = &monitor->seen;
	const struct tmt_watch_counts before = monitor->seen_events;
	bool is_explained = has_just_lost_name(monitor) || now->st_nlink != seen->st_nlink ||
			    now->st_mode != seen->st_mode || now->st_uid != seen->st_uid ||
			    now->st_gid != seen->st_gid;
	for (uint64_t deadline = tmt_now_ms() + EVENT_WAIT_MS;; tmt_sleep_ms(1)) {
		struct tmt_watch_counts events = tmt_watch_poll(monitor->watch);
		if (events.writes != before.writes)
			return false;
		if (!is_explained && events.closes != before.closes)
			return false;
		if (is_explained || events.metadata != before.metadata) {
			/* Consume one event only, since the others may explain a later ctime. */
			monitor->seen_events.metadata += events.metadata != before.metadata;
			return true;
		}
		if (!monitor->watch || tmt_now_ms() > deadline)
			return false;
	}
}

static bool was_undone(struct timespec before, struct timespec after)
{
	if (after.tv_sec != before.tv_sec && after.tv_sec - 1 != before.tv_sec)
		return false;
	long step = (after.tv_sec != before.tv_sec ? NS_PER_S : 0) + after.tv_nsec - before.tv_nsec;
	return step > 0 && step < UNDONE_WITHIN_NS;
}

static int judge_append(struct tmt_monitor *monitor, int fd, const struct stat *now,
			struct tmt_error *err)
{
	bool has_writer = tmt_monitor_sees_writer(monitor, fd);
	bool is_resized = now->st_size != monitor->seen.st_size;
	if (!has_writer && !monitor->seen_writer && !is_resized &&
	    !was_undone(monitor->seen.st_mtim, now->st_mtim))
		return 0;
	struct tmt_watch_counts events = tmt_watch_poll(monitor->watch);
	/* A busy writer changes the file between any two reads, but seldom its size. */
	bool is_thorough = is_resized || !has_writer;
	int rc = compare_guarded(monitor, (uint64_t)now->st_size, is_thorough, err);
	if (rc == 1 && is_thorough && monitor->test) {
		rc = monitor->test->run(monitor->test, fd, err);
		/* A writer may move the end of the file while it is being tested. */
		if (rc < 0 && has_writer)
			rc = 1;
	}
	if (rc == 1) {
		monitor->seen_writer = has_writer;
		monitor->seen_events.writes = events.writes;
		monitor->seen_events.closes = events.closes;
	}
	return rc;
}

/* Whether the file was written since the last call, during which this process wrote nothing. */
static bool was_written_by_another(struct tmt_monitor *monitor)
{
	uint64_t changes = tmt_disk_change_count();
	struct tmt_watch_counts events = tmt_watch_poll(monitor->watch);
	if (tmt_disk_change_count() != changes)
		changes = 0;
	bool was_written = changes != 0 && changes == monitor->seen_disk_changes &&
			   events.writes != monitor->seen_events.writes;
	monitor->seen_disk_changes = changes;
	monitor->seen_events = events;
	return was_written;
}

static int judge_own_file(struct tmt_monitor *monitor, uint64_t size, struct tmt_error *err)
{
	if (size != monitor->written_size || was_written_by_another(monitor))
		return 0;
	int rc = compare_range(monitor, monitor->mark, size, err);
	return rc == 1 ? compare_guarded(monitor, size, false, err) : rc;
}

static int judge(struct tmt_monitor *monitor, int fd, const struct stat *now, struct tmt_error *err)
{
	bool looks_the_same = now->st_size == monitor->seen.st_size &&
			      same_time(now->st_mtim, monitor->seen.st_mtim);
	if (looks_the_same && same_time(now->st_ctim, monitor->seen.st_ctim))
		return 1;
	if (monitor->is_writing)
		return judge_own_file(monitor, (uint64_t)now->st_size, err);
	if (looks_the_same && only_metadata_changed(monitor, now))
		return 1;
	return monitor->allows_appends ? judge_append(monitor, fd, now, err) : 0;
}

static int fail_as_changed(const struct tmt_monitor *monitor, struct tmt_error *err)
{
	return tmt_fail(err, EIO, "%s has changed since it was opened; mount it again",
			monitor->source->name);
}

static int check_locked(struct tmt_monitor *monitor, int fd, struct tmt_error *err)
{
	struct stat now;
	if (monitor->has_changed)
		return fail_as_changed(monitor, err);
	if (fstat(fd, &now) < 0)
		return tmt_fail(err, EIO, "cannot examine %s: %s", monitor->source->name,
				strerror(errno));
	int rc = judge(monitor, fd, &now, err);
	TMT_TRY(rc);
	monitor->seen = now;
	monitor->has_changed = rc == 0;
	return monitor->has_changed ? fail_as_changed(monitor, err) : 0;
}

int tmt_monitor_check(struct tmt_monitor *monitor, int fd, struct tmt_error *err)
{
	TMT_LOCKED(&monitor->lock);
	return check_locked(monitor, fd, err);
}

int tmt_monitor_begin_write(struct tmt_monitor *monitor, uint64_t size, struct tmt_error *err)
{
	assert(monitor->holds_lock);
	pthread_mutex_lock(&monitor->lock);
	int rc = check_locked(monitor, monitor->source->fd, err);
	if (rc == 0 && (uint64_t)monitor->seen.st_size != size)
		rc = fail_as_changed(monitor, err);
	if (rc < 0)
		pthread_mutex_unlock(&monitor->lock);
	return rc;
}

void tmt_monitor_end_write(struct tmt_monitor *monitor, struct tmt_span mark, uint64_t offset)
{
	struct stat now;
	assert(mark.len <= HASH_STEP);
	monitor->is_writing = true;
	if (fstat(monitor->source->fd, &now) == 0)
		monitor->written_size = (uint64_t)now.st_size;
	monitor->mark = mark.len ? (struct hashed_range){ offset, mark.len,
							  tmt_hash(mark.bytes, mark.len, 0) } :
				   (struct hashed_range){ 0 };
	monitor->has_changed = was_written_by_another(monitor);
	pthread_mutex_unlock(&monitor->lock);
}

void tmt_monitor_announce_undone(const struct tmt_monitor *monitor)
{
	struct timespec mtime = monitor->source->mtime;
	mtime.tv_sec += ++mtime.tv_nsec / NS_PER_S;
	mtime.tv_nsec %= NS_PER_S;
	tmt_disk_set_mtime(monitor->source->fd, mtime);
}
