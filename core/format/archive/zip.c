#include "format/archive/zip.h"

enum { END = 22, MAX_COMMENT = 65535, LOCATOR = 20, END64 = 56, ENTRY = 46, LOCAL_HEADER = 30 };
enum { STORED = 0, DEFLATED = 8, MAX_DEFLATE_RATIO = 1032 };
#define OR_CONCATENATED ", or several archives were written into one file"

static unsigned load_le16(const char *bytes)
{
	return (uint8_t)bytes[0] | (unsigned)(uint8_t)bytes[1] << 8;
}

static bool has_signature(const char *bytes, const char *kind)
{
	return memcmp(bytes, "PK", 2) == 0 && memcmp(bytes + 2, kind, 2) == 0;
}

bool tmt_zip_probe(struct tmt_span head, uint64_t size)
{
	return head.len >= 4 &&
	       (has_signature(head.bytes, "\3\4") || has_signature(head.bytes, "\5\6"));
}

struct directory {
	uint64_t count, size, offset;
	uint64_t archive_end; /* what follows in the file is not part of this archive */
};

static int find_directory(const struct tmt_format_input *input, struct directory *out,
			  struct tmt_error *err)
{
	size_t len = tmt_min(input->size, LOCATOR + END + MAX_COMMENT),
	       at = len - tmt_min(len, END - 1);
	TMT_AUTOFREE char *tail = malloc(len);
	if (!tail)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_source_read(input->source, tail, len, input->size - len, err));
	while (at > 0 && !(has_signature(tail + at - 1, "\5\6") &&
			   at - 1 + END + load_le16(tail + at - 1 + 20) <= len))
		at--;
	if (at-- == 0)
		return tmt_malformed(
			err,
			"it is a zip archive without its directory: it is cut short, or still being written");
	*out = (struct directory){ load_le16(tail + at + 10), tmt_load_le32(tail + at + 12),
				   tmt_load_le32(tail + at + 16), 0 };
	/* An end record that does not follow its directory is that of a later archive. */
	uint64_t record = input->size - len + at, end = record + END + load_le16(tail + at + 20);
	if (at < LOCATOR || !has_signature(tail + at - LOCATOR, "\6\7")) {
		out->archive_end =
			out->offset + out->size >= record ? end : out->offset + out->size;
		return 0;
	}

	struct tmt_span end64;
	uint64_t record64 = tmt_load_le64(tail + at - LOCATOR + 8);
	TMT_TRY(tmt_format_load(input, record64, END64, &end64, err));
	if (!has_signature(end64.bytes, "\6\6"))
		return tmt_malformed(err, "its zip64 directory is damaged" OR_CONCATENATED);
	*out = (struct directory){ tmt_load_le64(end64.bytes + 32), tmt_load_le64(end64.bytes + 40),
				   tmt_load_le64(end64.bytes + 48), end };
	if (record64 + 12 + tmt_load_le64(end64.bytes + 4) + LOCATOR < record)
		out->archive_end = out->offset + out->size;
	return 0;
}

/* The zip64 field holds, in this order, those numbers that did not fit their own. */
static void read_extra(struct tmt_span extra, struct tmt_zip_member *member)
{
	uint64_t *numbers[] = { &member->size, &member->stored_size, &member->header_offset };
	for (size_t len; extra.len >= 4; extra = tmt_span_after(extra, 4 + len)) {
		len = tmt_min(load_le16(extra.bytes + 2), extra.len - 4);
		for (size_t i = 0, at = 0; load_le16(extra.bytes) == 1 && i < TMT_COUNT(numbers);
		     i++)
			if (*numbers[i] == UINT32_MAX && at + 8 <= len) {
				*numbers[i] = tmt_load_le64(extra.bytes + 4 + at);
				at += 8;
			}
	}
}

static bool take_member(struct tmt_span *directory, struct tmt_zip_member *member)
{
	const char *entry = directory->bytes;
	if (directory->len < ENTRY || !has_signature(entry, "\1\2"))
		return false;
	size_t name_len = load_le16(entry + 28), extra_len = load_le16(entry + 30);
	size_t len = ENTRY + name_len + extra_len + load_le16(entry + 32);
	if (len > directory->len)
		return false;
	*member = (struct tmt_zip_member){
		.name = { entry + ENTRY, name_len },
		.header_offset = tmt_load_le32(entry + 42),
		.stored_size = tmt_load_le32(entry + 20),
		.size = tmt_load_le32(entry + 24),
		.crc = tmt_load_le32(entry + 16),
		.method = load_le16(entry + 10),
		.is_encrypted = load_le16(entry + 8) & 1,
	};
	read_extra((struct tmt_span){ entry + ENTRY + name_len, extra_len }, member);
	*directory = tmt_span_after(*directory, len);
	return true;
}

static int compare_members(const void *left, const void *right)
{
	const struct tmt_zip_member *a = *(const struct tmt_zip_member *const *)left;
	const struct tmt_zip_member *b = *(const struct tmt_zip_member *const *)right;
	int order = tmt_span_compare(a->name, b->name);
	return order ? order : tmt_order((uintptr_t)a, (uintptr_t)b);
}

