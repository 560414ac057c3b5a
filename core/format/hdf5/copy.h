/* Copies of HDF5 files that libhdf5 cannot map, because they are compressed or remote. All lie in
 * one temporary file, so that any number of them hold one descriptor. */
#pragma once

#include "stream/stream.h"

/* Copies a stream to `*offset` of a new source, which has a descriptor. The disk space is given
 * back when the source goes. Thread-safe. */
int tmt_hdf5_copy(struct tmt_stream *stream, const char *name, struct tmt_source **out,
		  uint64_t *offset, struct tmt_error *err);
