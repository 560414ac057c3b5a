/* An append leaves the manifest of a finished file in place, and its digests make that manifest
 * unique, so it is enough to watch its bytes. A manifest with a journal lies in a writer's slot and
 * will be overwritten, so its digests are compared with those of the file's latest manifest
 * instead. Samples of the blobs stand in where there are no digests, or no time to read a manifest.
 */
#include "store/appends.h"

#include "source/file.h"

enum { SAMPLES = 32, SAMPLE_BYTES = 512 };

struct blob {
	uint64_t offset, length;
	uint64_t digest_hash; /* 0 if it has no digest */
};

struct digest_test {
	struct tmt_append_test test;
	struct tmt_runtime *runtime;
	const struct tmt_format *format;
	const char *name;
	size_t count;
	struct blob blobs[];
};

static int compare_blobs(const void *left, const void *right)
{
	const struct blob *a = left, *b = right;
	return tmt_order(a->offset, b->offset) ?: tmt_order(a->length, b->length);
}

/* Whether a running mount may have made the blob, and be filling it in place. */
static bool may_be_filled(const struct tmt_model *model, const struct tmt_tensor *tensor,
			  const struct tmt_part *part)
{
	return model->zt->has_journal && tensor->time_kind == TMT_TIME_OWN && !part->digest.bytes;
}

/* Fills `out` with the blobs that lie in the file itself and cannot change, sorted. */
static int list_blobs(const struct tmt_model *model, struct tmt_buffer *out, struct tmt_error *err)
{
	TMT_FOR_TENSORS(tensor, model)
		TMT_FOR_PARTS(part, tensor) {
			struct blob blob = { part->offset, part->stored_size, 0 };
			if (part->digest.len > 0)
				blob.digest_hash =
					tmt_hash(part->digest.bytes, part->digest.len, 0);
			if (!part->shard && blob.length > 0 &&
			    !may_be_filled(model, tensor, part) &&
			    tmt_within(blob.offset, blob.length, model->zt->size))
				tmt_buffer_add(out, &blob, sizeof(blob));
		}
	tmt_buffer_sort(out, sizeof(struct blob), compare_blobs);
	return tmt_buffer_check(out, err);
}

static int read_present_blobs(const struct digest_test *test, int fd, struct tmt_buffer *out,
			      struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	const struct tmt_format *format;
	TMT_TRY(tmt_file_from_descriptor(fd, test->name, &source, err));
	TMT_TRY(tmt_format_detect(source, &format, err));
	if (format != test->format)
		return tmt_fail(err, EIO, "it is of another format");
	TMT_TRY(tmt_format_read(format, test->runtime, source, source->size, &model, err));
	return list_blobs(model, out, err);
}

/* A committed blob is never written again, so no later state gives it another digest. */
static int run_digest_test(const struct tmt_append_test *base, int fd, struct tmt_error *err)
{
	const struct digest_test *test = (const struct digest_test *)base;
	TMT_BUFFER(present);
	int rc = read_present_blobs(test, fd, &present, err);
	if (rc < 0)
		return tmt_fail_in(err, rc == -EMFILE || rc == -ENOMEM ? rc : -EIO,
				   "%s has changed since it was opened", test->name);
	TMT_FOR_ITEMS(const struct blob, now, &present) {
		const struct blob *old =
			bsearch(now, test->blobs, test->count, sizeof(*now), compare_blobs);
		if (old && old->digest_hash && now->digest_hash &&
		    old->digest_hash != now->digest_hash)
			return 0;
	}
	return 1;
}

static int pin_samples(struct tmt_monitor *monitor, const struct blob *blobs, size_t count,
		       struct tmt_error *err)
{
	size_t chosen = tmt_min(count, SAMPLES);
	for (size_t i = 0; i < chosen; i++) {
		const struct blob *blob = &blobs[chosen > 1 ? i * (count - 1) / (chosen - 1) : 0];
		uint64_t len = tmt_min(blob->length, SAMPLE_BYTES), room = blob->length - len;
		uint64_t each = tmt_min(SAMPLES / chosen, room / SAMPLE_BYTES + 1);
		for (uint64_t j = 0; j < each; j++)
			TMT_TRY(tmt_monitor_guard(
				monitor, blob->offset + (each > 1 ? room * j / (each - 1) : 0), len,
				err));
	}
	return 0;
}

static int allow_after_finished(struct tmt_monitor *monitor, const struct tmt_zt_file *file,
				const struct blob *blobs, size_t count, struct tmt_error *err)
{
	uint64_t end = tmt_min(file->size, TMT_WATCHED_END),
		 manifest = file->size - file->manifest_offset;
	TMT_TRY(tmt_monitor_guard(monitor, file->size - end, end, err));
	/* The footer of version 2 has the hash of the manifest. */
	if (file->version != &tmt_zt2 && file->manifest_offset > 0 && manifest > end)
		TMT_TRY(tmt_monitor_guard(monitor, file->manifest_offset, manifest, err));
	tmt_monitor_allow_appends(monitor, NULL);
	TMT_FOR_EACH(blob, blobs, count)
		if (!blob->digest_hash)
			return pin_samples(monitor, blobs, count, err);
	return 0;
}

int tmt_appends_allow(struct tmt_runtime *runtime, struct tmt_source *source,
		      const struct tmt_model *model, struct tmt_error *err)
{
	const struct tmt_zt_file *file = model->zt;
	struct tmt_monitor *monitor = tmt_file_monitor(source);
	if (!monitor || !file->version)
		return 0;
	TMT_BUFFER(list);
	TMT_TRY(list_blobs(model, &list, err));
	const struct blob *blobs = TMT_ITEMS(&list, struct blob);
	size_t count = TMT_ITEM_COUNT(&list, struct blob);
	if (!file->has_journal)
		return allow_after_finished(monitor, file, blobs, count, err);

	struct digest_test *test = malloc(sizeof(*test) + list.len);
	if (!test)
		return tmt_fail_memory(err);
	*test = (struct digest_test){
		{ run_digest_test }, runtime, file->version->format, source->name, count
	};
	memcpy(test->blobs, tmt_buffer_span(&list).bytes, list.len);
	tmt_monitor_allow_appends(monitor, &test->test);
	return pin_samples(monitor, blobs, count, err);
}
