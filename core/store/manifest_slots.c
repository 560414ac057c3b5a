#include "store/manifest_slots.h"

#include "base/disk.h"

#include <fcntl.h>
#include <signal.h>

enum { SLOTS = 3, PAGE = 4096, MIN_SLOT = 4 * PAGE, NO_SLOT = -1, READER_GRACE_MS = 1000 };

struct tmt_encoded_manifest *tmt_encoded_manifest_ref(struct tmt_encoded_manifest *encoded)
{
	encoded->references++;
	return encoded;
}

void tmt_encoded_manifest_unref(struct tmt_encoded_manifest *encoded)
{
	if (encoded && --encoded->references == 0) {
		tmt_buffer_free(&encoded->bytes);
		tmt_buffer_free(&encoded->records);
		free(encoded);
	}
}

static void replace_encoded(struct tmt_encoded_manifest **held,
			    struct tmt_encoded_manifest *encoded)
{
	struct tmt_encoded_manifest *previous = *held;
	*held = tmt_encoded_manifest_ref(encoded);
	tmt_encoded_manifest_unref(previous);
}

bool tmt_slots_fits(const struct tmt_slots *slots, uint64_t len)
{
	/* Or records would soon fill the slot, and each few of them cost a manifest. */
	return len + len / 8 + TMT_ZT_FOOTER_MAX <= slots->slot_size;
}

static uint64_t slot_offset(const struct tmt_slots *slots, int slot)
{
	return slots->start + (uint64_t)slot * slots->slot_size;
}

static uint64_t footer_offset(const struct tmt_slots *slots)
{
	return slots->file_size - slots->version->footer_size;
}

static int free_slot(const struct tmt_slots *slots)
{
	int slot = 0;
	while (slot == slots->current_slot || slot == slots->durable_slot)
		slot++;
	return slot;
}

static int begin_write(const struct tmt_slots *slots, struct tmt_error *err)
{
	return tmt_monitor_begin_write(slots->monitor, slots->file_size, err);
}

/* Tells the monitor which bytes show that the file is still as we left it: those that depend on the
 * journal's random session. They are the footer in version 2, which has the manifest's hash, and
 * the start of the manifest in 1.2. Returns `rc`. */
static int end_write(const struct tmt_slots *slots, int rc)
{
	enum { UP_TO_JOURNAL_END = 64 };
	struct tmt_span mark = { (const char *)slots->footer, slots->version->footer_size };
	uint64_t offset = footer_offset(slots);
	if (slots->is_broken || slots->file_size <= slots->start || slots->slot_size == 0) {
		mark = TMT_NO_SPAN;
	} else if (slots->version->manifest_meets_footer) {
		mark = (struct tmt_span){ slots->current->bytes.bytes, UP_TO_JOURNAL_END };
		offset = slots->current_offset;
	}
	tmt_monitor_end_write(slots->monitor, mark, offset);
	return rc;
}

/* The manifest's bytes, with its padding set to span `gap` bytes up to its footer. */
static struct tmt_span with_gap(const struct tmt_slots *slots, struct tmt_encoded_manifest *encoded,
				uint64_t gap)
{
	uint64_t length = htobe64(gap);
	if (slots->version->manifest_meets_footer)
		memcpy(encoded->bytes.bytes + encoded->bytes.len - sizeof(length), &length,
		       sizeof(length));
	return tmt_buffer_span(&encoded->bytes);
}

/* A failure breaks the slots for good. The kernel reports a writeback error only once, to whichever
 * call syncs next, so a later sync would succeed although blobs never reached the disk. */
static int write_durably(struct tmt_slots *slots, struct tmt_span first, struct tmt_span second,
			 uint64_t offset, struct tmt_error *err)
{
	int rc = tmt_disk_write_durably(slots->fd, first.bytes, first.len, second.bytes, second.len,
					offset, err);
	slots->is_broken |= rc < 0 && rc != -EFBIG;
	return rc;
}

static int write_with_footer(struct tmt_slots *slots, struct tmt_span manifest, uint64_t offset,
			     uint8_t footer[static TMT_ZT_FOOTER_MAX], struct tmt_error *err)
{
	slots->version->make_footer(footer, offset + manifest.len, manifest, offset);
	return write_durably(slots, manifest,
			     (struct tmt_span){ (const char *)footer, slots->version->footer_size },
			     offset, err);
}

