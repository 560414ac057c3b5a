#include "cli/progress_bar.h"

#include "base/units.h"
#include "store/new_file.h"
#include "store/new_folder.h"
#include "terminal.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>

enum { QUIET_MS = 400, REDRAW_MS = 125, MAX_CELLS = 30 };

static void add_figures(struct tmt_buffer *out, uint64_t done, uint64_t total, uint64_t elapsed_ms)
{
	tmt_buffer_printf(out, "%3d%%  %s of %s", (int)(100 * ((double)done / (double)total)),
			  TMT_SHOW_SIZE(done), TMT_SHOW_SIZE(total));
	if (done == 0 || done == total)
		return;
	double rate = (double)done * 1000 / (double)tmt_max(elapsed_ms, 1);
	double left = (double)(total - done) / rate + 1;
	tmt_buffer_printf(out, "  %s/s", TMT_SHOW_SIZE((uint64_t)rate));
	if (left < 100 * 3600)
		tmt_buffer_printf(out, "  %d:%02d left", (int)left / 60, (int)left % 60);
}

static void draw(const struct progress_bar *bar, uint64_t elapsed_ms)
{
	enum { ROOM_FOR_FIGURES = 54 };
	uint64_t total = bar->progress.total, done = tmt_min(bar->progress.done, total);
	size_t width = terminal_width() - 1;
	TMT_BUFFER(line);
	tmt_buffer_printf(&line, "%s ", bar->label);
	size_t cells = tmt_min(width - tmt_min(width, line.len + ROOM_FOR_FIGURES), MAX_CELLS);
	if (total > 0 && cells > 0) {
		size_t filled = (size_t)((double)cells * ((double)done / (double)total));
		tmt_buffer_add_byte(&line, '[');
		for (size_t i = 0; i < cells; i++)
			tmt_buffer_add_byte(&line, i < filled ? '#' : '-');
		tmt_buffer_add_string(&line, "] ");
	}
	if (total > 0)
		add_figures(&line, done, total, elapsed_ms);
	else
		tmt_buffer_add_string(&line, "...");
	line.len = tmt_min(line.len, width);
	terminal_set_status(tmt_buffer_string(&line));
}

static void *keep_drawing(void *context)
{
	struct progress_bar *bar = context;
	struct pollfd stop = { .fd = bar->stop_pipe[0], .events = POLLIN };
	uint64_t start = tmt_now_ms();
	for (int pause = QUIET_MS; poll(&stop, 1, pause) == 0; pause = REDRAW_MS) {
		/* A job in the background must not draw over the shell's prompt. */
		pid_t foreground = tcgetpgrp(STDERR_FILENO);
		if (foreground < 0 || foreground == getpgrp())
			draw(bar, tmt_now_ms() - start);
	}
	terminal_set_status("");
	return NULL;
}

static void clean_up_and_die(int number)
{
	terminal_abandon_status();
	tmt_new_file_abandon();
	tmt_new_folder_abandon();
	raise(number);
}

void catch_fatal_signals(void (*handler)(int number), int flags)
{
	static const int fatal[] = { SIGHUP, SIGINT, SIGTERM };
	const struct sigaction action = { .sa_handler = handler, .sa_flags = flags };
	TMT_FOR_ARRAY(number, fatal) {
		struct sigaction present;
		if (sigaction(*number, NULL, &present) == 0 && present.sa_handler != SIG_IGN)
			sigaction(*number, &action, NULL);
	}
}

void progress_bar_start(struct progress_bar *bar, const char *label)
{
	catch_fatal_signals(clean_up_and_die, SA_RESETHAND);
	bar->label = label;
	if (!terminal_is_capable(STDERR_FILENO) || pipe2(bar->stop_pipe, O_CLOEXEC) < 0)
		return;
	bar->is_running = tmt_thread_start(&bar->thread, keep_drawing, bar) == 0;
	if (!bar->is_running) {
		close(bar->stop_pipe[0]);
		close(bar->stop_pipe[1]);
	}
}

void progress_bar_stop(struct progress_bar *bar)
{
	if (!bar->is_running)
		return;
	bar->is_running = false;
	close(bar->stop_pipe[1]);
	pthread_join(bar->thread, NULL);
	close(bar->stop_pipe[0]);
}
