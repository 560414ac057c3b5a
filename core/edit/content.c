#include "edit/content.h"

#include "base/interrupt.h"
#include "base/units.h"
#include "model/verify.h"

#include <sys/statvfs.h>

/* Rows are promised to be in the file within a second, of which the store may take half. */
enum { ROW_COMMIT_MS = 250 };

/* The committed bytes. They never change, so whoever has a reference reads them without the
 * content's lock, and a reader that waits for a server holds up no edit. */
struct committed {
	atomic_uint references;
	struct tmt_tensor *file; /* of one part */

	pthread_mutex_t opening; /* for the rest */
	struct tmt_stream *stream;
	const struct tmt_tensor *to_verify;
	atomic_bool *verified;
	char *damage; /* why the stream does not open, so that it is not tried at every read */
};

struct tmt_content {
	struct tmt_runtime *runtime;
	struct tmt_editor *editor;
	_Atomic uint64_t size;
	atomic_bool is_growing, has_pending_rows;
	pthread_mutex_t fetching; /* held by tmt_content_fetch(), and taken before the lock */

	pthread_rwlock_t lock; /* for the rest */
	struct committed *committed;
	/* Set while `committed` is another file's bytes, which this one has yet to commit. Only
	 * then can the content be dirty without a draft. */
	struct committed *replaced;
	struct committed *sealed;  /* between the two steps of a commit */
	struct tmt_draft *draft;   /* may be kept while it is not dirty */
	struct tmt_draft *fetched; /* the start of the committed bytes, ready to become the draft */
	bool is_dirty, has_writes;
	uint64_t expected;
	uint64_t row_size;  /* 0 unless it is a log */
	uint64_t unchanged; /* how many of the committed bytes no truncation has taken */
	bool is_patched; /* since the last commit, by other changes than appends and truncations */
	struct tmt_writer *writers;
};

static void committed_unref_at(struct committed **at)
{
	struct committed *committed = *at;
	if (!committed || --committed->references > 0)
		return;
	tmt_stream_unref(committed->stream);
	pthread_mutex_destroy(&committed->opening);
	free(committed->damage);
	tmt_tensor_unref(committed->to_verify);
	tmt_tensor_unref(committed->file);
	free(committed);
}
#define AUTOCOMMITTED TMT_CLEANUP(committed_unref_at)

/* NULL without memory. */
static struct committed *committed_new(const struct tmt_content_setup *setup)
{
	AUTOCOMMITTED struct committed *committed = calloc(1, sizeof(*committed));
	if (!committed)
		return NULL;
	committed->references = 1;
	pthread_mutex_init(&committed->opening, NULL);
	committed->verified = setup->verified;
	committed->to_verify = tmt_tensor_ref(setup->to_verify);
	return (committed->file = tmt_tensor_copy(setup->file)) ? TMT_TAKE(committed) : NULL;
}

static struct committed *committed_ref(struct committed *committed)
{
	committed->references++;
	return committed;
}

struct tmt_content *tmt_content_new(const struct tmt_content_setup *setup)
{
	TMT_AUTOFREE struct tmt_content *content = calloc(1, sizeof(*content));
	if (!content || !(content->committed = committed_new(setup)))
		return NULL;
	content->runtime = setup->runtime;
	content->editor = setup->editor;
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
	content->is_growing = false;
}

