#include "daemon/compat/request_polling.h"

#include "base/util.h"

#include <poll.h>
#include <sched.h>
#include <semaphore.h>

enum {
	/* Poll only after a request that took less than this, and for no longer than this. */
	POLL_US = 60,
	/* If no thread has read the device for this long, the watchdog takes over. */
	TAKEOVER_US = 2000,
	/* Once one reader has proved too few, all threads read for this long. After as long without
	 * a request, the watchdog goes to sleep. */
	BUSY_PERIOD_US = 50000,
};

/* A close and an open queue two requests; four mean load. */
enum { BUSY_QUEUE_LENGTH = 4, MAX_POLLS_SKIPPED = 256 };

static struct {
	bool may_poll;
	sem_t wakeup;

	pthread_mutex_t lock; /* for the rest */
	unsigned readers;
	bool has_watchdog; /* whether a waiting thread will wake up by itself */
	uint64_t last_taken, busy_until;
} pool = { .lock = PTHREAD_MUTEX_INITIALIZER };

static _Thread_local struct {
	uint64_t taken;	 /* when it took its last request; 0 before the first */
	unsigned queued; /* how many requests in a row were waiting for it */
	unsigned polls_to_skip, backoff;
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
	pool.may_poll =
		sched_getaffinity(0, sizeof(allowed), &allowed) < 0 || CPU_COUNT(&allowed) > 1;
	sem_init(&pool.wakeup, 0, 0);
}

void request_polling_stop(void)
{
	pool.busy_until = UINT64_MAX;
}

enum role { SOLE_READER, SHARED_READER, WATCHDOG, SLEEPER };

static enum role choose_role(bool has_just_served, bool was_watchdog)
{
	TMT_LOCKED(&pool.lock);
	uint64_t now = now_us(), quiet = now - pool.last_taken;
	pool.has_watchdog &= !was_watchdog;
	bool is_unattended = pool.readers == 0 && !has_just_served && quiet >= TAKEOVER_US;
	if (is_unattended || self.queued >= BUSY_QUEUE_LENGTH) {
		pool.busy_until = tmt_max(pool.busy_until, now + BUSY_PERIOD_US);
		self.queued = 0;
	}
	bool is_busy = now < pool.busy_until;
	if (is_busy || (pool.readers == 0 && has_just_served)) {
		pool.readers++;
		return is_busy ? SHARED_READER : SOLE_READER;
	}
	if (pool.has_watchdog || quiet > BUSY_PERIOD_US)
		return SLEEPER;
	pool.has_watchdog = true;
	return WATCHDOG;
}

static void stand_by(enum role role)
{
	uint64_t until = now_us() + TAKEOVER_US;
	struct timespec time = { (time_t)(until / 1000000), (long)(until % 1000000 * 1000) };
	if (role == WATCHDOG)
		sem_clockwait(&pool.wakeup, CLOCK_MONOTONIC, &time);
	else
		sem_wait(&pool.wakeup);
}

static bool has_request(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) != 0;
}

/* Spins until a request arrives. Backs off exponentially while that times out, as it does when
 * the program is slow to ask again, or needs this very processor to do so. */
static void poll_briefly(int fd, uint64_t start)
{
	if (self.polls_to_skip > 0) {
		self.polls_to_skip--;
		return;
	}
	while (!has_request(fd))
		if (now_us() - start > POLL_US) {
			self.polls_to_skip = self.backoff =
				tmt_min(2 * self.backoff + 1, MAX_POLLS_SKIPPED);
			return;
		}
	self.backoff = 0;
}

/* Wakes another thread if the device would be left unattended. If libfuse has no idle thread, it
 * starts one next, which chooses its own role. */
static void stop_reading(void)
{
	TMT_LOCKED(&pool.lock);
	self.taken = pool.last_taken = now_us();
	int wakeups;
	if (--pool.readers == 0 && (self.taken < pool.busy_until || !pool.has_watchdog) &&
	    sem_getvalue(&pool.wakeup, &wakeups) == 0 && wakeups <= 0)
		sem_post(&pool.wakeup);
}

ssize_t request_polling_read(int fd, void *buffer, size_t size)
{
	enum role role = choose_role(self.taken != 0, false);
	for (; role == WATCHDOG || role == SLEEPER; role = choose_role(false, role == WATCHDOG))
		stand_by(role);
	if (role == SOLE_READER) {
		uint64_t now = now_us();
		self.queued = has_request(fd) ? self.queued + 1 : 0;
		if (self.queued == 0 && pool.may_poll && now - self.taken < POLL_US)
			poll_briefly(fd, now);
	}
	ssize_t len = read(fd, buffer, size);
	int failure = errno;
	stop_reading();
	errno = failure;
	return len;
}
