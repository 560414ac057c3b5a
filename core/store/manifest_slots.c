#include "store/manifest_slots.h"

#include "base/disk.h"

#include <fcntl.h>
#include <signal.h>

enum { SLOTS = 3, PAGE = 4096, MIN_SLOT = 4 * PAGE, NO_SLOT = -1, READER_GRACE_MS = 1000 };

struct tmt_encoded_manifest *tmt_encoded_manifest_ref(struct tmt_encoded_manifest *image)
{
	image->references++;
	return image;
}

void tmt_encoded_manifest_unref(struct tmt_encoded_manifest *image)
{
	if (image && --image->references == 0) {
		tmt_buffer_free(&image->bytes);
		free(image);
	}
}

static void replace_image(struct tmt_encoded_manifest **held, struct tmt_encoded_manifest *image)
{
	struct tmt_encoded_manifest *previous = *held;
	*held = tmt_encoded_manifest_ref(image);
	tmt_encoded_manifest_unref(previous);
}

void tmt_slots_free(struct tmt_slots *scratch)
{
	tmt_encoded_manifest_unref(TMT_TAKE(scratch->current));
	tmt_encoded_manifest_unref(TMT_TAKE(scratch->durable));
}

bool tmt_slots_fits(const struct tmt_slots *scratch, uint64_t len)
{
	return len + TMT_ZT_FOOTER_MAX <= scratch->slot_size;
}

static uint64_t slot_offset(const struct tmt_slots *scratch, int slot)
{
	return scratch->start + (uint64_t)slot * scratch->slot_size;
}

static uint64_t footer_offset(const struct tmt_slots *scratch)
{
	return scratch->file_size - scratch->version->footer_size;
}

static int free_slot(const struct tmt_slots *scratch)
{
	int slot = 0;
	while (slot == scratch->current_slot || slot == scratch->durable_slot)
		slot++;
	return slot;
}

static int begin_write(const struct tmt_slots *scratch, struct tmt_error *err)
{
	return tmt_monitor_begin_write(scratch->monitor, scratch->file_size, err);
}

/* The journal, with its random session, marks the file as ours. A version 2 footer has the hash of
 * it, and a 1.2 manifest starts with it. Returns `rc`. */
static int end_write(const struct tmt_slots *scratch, int rc)
{
	enum { UP_TO_JOURNAL_END = 64 };
	struct tmt_span mark = { (const char *)scratch->footer, scratch->version->footer_size };
	uint64_t offset = footer_offset(scratch);
	if (scratch->is_broken || scratch->file_size <= scratch->start || scratch->slot_size == 0) {
		mark = TMT_NO_SPAN;
	} else if (scratch->version->manifest_meets_footer) {
		mark = (struct tmt_span){ scratch->current->bytes.bytes, UP_TO_JOURNAL_END };
		offset = scratch->current_offset;
	}
	tmt_monitor_end_write(scratch->monitor, mark, offset);
	return rc;
}

/* The image's bytes, for a place that leaves `gap` bytes between it and its footer. */
static struct tmt_span with_gap(const struct tmt_slots *scratch, struct tmt_encoded_manifest *image,
				uint64_t gap)
{
	uint64_t length = htobe64(gap);
	if (scratch->version->manifest_meets_footer)
		memcpy(image->bytes.bytes + image->bytes.len - sizeof(length), &length,
		       sizeof(length));
	return tmt_buffer_span(&image->bytes);
}

/* The kernel reports a failure to write data back once, to whichever call syncs next. If that was
 * this one, the next sync would succeed and vouch for blobs that never reached the disk. */
static int write_durably(struct tmt_slots *scratch, struct tmt_span first, struct tmt_span second,
			 uint64_t offset, struct tmt_error *err)
{
	int rc = tmt_disk_write_durably(scratch->fd, first.bytes, first.len, second.bytes,
					second.len, offset, err);
	scratch->is_broken |= rc < 0 && rc != -EFBIG;
	return rc;
}

