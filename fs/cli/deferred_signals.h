/* Putting off fatal signals while a container is changed. It has to be put back as it was, which a
 * handler cannot do. */
#pragma once

#include <stdatomic.h>

/* The signal that has come since defer_signals(), or 0. */
extern atomic_int deferred_signal;

void defer_signals(void);

/* Ends the process by that signal, if one has come. */
void raise_deferred_signal(void);
