#include "daemon/proc.h"

#include <dirent.h>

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
