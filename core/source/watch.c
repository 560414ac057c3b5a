#include "source/watch.h"

#include <stdio.h>
#include <sys/inotify.h>

/* The kernel's limit is shared by all programs of a user. */
enum { MAX_WATCHES = 1024 };

/* The kernel has one watch for a file, however many times it is open. */
struct tmt_watch {
	int id;
	unsigned references; /* 0 if the slot is free */
	struct tmt_watch_counts counts;
};

static bool is_enabled;
static int queue = -1;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tmt_watch watches[MAX_WATCHES];
static size_t slots_used;

void tmt_watch_enable(void)
{
	is_enabled = true;
	queue = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
}

bool tmt_watch_is_enabled(void)
{
	return is_enabled;
}

static struct tmt_watch *slot_for(int id)
{
	struct tmt_watch *vacant = NULL;
	TMT_FOR_EACH(watch, watches, slots_used) {
		if (watch->references == 0)
			vacant = watch;
		else if (watch->id == id)
			return watch;
	}
	return vacant || slots_used == MAX_WATCHES ? vacant : &watches[slots_used++];
}

struct tmt_watch *tmt_watch_new(int fd)
{
	if (queue < 0)
		return NULL;
	char path[sizeof("/proc/self/fd/") + 12];
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	TMT_LOCKED(&lock);
	int id = inotify_add_watch(queue, path,
				   IN_MODIFY | IN_DELETE_SELF | IN_CLOSE_WRITE | IN_ATTRIB |
					   IN_MOVE_SELF);
	if (id < 0)
		return NULL;
	struct tmt_watch *watch = slot_for(id);
	if (!watch) {
		inotify_rm_watch(queue, id);
		return NULL;
	}
	watch->id = id;
	watch->references++;
	return watch;
}

static void count(const struct inotify_event *event)
{
	TMT_FOR_EACH(watch, watches, slots_used) {
		if (watch->id != event->wd && !(event->mask & IN_Q_OVERFLOW))
			continue;
		/* Another file may get the inode number of a deleted one. */
		watch->counts.writes += !!(event->mask & (IN_MODIFY | IN_DELETE_SELF));
		/* Lost events are like a mapping: something may have been written. */
		watch->counts.closes += !!(event->mask & (IN_CLOSE_WRITE | IN_Q_OVERFLOW));
		watch->counts.metadata += !!(event->mask & (IN_ATTRIB | IN_MOVE_SELF));
	}
}

struct tmt_watch_counts tmt_watch_poll(struct tmt_watch *watch)
{
	if (!watch)
		return (struct tmt_watch_counts){ 0 };
	TMT_LOCKED(&lock);
	/* The events of a file that is no directory carry no name, so all have one size. */
	char bytes[64 * sizeof(struct inotify_event)];
	ssize_t len;
	do {
		len = read(queue, bytes, sizeof(bytes));
		for (ssize_t at = 0; at < len; at += sizeof(struct inotify_event)) {
			struct inotify_event event;
			memcpy(&event, bytes + at, sizeof(event));
			count(&event);
		}
	} while (len == sizeof(bytes));
	return watch->counts;
}

void tmt_watch_free(struct tmt_watch *watch)
{
	TMT_LOCKED(&lock);
	if (watch && --watch->references == 0)
		inotify_rm_watch(queue, watch->id);
}