static int write_durable_slot(struct tmt_slots *slots, struct tmt_encoded_manifest *encoded,
			      int slot, struct tmt_error *err)
{
	uint8_t footer[TMT_ZT_FOOTER_MAX];
	return write_with_footer(slots, with_gap(slots, encoded, 0), slot_offset(slots, slot),
				 footer, err);
}

static int write_bytes(struct tmt_slots *slots, const void *bytes, size_t len, uint64_t offset,
		       bool durably, struct tmt_error *err)
{
	return durably ? write_durably(slots, (struct tmt_span){ bytes, len }, TMT_NO_SPAN, offset,
				       err) :
			 tmt_disk_write(slots->fd, bytes, len, offset, err);
}

static int write_current(struct tmt_slots *slots, struct tmt_encoded_manifest *encoded,
			 bool durably, struct tmt_error *err)
{
	int slot = free_slot(slots);
	uint64_t offset = slot_offset(slots, slot), end = footer_offset(slots);
	size_t footer_size = slots->version->footer_size;
	struct tmt_span manifest = with_gap(slots, encoded, end - offset - encoded->bytes.len);
	uint8_t footer[TMT_ZT_FOOTER_MAX] = { 0 };
	slots->version->make_footer(footer, end, manifest, offset);

	TMT_TRY(write_bytes(slots, manifest.bytes, manifest.len, offset, durably, err));
	TMT_TRY(write_bytes(slots, encoded->records.bytes, encoded->records.len,
			    offset + manifest.len, durably, err));
	int rc = write_bytes(slots, footer, footer_size, end, durably, err);
	if (rc < 0) {
		/* The footer may have been written after all. */
		struct tmt_error ignored;
		slots->is_broken |=
			tmt_disk_write(slots->fd, slots->footer, footer_size, end, &ignored) < 0;
		return rc;
	}
	memcpy(slots->footer, footer, sizeof(footer));
	slots->current_slot = slot;
	slots->current_offset = offset;
	return 0;
}

int tmt_slots_publish(struct tmt_slots *slots, struct tmt_encoded_manifest *encoded,
		      struct tmt_error *err)
{
	assert(tmt_slots_fits(slots, encoded->bytes.len));
	TMT_TRY(begin_write(slots, err));
	int rc = write_current(slots, encoded, false, err);
	if (rc == 0)
		replace_encoded(&slots->current, encoded);
	return end_write(slots, rc);
}

static uint64_t records_end(const struct tmt_slots *slots)
{
	return slots->current_offset + slots->current->bytes.len + slots->current->records.len;
}

uint64_t tmt_slots_record_room(const struct tmt_slots *slots)
{
	uint64_t end = slot_offset(slots, slots->current_slot + 1);
	return slots->current->takes_records ? end - tmt_min(end, records_end(slots)) : 0;
}

int tmt_slots_add_record(struct tmt_slots *slots, struct tmt_span record, uint64_t checksum,
			 struct tmt_error *err)
{
	static const char zeros[sizeof(checksum)];
	struct tmt_buffer *records = &slots->current->records;
	uint64_t offset = records_end(slots);
	assert(record.len <= tmt_slots_record_room(slots));
	tmt_buffer_add_span(records, record);
	if (records->failed) {
		records->failed = false;
		return tmt_fail_memory(err);
	}
	int rc = tmt_disk_write(slots->fd, record.bytes, record.len, offset, err);
	if (rc == 0) {
		slots->current->checksum = checksum;
		return 0;
	}
	/* It may have been written after all. Without its checksum it does not count. */
	struct tmt_error ignored;
	records->len -= record.len;
	slots->is_broken |= tmt_disk_write(slots->fd, zeros, sizeof(zeros), offset, &ignored) < 0;
	return rc;
}

int tmt_slots_set_durable(struct tmt_slots *slots, struct tmt_encoded_manifest *encoded,
			  struct tmt_error *err)
{
	int slot = free_slot(slots);
	TMT_TRY(begin_write(slots, err));
	TMT_TRY(end_write(slots, write_durable_slot(slots, encoded, slot, err)));
	slots->durable_slot = slot;
	replace_encoded(&slots->durable, encoded);
	return 0;
}

