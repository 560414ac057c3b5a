/* Runs a command from outside the daemon's sandbox. We may have threads when the runner is forked,
 * so it allocates nothing and takes no lock. */
#include "source/remote/s3/runner.h"

#include "source/remote/text.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { TIME_LIMIT_S = 120, POLL_MS = 10, MAX_OUTPUT = 32 * 1024, SOCKET_FD = 3 };

struct tmt_runner {
	pid_t pid;
	int socket;
	bool is_running;
};

struct command {
	char *const *arguments, *const *environment;
	char directory[PATH_MAX];
};

struct output {
	size_t len; /* more than fits, if some was dropped */
	char bytes[MAX_OUTPUT];
};

/* The runner's answer, sent as one packet. */
struct outcome {
	int error; /* an errno if the program could not be run, or ETIMEDOUT */
	int status;
	struct output streams[2]; /* standard output and standard error */
};

/* The runner ignores these, since they may be meant for the daemon's whole process group. */
static void handle_stop_signals(sighandler_t handler)
{
	static const int numbers[] = { SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM };
	for (size_t i = 0; i < TMT_COUNT(numbers); i++)
		signal(numbers[i], handler);
}

/* The pipes are for standard output, for standard error, and for the errno of a failed exec. */
static _Noreturn void execute(const struct command *command, int pipes[3][2])
{
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	handle_stop_signals(SIG_DFL);
	/* A group can be killed as a whole, but only the foreground group may read a terminal. */
	if (getsid(0) == getppid())
		setpgid(0, 0);
	dup2(pipes[0][1], STDOUT_FILENO);
	dup2(pipes[1][1], STDERR_FILENO);
	/* The directory may be gone by now, and most commands do not need it. */
	if (chdir(command->directory) == 0 || chdir("/") == 0)
		execvpe(command->arguments[0], command->arguments, command->environment);
	int code = errno;
	_exit(write(pipes[2][1], &code, sizeof(code)) < 0 ? 126 : 127);
}

/* Reads what a pipe holds now, and stops polling it at its end. Returns whether it had anything. */
static bool collect(struct pollfd *stream, struct output *output)
{
	char dropped[4096];
	bool has_room = output->len < MAX_OUTPUT;
	if (!stream->revents)
		return false;
	ssize_t got = read(stream->fd, has_room ? output->bytes + output->len : dropped,
			   has_room ? MAX_OUTPUT - output->len : sizeof(dropped));
	if (got > 0)
		output->len += (size_t)got;
	else
		stream->fd = -1;
	return got > 0 && has_room;
}

/* A run ends with the program, not with its output: it may leave an agent behind. */
static void supervise(pid_t child, int pipes[3][2], struct outcome *outcome)
{
	struct pollfd watched[] = { { pipes[0][0], POLLIN, 0 },
				    { pipes[1][0], POLLIN, 0 },
				    { SOCKET_FD, POLLIN, 0 } };
	uint64_t deadline = tmt_now_ms() + TIME_LIMIT_S * 1000;
	for (bool has_ended = false, had_output = false; !has_ended || had_output;) {
		has_ended = has_ended || waitpid(child, &outcome->status, WNOHANG) != 0;
		poll(watched, TMT_COUNT(watched), has_ended ? 0 : POLL_MS);
		had_output = collect(&watched[0], &outcome->streams[0]);
		had_output |= collect(&watched[1], &outcome->streams[1]);
		if (!has_ended && (watched[2].revents || tmt_now_ms() > deadline)) {
			outcome->error = ETIMEDOUT;
			kill(-child, SIGKILL);
			kill(child, SIGKILL);
		}
	}
}

static void run(const struct command *command, struct outcome *outcome)
{
	int pipes[3][2];
	bool has_pipes = true;
	for (size_t i = 0; i < TMT_COUNT(pipes); i++)
		has_pipes &= pipe2(pipes[i], O_CLOEXEC) == 0;
	pid_t child = has_pipes ? fork() : -1;
	if (child == 0)
		execute(command, pipes);
	if (child < 0) {
		outcome->error = errno;
	} else {
		for (size_t i = 0; i < TMT_COUNT(pipes); i++)
			close(pipes[i][1]);
		if (read(pipes[2][0], &outcome->error, sizeof(outcome->error)) < 0)
			outcome->error = errno;
		supervise(child, pipes, outcome);
	}
	closefrom(SOCKET_FD + 1);
}

