#include "model/part_editor.h"

enum { TEXT_PER_PART = 64 };

void tmt_part_editor_free(struct tmt_part_editor *editor)
{
	tmt_tensor_unref(editor->older.tensor);
	tmt_tensor_unref(editor->newer.tensor);
	*editor = (struct tmt_part_editor){ 0 };
}

static void put(struct tmt_tensor *tensor, size_t index, const struct tmt_part *part)
{
	if (part) {
		tensor->parts[index] = *part;
		tensor->part_count += index == tensor->part_count;
	} else {
		tensor->part_count--;
		memmove(&tensor->parts[index], &tensor->parts[index + 1],
			(tensor->part_count - index) * sizeof(*part));
	}
}

/* A version's free room for text is the name of a blank part that lies behind its capacity. */
static struct tmt_tensor *copy_with_room(const struct tmt_tensor *from, size_t index,
					 const struct tmt_part *part, size_t capacity)
{
	struct tmt_tensor head = *from;
	TMT_AUTOFREE struct tmt_part *parts = calloc(capacity + 1, sizeof(*parts));
	TMT_AUTOFREE char *text = calloc(capacity - from->part_count, TEXT_PER_PART);
	if (!parts || !text)
		return NULL;
	head.parts = memcpy(parts, from->parts, from->part_count * sizeof(*parts));
	put(&head, index, part);
	size_t count = head.part_count;
	parts[capacity].name =
		(struct tmt_span){ text, (capacity - from->part_count) * TEXT_PER_PART };
	head.part_count = capacity + 1;
	struct tmt_tensor *copy = tmt_tensor_copy(&head);
	if (copy)
		copy->part_count = count;
	return copy;
}

static bool move_into(struct tmt_span *room, struct tmt_span *text)
{
	if (text->len > room->len)
		return false;
	if (text->bytes)
		text->bytes = memcpy((char *)room->bytes, text->bytes, text->len);
	*room = tmt_span_after(*room, text->len);
	return true;
}

/* False if there is no room, or the part has more text than a name and a digest. */
static bool put_copy(struct tmt_part_version version, size_t index, const struct tmt_part *part)
{
	struct tmt_tensor *tensor = &version.tensor->owner->tensor;
	struct tmt_span *room = &tensor->parts[version.capacity].name;
	struct tmt_part copy = part ? *part : (struct tmt_part){ 0 };
	if (index == version.capacity || copy.foreign_type.bytes || copy.foreign_encoding.bytes ||
	    copy.bases.bytes || copy.fault.bytes || copy.native.bytes ||
	    !move_into(room, &copy.name) || !move_into(room, &copy.digest))
		return false;
	put(tensor, index, part ? &copy : NULL);
	return true;
}

static bool catch_up(const struct tmt_part_editor *editor)
{
	const struct tmt_tensor *older = editor->older.tensor, *newer = editor->newer.tensor;
	return editor->older.capacity > 0 && older->owner->references == 1 &&
	       put_copy(editor->older, editor->index,
			newer->part_count < older->part_count ? NULL :
								&newer->parts[editor->index]);
}

struct tmt_tensor *tmt_part_editor_make(struct tmt_part_editor *editor,
					const struct tmt_tensor *from, size_t index,
					const struct tmt_part *part)
{
	if (from != editor->newer.tensor) {
		tmt_part_editor_free(editor);
		editor->newer.tensor = tmt_tensor_ref(from);
	}
	if (!catch_up(editor) || !put_copy(editor->older, index, part)) {
		tmt_tensor_unref(editor->older.tensor);
		size_t capacity = from->part_count + from->part_count / 2 + 1;
		const struct tmt_tensor *copy = copy_with_room(from, index, part, capacity);
		editor->older = (struct tmt_part_version){ copy, copy ? capacity : 0 };
		if (!copy)
			return NULL;
	}
	TMT_SWAP(editor->older, editor->newer);
	editor->index = index;
	struct tmt_tensor *made = &tmt_tensor_ref(editor->newer.tensor)->owner->tensor;
	made->mtime = from->mtime;
	made->time_kind = from->time_kind;
	return made;
}
