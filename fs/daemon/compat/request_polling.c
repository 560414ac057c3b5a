#include "daemon/compat/request_polling.h"

#include "base/util.h"

#include <poll.h>
#include <sched.h>
#include <semaphore.h>

/* Times are in microseconds. */
enum {
	/* Polling pays only after a request that took less than this, and lasts no longer. */
	BRIEF = 60,
	/* How long nobody may be listening before a thread that stands by steps in. */
	PATIENCE = 2000,
	/* How long all threads listen once one has proved too few; and how long after the last
	 * request the one that watches goes to sleep. */
	SPELL = 50000,
};

/* A close and the next open come together, so a queue of two says nothing. */
enum { QUEUED_THAT_TELL = 4, MOST_POLLS_SKIPPED = 256 };

static struct {
	bool may_poll;
	sem_t called;

	pthread_mutex_t lock; /* for the rest */
	unsigned listeners;
	bool is_watched; /* by a thread that will wake up by itself */
	uint64_t last_taken, crowded_until;
} turns = { .lock = PTHREAD_MUTEX_INITIALIZER };

static _Thread_local struct {
	uint64_t taken;	 /* when it took its last request; 0 before the first */
	unsigned queued; /* how many requests in a row were waiting for it */
	unsigned polls_to_skip, polls_skipped_last;
} self;

static uint64_t now_us(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

void request_polling_prepare(void)
{
	cpu_set_t allowed;
	turns.may_poll =
		sched_getaffinity(0, sizeof(allowed), &allowed) < 0 || CPU_COUNT(&allowed) > 1;
	sem_init(&turns.called, 0, 0);
}

void request_polling_stop(void)
{
	turns.crowded_until = UINT64_MAX;
}

enum role { LISTENS_ALONE, LISTENS_WITH_OTHERS, WATCHES, SLEEPS };

static enum role choose_role(bool has_just_served, bool was_watching)
{
	TMT_LOCKED(&turns.lock);
	uint64_t now = now_us(), quiet = now - turns.last_taken;
	turns.is_watched &= !was_watching;
	bool is_deserted = turns.listeners == 0 && !has_just_served && quiet >= PATIENCE;
	if (is_deserted || self.queued >= QUEUED_THAT_TELL) {
		turns.crowded_until = tmt_max(turns.crowded_until, now + SPELL);
		self.queued = 0;
	}
	bool is_crowded = now < turns.crowded_until;
	if (is_crowded || (turns.listeners == 0 && has_just_served)) {
		turns.listeners++;
		return is_crowded ? LISTENS_WITH_OTHERS : LISTENS_ALONE;
	}
	if (turns.is_watched || quiet > SPELL)
		return SLEEPS;
	turns.is_watched = true;
	return WATCHES;
}

static void stand_by(enum role role)
{
	uint64_t until = now_us() + PATIENCE;
	struct timespec time = { (time_t)(until / 1000000), (long)(until % 1000000 * 1000) };
	if (role == WATCHES)
		sem_clockwait(&turns.called, CLOCK_MONOTONIC, &time);
	else
		sem_wait(&turns.called);
}

static bool has_request(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) != 0;
}

/* Polls less and less often while that is in vain, as it is when the program is slow to ask again,
 * or needs this very processor to do so. */
static void poll_briefly(int fd, uint64_t start)
{
	if (self.polls_to_skip > 0) {
		self.polls_to_skip--;
		return;
	}
	while (!has_request(fd))
		if (now_us() - start > BRIEF) {
			self.polls_to_skip = self.polls_skipped_last =
				tmt_min(2 * self.polls_skipped_last + 1, MOST_POLLS_SKIPPED);
			return;
		}
	self.polls_skipped_last = 0;
}

/* If libfuse has no thread to spare, it starts one next, which then finds its own role. */
static void stop_listening(void)
{
	TMT_LOCKED(&turns.lock);
	self.taken = turns.last_taken = now_us();
	int calls;
	if (--turns.listeners == 0 && (self.taken < turns.crowded_until || !turns.is_watched) &&
	    sem_getvalue(&turns.called, &calls) == 0 && calls <= 0)
		sem_post(&turns.called);
}

ssize_t request_polling_read(int fd, void *buffer, size_t size)
{
	enum role role = choose_role(self.taken != 0, false);
	for (; role == WATCHES || role == SLEEPS; role = choose_role(false, role == WATCHES))
		stand_by(role);
	if (role == LISTENS_ALONE) {
		uint64_t now = now_us();
		self.queued = has_request(fd) ? self.queued + 1 : 0;
		if (self.queued == 0 && turns.may_poll && now - self.taken < BRIEF)
			poll_briefly(fd, now);
	}
	ssize_t len = read(fd, buffer, size);
	int failure = errno;
	stop_listening();
	errno = failure;
	return len;
}
