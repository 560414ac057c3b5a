#include "base/digest.h"

#include <isa-l/crc.h>
#include <nettle/sha2.h>
#include <nettle/version.h>
#include <stdio.h>
#include <strings.h>

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>
#ifdef HAVE_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

struct tmt_digest {
	union {
		XXH3_state_t xxh3;
		struct sha256_ctx sha256;
		uint32_t crc;
	};
	enum tmt_digest_kind kind;
};

#if defined(HAVE_XXH_DISPATCH) && defined(__x86_64__)
#include <immintrin.h>

__attribute__((target("avx"))) static void zero_upper_halves(void)
{
	_mm256_zeroupper();
}

/* xxHash's vector loops leave the upper halves of the registers in use, which on Intel's
 * processors slows down the thread's SSE instructions until they are cleared. */
static void leave_vector_code(void)
{
	if (__builtin_cpu_supports("avx"))
		zero_upper_halves();
}
#else
static void leave_vector_code(void)
{
}
#endif

uint64_t tmt_hash(const void *bytes, size_t len, uint64_t seed)
{
	uint64_t hash = XXH3_64bits_withSeed(bytes, len, seed);
	leave_vector_code();
	return hash;
}

enum tmt_digest_kind tmt_digest_kind_of(struct tmt_span recorded)
{
	if (tmt_span_starts(recorded, "xxh3:"))
		return TMT_DIGEST_XXH3;
	if (tmt_span_starts(recorded, "sha256:"))
		return TMT_DIGEST_SHA256;
	if (tmt_span_starts(recorded, "crc32c:0x") || tmt_span_starts(recorded, "crc32c:0X"))
		return TMT_DIGEST_CRC32C;
	return TMT_DIGEST_UNKNOWN;
}

struct tmt_digest *tmt_digest_new(enum tmt_digest_kind kind)
{
	assert(kind != TMT_DIGEST_UNKNOWN);
	struct tmt_digest *digest = aligned_alloc(_Alignof(struct tmt_digest), sizeof(*digest));
	if (digest) {
		*digest = (struct tmt_digest){ .kind = kind };
		tmt_digest_reset(digest);
	}
	return digest;
}

void tmt_digest_reset(struct tmt_digest *digest)
{
	if (digest->kind == TMT_DIGEST_XXH3)
		XXH3_64bits_reset(&digest->xxh3);
	else if (digest->kind == TMT_DIGEST_SHA256)
		sha256_init(&digest->sha256);
	else
		digest->crc = 0;
}

/* Unlike its CRC-32, ISA-L's CRC-32C takes an int for the length and does not invert. */
static uint32_t add_to_crc32c(uint32_t crc, const uint8_t *bytes, size_t len)
{
	for (size_t done = 0; done < len; done += TMT_GIB)
		crc = ~crc32_iscsi((uint8_t *)bytes + done, (int)tmt_min(len - done, TMT_GIB),
				   ~crc);
	return crc;
}

uint32_t tmt_crc32c(struct tmt_span bytes)
{
	return add_to_crc32c(0, (const uint8_t *)bytes.bytes, bytes.len);
}

void tmt_digest_add(struct tmt_digest *digest, const void *bytes, size_t len)
{
	if (digest->kind == TMT_DIGEST_XXH3)
		XXH3_64bits_update(&digest->xxh3, bytes, len);
	else if (digest->kind == TMT_DIGEST_SHA256)
		sha256_update(&digest->sha256, len, bytes);
	else if (digest->kind == TMT_DIGEST_CRC32)
		digest->crc = crc32_gzip_refl(digest->crc, bytes, len);
	else
		digest->crc = add_to_crc32c(digest->crc, bytes, len);
	leave_vector_code();
}

static void sha256_text(struct sha256_ctx state, char out[static TMT_DIGEST_TEXT_MAX])
{
	uint8_t sum[SHA256_DIGEST_SIZE];
#if NETTLE_VERSION_MAJOR >= 4
	sha256_digest(&state, sum);
#else
	sha256_digest(&state, sizeof(sum), sum);
#endif
	out = stpcpy(out, "sha256:");
	for (size_t i = 0; i < sizeof(sum); i++)
		snprintf(out + 2 * i, 3, "%02x", sum[i]);
}

void tmt_digest_text(const struct tmt_digest *digest, char out[static TMT_DIGEST_TEXT_MAX])
{
	if (digest->kind == TMT_DIGEST_XXH3)
		snprintf(out, TMT_DIGEST_TEXT_MAX, "xxh3:%016" PRIx64,
			 (uint64_t)XXH3_64bits_digest(&digest->xxh3));
	else if (digest->kind == TMT_DIGEST_SHA256)
		sha256_text(digest->sha256, out);
	else if (digest->kind == TMT_DIGEST_CRC32)
		snprintf(out, TMT_DIGEST_TEXT_MAX, "%08" PRIx32, digest->crc);
	else
		snprintf(out, TMT_DIGEST_TEXT_MAX, "crc32c:0x%08" PRIX32, digest->crc);
}

bool tmt_digest_matches(const struct tmt_digest *digest, struct tmt_span recorded)
{
	char text[TMT_DIGEST_TEXT_MAX] = "";
	if (recorded.len >= sizeof(text))
		return false;
	if (digest->kind == TMT_DIGEST_CRC32C) {
		/* A CRC-32C is recorded as a number, which may lack its leading zeros. */
		char *end;
		memcpy(text, recorded.bytes, recorded.len);
		return strtoull(text + strlen("crc32c:"), &end, 16) == digest->crc && !*end;
	}
	tmt_digest_text(digest, text);
	return strlen(text) == recorded.len && strncasecmp(text, recorded.bytes, recorded.len) == 0;
}
