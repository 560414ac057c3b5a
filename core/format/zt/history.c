#include "format/zt/history.h"

#include "base/log.h"
#include "model/paths.h"

#include <limits.h>

bool tmt_state_is_automatic(struct tmt_span name)
{
	for (size_t i = 0; i < name.len; i++)
		if (name.bytes[i] < '0' || name.bytes[i] > '9')
			return false;
	return name.len > 0;
}

int tmt_state_check_name(struct tmt_span name, struct tmt_error *err)
{
	if (name.len > NAME_MAX)
		return tmt_fail(err, ENAMETOOLONG, "the name of a state has at most %d bytes",
				NAME_MAX);
	if (!tmt_paths_is_clean(name))
		return tmt_fail(err, EINVAL, "'%s' is no file name, so a state cannot have it",
				TMT_SHOW(name));
	if (tmt_state_is_automatic(name))
		return tmt_fail(err, EINVAL,
				"numbers are kept for automatic states; try a name like 'step-%s'",
				TMT_SHOW(name));
	return 0;
}

void tmt_zt_link_free(struct tmt_zt_link *link)
{
	tmt_buffer_free(&link->states);
	tmt_buffer_free(&link->removed);
}

static bool decode_pointer(struct tmt_span item, struct tmt_zt_pointer *out)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(item);
	struct tmt_span offset, length, hash;
	return tmt_cbor_kind(item) == TMT_CBOR_ARRAY && tmt_cbor_next(&cursor, &offset) &&
	       tmt_cbor_next(&cursor, &length) && tmt_cbor_next(&cursor, &hash) &&
	       tmt_cbor_uint(offset, &out->offset) && tmt_cbor_uint(length, &out->length) &&
	       tmt_cbor_uint(hash, &out->hash) && out->length > 0 && out->length <= TMT_MAX_HEADER;
}

static bool decode_state(struct tmt_span item, struct tmt_state *out)
{
	uint64_t time;
	if (!tmt_cbor_text(tmt_cbor_get(item, "name"), &out->name) ||
	    !tmt_paths_is_clean(out->name) || !tmt_cbor_uint(tmt_cbor_get(item, "time"), &time))
		return false;
	out->time = (int64_t)tmt_min(time, INT64_MAX);
	return decode_pointer(tmt_cbor_get(item, "manifest"), &out->manifest);
}

static bool is_list(struct tmt_span item)
{
	return !item.bytes || tmt_cbor_kind(item) == TMT_CBOR_ARRAY;
}

int tmt_zt_link_decode(struct tmt_span bytes, struct tmt_zt_link *out, struct tmt_error *err)
{
	enum { LAST, EARLIER, STATES, REMOVED, FIELDS, MAX_DEPTH = 16 };
	struct tmt_span fields[FIELDS];
	if (tmt_cbor_check(bytes, (struct tmt_cbor_rules){ true, MAX_DEPTH }, err) < 0 ||
	    tmt_cbor_kind(bytes) != TMT_CBOR_MAP)
		return tmt_malformed(err, "its history is not a map");
	tmt_cbor_fields(bytes, TMT_WORDS("last", "earlier", "states", "removed"), fields);
	bool is_valid = tmt_cbor_uint(fields[LAST], &out->last_number) &&
			out->last_number < INT64_MAX && is_list(fields[STATES]) &&
			is_list(fields[REMOVED]) &&
			(!fields[EARLIER].bytes || decode_pointer(fields[EARLIER], &out->earlier));
	TMT_FOR_CBOR_ITEMS(item, fields[STATES]) {
		struct tmt_state state;
		if ((is_valid = is_valid && decode_state(item, &state)))
			tmt_buffer_add(&out->states, &state, sizeof(state));
	}
	TMT_FOR_CBOR_ITEMS(item, fields[REMOVED]) {
		struct tmt_span name;
		if ((is_valid = is_valid && tmt_cbor_text(item, &name)))
			tmt_buffer_add(&out->removed, &name, sizeof(name));
	}
	if (out->states.failed || out->removed.failed)
		return tmt_fail_memory(err);
	return is_valid ? 0 : tmt_malformed(err, "its history is damaged");
}

