#include "store/punch.h"

#include "base/disk.h"
#include "store/blob_list.h"
#include "store/history_writer.h"

#include <fcntl.h>
#include <signal.h>

enum { PAGE = 4096, READER_GRACE_MS = 200 };

static void add_range(struct tmt_buffer *list, uint64_t offset, uint64_t length)
{
	if (length > 0)
		tmt_buffer_add(list, &(struct tmt_blob){ offset, length }, sizeof(struct tmt_blob));
}

static int add_state(struct tmt_buffer *used, const struct tmt_zt_file *file,
		     const struct tmt_state *state, uint64_t size, struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	TMT_TRY(tmt_state_read(file, state, size, &model, err));
	add_range(used, state->manifest.offset, state->manifest.length);
	TMT_FOR_TENSORS(tensor, model)
		tmt_blob_list_add(used, tensor);
	tmt_blob_list_merge(used);
	return 0;
}

static int encode_present(struct tmt_store *store, struct tmt_buffer *manifest,
			  struct tmt_buffer *link, struct tmt_error *err)
{
	TMT_STORE_LOCKED(store);
	TMT_TRY(tmt_history_writer_add_link(tmt_store_history(store), link, err));
	return tmt_manifest_encode(tmt_store_manifest(store), NULL, manifest, err);
}

/* States of earlier mounts cannot refer to what this one has written. */
static int list_used(struct tmt_store *store, const struct tmt_zt_file *file, uint64_t end,
		     struct tmt_buffer *used, struct tmt_error *err)
{
	TMT_BUFFER(manifest);
	TMT_BUFFER(encoded);
	TMT_ZT_LINK(link);
	TMT_AUTOMODEL struct tmt_model *present = NULL;
	uint64_t size = end + file->version->footer_size;
	TMT_TRY(encode_present(store, &manifest, &encoded, err));
	TMT_TRY(tmt_zt_parse(file, tmt_buffer_span(&manifest), end, size, 0, &present, err));
	TMT_FOR_TENSORS(tensor, present)
		tmt_blob_list_add(used, tensor);
	TMT_TRY(tmt_zt_link_decode(tmt_buffer_span(&encoded), &link, err));
	add_range(used, link.earlier.offset, link.earlier.length);
	TMT_FOR_STATES(state, &link)
		if (tmt_state_is_automatic(state->name))
			add_range(used, state->manifest.offset, state->manifest.length);
		else
			TMT_TRY(add_state(used, file, state, size, err));
	tmt_blob_list_merge(used);
	return tmt_buffer_check(used, err);
}

/* The room behind the logs, and all behind the file as it was. */
static int list_writable(struct tmt_store *store, const struct tmt_zt_file *file, uint64_t end,
			 struct tmt_buffer *out, struct tmt_error *err)
{
	tmt_buffer_add_span(out, tmt_history_writer_mounted_rooms(tmt_store_history(store)));
	uint64_t start =
		file->has_journal ? tmt_max(file->journal.data_end, file->blobs_end) : file->size;
	add_range(out, start, end - tmt_min(start, end));
	tmt_blob_list_merge(out);
	return tmt_buffer_check(out, err);
}

/* Most gaps are a blob's padding, or room that was never written. */
static bool holds_data(int fd, uint64_t offset, uint64_t length)
{
	char bytes[PAGE];
	struct tmt_error ignored;
	size_t len = tmt_min(length, PAGE - offset % PAGE);
	if (tmt_disk_read(fd, bytes, len, offset, &ignored) < 0 || !tmt_all_zero(bytes, len))
		return true;
	return len < length &&
	       (uint64_t)lseek(fd, (off_t)(offset + len), SEEK_DATA) < offset + length;
}

/* Adds what lies in `writable` and not in `used`, which are both merged. */
static void list_dropped(int fd, const struct tmt_buffer *writable, const struct tmt_buffer *used,
			 struct tmt_buffer *out)
{
	const struct tmt_blob *blobs = TMT_ITEMS(used, struct tmt_blob);
	size_t next = 0, count = TMT_ITEM_COUNT(used, struct tmt_blob);
	TMT_FOR_ITEMS(struct tmt_blob, range, writable)
		for (uint64_t at = range->offset, end = at + range->length; at < end;) {
			while (next < count && blobs[next].offset + blobs[next].length <= at)
				next++;
			uint64_t stop = next < count ? tmt_min(blobs[next].offset, end) : end;
			if (stop > at && holds_data(fd, at, stop - at))
				add_range(out, at, stop - at);
			at = next < count ? blobs[next].offset + blobs[next].length : end;
		}
}

/* A lease is granted only while nobody else has the file open, and holds up those who try. Its
 * signal is set to one that is ignored. */
static bool take_lease(int fd)
{
	fcntl(fd, F_SETSIG, SIGURG);
	for (uint64_t deadline = tmt_now_ms() + READER_GRACE_MS; fcntl(fd, F_SETLEASE, F_WRLCK) < 0;
	     tmt_sleep_ms(2))
		if (errno != EAGAIN || tmt_now_ms() > deadline)
			return false;
	return true;
}

void tmt_store_punch_dropped(struct tmt_store *store, const struct tmt_zt_file *file)
{
	struct tmt_error ignored;
	TMT_BUFFER(used);
	TMT_BUFFER(writable);
	TMT_BUFFER(dropped);
	int fd = file->source->fd;
	uint64_t end = tmt_round_up(tmt_store_data_end(store), file->version->alignment);
	if (!tmt_history_writer_may_have_dropped(tmt_store_history(store)) ||
	    list_used(store, file, end, &used, &ignored) < 0 ||
	    list_writable(store, file, end, &writable, &ignored) < 0)
		return;
	list_dropped(fd, &writable, &used, &dropped);
	if (dropped.len == 0 || !take_lease(fd))
		return;
	if (tmt_store_check(store, &ignored) == 0)
		TMT_FOR_ITEMS(struct tmt_blob, range, &dropped)
			tmt_disk_punch(fd, range->offset, range->length);
	fcntl(fd, F_SETLEASE, F_UNLCK);
}