static int write_with_footer(struct tmt_slots *scratch, struct tmt_span manifest, uint64_t offset,
			     uint8_t footer[static TMT_ZT_FOOTER_MAX], struct tmt_error *err)
{
	scratch->version->make_footer(footer, offset + manifest.len, manifest, offset);
	return write_durably(
		scratch, manifest,
		(struct tmt_span){ (const char *)footer, scratch->version->footer_size }, offset,
		err);
}

static int write_kept(struct tmt_slots *scratch, struct tmt_encoded_manifest *image, int slot,
		      struct tmt_error *err)
{
	uint8_t footer[TMT_ZT_FOOTER_MAX];
	return write_with_footer(scratch, with_gap(scratch, image, 0), slot_offset(scratch, slot),
				 footer, err);
}

static int write_bytes(struct tmt_slots *scratch, const void *bytes, size_t len, uint64_t offset,
		       bool durably, struct tmt_error *err)
{
	return durably ? write_durably(scratch, (struct tmt_span){ bytes, len }, TMT_NO_SPAN,
				       offset, err) :
			 tmt_disk_write(scratch->fd, bytes, len, offset, err);
}

static int write_current(struct tmt_slots *scratch, struct tmt_encoded_manifest *image,
			 bool durably, struct tmt_error *err)
{
	int slot = free_slot(scratch);
	uint64_t offset = slot_offset(scratch, slot), end = footer_offset(scratch);
	size_t footer_size = scratch->version->footer_size;
	struct tmt_span manifest = with_gap(scratch, image, end - offset - image->bytes.len);
	uint8_t footer[TMT_ZT_FOOTER_MAX] = { 0 };
	scratch->version->make_footer(footer, end, manifest, offset);

	TMT_TRY(write_bytes(scratch, manifest.bytes, manifest.len, offset, durably, err));
	int rc = write_bytes(scratch, footer, footer_size, end, durably, err);
	if (rc < 0) {
		/* The footer may have been written after all. */
		struct tmt_error ignored;
		scratch->is_broken |= tmt_disk_write(scratch->fd, scratch->footer, footer_size, end,
						     &ignored) < 0;
		return rc;
	}
	memcpy(scratch->footer, footer, sizeof(footer));
	scratch->current_slot = slot;
	scratch->current_offset = offset;
	return 0;
}

int tmt_slots_publish(struct tmt_slots *scratch, struct tmt_encoded_manifest *image,
		      struct tmt_error *err)
{
	assert(tmt_slots_fits(scratch, image->bytes.len));
	TMT_TRY(begin_write(scratch, err));
	int rc = write_current(scratch, image, false, err);
	if (rc == 0)
		replace_image(&scratch->current, image);
	return end_write(scratch, rc);
}

int tmt_slots_keep(struct tmt_slots *scratch, struct tmt_encoded_manifest *image,
		   struct tmt_error *err)
{
	int slot = free_slot(scratch);
	TMT_TRY(begin_write(scratch, err));
	TMT_TRY(end_write(scratch, write_kept(scratch, image, slot, err)));
	scratch->durable_slot = slot;
	replace_image(&scratch->durable, image);
	return 0;
}

/* Fills in a scratch beyond the end of the file. The first write, which sets the new size, makes
 * the new end a valid one. All writes are durable, because the old place is about to be reused. */
static int establish(struct tmt_slots *moved, const struct tmt_slots *old, struct tmt_error *err)
{
	const struct tmt_zt_version *version = moved->version;
	TMT_TRY(tmt_disk_allocate(moved->fd, moved->start, moved->file_size - moved->start, err));
	if (version->manifest_meets_footer) {
		/* This is the one write that a kill can tear. */
		struct tmt_span manifest = with_gap(moved, moved->current, 0);
		moved->current_offset = footer_offset(moved) - manifest.len;
		TMT_TRY(write_with_footer(moved, manifest, moved->current_offset, moved->footer,
					  err));
		moved->current_slot = SLOTS - 1;
	} else {
		TMT_TRY(tmt_disk_read(moved->fd, moved->footer, version->footer_size,
				      footer_offset(old), err));
		TMT_TRY(write_bytes(moved, moved->footer, version->footer_size,
				    footer_offset(moved), true, err));
		TMT_TRY(write_current(moved, moved->current, true, err));
	}
	if (!moved->durable)
		return 0;
	moved->durable_slot = free_slot(moved);
	return write_kept(moved, moved->durable, moved->durable_slot, err);
}

