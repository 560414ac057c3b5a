/* The digests that containers record, as "algorithm:hex". */
#pragma once

#include "base/error.h"
#include "base/span.h"

enum tmt_digest_kind {
	TMT_DIGEST_UNKNOWN,
	TMT_DIGEST_XXH3,
	TMT_DIGEST_SHA256,
	TMT_DIGEST_CRC32C,
	TMT_DIGEST_CRC32, /* a zip archive's, spelled as 8 hex digits alone */
};
enum { TMT_DIGEST_TEXT_MAX = sizeof("sha256:") + 64 };

struct tmt_digest;

/* The algorithm that a recorded digest names. */
enum tmt_digest_kind tmt_digest_kind_of(struct tmt_span recorded);

/* NULL without memory. Release with free(). */
struct tmt_digest *tmt_digest_new(enum tmt_digest_kind kind);
void tmt_digest_reset(struct tmt_digest *digest);
void tmt_digest_add(struct tmt_digest *digest, const void *bytes, size_t len);

/* The digest of all bytes so far, spelled as zTensor does. More may be added afterwards. */
void tmt_digest_text(const struct tmt_digest *digest, char out[static TMT_DIGEST_TEXT_MAX]);

/* Whether the bytes so far have the recorded digest, in any spelling that zTensor allows. */
bool tmt_digest_matches(const struct tmt_digest *digest, struct tmt_span recorded);

uint32_t tmt_crc32c(struct tmt_span bytes);

/* XXH3-64. Stable across releases: paths and manifests depend on it. */
uint64_t tmt_hash(const void *bytes, size_t len, uint64_t seed);