static void add_pointer(struct tmt_cbor_map *map, const char *key, struct tmt_zt_pointer pointer)
{
	struct tmt_buffer *out = tmt_cbor_map_key(map, tmt_span_of(key));
	tmt_cbor_add_head(out, TMT_CBOR_ARRAY, 3);
	tmt_cbor_add_uint(out, pointer.offset);
	tmt_cbor_add_uint(out, pointer.length);
	tmt_cbor_add_uint(out, pointer.hash);
}

static void add_state(struct tmt_buffer *out, const struct tmt_state *state)
{
	TMT_CBOR_MAP(map);
	tmt_zt_add_text(&map, "name", state->name);
	tmt_cbor_add_uint(tmt_cbor_map_key(&map, TMT_SPAN("time")),
			  (uint64_t)tmt_time_later(state->time, 0));
	add_pointer(&map, "manifest", state->manifest);
	tmt_cbor_map_finish(&map, out);
}

void tmt_zt_link_encode(const struct tmt_zt_link *link, struct tmt_buffer *out)
{
	TMT_CBOR_MAP(map);
	tmt_cbor_add_uint(tmt_cbor_map_key(&map, TMT_SPAN("last")), link->last_number);
	if (link->earlier.length > 0)
		add_pointer(&map, "earlier", link->earlier);
	if (link->states.len > 0) {
		struct tmt_buffer *list = tmt_cbor_map_key(&map, TMT_SPAN("states"));
		tmt_cbor_add_head(list, TMT_CBOR_ARRAY,
				  TMT_ITEM_COUNT(&link->states, struct tmt_state));
		TMT_FOR_STATES(state, link)
			add_state(list, state);
	}
	if (link->removed.len > 0) {
		struct tmt_buffer *list = tmt_cbor_map_key(&map, TMT_SPAN("removed"));
		tmt_cbor_add_head(list, TMT_CBOR_ARRAY,
				  TMT_ITEM_COUNT(&link->removed, struct tmt_span));
		TMT_FOR_ITEMS(struct tmt_span, name, &link->removed)
			tmt_cbor_add_text(list, *name);
	}
	tmt_cbor_map_finish(&map, out);
	out->failed |= link->states.failed || link->removed.failed;
}

/* Finding a link that another program has dropped. Its append leaves the manifest and footer that
 * it started from in place, and goes on at the next multiple of its alignment. */

enum { MAX_ALIGNMENT = 64 * TMT_KIB, MAX_GAPS = 256, MAX_FOOTERS = 64 };

struct range {
	uint64_t start, end;
};

static int compare_ranges(const void *left, const void *right)
{
	return tmt_order(((const struct range *)left)->start, ((const struct range *)right)->start);
}

/* Gives the end of the footer that only zeros separate from the end of a gap, or 0. */
static int find_footer(const struct tmt_zt_file *file, struct range gap, uint64_t *end,
		       struct tmt_error *err)
{
	size_t len = tmt_min(gap.end - gap.start, MAX_ALIGNMENT + TMT_ZT_MAGIC_SIZE);
	uint64_t start = gap.end - len;
	TMT_AUTOFREE char *bytes = malloc(len);
	if (!bytes)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_source_read(file->source, bytes, len, start, err));
	while (len > 0 && bytes[len - 1] == 0)
		len--;
	bool is_found =
		len >= TMT_ZT_MAGIC_SIZE && memcmp(bytes + len - TMT_ZT_MAGIC_SIZE,
						   file->version->magic, TMT_ZT_MAGIC_SIZE) == 0;
	*end = is_found ? start + len : 0;
	return 0;
}

