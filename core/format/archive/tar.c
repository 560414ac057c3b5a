/* tar, with the long names and large sizes of GNU and of pax. It holds a model's folder, as NeMo's
 * .nemo does. It has no directory, so every member's header is read. */
#include "base/path.h"
#include "format/archive/folder.h"
#include "format/format_hint.h"
#include "format/reader.h"

enum { BLOCK = 512, MAX_EXTENSION = 1024 * 1024 };
/* A file in a folder is told by this many members, so that listing a dataset's archives is quick.
 */
enum { MAX_JUDGED = 256 };

struct header {
	char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type, link[100];
	char magic[6], version[2], owners[80], prefix[155], padding[12];
};
_Static_assert(sizeof(struct header) == BLOCK, "a header is one block");

/* What extension headers have said about the next member. */
struct overrides {
	struct tmt_span name, link;
	bool has_size, is_sparse;
	uint64_t size;
};

#define FIELD(array) ((struct tmt_span){ (array), strnlen((array), sizeof(array)) })

/* Octal, or with the top bit set big-endian. */
static bool read_number(const char *field, size_t len, uint64_t *out)
{
	bool is_binary = (uint8_t)field[0] == 0x80;
	size_t at = is_binary;
	while (!is_binary && at < len && field[at] == ' ')
		at++;
	for (*out = 0; at < len && (is_binary || (field[at] >= '0' && field[at] <= '7')); at++) {
		if (*out >> 55)
			return false;
		*out = is_binary ? *out << 8 | (uint8_t)field[at] :
				   *out << 3 | (unsigned)(field[at] - '0');
	}
	return at == len || field[at] == ' ' || field[at] == '\0';
}

static bool has_right_checksum(const struct header *header)
{
	uint64_t recorded, sum = sizeof(header->checksum) * ' ';
	for (size_t i = 0; i < BLOCK; i++)
		if (i - offsetof(struct header, checksum) >= sizeof(header->checksum))
			sum += ((const uint8_t *)header)[i];
	return read_number(header->checksum, sizeof(header->checksum), &recorded) &&
	       recorded == sum;
}

/* Each record is "LENGTH KEY=VALUE\n". */
static int read_pax(struct tmt_span records, struct overrides *next, struct tmt_error *err)
{
	for (uint64_t len; records.len > 0; records = tmt_span_after(records, len)) {
		const char *space = memchr(records.bytes, ' ', records.len);
		size_t digits = space ? (size_t)(space - records.bytes) : 0;
		if (!tmt_span_to_u64((struct tmt_span){ records.bytes, digits }, &len) ||
		    len > records.len || len < digits + 2)
			return tmt_malformed(err, "a pax header in it is damaged");
		struct tmt_span pair = { records.bytes + digits + 1, len - digits - 2 };
		if (tmt_span_starts(pair, "path="))
			next->name = tmt_span_after(pair, strlen("path="));
		else if (tmt_span_starts(pair, "linkpath="))
			next->link = tmt_span_after(pair, strlen("linkpath="));
		else if (tmt_span_starts(pair, "GNU.sparse.name="))
			next->name = tmt_span_after(pair, strlen("GNU.sparse.name="));
		else if (tmt_span_starts(pair, "size=") &&
			 !(next->has_size = tmt_span_to_u64(tmt_span_after(pair, strlen("size=")),
							    &next->size)))
			return tmt_malformed(err, "a pax header in it is damaged");
		next->is_sparse |= tmt_span_starts(pair, "GNU.sparse.");
	}
	return 0;
}

static int read_extension(const struct tmt_format_input *input, char type, uint64_t offset,
			  uint64_t size, struct overrides *next, struct tmt_error *err)
{
	struct tmt_span text;
	if (size > MAX_EXTENSION)
		return tmt_fail(err, EFBIG, "a header in it is over the limit of 1 MiB");
	TMT_TRY(tmt_format_load(input, offset, size, &text, err));
	if (type == 'x')
		return read_pax(text, next, err);
	*(type == 'L' ? &next->name : &next->link) =
		(struct tmt_span){ text.bytes, strnlen(text.bytes, text.len) };
	return 0;
}

