#include "edit/content.h"

#include "base/interrupt.h"
#include "base/units.h"
#include "edit/committed.h"
#include "edit/gaps.h"
#include "edit/patch_draft.h"
#include "model/expression/patched.h"
#include "model/verify.h"

#include <sys/statvfs.h>

/* Rows are promised to be in the file within a second, of which the store may take half. */
enum { ROW_COMMIT_MS = 250 };
/* Up to this many bytes are simply copied, where more would get a patch. */
#define MAX_COPIED (64 * TMT_KIB)

struct tmt_content {
	struct tmt_runtime *runtime;
	struct tmt_editor *editor;
	struct tmt_arena *patch_arena;
	_Atomic uint64_t size;
	atomic_bool is_growing, has_pending_rows;
	pthread_mutex_t fetching; /* held by tmt_content_fetch(), and taken before the lock */

	pthread_rwlock_t lock; /* for the rest */
	struct tmt_committed *committed;
	/* Set while `committed` is another file's bytes, which this one has yet to commit. Only
	 * then can the content be dirty without a draft. */
	struct tmt_committed *replaced;
	struct tmt_committed *sealed;  /* between the two steps of a commit */
	struct tmt_draft *draft;       /* may be kept while it is not dirty */
	struct tmt_patch_draft *patch; /* in place of a draft, and only while it is dirty */
	struct tmt_draft *fetched; /* the start of the committed bytes, ready to become the draft */
	bool is_dirty, has_writes;
	uint64_t expected;
	uint64_t row_size;  /* 0 unless it is a log */
	uint64_t unchanged; /* how many of the committed bytes no truncation has taken */
	/* Since the last commit, by other changes than appends and truncations. */
	bool is_rewritten;
	struct tmt_writer *writers;
	struct tmt_buffer *gaps;
	/* Since it last had no writer, it has been written to; and that has been committed. */
	bool has_data, has_committed_data;
	bool is_filling; /* the draft has taken a write to a committed gap */
};

struct tmt_content *tmt_content_new(const struct tmt_content_setup *setup)
{
	TMT_AUTOFREE struct tmt_content *content = calloc(1, sizeof(*content));
	if (!content || !(content->committed = tmt_committed_new(
				  setup->file->parts, setup->to_verify, setup->verified)))
		return NULL;
	content->runtime = setup->runtime;
	content->editor = setup->editor;
	content->patch_arena = setup->patch_arena;
	content->gaps = setup->gaps;
	content->size = content->unchanged = setup->file->parts[0].size;