static _Noreturn void serve(int socket, const struct command *command)
{
	handle_stop_signals(SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	prctl(PR_SET_NAME, "tensormount-key");
	dup2(socket, SOCKET_FD);
	fcntl(SOCKET_FD, F_SETFD, FD_CLOEXEC);
	int nowhere = open("/dev/null", O_RDWR);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(nowhere, fd);
	if (open("/dev/tty", O_RDONLY) < 0)
		setsid();
	closefrom(SOCKET_FD + 1);
	if (chdir("/") < 0)
		_exit(EXIT_FAILURE);

	for (char byte; TEMP_FAILURE_RETRY(read(SOCKET_FD, &byte, 1)) == 1;) {
		struct outcome outcome;
		memset(&outcome, 0, sizeof(outcome));
		run(command, &outcome);
		setsid();
		send(SOCKET_FD, &outcome, sizeof(outcome), MSG_NOSIGNAL);
	}
	_exit(EXIT_SUCCESS);
}

int tmt_runner_new(char *const *arguments, char *const *environment, struct tmt_runner **out,
		   struct tmt_error *err)
{
	struct command command = { arguments, environment, "" };
	if (!getcwd(command.directory, sizeof(command.directory)))
		*command.directory = '\0';
	TMT_AUTOFREE struct tmt_runner *runner = calloc(1, sizeof(*runner));
	if (!runner)
		return tmt_fail_memory(err);
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return tmt_fail_errno(err, "cannot make a socket");
	TMT_AUTOCLOSE int ours = ends[0];
	TMT_AUTOCLOSE int theirs = ends[1];
	if ((runner->pid = fork()) < 0)
		return tmt_fail_errno(err, "cannot start a process");
	if (runner->pid == 0)
		serve(theirs, &command);
	runner->socket = tmt_take_fd(&ours);
	*out = TMT_TAKE(runner);
	return 0;
}

void tmt_runner_free(struct tmt_runner *runner)
{
	if (!runner)
		return;
	close(runner->socket);
	TEMP_FAILURE_RETRY(waitpid(runner->pid, NULL, 0));
	free(runner);
}

/* The last line that mentions an error, since a usage text may follow it; else the last line. */
static struct tmt_span error_line(const struct output *output)
{
	struct tmt_span text =
		tmt_span_trim((struct tmt_span){ output->bytes, tmt_min(output->len, MAX_OUTPUT) });
	struct tmt_span last = text, error = TMT_NO_SPAN;
	while (text.len > 0) {
		tmt_take_until(&text, "\n", &last);
		if (strcasestr(TMT_SHOW(last), "error"))
			error = last;
	}
	return tmt_span_trim(error.bytes ? error : last);
}

static int judge(const struct outcome *outcome, struct tmt_error *err)
{
	struct tmt_span words = error_line(&outcome->streams[1]);
	if (outcome->error == ETIMEDOUT)
		return tmt_fail(err, EIO, "it does not end within %d s", TIME_LIMIT_S);
	if (outcome->error)
		return tmt_fail(err, outcome->error == ENOENT ? ENOENT : EIO,
				"it cannot be run: %s", strerror(outcome->error));
	if (WIFSIGNALED(outcome->status))
		return tmt_fail(err, EIO, "it was killed: %s",
				strsignal(WTERMSIG(outcome->status)));
	if (outcome->status != 0)
		return tmt_fail(err, EIO, "it exits with status %d%s%s",
				WEXITSTATUS(outcome->status), words.len ? ": " : "",
				TMT_SHOW(words));
	if (outcome->streams[0].len > MAX_OUTPUT)
		return tmt_fail(err, EIO, "it prints more than %d bytes", MAX_OUTPUT);
	return 0;
}

int tmt_runner_poll(struct tmt_runner *runner, struct tmt_buffer *out, struct tmt_error *err)
{
	if (!runner->is_running && send(runner->socket, "", 1, MSG_NOSIGNAL) != 1)
		return tmt_fail(err, EIO, "the process that runs it has gone");
	TMT_AUTOFREE struct outcome *outcome = malloc(sizeof(*outcome));
	runner->is_running = true;
	if (!outcome)
		return tmt_fail_memory(err);
	ssize_t got = recv(runner->socket, outcome, sizeof(*outcome), MSG_DONTWAIT);
	if (got < 0 && errno == EAGAIN)
		return -EINPROGRESS;
	runner->is_running = false;
	if (got != sizeof(*outcome))
		return tmt_fail(err, EIO, "the process that runs it has gone");
	TMT_TRY(judge(outcome, err));
	tmt_buffer_add(out, outcome->streams[0].bytes, outcome->streams[0].len);
	return tmt_buffer_check(out, err);
}
