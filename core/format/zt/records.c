#include "format/zt/records.h"

enum { AT_CHECKSUM = 0, AT_LENGTH = 8, HEAD = 16, LEAST_READ = 4096 };

static uint64_t checksum_of(const char *record, uint64_t body_len, uint64_t previous)
{
	return tmt_hash(record + AT_LENGTH, HEAD - AT_LENGTH + body_len, previous);
}

uint64_t tmt_zt_records_add(struct tmt_buffer *out, uint64_t previous,
			    const struct tmt_zt_journal *journal, struct tmt_span status,
			    const struct tmt_cbor_tree *manifest)
{
	size_t start = out->len;
	tmt_buffer_extend(out, HEAD);
	tmt_cbor_add_head(out, TMT_CBOR_ARRAY, 4);
	tmt_cbor_add_uint(out, journal->data_end);
	tmt_cbor_add_uint(out, journal->unsynced_from);
	tmt_cbor_add_head(out, TMT_CBOR_BYTES, status.len);
	tmt_buffer_add_span(out, status);
	tmt_cbor_tree_add_edits(manifest, out);
	if (out->failed)
		return 0;
	char *record = out->bytes + start;
	uint64_t len = out->len - start - HEAD;
	tmt_store_le64(record + AT_LENGTH, len);
	uint64_t checksum = checksum_of(record, len, previous);
	tmt_store_le64(record + AT_CHECKSUM, checksum);
	return checksum;
}

/* Reads on in the file from where the records start. */
struct scan {
	struct tmt_source *source;
	uint64_t start, room;
	struct tmt_buffer *bytes; /* that have been read */
	size_t whole;		  /* how many of those are whole records */
	uint64_t checksum;	  /* of the last of them */
};

static int read_up_to(struct scan *scan, uint64_t end, struct tmt_error *err)
{
	size_t done = scan->bytes->len;
	if (end <= done)
		return 0;
	size_t len = tmt_min(tmt_max(end, 2 * done + LEAST_READ), scan->room) - done;
	char *room = tmt_buffer_extend(scan->bytes, len);
	return room ? tmt_source_read(scan->source, room, len, scan->start + done, err) :
		      tmt_fail_memory(err);
}

/* Returns 1 if another whole record follows, and steps over it. */
static int scan_next(struct scan *scan, struct tmt_error *err)
{
	if (!tmt_within(scan->whole, HEAD, scan->room))
		return 0;
	TMT_TRY(read_up_to(scan, scan->whole + HEAD, err));
	uint64_t len = tmt_load_le64(scan->bytes->bytes + scan->whole + AT_LENGTH);
	if (len == 0 || !tmt_within(scan->whole + HEAD, len, scan->room))
		return 0;
	TMT_TRY(read_up_to(scan, scan->whole + HEAD + len, err));
	const char *record = scan->bytes->bytes + scan->whole;
	uint64_t checksum = checksum_of(record, len, scan->checksum);
	if (checksum != tmt_load_le64(record + AT_CHECKSUM))
		return 0;
	scan->checksum = checksum;
	scan->whole += HEAD + len;
	return 1;
}

static struct scan scan_from_end(const struct tmt_zt_file *file, struct tmt_source *source,
				 struct tmt_buffer *bytes)
{
	uint64_t start = file->records.end, end = file->size - file->version->footer_size;
	return (struct scan){ .source = source,
			      .start = start,
			      .room = tmt_min(end - tmt_min(start, end), TMT_MAX_HEADER),
			      .bytes = bytes,
			      .checksum = file->records.checksum };
}

bool tmt_zt_records_have_grown(const struct tmt_zt_file *file, struct tmt_source *source)
{
	if (file->records.end == 0)
		return false;
	struct tmt_error ignored;
	TMT_BUFFER(bytes);
	struct scan scan = scan_from_end(file, source, &bytes);
	return scan_next(&scan, &ignored) != 0;
}

/* What all the records add up to. It borrows from them. */
struct replay {
	struct tmt_zt_journal *journal;
	struct tmt_cbor_tree *manifest;
	struct tmt_buffer *status_edits; /* numbered_edit */
	struct tmt_span status_head;
};

struct numbered_edit {
	struct tmt_zt_status_edit edit;
	size_t number; /* of the edits of one fingerprint, the highest counts */
};

static void add_status_edit(struct replay *replay, const char *bytes, size_t len)
{
	struct numbered_edit numbered = { .number = replay->status_edits->len };
	memcpy(&numbered.edit, bytes, len);
	tmt_buffer_add(replay->status_edits, &numbered, sizeof(numbered));
}

