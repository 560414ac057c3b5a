/* Runs a target over files, given by absolute paths, without libFuzzer and so with any compiler. */
#include "base/disk.h"
#include "fuzz.h"

#include <fcntl.h>
#include <sys/stat.h>

static void replay(const char *path)
{
	struct tmt_error err;
	struct stat status;
	TMT_AUTOCLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	PROMISE(fd >= 0 && fstat(fd, &status) == 0);
	size_t len = (size_t)status.st_size;
	TMT_AUTOFREE uint8_t *bytes = malloc(tmt_max(len, 1));
	PROMISE(bytes && tmt_disk_read(fd, bytes, len, 0, &err) == 0);
	fprintf(stderr, "%s\n", path);
	PROMISE(LLVMFuzzerTestOneInput(bytes, len) == 0);
}

int main(int argc, char **argv)
{
	LLVMFuzzerInitialize(&argc, &argv);
	for (int i = 1; i < argc; i++)
		replay(argv[i]);
	return EXIT_SUCCESS;
}
