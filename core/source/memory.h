/* Bytes in memory as a source, for tensors whose data is part of a header. */
#pragma once

#include "base/span.h"
#include "source/source.h"

/* Copies the bytes. It has no siblings. NULL without memory. */
struct tmt_source *tmt_memory_source_new(struct tmt_span bytes);
