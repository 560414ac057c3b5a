#include "fixture.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>

struct tmt_error err;

static char directory[PATH_MAX], previous[PATH_MAX];

void fixture_enter_directory(void)
{
	snprintf(directory, sizeof(directory), "%s/test-core-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	ck_assert(getcwd(previous, sizeof(previous)) && mkdtemp(directory) &&
		  chdir(directory) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *where)
{
	return remove(path);
}

void fixture_leave_directory(void)
{
	ck_assert(chdir(previous) == 0 &&
		  nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

uint64_t fixture_random(uint64_t *state)
{
	*state = *state * 6364136223846793005U + 1442695040888963407U;
	return *state >> 24;
}

void fixture_add_data(struct tmt_buffer *out, size_t len, uint64_t seed)
{
	enum { RUN = 64 };
	char *bytes = tmt_buffer_extend(out, len);
	ck_assert(bytes);
	for (size_t at = 0; at < len; at += RUN) {
		size_t run = tmt_min(RUN, len - at),
		       back = RUN + fixture_random(&seed) % (900 * TMT_KIB);
		if (back <= at && fixture_random(&seed) % 4 == 0)
			memcpy(bytes + at, bytes + at - back, run);
		else
			for (size_t i = 0; i < run; i++)
				bytes[at + i] = (char)(fixture_random(&seed) >> 8 & 31);
	}
}

void fixture_write_file(const char *path, struct tmt_span bytes)
{
	FILE *file = fopen(path, "we");
	ck_assert(file && fwrite(bytes.bytes, 1, bytes.len, file) == bytes.len &&
		  fclose(file) == 0);
}

void fixture_read_file(const char *path, struct tmt_buffer *out)
{
	char chunk[64 * TMT_KIB];
	FILE *file = fopen(path, "re");
	ck_assert(file);
	for (size_t len; (len = fread(chunk, 1, sizeof(chunk), file)) > 0;)
		tmt_buffer_add(out, chunk, len);
	fclose(file);
}
