#include "model/location.h"

#include "source/file.h"

#include <limits.h>
#include <stdio.h>

bool tmt_part_lies_raw(const struct tmt_part *part)
{
	return part->size > 0 && part->source && tmt_file_is_local(part->source) &&
	       part->encoding == &tmt_encoding_raw && part->stored_size == part->size &&
	       !part->expression && !tmt_changes_words(part->words) && !part->fault.bytes;
}

/* Asks the kernel, since the file may have been renamed, or opened by a relative path. */
static void add_path(struct tmt_buffer *out, struct tmt_source *source)
{
	struct tmt_error ignored;
	TMT_AUTOCLOSE int fd = tmt_file_duplicate(source, &ignored);
	if (fd < 0 || tmt_source_check(source, &ignored) < 0)
		return;
	char link[32], path[PATH_MAX];
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	ssize_t len = readlink(link, path, sizeof(path) - 1);
	if (len <= 0)
		return;
	path[len] = '\0';
	struct stat named, opened;
	if (tmt_file_check_outside(path, &ignored) == 0 && stat(path, &named) == 0 &&
	    fstat(fd, &opened) == 0 && named.st_dev == opened.st_dev &&
	    named.st_ino == opened.st_ino)
		tmt_buffer_add_string(out, path);
}

struct tmt_span tmt_locator_find(struct tmt_locator *locator, const struct tmt_part *part)
{
	if (!tmt_part_lies_raw(part))
		return TMT_NO_SPAN;
	if (!locator->has_source || locator->source_id != part->source->id) {
		locator->has_source = true;
		locator->source_id = part->source->id;
		locator->path.len = 0;
		add_path(&locator->path, part->source);
	}
	return locator->path.len > 0 ? tmt_buffer_span(&locator->path) : TMT_NO_SPAN;
}

void tmt_locator_free(struct tmt_locator *locator)
{
	tmt_buffer_free(&locator->path);
}
