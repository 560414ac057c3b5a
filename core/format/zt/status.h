/* What a zTensor file or an overlay records besides the model: the times of the model and of each
 * tensor, which dimension of a tensor is -1, and the room that is reserved behind a log.
 *
 * It is one key in the manifest's root, which other readers skip; tensormount-store(5) defines it.
 * Other writers drop that key or copy it blindly. So a tensor's record is found by its fingerprint,
 * and the rest counts only while the seal, a hash of the objects and attributes, still matches. */
#pragma once

#include "model/model.h"
#include "model/times.h"

#define TMT_ZT_STATUS_KEY "tensormount.status"

/* One tensor's record, as it is stored: three little-endian numbers. */
struct tmt_zt_record {
	uint8_t fingerprint[8], mtime[8], details[8];
};
_Static_assert(sizeof(struct tmt_zt_record) == 24, "records are stored as they are");

struct tmt_zt_status {
	bool is_sealed; /* no other program has edited the file since */
	/* Unless it is sealed, they are the file's mtime. */
	struct tmt_model_times times;
	int64_t base_time;	 /* in an overlay, that of the base when it was written */
	struct tmt_span records; /* sorted by fingerprint; absent if the file has no status */
};

struct tmt_zt_record tmt_zt_record_of(const struct tmt_tensor *tensor);
void tmt_zt_record_drop_reserved(struct tmt_zt_record *record);
/* For qsort() and bsearch(), of anything that starts with a record. */
int tmt_zt_record_compare(const void *left, const void *right);

/* Gives a tensor the time and the inferred dimension that are recorded for it, and returns the
 * record. NULL if there is none. */
const struct tmt_zt_record *tmt_zt_status_apply(const struct tmt_zt_status *status,
						struct tmt_tensor *tensor);

/* For the readers. The first takes the values of three keys of the manifest, and ignores a status
 * that is absent or damaged. The second, once the model is complete, sets the reserved room and
 * every tensor's time, which without a record is the file's. */
void tmt_zt_status_decode(struct tmt_zt_status *status, struct tmt_span value,
			  struct tmt_span objects, struct tmt_span attributes);
int tmt_zt_status_apply_all(struct tmt_model *model, struct tmt_error *err);

/* The seal for a manifest's encoded objects and attributes, of which the latter may be absent. */
uint64_t tmt_zt_status_seal(struct tmt_span objects, struct tmt_span attributes);

/* The bytes that precede the records in the stored byte string. */
enum { TMT_ZT_STATUS_HEAD = 40 };
void tmt_zt_status_add_head(struct tmt_buffer *out, uint64_t seal, struct tmt_model_times times,
			    int64_t base_time);
