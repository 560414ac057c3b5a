#include "store/history_writer.h"

#include "store/blob_list.h"

struct tmt_history_writer {
	const struct tmt_zt_file *file;
	struct tmt_manifest *manifest;
	tmt_history_appender *append;
	void *context;
	struct tmt_history_request request;

	/* The manifest as it was mounted, if its bytes in the file will not stay or are others. */
	struct tmt_buffer unsaved;
	struct tmt_zt_pointer mounted; /* where it lies, once that is known */

	/* This mount's link, as it is committed and as it is about to be. */
	struct version {
		struct tmt_buffer link; /* empty until the mount changes the history */
		bool has_automatic_state;
	} kept, prepared;
	_Atomic uint64_t generation;

	/* For punch.h. */
	atomic_bool may_have_dropped;
	struct tmt_buffer rooms;
};

struct tmt_history_writer *tmt_history_writer_new(const struct tmt_zt_file *file,
						  struct tmt_manifest *manifest,
						  tmt_history_appender *append, void *context)
{
	struct tmt_history_writer *writer = calloc(1, sizeof(*writer));
	if (!writer)
		return NULL;
	*writer = (struct tmt_history_writer){
		.file = file, .manifest = manifest, .append = append, .context = context
	};
	TMT_FOR_TENSORS(tensor, file->model)
		TMT_FOR_PARTS(part, tensor)
			if (part->reserved > part->stored_size)
				tmt_buffer_add(
					&writer->rooms,
					&(struct tmt_blob){ part->offset + part->stored_size,
							    part->reserved - part->stored_size },
					sizeof(struct tmt_blob));
	if (writer->rooms.failed)
		tmt_history_writer_free(TMT_TAKE(writer));
	return writer;
}

void tmt_history_writer_free(struct tmt_history_writer *writer)
{
	if (!writer)
		return;
	tmt_buffer_free(&writer->unsaved);
	tmt_buffer_free(&writer->kept.link);
	tmt_buffer_free(&writer->prepared.link);
	tmt_buffer_free(&writer->rooms);
	free(writer);
}

struct tmt_history_request *tmt_history_writer_request(struct tmt_history_writer *writer)
{
	return &writer->request;
}

uint64_t tmt_history_writer_generation(const struct tmt_history_writer *writer)
{
	return writer->generation;
}

bool tmt_history_writer_may_have_dropped(const struct tmt_history_writer *writer)
{
	return writer->may_have_dropped;
}

struct tmt_span tmt_history_writer_mounted_rooms(const struct tmt_history_writer *writer)
{
	return tmt_buffer_span(&writer->rooms);
}

int tmt_history_writer_begin(struct tmt_history_writer *writer, struct tmt_error *err)
{
	if (!writer->file->has_journal && !writer->file->manifest_is_normalized)
		return 0;
	tmt_buffer_free(&writer->unsaved);
	return tmt_manifest_encode(writer->manifest, NULL, &writer->unsaved, err);
}

static int save(struct tmt_history_writer *writer, struct tmt_span bytes,
		struct tmt_zt_pointer *out, struct tmt_error *err)
{
	uint64_t offset;
	TMT_TRY(writer->append(writer->context, bytes, &offset, err));
	*out = tmt_zt_pointer_to(bytes, offset);
	return 0;
}

static int locate_mounted(struct tmt_history_writer *writer, struct tmt_error *err)
{
	if (writer->mounted.length > 0)
		return 0;
	if (writer->unsaved.len > 0)
		return save(writer, tmt_buffer_span(&writer->unsaved), &writer->mounted, err);
	writer->mounted = tmt_zt_pointer_to(writer->file->manifest, writer->file->manifest_offset);
	return 0;
}

/* Makes `link` one without states that leads to those which the file had. */
static int start_link(struct tmt_history_writer *writer, struct tmt_zt_link *link,
		      struct tmt_error *err)
{
	TMT_BUFFER(found);
	TMT_ZT_LINK(earlier);
	uint64_t offset;
	struct tmt_span in_copy =
		writer->unsaved.len > 0 ?
			tmt_cbor_get(tmt_buffer_span(&writer->unsaved), TMT_ZT_HISTORY_KEY) :
			TMT_NO_SPAN;
	if (in_copy.bytes) {
		TMT_TRY(locate_mounted(writer, err));
		offset = writer->mounted.offset + (uint64_t)(in_copy.bytes - writer->unsaved.bytes);
		tmt_buffer_add_span(&found, in_copy);
		TMT_TRY(tmt_buffer_check(&found, err));
	} else {
		TMT_TRY(tmt_zt_link_find(writer->file, &found, &offset, err));
	}
	if (found.len == 0)
		return 0;
	/* One that is damaged stays in the chain, where listing reports it. */
	int rc = tmt_zt_link_decode(tmt_buffer_span(&found), &earlier, err);
	link->last_number = rc == 0 ? earlier.last_number : 0;
	link->earlier = tmt_zt_pointer_to(tmt_buffer_span(&found), offset);
	return rc == -EBADMSG ? 0 : rc;
}

