/* Patches change a run of bytes, the original: they keep as much of its start as all of them do,
 * pad that with zeros to the size that the last one has, and replace their ranges. A patch's blob
 * is the new bytes followed by an index, as tensormount-overlay(5) defines. */
#pragma once

#include "base/intervals.h"
#include "stream/stream.h"

/* This bounds the memory of an open patch. */
enum { TMT_PATCH_MAX_RANGES = 1 << 16 };

struct tmt_patch {
	uint64_t kept, size;
	struct tmt_buffer ranges; /* intervals, whose positions are in the blob */
	struct tmt_stream *blob;  /* a reference; NULL while the patch is being written */
};

void tmt_patch_free(struct tmt_patch *patch);

/* The same for each tmt_patch of a buffer, and the buffer. */
void tmt_patches_free(struct tmt_buffer *patches);
#define TMT_PATCHES(name) TMT_CLEANUP(tmt_patches_free) struct tmt_buffer name = { 0 }

/* Reads the index of a blob, and adds its tmt_patch to a buffer. -EBADMSG if it is malformed. */
int tmt_patches_add(struct tmt_buffer *patches, struct tmt_stream *blob, struct tmt_error *err);

/* Adds the index, which goes behind the bytes of the ranges. */
void tmt_patch_add_index(struct tmt_buffer *out, const struct tmt_patch *patch);
uint64_t tmt_patch_index_size(size_t ranges);

/* The least of `kept` and what each patch of a buffer keeps. */
uint64_t tmt_patches_kept(const struct tmt_buffer *patches, uint64_t kept);

/* Replaces the ranges of each patch in turn, in `len` bytes which are those from `offset` on. */
int tmt_patches_apply(const struct tmt_buffer *patches, void *bytes, size_t len, uint64_t offset,
		      struct tmt_error *err);

/* `original` with patches applied, of which there is at least one. Takes over their buffer. With
 * `reads_all`, whoever reads all of the stream has read all of `original`, the bytes that are
 * replaced or cut off too, and so has met its check. */
int tmt_patched_open(struct tmt_stream *original, struct tmt_buffer *patches, bool reads_all,
		     struct tmt_stream **out, struct tmt_error *err);