/* Fills new slots beyond the end of the file. The first write sets the new size, and so must end
 * in a valid footer. All writes are durable, because the old place is about to be reused. */
static int write_moved(struct tmt_slots *moved, const struct tmt_slots *old, struct tmt_error *err)
{
	const struct tmt_zt_version *version = moved->version;
	TMT_TRY(tmt_disk_allocate(moved->fd, moved->start, moved->file_size - moved->start, err));
	if (version->manifest_meets_footer) {
		/* This is the one write that a kill can tear. */
		struct tmt_span records = tmt_buffer_span(&moved->current->records);
		struct tmt_span manifest = with_gap(moved, moved->current, records.len);
		TMT_BUFFER(joined);
		if (records.len > 0) {
			tmt_buffer_add_span(&joined, manifest);
			tmt_buffer_add_span(&joined, records);
			TMT_TRY(tmt_buffer_check(&joined, err));
			manifest = tmt_buffer_span(&joined);
		}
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
	return write_durable_slot(moved, moved->durable, moved->durable_slot, err);
}

int tmt_slots_move(struct tmt_slots *slots, uint64_t start, uint64_t len, struct tmt_error *err)
{
	struct tmt_slots moved = *slots;
	moved.start = tmt_round_up(tmt_max(start, slots->file_size), PAGE);
	if (!tmt_slots_fits(slots, len))
		moved.slot_size = tmt_round_up(tmt_max(2 * len, MIN_SLOT), PAGE);
	moved.file_size = moved.start + SLOTS * moved.slot_size + PAGE;
	moved.current_slot = moved.durable_slot = NO_SLOT;
	/* Padding counts as manifest. */
	if (len > TMT_MAX_HEADER || (moved.version->manifest_meets_footer &&
				     moved.file_size - moved.start > TMT_MAX_HEADER))
		return tmt_fail(err, EFBIG, "the manifest would outgrow the format's limit");

	TMT_TRY(begin_write(slots, err));
	int rc = write_moved(&moved, slots, err);
	if (rc < 0) {
		struct tmt_error ignored;
		slots->is_broken |= tmt_disk_truncate(slots->fd, slots->file_size, &ignored) < 0 ||
				    tmt_disk_sync(slots->fd, &ignored) < 0 || moved.is_broken;
		return end_write(slots, rc);
	}
	tmt_disk_punch(slots->fd, slots->start, slots->file_size - slots->start);
	*slots = moved;
	return end_write(slots, 0);
}

static int truncate_to(struct tmt_slots *slots, uint64_t size, struct tmt_error *err)
{
	TMT_TRY(begin_write(slots, err));
	int rc = tmt_disk_truncate(slots->fd, size, err);
	if (rc == 0)
		slots->file_size = size;
	return end_write(slots, rc);
}

int tmt_slots_cut(struct tmt_slots *slots, uint64_t size, struct tmt_error *err)
{
	/* A program that has taken the size and not yet read the footer would fail, and scripts do
	 * open the file right after unmounting. A lease is granted only while nobody else has the
	 * file open, and holds up those who try. Its signal is set to one that is ignored. */
	fcntl(slots->fd, F_SETSIG, SIGURG);
	uint64_t deadline = tmt_now_ms() + READER_GRACE_MS;
	while (fcntl(slots->fd, F_SETLEASE, F_WRLCK) < 0 && errno == EAGAIN &&
	       tmt_now_ms() < deadline)
		tmt_sleep_ms(2);
	int rc = truncate_to(slots, size, err);
	fcntl(slots->fd, F_SETLEASE, F_UNLCK);
	TMT_TRY(rc);
	return tmt_disk_sync(slots->fd, err);
}

int tmt_slots_finish(struct tmt_slots *slots, struct tmt_span manifest, uint64_t offset,
		     struct tmt_error *err)
{
	uint64_t end = offset + manifest.len + slots->version->footer_size;
	uint8_t footer[TMT_ZT_FOOTER_MAX];
	assert(end <= slots->start);
	TMT_TRY(begin_write(slots, err));
	/* On a full disk, the room for this manifest is that of the slot which is not needed. */
	tmt_disk_punch(slots->fd, slot_offset(slots, free_slot(slots)), slots->slot_size);
	TMT_TRY(end_write(slots, write_with_footer(slots, manifest, offset, footer, err)));
	return tmt_slots_cut(slots, end, err);
}
