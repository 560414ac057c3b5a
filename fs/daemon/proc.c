#include "daemon/proc.h"

#include "base/digest.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

void proc_list_numbers(const char *path, struct tmt_buffer *numbers)
{
	DIR *directory = opendir(path);
	uint64_t number;
	for (struct dirent *entry; directory && (entry = readdir(directory));)
		if (tmt_span_to_u64(tmt_span_of(entry->d_name), &number))
			tmt_buffer_add(numbers, &number, sizeof(number));
	if (directory)
		closedir(directory);
}

uint64_t proc_program_of(pid_t thread)
{
	/* Unlike cmdline, this file never waits for a thread that has faulted on our mount. */
	char path[sizeof("/proc/2147483647/status")], text[512];
	snprintf(path, sizeof(path), "/proc/%d/status", thread);
	TMT_AUTOCLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t len = fd < 0 ? -1 : read(fd, text, sizeof(text) - 1);
	text[len < 0 ? 0 : len] = '\0';
	const char *parent = strstr(text, "\nPPid:");
	/* The name is on the first line. */
	return parent ? tmt_hash(text, strcspn(text, "\n"),
				 strtoull(parent + strlen("\nPPid:"), NULL, 10)) :
			0;
}