	/* Readers that overlap must not keep a writer waiting for ever. */
	pthread_rwlockattr_t kind;
	pthread_rwlockattr_init(&kind);
	pthread_rwlockattr_setkind_np(&kind, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
	pthread_rwlock_init(&content->lock, &kind);
	pthread_mutex_init(&content->fetching, NULL);
	return TMT_TAKE(content);
}

static void drop_draft(struct tmt_content *content)
{
	tmt_draft_free(TMT_TAKE(content->draft));
	tmt_draft_free(TMT_TAKE(content->fetched));
	tmt_patch_draft_free(TMT_TAKE(content->patch));
	content->is_growing = content->is_filling = false;
}

void tmt_content_free(struct tmt_content *content)
{
	if (!content)
		return;
	drop_draft(content);
	tmt_committed_unref(content->committed);
	tmt_committed_unref(content->replaced);
	pthread_rwlock_destroy(&content->lock);
	pthread_mutex_destroy(&content->fetching);
	free(content);
}

uint64_t tmt_content_size(const struct tmt_content *content)
{
	return content->size;
}

bool tmt_content_is_growing(const struct tmt_content *content)
{
	return content->is_growing;
}

bool tmt_content_has_pending_rows(const struct tmt_content *content)
{
	return content->has_pending_rows;
}

struct tmt_content *tmt_content_lock(struct tmt_content *content)
{
	tmt_lock_order_enter(TMT_RANK_CONTENT);
	pthread_rwlock_wrlock(&content->lock);
	return content;
}

void tmt_content_unlock_at(struct tmt_content **content)
{
	pthread_rwlock_unlock(&(*content)->lock);
	tmt_lock_order_leave(&(enum tmt_lock_rank){ TMT_RANK_CONTENT });
}

static int read_draft(struct tmt_content *content, size_t len, uint64_t offset,
		      struct tmt_read_result *out, struct tmt_error *err)
{
	len = tmt_clamp_read(len, offset, content->size);
	if (len == 0)
		return 0;
	void *copy = tmt_read_result_allocate(out, len);
	return copy ? tmt_draft_read(content->draft, copy, len, offset, err) : tmt_fail_memory(err);
}

/* The committed bytes are read without the lock. Returns 1 if they have been replaced meanwhile. */
static int read_patched(struct tmt_content *content, struct tmt_committed *committed, size_t len,
			uint64_t offset, struct tmt_read_result *out, struct tmt_error *err)
{
	size_t old_len = tmt_clamp_read(len, offset, committed->file->parts->size);
	char *copy = tmt_read_result_allocate(out, len);
	if (!copy)
		return tmt_fail_memory(err);
	if (old_len > 0)
		TMT_TRY(tmt_stream_read(committed->stream, copy, old_len, offset, err));
	pthread_rwlock_rdlock(&content->lock);
	int rc = content->committed == committed && content->patch ?
			 tmt_patch_draft_apply(content->patch, copy, len, offset, err) :
			 1;
	pthread_rwlock_unlock(&content->lock);
	if (rc == 1)
		tmt_read_result_release(out);
	return rc;
}

/* Returns 1 if it has to be repeated. */
static int try_reading(struct tmt_content *content, size_t len, uint64_t offset,
		       struct tmt_read_result *out, struct tmt_error *err)
{
	pthread_rwlock_rdlock(&content->lock);
	TMT_AUTOCOMMITTED struct tmt_committed *committed =
		content->is_dirty && content->draft ? NULL : tmt_committed_ref(content->committed);
	int rc = committed ? 0 : read_draft(content, len, offset, out, err);
	size_t patched_len = tmt_clamp_read(len, offset, content->size);
	bool has_patch = content->patch;
	pthread_rwlock_unlock(&content->lock);
	if (!committed)
		return rc;
	/* What is lent is committed or cached, so it outlasts the reference. */
	TMT_TRY(tmt_committed_open(content->runtime, committed, err));
	if (has_patch)
		return patched_len ?
			       read_patched(content, committed, patched_len, offset, out, err) :
			       0;
	return tmt_read_result_from_stream(out, committed->stream, len, offset, err);
}

int tmt_content_read(struct tmt_content *content, size_t len, uint64_t offset,
		     struct tmt_read_result *out, struct tmt_error *err)
{
	int rc;
	while ((rc = try_reading(content, len, offset, out, err)) == 1)
		continue;
	return rc;
}

static const struct tmt_part *committed_part(const struct tmt_content *content)
{
	return content->committed->file->parts;
}

static bool is_being_filled(const struct tmt_part *part)
{
	return part->is_fresh && !part->digest.bytes;
}

static bool is_remote(const struct tmt_content *content)
{
	return content->editor->base_is_remote &&
	       tmt_part_unpatch(committed_part(content), NULL)->origin;
}

/* Whether a change that keeps the first `keep` committed bytes is to be a patch. A log must stay
 * raw, and a blob of the overlay's own is appended to where it lies. */
static bool takes_patch(const struct tmt_content *content, uint64_t keep, bool is_append)
{
	const struct tmt_part *part = committed_part(content);
	return content->patch_arena && keep > MAX_COPIED && content->row_size == 0 &&
	       !is_being_filled(part) && (!is_append || part->origin || tmt_part_is_patched(part));
}

static int copy_committed(const struct tmt_content *content, struct tmt_committed *committed,
			  uint64_t len, uint64_t grow_to, uint64_t row_size, struct tmt_draft **out,
			  struct tmt_error *err)
{
	/* A truncation reads only the start, and so would not meet the check of the whole. */
	if (len < committed->file->parts[0].size)
		TMT_TRY(tmt_verify_part(content->runtime, committed->file->parts, err));
	TMT_TRY(tmt_committed_open(content->runtime, committed, err));
	return tmt_draft_from(content->editor, committed->file->parts, committed->stream, len,
			      grow_to, row_size, out, err);
}

static bool has_fetched(const struct tmt_content *content, uint64_t len)
{
	return content->fetched && tmt_draft_size(content->fetched) >= len;
}

/* A reference to the committed bytes if their first `*len` are still to be fetched, else NULL. */
static struct tmt_committed *find_unfetched(struct tmt_content *content, uint64_t *len)
{
	TMT_CONTENT_LOCKED(content);
	*len = tmt_min(*len, content->size);
	if (*len == 0 || content->draft || content->patch || !is_remote(content) ||
	    takes_patch(content, *len, false) || has_fetched(content, *len))
		return NULL;
	return tmt_committed_ref(content->committed);
}

int tmt_content_fetch(struct tmt_content *content, uint64_t len, struct tmt_error *err)
{
	if (!content->editor->base_is_remote)
		return 0;
	/* Look before waiting: a change that needs no download must not queue behind one. */
	TMT_AUTOCOMMITTED struct tmt_committed *needed = find_unfetched(content, &len);
	if (!needed)
		return 0;
	TMT_LOCK_RANK(TMT_RANK_FETCH);
	TMT_TRY_LOCKED(&content->fetching, err);
	TMT_AUTOCOMMITTED struct tmt_committed *committed = find_unfetched(content, &len);
	struct tmt_draft *draft = NULL;
	if (!committed)
		return 0;
	TMT_TRY(copy_committed(content, committed, len, 0, 0, &draft, err));

	TMT_CONTENT_LOCKED(content);
	if (content->committed == committed && !content->draft && !content->patch)
		TMT_SWAP(content->fetched, draft);
	tmt_draft_free(draft);
	return 0;
}

void tmt_content_add_writer(struct tmt_content *content, struct tmt_writer *writer)
{
	writer->next = content->writers;
	content->writers = writer;
}

void tmt_content_remove_writer(struct tmt_content *content, struct tmt_writer *writer)
{
	struct tmt_writer **at = &content->writers;
	while (*at != writer)
		at = &(*at)->next;
	*at = writer->next;
	if (content->writers)
		return;
	content->has_data = content->has_committed_data = content->is_filling = false;
	tmt_draft_free(TMT_TAKE(content->fetched));
	if (content->draft && !content->is_dirty)
		tmt_draft_rest(content->draft);
}

bool tmt_content_is_dirty(const struct tmt_content *content)
{
	return content->is_dirty;
}

bool tmt_content_has_writes(const struct tmt_content *content)
{
	return content->has_writes;
}

static uint64_t whole_rows_size(const struct tmt_content *content)
{
	return content->row_size ? content->size - content->size % content->row_size : 0;
}

bool tmt_content_ends_within_row(const struct tmt_content *content)
{
	return content->row_size > 0 && !content->is_rewritten &&
	       content->size % content->row_size > 0;
}

static void note_pending_rows(struct tmt_content *content)
{
	bool had_some = content->has_pending_rows;
	content->has_pending_rows =
		!content->is_rewritten && whole_rows_size(content) > content->unchanged;
	if (content->has_pending_rows && !had_some)
		tmt_timer_arm(&content->editor->row_timer, ROW_COMMIT_MS);
}

void tmt_content_set_row_size(struct tmt_content *content, uint64_t row_size)
{
	content->row_size = row_size;
	if (content->draft)
		tmt_draft_set_row_size(content->draft, row_size);
	note_pending_rows(content);
}

static void mark_clean(struct tmt_content *content, int failure)
{
	for (struct tmt_writer *writer = content->writers; writer; writer = writer->next) {
		if (writer->has_changed && failure)
			writer->failure = failure;
		writer->has_changed = writer->has_written = false;
	}
	content->is_dirty = content->has_writes = content->is_rewritten = false;
	content->has_pending_rows = false;
	content->expected = 0;
	content->size = content->unchanged = content->committed->file->parts[0].size;
}

void tmt_content_discard(struct tmt_content *content, int failure)
{
	tmt_committed_unref(TMT_TAKE(content->sealed));
	if (content->replaced) {
		tmt_committed_unref(content->committed);
		content->committed = TMT_TAKE(content->replaced);
	}
	drop_draft(content);
	/* They are those of the changes that are lost. */
	if (content->is_dirty)
		tmt_buffer_free(content->gaps);
	mark_clean(content, failure);
}

/* Records the outcome of a change to the draft. */
static int changed(struct tmt_content *content, struct tmt_writer *writer, bool is_write, int rc)
{
	/* Only making a draft waits for a server, and until there is one nothing has changed. */
	if (rc == -EINTR && !content->draft && !content->patch)
		return rc;
	writer->has_changed = content->is_dirty = true;
	writer->has_written |= is_write;
	content->has_writes |= is_write;
	if (rc < 0) {
		tmt_content_discard(content, rc);
		return rc;
	}
	content->size = content->patch ? tmt_patch_draft_size(content->patch) :
					 tmt_draft_size(content->draft);
	content->unchanged = tmt_min(content->unchanged, content->size);
	note_pending_rows(content);
	return 0;
}

static int make_draft(struct tmt_content *content, uint64_t keep, uint64_t grow_to,
		      struct tmt_error *err)
{
	if (keep == 0)
		TMT_TRY(tmt_draft_new(content->editor, &content->draft, err));
	else if (has_fetched(content, keep))
		content->draft = TMT_TAKE(content->fetched);
	else
		TMT_TRY(copy_committed(content, content->committed, keep, grow_to,
				       content->row_size, &content->draft, err));
	tmt_draft_expect(content->draft, content->expected);
	tmt_draft_set_row_size(content->draft, content->row_size);
	return 0;
}

/* Turns the patch into a draft of all the bytes. */
static int give_up_patch(struct tmt_content *content, struct tmt_error *err)
{
	uint64_t keep = tmt_patch_draft_needs(content->patch);
	TMT_TRY(make_draft(content, keep, 0, err));
	TMT_TRY(tmt_draft_resize(content->draft, keep, err));
	TMT_TRY(tmt_patch_draft_replay(content->patch, &content->draft, err));
	tmt_patch_draft_free(TMT_TAKE(content->patch));
	tmt_draft_set_row_size(content->draft, content->row_size);
	return 0;
}

static int start_patch(struct tmt_content *content, struct tmt_error *err)
{
	/* Damage is reported now if that needs no download, and else to those who read. */
	if (!is_remote(content) || committed_part(content)->fault.bytes) {
		TMT_TRY(tmt_committed_open(content->runtime, content->committed, err));
		TMT_TRY(tmt_verify_part(content->runtime, committed_part(content), err));
	}
	drop_draft(content);
	return tmt_patch_draft_new(content->editor, content->size, &content->patch, err);
}

/* Whether a change from `offset` on would have to copy the committed bytes. */
static bool meets_committed(const struct tmt_content *content, uint64_t offset)
{
	return !content->patch &&
	       (!content->draft || tmt_draft_is_committed_at(content->draft, offset));
}

/* Sees that there is a draft or a patch for a change from `offset` on that keeps the first `keep`
 * bytes. `grow_to` is as for tmt_draft_from(). */
static int ready_change(struct tmt_content *content, uint64_t offset, uint64_t keep,
			uint64_t grow_to, struct tmt_error *err)
{
	if (keep == 0 && content->size > 0)
		drop_draft(content);
	if (content->patch && (content->row_size > 0 || tmt_patch_draft_is_full(content->patch)))
		return give_up_patch(content, err);
	if (meets_committed(content, offset) && !(content->draft && content->is_dirty) &&
	    takes_patch(content, keep, grow_to > 0))
		return start_patch(content, err);
	return content->draft || content->patch ? 0 : make_draft(content, keep, grow_to, err);
}

/* Call it before the file grows to `size` without being written. */
static void note_gap(struct tmt_content *content, uint64_t size)
{
	if (size > content->size && (content->unchanged == 0 || committed_part(content)->is_fresh))
		tmt_gaps_open(content->gaps, content->size, size);
}

static void note_written(struct tmt_content *content, const struct tmt_writer *writer,
			 struct tmt_span bytes, uint64_t offset)
{
	/* NumPy sizes a file by writing its last byte. */
	if (offset > content->size && bytes.len == 1 && bytes.bytes[0] == 0) {
		note_gap(content, offset + 1);
		return;
	}
	note_gap(content, offset);
	content->has_data = true;
	if (!writer->is_mapped)
		tmt_gaps_close(content->gaps, offset, offset + bytes.len);
}

/* Finds whether a write meets committed bytes, and changes only those that were never written. */
static int check_fill(struct tmt_content *content, struct tmt_span bytes, uint64_t offset,
		      bool *is_fill, struct tmt_error *err)
{
	bytes.len = tmt_clamp_read(bytes.len, offset, content->size);
	if (!content->has_committed_data || content->gaps->len == 0 || bytes.len == 0 ||
	    !meets_committed(content, offset))
		return 0;
	TMT_AUTOFREE char *old = malloc(bytes.len);
	if (!old)
		return tmt_fail_memory(err);
	if (!content->draft)
		TMT_TRY(tmt_committed_open(content->runtime, content->committed, err));
	TMT_TRY(content->draft ?
			tmt_draft_read(content->draft, old, bytes.len, offset, err) :
			tmt_stream_read(content->committed->stream, old, bytes.len, offset, err));
	*is_fill = tmt_gaps_take(content->gaps, old, bytes, offset);
	return 0;
}

static int write_bytes(struct tmt_content *content, struct tmt_span bytes, uint64_t offset,
		       struct tmt_error *err)
{
	bool is_fill = false;
	TMT_TRY(check_fill(content, bytes, offset, &is_fill, err));
	if (!is_fill)
		TMT_TRY(ready_change(content, offset, content->size,
				     offset >= content->size ? offset + bytes.len : 0, err));
	else if (!content->draft)
		TMT_TRY(make_draft(content, content->size, 0, err));
	content->is_filling |= is_fill;
	content->is_rewritten |= offset < content->unchanged || offset > content->size;
	if (content->patch)
		return tmt_patch_draft_write(content->patch, bytes, offset, err);
	return (is_fill ? tmt_draft_fill : tmt_draft_write)(content->draft, bytes, offset, err);
}

/* A hole takes no disk, but it has to be hashed, and a stray seek can make one of exabytes. */
static int check_size(const struct tmt_content *content, uint64_t size, struct tmt_error *err)
{
	struct statvfs disk;
	uint64_t added = size - tmt_min(size, content->size);
	if (added > 64 * TMT_GIB &&
	    (fstatvfs(tmt_store_source(content->editor->store)->fd, &disk) < 0 ||
	     added / disk.f_frsize > disk.f_blocks))
		return tmt_fail(err, EFBIG, "%s is more than the container's whole filesystem",
				TMT_SHOW_SIZE(size));
	return 0;
}

int tmt_content_write(struct tmt_content *content, struct tmt_writer *writer, struct tmt_span bytes,
		      uint64_t offset, struct tmt_error *err)
{
	if (writer->failure || bytes.len == 0)
		return writer->failure;
	TMT_TRY(check_size(content, offset + bytes.len, err));
	int rc = write_bytes(content, bytes, offset, err);
	if (rc == 0)
		note_written(content, writer, bytes, offset);
	return changed(content, writer, true, rc);
}

int tmt_content_copy(struct tmt_content *content, struct tmt_writer *writer,
		     const struct tmt_part *part, struct tmt_error *err)
{
	TMT_TRY(writer->failure);
	TMT_AUTOCOMMITTED struct tmt_committed *bytes = tmt_committed_new(part, NULL, NULL);
	if (!bytes)
		return tmt_fail_memory(err);
	drop_draft(content);
	tmt_buffer_free(content->gaps);
	TMT_SWAP(content->committed, bytes);
	if (!content->replaced)
		content->replaced = TMT_TAKE(bytes);
	writer->has_changed = writer->has_written = content->is_dirty = content->has_writes = true;
	content->is_rewritten = true; /* so a log is not committed until it is closed */
	content->has_pending_rows = false;
	content->size = content->unchanged = part->size;
	return 0;
}

static int resize_draft(struct tmt_content *content, uint64_t size, struct tmt_error *err)
{
	TMT_TRY(ready_change(content, size, tmt_min(size, content->size),
			     size > content->size ? size : 0, err));
	content->is_rewritten |= size > content->size;
	note_gap(content, size);
	tmt_gaps_close(content->gaps, size, UINT64_MAX);
	if (!content->patch)
		return tmt_draft_resize(content->draft, size, err);
	tmt_patch_draft_resize(content->patch, size);
	return 0;
}

int tmt_content_resize(struct tmt_content *content, struct tmt_writer *writer, uint64_t size,
		       struct tmt_error *err)
{
	if (writer->failure || size == content->size)
		return writer->failure;
	TMT_TRY(check_size(content, size, err));
	return changed(content, writer, false, resize_draft(content, size, err));
}

int tmt_content_allocate(struct tmt_content *content, struct tmt_writer *writer, uint64_t size,
			 struct tmt_error *err)
{
	if (writer->failure || size <= content->size)
		return writer->failure;
	TMT_TRY(check_size(content, size, err));
	int rc = resize_draft(content, size, err);
	return changed(content, writer, true,
		       rc < 0 || content->patch ? rc : tmt_draft_allocate(content->draft, err));
}

void tmt_content_expect(struct tmt_content *content, uint64_t size)
{
	struct tmt_error ignored;
	if (check_size(content, size, &ignored) < 0)
		return;
	content->expected = size;
	if (content->draft)
		tmt_draft_expect(content->draft, size);
}

int tmt_content_create(struct tmt_content *content, struct tmt_writer *writer,
		       struct tmt_error *err)
{
	return changed(content, writer, false, ready_change(content, 0, content->size, 0, err));
}

bool tmt_content_needs_commit(const struct tmt_content *content, bool final)
{
	return content->is_dirty ||
	       (final && content->draft && tmt_draft_may_compress(content->draft)) ||
	       (final && tmt_part_patches_fresh_bytes(committed_part(content)));
}

static int keep_sealed(struct tmt_content *content, const struct tmt_part *part,
		       struct tmt_error *err)
{
	content->sealed = tmt_committed_new(part, NULL, NULL);
	return content->sealed ? 0 : tmt_fail_memory(err);
}

static enum tmt_seal_kind choose_seal(const struct tmt_content *content, bool final)
{
	if (final)
		return TMT_SEAL_FINAL;
	return content->is_filling && content->gaps->len > 0 && content->editor->fill_pauses == 0 ?
		       TMT_SEAL_UNFINISHED :
		       TMT_SEAL_ORDINARY;
}

int tmt_content_seal(struct tmt_content *content, bool final, struct tmt_part *out,
		     struct tmt_error *err)
{
	const struct tmt_part *part = committed_part(content);
	if (content->patch && content->row_size == 0 &&
	    !tmt_patch_draft_prefers_copy(content->patch, part, is_remote(content))) {
		int rc = tmt_patch_draft_seal(content->patch, part, content->patch_arena, out, err);
		if (rc != -E2BIG)
			return rc < 0 ? rc : keep_sealed(content, out, err);
	}
	if (content->patch)
		TMT_TRY(give_up_patch(content, err));
	if (final && !content->draft && tmt_part_patches_fresh_bytes(part))
		TMT_TRY(make_draft(content, part->size, 0, err));
	if (content->draft)
		TMT_TRY(tmt_draft_seal(content->draft, choose_seal(content, final), out, err));
	else
		*out = content->committed->file->parts[0];
	return keep_sealed(content, out, err);
}

int tmt_content_seal_rows(struct tmt_content *content, struct tmt_part *out, struct tmt_error *err)
{
	if (content->patch)
		TMT_TRY(give_up_patch(content, err));
	TMT_TRY(tmt_draft_seal_start(content->draft, whole_rows_size(content), out, err));
	return keep_sealed(content, out, err);
}

void tmt_content_accept(struct tmt_content *content)
{
	tmt_committed_unref(content->committed);
	tmt_committed_unref(TMT_TAKE(content->replaced));
	content->committed = TMT_TAKE(content->sealed);
	tmt_draft_free(TMT_TAKE(content->fetched));
	const struct tmt_part *part = content->committed->file->parts;
	if (content->patch)
		tmt_patch_draft_committed(content->patch);
	content->has_committed_data = content->has_data;
	content->is_filling &= is_being_filled(part);
	content->is_growing = content->draft && tmt_draft_committed(content->draft, part);
	if (part->size < content->size) {
		content->unchanged = part->size;
		content->has_pending_rows = false;
		return;
	}
	if (!content->is_growing)
		drop_draft(content);
	mark_clean(content, 0);
}

int tmt_content_end_fill(struct tmt_content *content,
			 int (*commit)(void *context, const struct tmt_part *, struct tmt_error *),
			 void *context, struct tmt_error *err)
{
	struct tmt_committed **filled =
		content->replaced ? &content->replaced : &content->committed;
	struct tmt_part part = (*filled)->file->parts[0];
	if (!is_being_filled(&part))
		return 0;
	char text[TMT_DIGEST_TEXT_MAX];
	TMT_AUTOFREE struct tmt_digest *digest =
		tmt_digest_new(tmt_store_version(content->editor->store)->digest);
	if (!digest)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_committed_open(content->runtime, *filled, err));
	TMT_TRY(tmt_stream_add_to_digest((*filled)->stream, digest, err));
	tmt_digest_text(digest, text);
	part.digest = tmt_span_of(text);

	TMT_TRY(keep_sealed(content, &part, err));
	TMT_AUTOCOMMITTED struct tmt_committed *finished = TMT_TAKE(content->sealed);
	TMT_TRY(commit(context, &part, err));
	TMT_SWAP(*filled, finished);
	if (content->draft)
		tmt_draft_end_fill(content->draft);
	if (!content->is_dirty)
		drop_draft(content);
	return 0;
}

bool tmt_content_fill_is_over(const struct tmt_content *content)
{
	return !content->writers && is_being_filled(committed_part(content));
}

void tmt_content_share(struct tmt_content *content)
{
	assert(!content->is_dirty);
	struct tmt_part *part = content->committed->file->parts;
	if (content->draft)
		drop_draft(content);
	/* Readers have no lock, so it is written only where that matters. */
	if (part->can_grow)
		part->can_grow = false;
	if (part->reserved)
		part->reserved = 0;
}
