#include "cli/deferred_signals.h"

#include "cli/progress_bar.h"

#include <signal.h>

atomic_int deferred_signal;

static void note_signal(int number)
{
	deferred_signal = number;
}

void defer_signals(void)
{
	catch_fatal_signals(note_signal, SA_RESTART);
}

void raise_deferred_signal(void)
{
	if (deferred_signal) {
		signal(deferred_signal, SIG_DFL);
		raise(deferred_signal);
	}
}
