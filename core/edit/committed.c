#include "edit/committed.h"

#include "base/interrupt.h"
#include "model/verify.h"

struct tmt_committed *tmt_committed_new(const struct tmt_part *part,
					const struct tmt_tensor *to_verify, atomic_bool *verified)
{
	struct tmt_part only = *part;
	TMT_AUTOCOMMITTED struct tmt_committed *committed = calloc(1, sizeof(*committed));
	if (!committed)
		return NULL;
	committed->references = 1;
	pthread_mutex_init(&committed->opening, NULL);
	committed->verified = verified;
	committed->to_verify = tmt_tensor_ref(to_verify);
	committed->file = tmt_tensor_copy(&(struct tmt_tensor){ .parts = &only, .part_count = 1 });
	return committed->file ? TMT_TAKE(committed) : NULL;
}

struct tmt_committed *tmt_committed_ref(struct tmt_committed *committed)
{
	committed->references++;
	return committed;
}

void tmt_committed_unref(struct tmt_committed *committed)
{
	if (!committed || --committed->references > 0)
		return;
	tmt_stream_unref(committed->stream);
	pthread_mutex_destroy(&committed->opening);
	free(committed->damage);
	tmt_tensor_unref(committed->to_verify);
	tmt_tensor_unref(committed->file);
	free(committed);
}

int tmt_committed_open(struct tmt_runtime *runtime, struct tmt_committed *committed,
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