/* It is older than any state that this mount has named, so it goes first. */
static int add_automatic_state(struct tmt_history_writer *writer, struct tmt_zt_link *link,
			       char name[static TMT_U64_DIGITS], struct tmt_error *err)
{
	TMT_TRY(locate_mounted(writer, err));
	struct tmt_state state = { { name, tmt_write_u64(name, ++link->last_number) },
				   writer->file->status.times.changed,
				   writer->mounted };
	TMT_BUFFER(states);
	tmt_buffer_add(&states, &state, sizeof(state));
	tmt_buffer_add_span(&states, tmt_buffer_span(&link->states));
	TMT_SWAP(states, link->states);
	return 0;
}

/* The copy has no link of its own, or naming N states would take N * N bytes. */
static int add_named_state(struct tmt_history_writer *writer, struct tmt_zt_link *link,
			   struct tmt_error *err)
{
	TMT_BUFFER(whole);
	TMT_BUFFER(copy);
	struct tmt_state state = { .name = writer->request.keep_as, .time = tmt_time_now() };
	TMT_TRY(tmt_manifest_encode(writer->manifest, NULL, &whole, err));
	tmt_zt_add_manifest_with(&copy, tmt_buffer_span(&whole), TMT_ZT_HISTORY_KEY, TMT_NO_SPAN);
	TMT_TRY(tmt_buffer_check(&copy, err));
	TMT_TRY(save(writer, tmt_buffer_span(&copy), &state.manifest, err));
	tmt_buffer_add(&link->states, &state, sizeof(state));
	return 0;
}

static void remove_state(struct tmt_zt_link *link, struct tmt_span name)
{
	struct tmt_state *states = TMT_ITEMS(&link->states, struct tmt_state);
	size_t kept = 0;
	TMT_FOR_STATES(state, link)
		if (!tmt_span_equal(state->name, name))
			states[kept++] = *state;
	if (kept * sizeof(*states) == link->states.len)
		tmt_buffer_add(&link->removed, &name, sizeof(name));
	link->states.len = kept * sizeof(*states);
}

static bool keeps_blob(const struct tmt_tensor *before, const struct tmt_tensor *after)
{
	if (!after || before->part_count != 1 || after->part_count != 1)
		return false;
	const struct tmt_part *old = before->parts, *new = after->parts;
	return old->source && old->source == new->source && old->offset == new->offset &&
	       old->stored_size <= new->stored_size;
}

/* Spares a mount that only adds tensors the search for dropped bytes. */
static void note_drops(struct tmt_history_writer *writer, const struct tmt_transaction *transaction)
{
	bool drops = writer->request.remove.bytes;
	TMT_FOR_ITEMS(struct tmt_change, change, &transaction->changes)
		drops = drops || (change->before && tmt_tensor_size(change->before) > 0 &&
				  !keeps_blob(change->before, change->after));
	if (drops)
		writer->may_have_dropped = true;
}

int tmt_history_writer_prepare(struct tmt_history_writer *writer,
			       const struct tmt_transaction *transaction, struct tmt_span *link,
			       struct tmt_error *err)
{
	/* An overlay's notes about its base are commits without changes. */
	bool is_first_change =
		!writer->kept.has_automatic_state &&
		(tmt_transaction_count(transaction) > 0 || transaction->attributes.map.bytes) &&
		tmt_manifest_differs(writer->manifest);
	*link = TMT_NO_SPAN;
	note_drops(writer, transaction);
	tmt_buffer_free(&writer->prepared.link);
	if (!is_first_change && !writer->request.keep_as.bytes && !writer->request.remove.bytes)
		return 0;

	TMT_ZT_LINK(next);
	char number[TMT_U64_DIGITS];
	TMT_TRY(writer->kept.link.len > 0 ?
			tmt_zt_link_decode(tmt_buffer_span(&writer->kept.link), &next, err) :
			start_link(writer, &next, err));
	if (writer->request.remove.bytes)
		remove_state(&next, writer->request.remove);
	if (is_first_change)
		TMT_TRY(add_automatic_state(writer, &next, number, err));
	if (writer->request.keep_as.bytes)
		TMT_TRY(add_named_state(writer, &next, err));
	writer->prepared.has_automatic_state = writer->kept.has_automatic_state || is_first_change;
	tmt_zt_link_encode(&next, &writer->prepared.link);
	*link = tmt_buffer_span(&writer->prepared.link);
	return tmt_buffer_check(&writer->prepared.link, err);
}

void tmt_history_writer_keep(struct tmt_history_writer *writer)
{
	if (writer->prepared.link.len == 0)
		return;
	TMT_SWAP(writer->kept, writer->prepared);
	tmt_buffer_free(&writer->prepared.link);
	writer->request = (struct tmt_history_request){ 0 };
	writer->generation++;
}

int tmt_history_writer_add_link(struct tmt_history_writer *writer, struct tmt_buffer *out,
				struct tmt_error *err)
{
	uint64_t offset;
	if (writer->kept.link.len == 0)
		return tmt_zt_link_find(writer->file, out, &offset, err);
	tmt_buffer_add_span(out, tmt_buffer_span(&writer->kept.link));
	return tmt_buffer_check(out, err);
}