/* Gives the file as it was before its last append that left a gap, or NULL. */
static int read_before_append(const struct tmt_model *model, struct tmt_model **out,
			      struct tmt_error *err)
{
	const struct tmt_zt_file *file = model->zt;
	TMT_BUFFER(used);
	tmt_buffer_add(&used, &(struct range){ 0, TMT_ZT_MAGIC_SIZE }, sizeof(struct range));
	tmt_buffer_add(&used, &(struct range){ file->manifest_offset, file->size },
		       sizeof(struct range));
	TMT_FOR_TENSORS(tensor, model)
		TMT_FOR_PARTS(part, tensor)
			if (!part->shard && part->stored_size > 0 &&
			    tmt_within(part->offset, part->stored_size, file->manifest_offset))
				tmt_buffer_add(&used,
					       &(struct range){ part->offset,
								part->offset + part->stored_size },
					       sizeof(struct range));
	TMT_TRY(tmt_buffer_check(&used, err));
	tmt_buffer_sort(&used, sizeof(struct range), compare_ranges);
	/* A request for the padding of each blob would make a remote file slow to describe. */
	uint64_t alignment = file->source->is_remote ? MAX_ALIGNMENT : file->version->alignment;
	const struct range *ranges = TMT_ITEMS(&used, struct range);
	for (size_t i = TMT_ITEM_COUNT(&used, struct range), gaps = 0;
	     --i > 0 && gaps < MAX_GAPS;) {
		struct range gap = { ranges[i - 1].end, ranges[i].start };
		uint64_t end;
		if (gap.end <= tmt_round_up(gap.start, alignment))
			continue;
		gaps++;
		TMT_TRY(find_footer(file, gap, &end, err));
		if (end == 0)
			continue;
		int rc = tmt_format_read(file->version->format, file->runtime, file->source, end,
					 out, err);
		if (rc != -EUCLEAN && rc != -EBADMSG && rc != -EFBIG)
			return rc;
	}
	return 0;
}

static bool take_link(const struct tmt_zt_file *file, struct tmt_buffer *out, uint64_t *offset)
{
	/* No record changes the link. */
	struct tmt_span manifest = tmt_zt_stored_manifest(file);
	struct tmt_span link = tmt_cbor_get(manifest, TMT_ZT_HISTORY_KEY);
	if (link.bytes) {
		tmt_buffer_add_span(out, link);
		*offset = file->manifest_offset + (uint64_t)(link.bytes - manifest.bytes);
	}
	return link.bytes;
}

int tmt_zt_link_find(const struct tmt_zt_file *file, struct tmt_buffer *out, uint64_t *offset,
		     struct tmt_error *err)
{
	if (!file->version || file->manifest.len == 0 || take_link(file, out, offset))
		return tmt_buffer_check(out, err);
	/* Parsed anew, since transforms have changed the file's own model. */
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	TMT_TRY(tmt_zt_parse(file, file->manifest, file->manifest_offset, file->size, file->mtime,
			     &model, err));
	for (int footers = 0; footers < MAX_FOOTERS; footers++) {
		struct tmt_model *earlier = NULL;
		TMT_TRY(read_before_append(model, &earlier, err));
		tmt_model_unref(model);
		model = earlier;
		/* A writer that keeps the status would have kept a history too. */
		if (!model || model->zt->version != file->version || model->zt->manifest.len == 0 ||
		    take_link(model->zt, out, offset) || model->zt->status.records.bytes)
			break;
	}
	return tmt_buffer_check(out, err);
}

/* Listing the states. */

void tmt_history_free(struct tmt_history *history)
{
	tmt_buffer_free(&history->states);
	tmt_buffer_free(&history->gone);
	tmt_arena_free(&history->arena);
}

/* Fills `out`. -EBADMSG unless the bytes lie before `end` and have the pointer's hash. */
static int follow(const struct tmt_zt_file *file, struct tmt_zt_pointer pointer, uint64_t end,
		  struct tmt_buffer *out, struct tmt_error *err)
{
	out->len = 0;
	if (!tmt_within(pointer.offset, pointer.length, end))
		return tmt_malformed(err, "its manifest lies outside the file");
	void *bytes = tmt_buffer_extend(out, pointer.length);
	if (!bytes)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_source_read(file->source, bytes, pointer.length, pointer.offset, err));
	return tmt_hash(bytes, pointer.length, 0) == pointer.hash ?
		       0 :
		       tmt_malformed(err, "its manifest is damaged");
}

/* What a link says about a name. */
struct event {
	struct tmt_state state;
	size_t age; /* rises from the newest event to the oldest */
	enum { KEPT, REMOVED, GONE } kind;
};

static int add_event(struct tmt_history *history, struct tmt_buffer *events, struct event event,
		     struct tmt_error *err)
{
	event.age = TMT_ITEM_COUNT(events, struct event);
	event.state.name = tmt_arena_copy(&history->arena, event.state.name);
	tmt_buffer_add(events, &event, sizeof(event));
	return event.state.name.bytes ? tmt_buffer_check(events, err) : tmt_fail_memory(err);
}

