/* Small helpers that every layer uses: scope-bound cleanup, arithmetic, byte order, time. */
#pragma once

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define TMT_KIB ((size_t)1 << 10)
#define TMT_MIB ((size_t)1 << 20)
#define TMT_GIB ((size_t)1 << 30)

#define TMT_COUNT(array) (sizeof(array) / sizeof((array)[0]))
/* A list of strings that ends with NULL. */
#define TMT_WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define TMT_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))
#define TMT_INLINE static inline __attribute__((always_inline))
#define TMT_CLEANUP(function) __attribute__((cleanup(function)))

/* The struct whose `member` is at `pointer`. */
#define TMT_CONTAINER_OF(pointer, type, member)                                                    \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Defines FUNCTION_at(), which gives a variable of `type *` to `function`, for TMT_CLEANUP(). */
#define TMT_DEFINE_CLEANUP(function, type)                                                         \
	static inline void function##_at(__typeof__(type) **at)                                    \
	{                                                                                          \
		function(*at);                                                                     \
	}

/* Loops with `item` pointing to each of `count` elements from `first` on, which must not move. */
#define TMT_FOR_EACH(item, first, count)                                                           \
	for (__typeof__(*(first)) *(item) = (first); (item) && (item) < (first) + (count); (item)++)
#define TMT_FOR_ARRAY(item, array) TMT_FOR_EACH(item, array, TMT_COUNT(array))

/* Returns from the calling function if `call` gives a negative errno. */
#define TMT_TRY(call)                                                                              \
	do {                                                                                       \
		int tried_ = (call);                                                               \
		if (tried_ < 0)                                                                    \
			return tried_;                                                             \
	} while (0)

/* Hands a pointer over, so that the cleanup of its variable leaves it alone. */
#define TMT_TAKE(pointer)                                                                          \
	__extension__({                                                                            \
		__typeof__(pointer) taken_ = (pointer);                                            \
		(pointer) = NULL;                                                                  \
		taken_;                                                                            \
	})

#define TMT_SWAP(a, b)                                                                             \
	do {                                                                                       \
		__typeof__(a) swapped_ = (a);                                                      \
		(a) = (b);                                                                         \
		(b) = swapped_;                                                                    \
	} while (0)

static inline void tmt_free_at(void *pointer)
{
	free(*(void **)pointer);
}
#define TMT_AUTOFREE TMT_CLEANUP(tmt_free_at)

static inline void tmt_close_at(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}
#define TMT_AUTOCLOSE TMT_CLEANUP(tmt_close_at)

static inline int tmt_take_fd(int *fd)
{
	int taken = *fd;
	*fd = -1;
	return taken;
}

static inline pthread_mutex_t *tmt_lock(pthread_mutex_t *mutex)
{
	pthread_mutex_lock(mutex);
	return mutex;
}

static inline void tmt_unlock_at(pthread_mutex_t **mutex)
{
	pthread_mutex_unlock(*mutex);
}

/* Holds a mutex until the end of the enclosing block. */
#define TMT_LOCKED(mutex)                                                                          \
	TMT_CLEANUP(tmt_unlock_at) __attribute__((unused)) pthread_mutex_t *held_ = tmt_lock(mutex)

static inline uint64_t tmt_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t tmt_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* -1, 0 or 1, for sorting. */
static inline int tmt_order(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static inline uint64_t tmt_round_up(uint64_t value, uint64_t step)
{
	return (value + step - 1) / step * step;
}

static inline uint64_t tmt_divide_up(uint64_t value, uint64_t step)
{
	return value / step + (value % step != 0);
}

/* Whether [offset, offset + length) lies within [0, size), without overflow. */
static inline bool tmt_within(uint64_t offset, uint64_t length, uint64_t size)
{
	return length <= size && offset <= size - length;
}

static inline uint32_t tmt_load_le32(const void *bytes)
{
	uint32_t value;
	memcpy(&value, bytes, sizeof(value));
	return le32toh(value);
}

static inline uint64_t tmt_load_le64(const void *bytes)
{
	uint64_t value;
	memcpy(&value, bytes, sizeof(value));
	return le64toh(value);
}

static inline void tmt_store_le32(void *bytes, uint32_t value)
{
	value = htole32(value);
	memcpy(bytes, &value, sizeof(value));
}

static inline void tmt_store_le64(void *bytes, uint64_t value)
{
	value = htole64(value);
	memcpy(bytes, &value, sizeof(value));
}

static inline bool tmt_all_zero(const void *bytes, size_t len)
{
	const uint8_t *first = bytes;
	return len == 0 || (*first == 0 && memcmp(first, first + 1, len - 1) == 0);
}

/* Milliseconds on the monotonic clock. */
static inline uint64_t tmt_now_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* The time `ms` from now, for pthread's timed waits on their default clock. */
static inline struct timespec tmt_realtime_after_ms(unsigned ms)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	int64_t ns = now.tv_nsec + (int64_t)ms * 1000000;
	return (struct timespec){ .tv_sec = now.tv_sec + ns / 1000000000,
				  .tv_nsec = ns % 1000000000 };
}

static inline void tmt_sleep_ms(unsigned ms)
{
	usleep(ms * 1000);
}