static int add_member(struct tmt_arena *arena, const struct header *header, struct overrides next,
		      uint64_t offset, struct tmt_buffer *members, struct tmt_error *err)
{
	struct tmt_span prefix = header->magic[5] == '\0' ? FIELD(header->prefix) : TMT_SPAN("");
	struct tmt_span name = next.name.bytes ? next.name : FIELD(header->name);
	struct tmt_span link = next.link.bytes ? next.link : FIELD(header->link);
	const char *path =
		tmt_arena_printf(arena, "%.*s/%.*s", next.name.bytes ? 0 : (int)prefix.len,
				 prefix.bytes, (int)name.len, name.bytes);
	if (!path)
		return tmt_fail_memory(err);
	if (header->type == '5' || tmt_span_ends(name, "/"))
		return 0;
	struct tmt_archive_member member = { tmt_span_of(path + (*path == '/')), next.size,
					     .offset = offset };
	if (header->type == '1' || header->type == '2') {
		int from = header->type == '2' ? (int)(tmt_path_file_name(path) - path) : 0;
		const char *target =
			tmt_arena_printf(arena, "%.*s%.*s", from, path, (int)link.len, link.bytes);
		if (!target)
			return tmt_fail_memory(err);
		member.link = header->type == '2' && tmt_span_starts(link, "/") ?
				      TMT_SPAN("") :
				      tmt_span_of(target);
	} else if (next.is_sparse || header->type == 'S') {
		return tmt_fail(err, ENOTSUP, "'%s' is a sparse member; pack it without --sparse",
				TMT_SHOW(member.name));
	} else if (header->type != '0' && header->type != '\0' && header->type != '7') {
		member.why_unusable = "it is not a regular file";
	}
	tmt_buffer_add(members, &member, sizeof(member));
	return tmt_model_check_count(TMT_ITEM_COUNT(members, struct tmt_archive_member), err);
}

/* Stops after `most` headers. */
static int read_members(const struct tmt_format_input *input, uint64_t most,
			struct tmt_buffer *members, struct tmt_error *err)
{
	struct overrides next = { 0 };
	uint64_t extension_bytes = 0;
	for (uint64_t at = 0, size; most-- > 0; at += tmt_round_up(size, BLOCK)) {
		struct header header;
		if (!tmt_within(at, BLOCK, input->size))
			return tmt_format_cut_short(input->size, at + BLOCK, err);
		TMT_TRY(tmt_source_read(input->source, &header, BLOCK, at, err));
		if (tmt_all_zero(&header, BLOCK))
			break;
		if (!has_right_checksum(&header) ||
		    !read_number(header.size, sizeof(header.size), &size))
			return tmt_malformed(err, "its tar header at byte %" PRIu64 " is damaged",
					     at);
		at += BLOCK;
		bool is_extension = header.type && strchr("xLKg", header.type);
		size = is_extension				? size :
		       header.type >= '1' && header.type <= '6' ? 0 :
		       next.has_size				? next.size :
								  size;
		if (!tmt_within(at, size, input->size))
			return tmt_format_cut_short(input->size, at + size, err);
		if (!is_extension) {
			next.size = size;
			TMT_TRY(add_member(&input->model->arena, &header, next, at, members, err));
			next = (struct overrides){ 0 };
		} else if (header.type != 'g') {
			TMT_TRY(tmt_format_check_header_size(extension_bytes += size, err));
			TMT_TRY(read_extension(input, header.type, at, size, &next, err));
		}
	}
	return 0;
}

static bool suggests_model(const struct tmt_buffer *members, bool is_strict)
{
	TMT_FOR_ITEMS(struct tmt_archive_member, member, members)
		if (tmt_archive_name_suggests_model(member->name, is_strict))
			return true;
	return false;
}

static int tar_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	TMT_BUFFER(members);
	TMT_TRY(read_members(input, UINT64_MAX, &members, err));
	TMT_FOR_ITEMS(struct tmt_archive_member, member, &members)
		if (tmt_span_is(member->name, "sys_info") && !suggests_model(&members, false))
			return tmt_fail(
				err, ENOEXEC,
				"it is a tar archive in PyTorch's oldest format; load it and save it again");
	return tmt_archive_folder_add(input, NULL, &members, err);
}

static bool tar_probe(struct tmt_span head, uint64_t size)
{
	return tmt_format_hint_is_tar(head);
}

static int tar_confirm(struct tmt_runtime *runtime, struct tmt_source *source, struct tmt_span head,
		       struct tmt_error *err)
{
	/* Of a compressed file, only the headers within its first bytes are seen. */
	for (; !source && head.len >= BLOCK; head = tmt_span_after(head, BLOCK))
		if (tmt_format_hint_is_tar(head) &&
		    tmt_archive_name_suggests_model(
			    FIELD(((const struct header *)head.bytes)->name), true))
			return 1;
	if (!source)
		return 0;
	TMT_BUFFER(members);
	TMT_AUTOMODEL struct tmt_model *model = tmt_model_new();
	if (!model)
		return tmt_fail_memory(err);
	int rc = read_members(&(struct tmt_format_input){ runtime, source, source->size, model },
			      MAX_JUDGED, &members, err);
	return tmt_source_failure_is_transient(source, rc) ? rc : suggests_model(&members, true);
}

const struct tmt_format tmt_format_tar = {
	.name = "tar",
	.file_names = { "*.nemo" },
	.probe = tar_probe,
	.confirm = tar_confirm,
	.read = tar_read,
};
