#include "fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <sys/stat.h>

enum { PAGE = 4096, MAX_NAME = 64 };

static char directory[PATH_MAX];

static void remove_directory(void)
{
	rmdir(directory);
}

void bundle_enter_directory(void)
{
	snprintf(directory, sizeof(directory), "%s/fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	PROMISE(mkdtemp(directory) && chdir(directory) == 0 && atexit(remove_directory) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *at)
{
	return at->level > 0 ? remove(path) : 0;
}

void bundle_clear(void)
{
	PROMISE(nftw(directory, remove_entry, MAX_NAME, FTW_DEPTH | FTW_PHYS) == 0);
}

void bundle_write(const char *name, struct tmt_span content)
{
	TMT_AUTOCLOSE int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	PROMISE(fd < 0 || write(fd, content.bytes, content.len) == (ssize_t)content.len);
}

static bool take(struct tmt_span *input, const char *word)
{
	bool is_there = tmt_span_starts(*input, word);
	*input = tmt_span_after(*input, is_there ? strlen(word) : 0);
	return is_there;
}

/* Makes the folders of the name too. None is empty or ends in a dot, so no name leads out. */
static void take_name(struct tmt_span *input, char name[static MAX_NAME])
{
	size_t len = 0;
	for (; input->len > 0 && !take(input, ">"); *input = tmt_span_after(*input, 1)) {
		char byte = input->bytes[0];
		if (len + 1 == MAX_NAME || !byte ||
		    (byte == '/' && (len == 0 || name[len - 1] == '.')))
			continue;
		name[len] = '\0';
		if (byte == '/')
			mkdir(name, 0700);
		name[len++] = byte;
	}
	name[len] = '\0';
}

static void seal(struct tmt_buffer *file, size_t start)
{
	const struct tmt_zt_version *versions[] = { &tmt_zt2, &tmt_zt12 };
	struct tmt_span content = tmt_buffer_span(file);
	for (size_t i = 0; i < TMT_COUNT(versions); i++)
		if (tmt_span_starts(content, versions[i]->magic)) {
			uint8_t footer[TMT_ZT_FOOTER_MAX];
			versions[i]->make_footer(footer, content.len,
						 tmt_span_after(content, start), start);
			tmt_buffer_add(file, footer, versions[i]->footer_size);
			return;
		}
	if (file->len >= sizeof(uint64_t))
		tmt_store_le64(file->bytes, file->len - sizeof(uint64_t));
}

static void unpack_file(struct tmt_span *input, const char *name)
{
	TMT_BUFFER(file);
	size_t padded = 0;
	while (input->len > 0 && !tmt_span_starts(*input, "<FILE ")) {
		if (take(input, "<PAD>")) {
			tmt_buffer_resize(&file, padded = tmt_round_up(file.len, PAGE));
		} else if (take(input, "<SEAL>")) {
			seal(&file, padded);
		} else {
			const char *next = memchr(input->bytes + 1, '<', input->len - 1);
			size_t len = next ? (size_t)(next - input->bytes) : input->len;
			tmt_buffer_add(&file, input->bytes, len);
			*input = tmt_span_after(*input, len);
		}
	}
	bundle_write(name, tmt_buffer_span(&file));
}

const char *bundle_unpack(struct tmt_span input)
{
	static char first[MAX_NAME];
	snprintf(first, sizeof(first), "m");
	if (take(&input, "<FILE "))
		take_name(&input, first);
	unpack_file(&input, first);
	for (char name[MAX_NAME]; take(&input, "<FILE "); unpack_file(&input, name))
		take_name(&input, name);
	return first;
}
