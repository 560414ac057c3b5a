#include "source/remote/s3/sigv4.h"

#include "source/remote/http/http.h"

#include <nettle/base16.h>
#include <nettle/hmac.h>
#include <nettle/sha2.h>

#define ALGORITHM "AWS4-HMAC-SHA256"
/* The SHA-256 of nothing, which is the body of every request. */
#define EMPTY_PAYLOAD "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

static void add_hex(struct tmt_buffer *out, const uint8_t digest[static SHA256_DIGEST_SIZE])
{
	char text[2 * SHA256_DIGEST_SIZE];
	base16_encode_update(text, SHA256_DIGEST_SIZE, digest);
	tmt_buffer_add(out, text, sizeof(text));
}

static void add_hash(struct tmt_buffer *out, struct tmt_span text)
{
	struct sha256_ctx context;
	uint8_t digest[SHA256_DIGEST_SIZE];
	sha256_init(&context);
	sha256_update(&context, text.len, (const uint8_t *)text.bytes);
	sha256_digest(&context, sizeof(digest), digest);
	add_hex(out, digest);
}

/* Each step is authenticated with the result of the one before, and the first with the secret. */
static void add_signature(struct tmt_buffer *out, struct tmt_span secret, const char *const *steps)
{
	uint8_t digest[SHA256_DIGEST_SIZE] = { 0 };
	for (struct tmt_span key = secret; *steps; steps++) {
		struct hmac_sha256_ctx context;
		hmac_sha256_set_key(&context, key.len, (const uint8_t *)key.bytes);
		hmac_sha256_update(&context, strlen(*steps), (const uint8_t *)*steps);
		hmac_sha256_digest(&context, sizeof(digest), digest);
		key = (struct tmt_span){ (const char *)digest, sizeof(digest) };
	}
	add_hex(out, digest);
}

struct parameter {
	const char *name, *value;
};

static int compare_parameters(const void *left, const void *right)
{
	const struct parameter *a = left, *b = right;
	return strcmp(a->name, b->name) ?: strcmp(a->value, b->value);
}

/* Takes `query` apart in place. */
static void add_sorted_query(struct tmt_buffer *out, char *query)
{
	TMT_BUFFER(sorted);
	for (char *rest; (rest = strsep(&query, "&")) && *rest;) {
		const char *name = strsep(&rest, "=");
		tmt_buffer_add(&sorted, &(struct parameter){ name, rest ?: "" },
			       sizeof(struct parameter));
	}
	out->failed |= sorted.failed;
	tmt_buffer_sort(&sorted, sizeof(struct parameter), compare_parameters);
	const struct parameter *parameters = TMT_ITEMS(&sorted, struct parameter);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&sorted, struct parameter); i++)
		tmt_buffer_printf(out, "%s%s=%s", i ? "&" : "", parameters[i].name,
				  parameters[i].value);
}

int tmt_sigv4_add_headers(struct tmt_buffer *out, const char *url, const struct tmt_aws_keys *keys,
			  const char *region, struct tmt_error *err)
{
	TMT_URL_PARTS(parts);
	TMT_TRY(tmt_url_parse(url, &parts, err));
	char day[sizeof("20240219")], moment[sizeof("20240219T110953Z")];
	struct tm now;
	gmtime_r(&(time_t){ time(NULL) }, &now);
	strftime(day, sizeof(day), "%Y%m%d", &now);
	strftime(moment, sizeof(moment), "%Y%m%dT%H%M%SZ", &now);

	/* They are sent in the form and order in which they are signed. libcurl adds Host. */
	TMT_BUFFER(headers);
	tmt_buffer_printf(&headers, "x-amz-content-sha256:" EMPTY_PAYLOAD "\nx-amz-date:%s\n",
			  moment);
	if (keys->token)
		tmt_buffer_printf(&headers, "x-amz-security-token:%s\n", keys->token);
	const char *names = keys->token ?
				    "host;x-amz-content-sha256;x-amz-date;x-amz-security-token" :
				    "host;x-amz-content-sha256;x-amz-date";

	TMT_BUFFER(canonical);
	tmt_buffer_printf(&canonical, "GET\n%s\n", parts.path);
	add_sorted_query(&canonical, parts.query);
	tmt_buffer_printf(&canonical, "\nhost:%s\n%s\n%s\n" EMPTY_PAYLOAD,
			  tmt_url_authority(&parts), tmt_buffer_string(&headers), names);

	TMT_BUFFER(scope);
	TMT_BUFFER(statement);
	TMT_BUFFER(secret);
	tmt_buffer_printf(&scope, "%s/%s/s3/aws4_request", day, region);
	tmt_buffer_printf(&statement, ALGORITHM "\n%s\n%s\n", moment, tmt_buffer_string(&scope));
	add_hash(&statement, tmt_buffer_span(&canonical));
	tmt_buffer_printf(&secret, "AWS4%s", keys->secret);

	tmt_buffer_printf(out,
			  "%sAuthorization: " ALGORITHM
			  " Credential=%s/%s, SignedHeaders=%s, Signature=",
			  tmt_buffer_string(&headers), keys->id, tmt_buffer_string(&scope), names);
	add_signature(out, tmt_buffer_span(&secret),
		      (const char *[]){ day, region, "s3", "aws4_request",
					tmt_buffer_string(&statement), NULL });
	tmt_buffer_add_byte(out, '\n');
	out->failed |= headers.failed || canonical.failed || scope.failed || statement.failed ||
		       secret.failed;
	return tmt_buffer_check(out, err);
}