static int add_events(struct tmt_history *history, struct tmt_buffer *events,
		      const struct tmt_zt_link *link, bool is_gone, struct tmt_error *err)
{
	const struct tmt_state *states = TMT_ITEMS(&link->states, struct tmt_state);
	for (size_t i = TMT_ITEM_COUNT(&link->states, struct tmt_state); i-- > 0;)
		TMT_TRY(add_event(history, events,
				  (struct event){ states[i], .kind = is_gone ? GONE : KEPT }, err));
	TMT_FOR_ITEMS(struct tmt_span, name, &link->removed)
		TMT_TRY(add_event(history, events,
				  (struct event){ { .name = *name }, .kind = REMOVED }, err));
	return 0;
}

/* Returns 1 if any of the link's states is in the file, else 0. A program that rewrites the file
 * drops them all, so a few tell. */
static int has_any_state(const struct tmt_zt_file *file, const struct tmt_zt_link *link,
			 uint64_t size, struct tmt_error *err)
{
	enum { TRIES = 4 };
	TMT_BUFFER(manifest);
	const struct tmt_state *states = TMT_ITEMS(&link->states, struct tmt_state);
	for (size_t i = 0; i < tmt_min(TMT_ITEM_COUNT(&link->states, struct tmt_state), TRIES);
	     i++) {
		int rc = follow(file, states[i].manifest, size, &manifest, err);
		if (rc != -EBADMSG)
			return rc ?: 1;
	}
	return 0;
}

/* Returns 1 if a link other than `own` starts where `own` points, else 0. So it is damaged, rather
 * than overwritten by a program that has rewritten the file. */
static int is_link_in_place(const struct tmt_zt_file *file, struct tmt_zt_pointer pointer,
			    struct tmt_span own, uint64_t size, struct tmt_error *err)
{
	enum { KEY = sizeof(TMT_ZT_HISTORY_KEY) - 1, START = 64 };
	char bytes[KEY + START];
	size_t len = tmt_min(tmt_min(pointer.length, own.len), START);
	if (pointer.offset < KEY || !tmt_within(pointer.offset, len, size))
		return 0;
	TMT_TRY(tmt_source_read(file->source, bytes, KEY + len, pointer.offset - KEY, err));
	return memcmp(bytes, TMT_ZT_HISTORY_KEY, KEY) == 0 &&
	       memcmp(bytes + KEY, own.bytes, len) != 0;
}

/* Adds the events of the link in `bytes`, and puts the link before it there, or nothing. That must
 * lie before `*end`, which moves down, so that no byte is read twice. */
static int read_link(const struct tmt_zt_file *file, struct tmt_history *history,
		     struct tmt_buffer *events, struct tmt_buffer *bytes, uint64_t *end,
		     struct tmt_error *err)
{
	TMT_ZT_LINK(link);
	TMT_BUFFER(own);
	TMT_SWAP(own, *bytes);
	int rc = tmt_zt_link_decode(tmt_buffer_span(&own), &link, err);
	if (rc == -EBADMSG) {
		history->is_cut_off = history->is_damaged = true;
		return 0;
	}
	TMT_TRY(rc);
	rc = link.earlier.length > 0 ? follow(file, link.earlier, *end, bytes, err) : 0;
	history->is_cut_off = rc == -EBADMSG;
	if (history->is_cut_off)
		bytes->len = 0;
	else
		TMT_TRY(rc);
	*end = link.earlier.offset;
	if (bytes->len > 0)
		return add_events(history, events, &link, false, err);

	/* Only the oldest link that can be reached may have been copied into a rewritten file. */
	rc = has_any_state(file, &link, history->size, err);
	if (rc == 0 && history->is_cut_off)
		rc = is_link_in_place(file, link.earlier, tmt_buffer_span(&own), history->size,
				      err);
	TMT_TRY(rc);
	history->is_damaged = history->is_cut_off && rc == 1;
	return add_events(history, events, &link, rc == 0, err);
}

static int compare_names(const void *left, const void *right)
{
	const struct event *a = left, *b = right;
	return tmt_span_compare(a->state.name, b->state.name) ?: tmt_order(a->age, b->age);
}

static int oldest_first(const void *left, const void *right)
{
	return tmt_order(((const struct event *)right)->age, ((const struct event *)left)->age);
}

