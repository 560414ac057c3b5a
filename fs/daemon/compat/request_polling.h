/* Decides which of libfuse's threads waits for the next request. It only affects speed: to do
 * without it, call read(2) in protocol.c and drop the calls of the other two functions.
 *
 * By default all threads wait and take requests in rotation, so each request wakes a cold thread on
 * an idle processor. For a program that makes one small request after another, that costs more than
 * the work. So one thread serves them all and polls briefly between them, while the others stand
 * by. They join in when requests queue up, or when that thread is held up. */
#pragma once

#include <sys/types.h>

/* Call it before the threads start. */
void request_polling_prepare(void);

/* Call it once the threads have ended. From then on, request_polling_read() never stands by. */
void request_polling_stop(void);

/* read(2) of the FUSE device, for a thread that has finished its last request. Like read(2), it is
 * a cancellation point. */
ssize_t request_polling_read(int fd, void *buffer, size_t size);
