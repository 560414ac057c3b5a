/* AWS Signature Version 4, for a GET request to S3. libcurl has a signer too, but what it signs
 * differs from version to version. */
#pragma once

#include "source/remote/s3/aws_settings.h"

/* Adds the header lines that sign a request. The path and the query are signed as they are spelled,
 * so they must be encoded as tmt_url_add_encoded() does it. */
int tmt_sigv4_add_headers(struct tmt_buffer *out, const char *url, const struct tmt_aws_keys *keys,
			  const char *region, struct tmt_error *err);