int tmt_history_read(const struct tmt_zt_file *file, struct tmt_span link, uint64_t size,
		     struct tmt_history *out, struct tmt_error *err)
{
	TMT_BUFFER(events);
	TMT_BUFFER(bytes);
	out->size = size;
	tmt_buffer_add_span(&bytes, link);
	TMT_TRY(tmt_buffer_check(&bytes, err));
	for (uint64_t end = size; bytes.len > 0;)
		TMT_TRY(read_link(file, out, &events, &bytes, &end, err));

	/* The newest event of each name decides. */
	tmt_buffer_sort(&events, sizeof(struct event), compare_names);
	struct event *all = TMT_ITEMS(&events, struct event);
	for (size_t i = 1; i < TMT_ITEM_COUNT(&events, struct event); i++)
		if (tmt_span_equal(all[i - 1].state.name, all[i].state.name))
			all[i].kind = REMOVED;
	tmt_buffer_sort(&events, sizeof(struct event), oldest_first);
	TMT_FOR_ITEMS(struct event, event, &events)
		if (event->kind != REMOVED)
			tmt_buffer_add(event->kind == KEPT ? &out->states : &out->gone,
				       &event->state, sizeof(event->state));
	return out->states.failed || out->gone.failed ? tmt_fail_memory(err) : 0;
}

int tmt_history_of_file(const struct tmt_zt_file *file, struct tmt_history *out,
			struct tmt_error *err)
{
	TMT_BUFFER(link);
	uint64_t offset;
	TMT_TRY(tmt_zt_link_find(file, &link, &offset, err));
	return tmt_history_read(file, tmt_buffer_span(&link), file->size, out, err);
}

void tmt_history_warn_of_losses(const struct tmt_history *history, const char *path)
{
	enum { MOST_NAMES = 8 };
	TMT_BUFFER(names);
	size_t count = 0;
	TMT_FOR_ITEMS(struct tmt_state, state, &history->gone)
		if (count++ < MOST_NAMES)
			tmt_buffer_printf(&names, "%s'%s'", count > 1 ? ", " : "",
					  TMT_SHOW(state->name));
	if (history->is_damaged)
		tmt_log(TMT_WARNING, "%s: its history is damaged, so its oldest states are gone",
			path);
	else if (count > 0 || history->is_cut_off)
		tmt_log(TMT_WARNING,
			"%s: another program has rewritten it, so the states that it had then are gone%s%s%s",
			path, count > 0 ? ": " : "", tmt_buffer_string(&names),
			count > MOST_NAMES || (count > 0 && history->is_cut_off) ? " and more" :
										   "");
}

int tmt_history_find(const struct tmt_history *history, struct tmt_span name,
		     const struct tmt_state **out, struct tmt_error *err)
{
	TMT_FOR_STATES(state, history)
		if (tmt_span_equal(state->name, name)) {
			*out = state;
			return 0;
		}
	TMT_FOR_ITEMS(struct tmt_state, state, &history->gone)
		if (tmt_span_equal(state->name, name))
			return tmt_fail(
				err, ENOENT,
				"state '%s' is gone: another program has rewritten the file",
				TMT_SHOW(name));
	return tmt_fail(err, ENOENT, "it has no state '%s'%s; 'tensormount log' lists them",
			TMT_SHOW(name),
			history->is_cut_off ? ", and its oldest states are gone" : "");
}

int tmt_state_read(const struct tmt_zt_file *file, const struct tmt_state *state, uint64_t size,
		   struct tmt_model **out, struct tmt_error *err)
{
	TMT_BUFFER(manifest);
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	int rc = follow(file, state->manifest, size, &manifest, err);
	if (rc == 0)
		rc = tmt_zt_parse(file, tmt_buffer_span(&manifest), state->manifest.offset, size,
				  state->time, &model, err);
	/* Only what could be written has become a state. */
	if (rc == 0 && model->zt->why_read_only)
		rc = tmt_malformed(err, "%s", model->zt->why_read_only);
	if (rc < 0)
		return tmt_fail_in(err, rc == -EUCLEAN ? -EBADMSG : rc, "state '%s'",
				   TMT_SHOW(state->name));
	/* Later states have their own bytes in the room behind a log. */
	TMT_FOR_TENSORS(tensor, model)
		TMT_FOR_PARTS(part, tensor)
			part->reserved = 0;
	*out = TMT_TAKE(model);
	return 0;
}