/* Takes a byte string of a status head and entries of `size` bytes, with or without `removes`. */
static bool take_status(struct replay *replay, struct tmt_span item, size_t size)
{
	if (tmt_cbor_kind(item) != TMT_CBOR_BYTES)
		return false;
	struct tmt_span bytes = tmt_span_after(item, tmt_cbor_head(item.bytes).len);
	if (bytes.len < TMT_ZT_STATUS_HEAD || (bytes.len - TMT_ZT_STATUS_HEAD) % size)
		return false;
	replay->status_head = (struct tmt_span){ bytes.bytes, TMT_ZT_STATUS_HEAD };
	for (size_t at = TMT_ZT_STATUS_HEAD; at < bytes.len; at += size)
		add_status_edit(replay, bytes.bytes + at, size);
	return true;
}

static int take_record(struct replay *replay, struct tmt_span body, struct tmt_error *err)
{
	/* A value lies up to two levels deeper in a record than in the manifest. */
	int has_chunks =
		tmt_cbor_check(body, (struct tmt_cbor_rules){ false, TMT_MAX_NESTING + 2 }, err);
	TMT_TRY(has_chunks);
	struct tmt_span fields[4];
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(body);
	if (has_chunks || tmt_cbor_kind(body) != TMT_CBOR_ARRAY ||
	    tmt_cbor_count(body) != TMT_COUNT(fields))
		return tmt_malformed(err, "one is not a list of four");
	TMT_FOR_ARRAY(field, fields)
		tmt_cbor_next(&cursor, field);
	if (!tmt_cbor_uint(fields[0], &replay->journal->data_end) ||
	    !tmt_cbor_uint(fields[1], &replay->journal->unsynced_from) ||
	    !take_status(replay, fields[2], sizeof(struct tmt_zt_status_edit)))
		return tmt_malformed(err, "one lacks its offsets or its status");
	TMT_TRY(tmt_cbor_tree_apply_edits(replay->manifest, fields[3], err));
	tmt_cbor_tree_keep(replay->manifest);
	return 0;
}

static int compare_status_edits(const void *left, const void *right)
{
	const struct numbered_edit *a = left, *b = right;
	return tmt_zt_record_compare(a, b) ?: tmt_order(a->number, b->number);
}

static void add_status(struct tmt_buffer *out, const struct replay *replay, uint64_t seal)
{
	TMT_BUFFER(bytes);
	tmt_buffer_add_span(&bytes, replay->status_head);
	if (!bytes.failed)
		tmt_store_le64(bytes.bytes, seal);
	tmt_buffer_sort(replay->status_edits, sizeof(struct numbered_edit), compare_status_edits);
	const struct numbered_edit *edits = TMT_ITEMS(replay->status_edits, struct numbered_edit);
	size_t count = TMT_ITEM_COUNT(replay->status_edits, struct numbered_edit);
	for (size_t i = 0; i < count; i++)
		if (!edits[i].edit.removes &&
		    (i + 1 == count || tmt_zt_record_compare(&edits[i], &edits[i + 1]) != 0))
			tmt_buffer_add(&bytes, &edits[i].edit.record, sizeof(struct tmt_zt_record));
	tmt_cbor_add_head(out, TMT_CBOR_BYTES, bytes.len);
	tmt_buffer_add_span(out, tmt_buffer_span(&bytes));
	out->failed |= bytes.failed || replay->status_edits->failed;
}

enum { JOURNAL, PADDING, SESSION, STATUS, FIELDS };
static const char *const root_keys[] = { TMT_ZT_JOURNAL_KEY, TMT_ZT_PADDING_KEY, TMT_ZT_RECORDS_KEY,
					 TMT_ZT_STATUS_KEY, NULL };

/* Gives the manifest the status that goes with it, and takes away what only a slot needs. */
static int finish(const struct replay *replay, struct tmt_error *err)
{
	TMT_BUFFER(objects);
	TMT_BUFFER(attributes);
	TMT_BUFFER(status);
	tmt_cbor_tree_add(replay->manifest, TMT_CBOR_PATH(TMT_SPAN("objects")), &objects);
	tmt_cbor_tree_add(replay->manifest, TMT_CBOR_PATH(TMT_SPAN("attributes")), &attributes);
	add_status(&status, replay,
		   tmt_zt_status_seal(tmt_buffer_span(&objects), tmt_buffer_span(&attributes)));
	if (objects.failed || attributes.failed || status.failed)
		return tmt_fail_memory(err);
	for (size_t i = 0; i < FIELDS; i++)
		TMT_TRY(tmt_cbor_tree_set(
			replay->manifest, TMT_CBOR_PATH(tmt_span_of(root_keys[i])),
			i == STATUS ? tmt_buffer_span(&status) : TMT_NO_SPAN, err));
	return 0;
}

