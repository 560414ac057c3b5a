/* Times as S3, the hub and credential programs write them. */
#pragma once

#include "base/span.h"

/* Reads "2024-02-19T11:09:53", with or without a fraction and a zone (default: UTC). Returns 0 if
 * it is not such a time. */
time_t tmt_parse_iso_time(struct tmt_span text);
