/* The fuzz targets. Each takes any bytes, and aborts if core breaks a promise over them. */
#pragma once

#include "tree/tree.h"

#include <stdio.h>

#define PROMISE(condition)                                                                         \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "%s:%d: broken: %s\n", __FILE__, __LINE__, #condition);    \
			abort();                                                                   \
		}                                                                                  \
	} while (0)

/* libFuzzer's interface. The first takes the target's name from $FUZZ_TARGET. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len);

/* These return false for an input that is another target's, so that it is not kept. */
bool fuzz_values(struct tmt_span input);
bool fuzz_adapters(struct tmt_span input);
bool fuzz_deltas(struct tmt_span input);
bool fuzz_encodings(struct tmt_span input);
bool fuzz_history(struct tmt_span input);
bool fuzz_listings(struct tmt_span input);
bool fuzz_looking(struct tmt_span input);
bool fuzz_patches(struct tmt_span input);
bool fuzz_quantized(struct tmt_span input);
bool fuzz_saving(struct tmt_span input);
bool fuzz_mounted(struct tmt_span input);
bool fuzz_records(struct tmt_span input);
bool fuzz_raw_files(struct tmt_span input);

/* Makes an empty directory the current one, until the process ends. */
void bundle_enter_directory(void);

/* Writes one file as it is, unless no file can have that name. */
void bundle_write(const char *name, struct tmt_span content);

/* Writes an input as files in the current directory, and returns the name of the first. Words in
 * the input stand for what mutation would hardly ever get right:
 *
 *     <FILE name>   starts a file, which may be in a folder; what comes before any is called "m"
 *     <PAD>         zeros up to a multiple of 4096
 *     <SEAL>        in zTensor, the footer for a manifest that starts at the last <PAD>; anywhere
 *                   else, sets the first 8 bytes to the length so far, as in safetensors */
const char *bundle_unpack(struct tmt_span input);

/* Removes all files from the current directory. */
void bundle_clear(void);

/* Adds a range of an open file to `out`. */
int explore_range(struct tmt_handle *handle, size_t len, uint64_t offset, struct tmt_buffer *out);

/* Builds the tree of a container, lists all of it, and reads some of each file and view. */
void explore_container(struct tmt_container *container);

/* The same for the model of the folder that an input unpacks to, if that opens. */
void explore_folder(struct tmt_span input, struct tmt_options options);