static int apply(struct tmt_model *model, struct tmt_span status, struct tmt_span records,
		 struct tmt_error *err)
{
	struct tmt_zt_file *file = model->zt;
	TMT_AUTO_CBOR_TREE struct tmt_cbor_tree *manifest = tmt_cbor_tree_new(file->manifest);
	if (!manifest)
		return tmt_fail_memory(err);
	TMT_BUFFER(status_edits);
	struct replay replay = { &file->journal, manifest, &status_edits, TMT_NO_SPAN };
	take_status(&replay, status, sizeof(struct tmt_zt_record));
	while (records.len > 0) {
		struct tmt_span body = { records.bytes + HEAD,
					 tmt_load_le64(records.bytes + AT_LENGTH) };
		TMT_TRY(take_record(&replay, body, err));
		records = tmt_span_after(records, HEAD + body.len);
	}
	if (file->journal.data_end > file->manifest_offset)
		return tmt_malformed(err, "their data ends behind the manifest");
	TMT_TRY(finish(&replay, err));
	TMT_BUFFER(encoded);
	tmt_cbor_tree_add(manifest, TMT_CBOR_ROOT, &encoded);
	file->manifest_is_normalized = true;
	return tmt_model_keep(model, &encoded, &file->manifest, err);
}

static const char *checksum_in(struct tmt_span journal)
{
	return journal.bytes + journal.len - sizeof(uint64_t);
}

/* A writer that is alive may have reused the slot, and so cut the records short. */
static int check_slot_is_unchanged(const struct tmt_format_input *input, struct tmt_span journal,
				   struct tmt_error *err)
{
	const struct tmt_zt_file *file = input->model->zt;
	char now[sizeof(uint64_t)];
	const char *checksum = checksum_in(journal);
	TMT_TRY(tmt_source_read(input->source, now, sizeof(now),
				file->manifest_offset + (uint64_t)(checksum - file->manifest.bytes),
				err));
	return memcmp(now, checksum, sizeof(now)) == 0 ?
		       0 :
		       tmt_fail(err, EUCLEAN, "its manifest changed while it was read");
}

int tmt_zt_records_replay(const struct tmt_format_input *input, struct tmt_cbor_rules rules,
			  struct tmt_error *err)
{
	struct tmt_zt_file *file = input->model->zt;
	struct tmt_span fields[FIELDS];
	uint64_t session;
	tmt_cbor_fields(file->manifest, root_keys, fields);
	if (!file->version)
		return 0;
	if (!file->version->manifest_meets_footer)
		fields[PADDING] = TMT_NO_SPAN;
	/* A writer that knows nothing of records has copied their key into its own manifest. */
	file->records.are_overtaken =
		tmt_zt_journal_read(file, fields[JOURNAL], fields[PADDING], err) < 0 ||
		!file->has_journal || !tmt_cbor_uint(fields[SESSION], &session) ||
		session != file->journal.session;
	if (file->records.are_overtaken)
		return 0;

	size_t len = fields[PADDING].bytes ?
			     (size_t)(fields[PADDING].bytes - file->manifest.bytes) +
				     tmt_cbor_head(fields[PADDING].bytes).len :
			     file->manifest.len;
	file->records.end = file->manifest_offset + len;
	file->records.checksum = tmt_load_le64(checksum_in(fields[JOURNAL]));
	file->records.stored_manifest = file->manifest;
	TMT_BUFFER(bytes);
	struct scan scan = scan_from_end(file, input->source, &bytes);
	for (int found; (found = scan_next(&scan, err)) != 0; file->records.count++)
		TMT_TRY(found);
	TMT_TRY(check_slot_is_unchanged(input, fields[JOURNAL], err));
	file->records.end += scan.whole;
	file->records.checksum = scan.checksum;
	if (file->records.count == 0)
		return 0;
	int rc = apply(input->model, fields[STATUS], (struct tmt_span){ bytes.bytes, scan.whole },
		       err);
	if (rc == 0)
		rc = tmt_cbor_check(file->manifest, rules, err);
	return rc < 0 ? tmt_fail_in(err, rc, "the records behind its manifest") : 0;
}