int tmt_slots_move(struct tmt_slots *scratch, uint64_t start, uint64_t len, struct tmt_error *err)
{
	struct tmt_slots moved = *scratch;
	moved.start = tmt_round_up(tmt_max(start, scratch->file_size), PAGE);
	if (!tmt_slots_fits(scratch, len))
		moved.slot_size = tmt_round_up(tmt_max(2 * len, MIN_SLOT), PAGE);
	moved.file_size = moved.start + SLOTS * moved.slot_size + PAGE;
	moved.current_slot = moved.durable_slot = NO_SLOT;
	/* Padding counts as manifest. */
	if (len > TMT_MAX_HEADER || (moved.version->manifest_meets_footer &&
				     moved.file_size - moved.start > TMT_MAX_HEADER))
		return tmt_fail(err, EFBIG, "the manifest would outgrow the format's limit");

	TMT_TRY(begin_write(scratch, err));
	int rc = establish(&moved, scratch, err);
	if (rc < 0) {
		struct tmt_error ignored;
		scratch->is_broken |=
			tmt_disk_truncate(scratch->fd, scratch->file_size, &ignored) < 0 ||
			tmt_disk_sync(scratch->fd, &ignored) < 0 || moved.is_broken;
		return end_write(scratch, rc);
	}
	tmt_disk_punch(scratch->fd, scratch->start, scratch->file_size - scratch->start);
	*scratch = moved;
	return end_write(scratch, 0);
}

static int truncate_to(struct tmt_slots *scratch, uint64_t size, struct tmt_error *err)
{
	TMT_TRY(begin_write(scratch, err));
	int rc = tmt_disk_truncate(scratch->fd, size, err);
	if (rc == 0)
		scratch->file_size = size;
	return end_write(scratch, rc);
}

int tmt_slots_cut(struct tmt_slots *scratch, uint64_t size, struct tmt_error *err)
{
	/* A program that has taken the size and not yet read the footer would fail, and scripts do
	 * open the file right after unmounting. A lease is granted only while nobody else has the
	 * file open, and holds up those who try. Its signal is set to one that is ignored. */
	fcntl(scratch->fd, F_SETSIG, SIGURG);
	uint64_t deadline = tmt_now_ms() + READER_GRACE_MS;
	while (fcntl(scratch->fd, F_SETLEASE, F_WRLCK) < 0 && errno == EAGAIN &&
	       tmt_now_ms() < deadline)
		tmt_sleep_ms(2);
	int rc = truncate_to(scratch, size, err);
	fcntl(scratch->fd, F_SETLEASE, F_UNLCK);
	TMT_TRY(rc);
	return tmt_disk_sync(scratch->fd, err);
}

int tmt_slots_finish(struct tmt_slots *scratch, struct tmt_span manifest, uint64_t offset,
		     struct tmt_error *err)
{
	uint64_t end = offset + manifest.len + scratch->version->footer_size;
	uint8_t footer[TMT_ZT_FOOTER_MAX];
	assert(end <= scratch->start);
	TMT_TRY(begin_write(scratch, err));
	/* On a full disk, the room for this manifest is that of the slot which is not needed. */
	tmt_disk_punch(scratch->fd, slot_offset(scratch, free_slot(scratch)), scratch->slot_size);
	TMT_TRY(end_write(scratch, write_with_footer(scratch, manifest, offset, footer, err)));
	return tmt_slots_cut(scratch, end, err);
}