void tmt_content_free(struct tmt_content *content)
{
	if (!content)
		return;
	drop_draft(content);
	committed_unref_at(&content->committed);
	committed_unref_at(&content->replaced);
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

static int open_stream(struct tmt_runtime *runtime, struct committed *committed,
		       struct tmt_error *err)
{
	TMT_TRY_LOCKED(&committed->opening, err);
	if (committed->stream)
		return 0;
	if (committed->damage)
		return tmt_malformed(err, "%s", committed->damage);
	int rc = 0;
	if (committed->to_verify) {
		rc = tmt_verify_tensor(runtime, committed->to_verify, err);
		*committed->verified = rc == 0;
	}
	if (rc == 0)
		rc = tmt_part_open(runtime, committed->file->parts, &committed->stream, err);
	if (rc == -EBADMSG)
		committed->damage = strdup(err->text);
	return rc;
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

int tmt_content_read(struct tmt_content *content, size_t len, uint64_t offset,
		     struct tmt_read_result *out, struct tmt_error *err)
{
	pthread_rwlock_rdlock(&content->lock);
	AUTOCOMMITTED struct committed *committed =
		content->is_dirty && content->draft ? NULL : committed_ref(content->committed);
	int rc = committed ? 0 : read_draft(content, len, offset, out, err);
	pthread_rwlock_unlock(&content->lock);
	if (!committed)
		return rc;
	/* What is lent is committed or cached, so it outlasts the reference. */
	TMT_TRY(open_stream(content->runtime, committed, err));
	return tmt_read_result_from_stream(out, committed->stream, len, offset, err);
}

static int copy_committed(const struct tmt_content *content, struct committed *committed,
			  uint64_t len, uint64_t grow_to, uint64_t row_size, struct tmt_draft **out,
			  struct tmt_error *err)
{
	/* A truncation reads only the start, and so would not meet the check of the whole. */
	if (len < committed->file->parts[0].size)
		TMT_TRY(tmt_verify_part(content->runtime, committed->file->parts, err));
	TMT_TRY(open_stream(content->runtime, committed, err));
	return tmt_draft_from(content->editor, committed->file->parts, committed->stream, len,
			      grow_to, row_size, out, err);
}

static bool has_fetched(const struct tmt_content *content, uint64_t len)
{
	return content->fetched && tmt_draft_size(content->fetched) >= len;
}

/* A reference to the committed bytes if their first `*len` are still to be fetched, else NULL. */
static struct committed *find_unfetched(struct tmt_content *content, uint64_t *len)
{
	TMT_CONTENT_LOCKED(content);
	*len = tmt_min(*len, content->size);
	if (*len == 0 || content->draft || !content->committed->file->parts[0].origin ||
	    has_fetched(content, *len))
		return NULL;
	return committed_ref(content->committed);
}

int tmt_content_fetch(struct tmt_content *content, uint64_t len, struct tmt_error *err)
{
	if (!content->editor->base_is_remote)
		return 0;
	/* Look before waiting: a change that needs no download must not queue behind one. */
	AUTOCOMMITTED struct committed *needed = find_unfetched(content, &len);
	if (!needed)
		return 0;
	TMT_LOCK_RANK(TMT_RANK_FETCH);
	TMT_TRY_LOCKED(&content->fetching, err);
	AUTOCOMMITTED struct committed *committed = find_unfetched(content, &len);
	struct tmt_draft *draft = NULL;
	if (!committed)
		return 0;
	TMT_TRY(copy_committed(content, committed, len, 0, 0, &draft, err));

	TMT_CONTENT_LOCKED(content);
	if (content->committed == committed && !content->draft)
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
	if (!content->writers)
		tmt_draft_free(TMT_TAKE(content->fetched));
	if (!content->writers && content->draft && !content->is_dirty)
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
	return content->row_size > 0 && !content->is_patched &&
	       content->size % content->row_size > 0;
}

static void note_pending_rows(struct tmt_content *content)
{
	bool had_some = content->has_pending_rows;
	content->has_pending_rows =
		!content->is_patched && whole_rows_size(content) > content->unchanged;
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
	content->is_dirty = content->has_writes = content->is_patched = false;
	content->has_pending_rows = false;
	content->expected = 0;
	content->size = content->unchanged = content->committed->file->parts[0].size;
}

void tmt_content_discard(struct tmt_content *content, int failure)
{
	committed_unref_at(&(struct committed *){ TMT_TAKE(content->sealed) });
	if (content->replaced) {
		committed_unref_at(&content->committed);
		content->committed = TMT_TAKE(content->replaced);
	}
	drop_draft(content);
	mark_clean(content, failure);
}

/* Records the outcome of a change to the draft. */
static int changed(struct tmt_content *content, struct tmt_writer *writer, bool is_write, int rc)
{
	/* Only making a draft waits for a server, and until there is one nothing has changed. */
	if (rc == -EINTR && !content->draft)
		return rc;
	writer->has_changed = content->is_dirty = true;
	writer->has_written |= is_write;
	content->has_writes |= is_write;
	if (rc < 0) {
		tmt_content_discard(content, rc);
		return rc;
	}
	content->size = tmt_draft_size(content->draft);
	content->unchanged = tmt_min(content->unchanged, content->size);
	note_pending_rows(content);
	return 0;
}

/* Creates the draft if needed, with at least the first `keep` bytes. `grow_to` is as for
 * tmt_draft_from(). */
static int ready_draft(struct tmt_content *content, uint64_t keep, uint64_t grow_to,
		       struct tmt_error *err)
{
	if (keep == 0 && content->size > 0)
		drop_draft(content);
	if (content->draft)
		return 0;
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
	uint64_t end = offset + bytes.len;
	TMT_TRY(check_size(content, end, err));
	int rc = ready_draft(content, content->size, offset >= content->size ? end : 0, err);
	if (rc == 0) {
		content->is_patched |= offset < content->unchanged || offset > content->size;
		rc = tmt_draft_write(content->draft, bytes, offset, err);
	}
	return changed(content, writer, true, rc);
}

int tmt_content_copy(struct tmt_content *content, struct tmt_writer *writer,
		     const struct tmt_part *part, struct tmt_error *err)
{
	TMT_TRY(writer->failure);
	struct tmt_part shared = *part;
	AUTOCOMMITTED struct committed *bytes = committed_new(&(struct tmt_content_setup){
		.file = &(struct tmt_tensor){ .parts = &shared, .part_count = 1 } });
	if (!bytes)
		return tmt_fail_memory(err);
	drop_draft(content);
	TMT_SWAP(content->committed, bytes);
	if (!content->replaced)
		content->replaced = TMT_TAKE(bytes);
	writer->has_changed = writer->has_written = content->is_dirty = content->has_writes = true;
	content->is_patched = true; /* so a log is not committed until it is closed */
	content->has_pending_rows = false;
	content->size = content->unchanged = part->size;
	return 0;
}

static int resize_draft(struct tmt_content *content, uint64_t size, struct tmt_error *err)
{
	TMT_TRY(ready_draft(content, tmt_min(size, content->size), size > content->size ? size : 0,
			    err));
	content->is_patched |= size > content->size;
	return tmt_draft_resize(content->draft, size, err);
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
		       rc < 0 ? rc : tmt_draft_allocate(content->draft, err));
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
	return changed(content, writer, false, ready_draft(content, content->size, 0, err));
}

bool tmt_content_needs_commit(const struct tmt_content *content, bool final)
{
	return content->is_dirty ||
	       (final && content->draft && content->editor->compress && !content->row_size);
}

static int keep_sealed(struct tmt_content *content, struct tmt_part *part, struct tmt_error *err)
{
	content->sealed = committed_new(&(struct tmt_content_setup){
		.file = &(struct tmt_tensor){ .parts = part, .part_count = 1 } });
	return content->sealed ? 0 : tmt_fail_memory(err);
}

int tmt_content_seal(struct tmt_content *content, bool final, struct tmt_part *out,
		     struct tmt_error *err)
{
	if (content->draft)
		TMT_TRY(tmt_draft_seal(content->draft, final, out, err));
	else
		*out = content->committed->file->parts[0];
	return keep_sealed(content, out, err);
}

int tmt_content_seal_rows(struct tmt_content *content, struct tmt_part *out, struct tmt_error *err)
{
	TMT_TRY(tmt_draft_seal_start(content->draft, whole_rows_size(content), out, err));
	return keep_sealed(content, out, err);
}

void tmt_content_accept(struct tmt_content *content)
{
	committed_unref_at(&content->committed);
	committed_unref_at(&(struct committed *){ TMT_TAKE(content->replaced) });
	content->committed = TMT_TAKE(content->sealed);
	tmt_draft_free(TMT_TAKE(content->fetched));
	const struct tmt_part *part = content->committed->file->parts;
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
