/* Opens a source that is no tensor file as a shard index. */
#pragma once

#include "format/format.h"

#define tmt_shard_index_probe(source) true
#define tmt_shard_index_read tmt_format_open
