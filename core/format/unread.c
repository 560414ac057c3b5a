/* Records the bytes of a file that its format gives no meaning to, as skipped entries. */
#include "base/path.h"
#include "format/archive/zip.h"
#include "format/cursor.h"
#include "format/format_hint.h"

#include <stdio.h>

#define MAX_INSPECTED (64 * TMT_KIB)

int tmt_unread_range(const struct tmt_format_input *input, uint64_t offset, uint64_t len,
		     struct tmt_error *err)
{
	if (len == 0)
		return 0;
	char name[64];
	snprintf(name, sizeof(name), "bytes %" PRIu64 "-%" PRIu64, offset, offset + len - 1);
	if (len <= MAX_INSPECTED) {
		TMT_AUTOFREE char *bytes = malloc(len);
		if (!bytes)
			return tmt_fail_memory(err);
		TMT_TRY(tmt_source_read(input->source, bytes, len, offset, err));
		if (tmt_all_zero(bytes, len))
			return 0;
		if (tmt_looks_like_text((struct tmt_span){ bytes, len }))
			return tmt_model_skip_object(input->model, tmt_span_of(name),
						     "it is text that no header accounts for", err);
	}
	return tmt_model_skip(input->model, tmt_span_of(name),
			      "it is data that no header accounts for", err);
}

static int skip_by_content(const struct tmt_zip *zip, const struct tmt_zip_member *member,
			   struct tmt_error *err)
{
	TMT_CURSOR(cursor);
	struct tmt_part part;
	TMT_TRY(tmt_zip_part(zip, member, false, &part, err));
	TMT_TRY(tmt_cursor_open_part(&cursor, zip->input->runtime, &part, err));
	struct tmt_span head = tmt_cursor_peek(&cursor, TMT_PROBE_BYTES);
	TMT_TRY(cursor.rc);
	if (!tmt_looks_like_text(head))
		return tmt_fail(err, ENOTSUP,
				"it is a member of the archive that no tensor is read from");
	return tmt_model_skip_object(zip->input->model, member->name,
				     "it is a text file in the archive", err);
}

int tmt_unread_member(const struct tmt_zip *zip, const struct tmt_zip_member *member,
		      struct tmt_error *err)
{
	struct tmt_model *model = zip->input->model;
	if (member->size == 0)
		return 0;
	TMT_BUFFER(path);
	tmt_buffer_add_span(&path, member->name);
	if (tmt_name_is_leftover(tmt_path_file_name(tmt_buffer_string(&path))))
		return tmt_model_skip_object(model, member->name,
					     "it was left by macOS or an editor", err);
	return tmt_format_skip(model, member->name, skip_by_content(zip, member, err), err);
}