const struct tmt_zip_member *tmt_zip_find(const struct tmt_zip *zip, struct tmt_span name)
{
	size_t low = 0, high = zip->count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (tmt_span_compare(zip->by_name[middle]->name, name) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low > 0 && tmt_span_equal(zip->by_name[low - 1]->name, name) ?
		       zip->by_name[low - 1] :
		       NULL;
}

int tmt_zip_part(const struct tmt_zip *zip, const struct tmt_zip_member *member, bool check_crc,
		 struct tmt_part *out, struct tmt_error *err)
{
	const struct tmt_format_input *input = zip->input;
	char header[LOCAL_HEADER];
	if (member->is_encrypted)
		return tmt_fail(err, ENOTSUP, "it is encrypted");
	if (member->method != STORED && member->method != DEFLATED)
		return tmt_fail(err, ENOTSUP, "zip method %u is neither stored nor deflate",
				member->method);
	if (!tmt_within(member->header_offset, sizeof(header), input->size))
		return tmt_malformed(err, "it lies outside the archive");
	TMT_TRY(tmt_source_read(input->source, header, sizeof(header), member->header_offset, err));

	/* The lengths here may differ from the directory's: PyTorch pads only this one. */
	uint64_t offset = member->header_offset + sizeof(header) + load_le16(header + 26) +
			  load_le16(header + 28);
	if (!has_signature(header, "\3\4") ||
	    !tmt_within(offset, member->stored_size, input->size) ||
	    (member->method == STORED && member->stored_size != member->size))
		return tmt_malformed(err, "its entry in the archive is damaged");
	if (member->size / MAX_DEFLATE_RATIO > member->stored_size)
		return tmt_malformed(err, "its deflate data is cut short");
	*out = tmt_part_of_range(input->source, offset, member->stored_size);
	if (member->method == DEFLATED) {
		out->encoding = &tmt_encoding_deflate;
		out->size = member->size;
	}
	/* PyTorch can be told to leave the CRCs out, and then writes zeros. */
	if (!check_crc || member->crc == 0)
		return 0;
	struct tmt_member *covered = &zip->covered[member - zip->members];
	*covered = (struct tmt_member){ offset, member->stored_size, member->size, member->crc,
					member->method == DEFLATED };
	out->member = covered;
	return 0;
}

int tmt_zip_open(const struct tmt_format_input *input, struct tmt_zip *out, struct tmt_error *err)
{
	struct tmt_arena *arena = &input->model->arena;
	struct directory directory;
	struct tmt_span entries;
	TMT_TRY(find_directory(input, &directory, err));
	TMT_TRY(tmt_model_check_count(directory.count, err));
	TMT_TRY(tmt_format_load(input, directory.offset, directory.size, &entries, err));

	/* Some writers let the count wrap at 65,536, so the entries themselves are counted. */
	struct tmt_span rest = entries;
	size_t count = 0;
	for (struct tmt_zip_member member; take_member(&rest, &member);)
		count++;
	if (rest.len > 0 || count < directory.count)
		return tmt_malformed(err, "its zip directory is damaged" OR_CONCATENATED);
	TMT_TRY(tmt_model_check_count(count, err));

	struct tmt_zip_member *members = tmt_arena_alloc(arena, count, sizeof(*members));
	const struct tmt_zip_member **by_name = tmt_arena_alloc(arena, count, sizeof(*by_name));
	struct tmt_member *covered = tmt_arena_alloc(arena, count, sizeof(*covered));
	if (!members || !by_name || !covered)
		return tmt_fail_memory(err);
	uint64_t total = 0;
	for (size_t i = 0; i < count; i++) {
		take_member(&entries, &members[i]);
		by_name[i] = &members[i];
		/* Entries that all point at the same bytes would have them inflated again and
		 * again. One entry with a wrong size costs only itself, so this leaves room. */
		total += tmt_min(members[i].stored_size, input->size);
		if (total / 4 > input->size)
			return tmt_malformed(err, "the members of its zip archive overlap");
	}
	qsort(by_name, count, sizeof(*by_name), compare_members);
	*out = (struct tmt_zip){ input,	  members, count,
				 by_name, covered, tmt_min(directory.archive_end, input->size) };
	return 0;
}

struct tmt_span tmt_zip_below_folder(struct tmt_span name)
{
	const char *slash = name.len ? memchr(name.bytes, '/', name.len) : NULL;
	return slash ? tmt_span_after(name, (size_t)(slash + 1 - name.bytes)) : TMT_SPAN("");
}

bool tmt_zip_take_local_name(struct tmt_span *head, struct tmt_span *name)
{
	if (head->len < LOCAL_HEADER || !has_signature(head->bytes, "\3\4"))
		return false;
	*name = tmt_span_after(*head, LOCAL_HEADER);
	name->len = tmt_min(name->len, load_le16(head->bytes + 26));
	uint64_t len = LOCAL_HEADER + name->len + load_le16(head->bytes + 28) +
		       (uint64_t)tmt_load_le32(head->bytes + 18);
	*head = tmt_span_after(*head, tmt_min(len, head->len));
	return true;
}
