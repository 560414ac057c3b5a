/* Container formats. To add one, write a file that defines its tmt_format and give that a row in
 * format.c. */
#pragma once

#include "model/model.h"

enum { TMT_PROBE_BYTES = 1024 };

struct tmt_format_input {
	struct tmt_runtime *runtime;
	struct tmt_source *source;
	uint64_t size; /* of the container: the source's, unless repair is trying a shorter one */
	struct tmt_model *model;
};

struct tmt_format {
	const char *name;	   /* as user.tensor.format shows it */
	const char *file_names[8]; /* patterns for the usual ones, and a NULL */
	bool has_weak_magic;	   /* files of other kinds can pass `probe` by chance */
	/* Whether a file that starts with `head`, at most TMT_PROBE_BYTES, is meant to be one. */
	bool (*probe)(struct tmt_span head, uint64_t size);
	/* Fills the model from the headers. A problem with one tensor makes it skipped or gives
	 * it a fault; a failure refuses the whole file. -EUCLEAN says that the end of a zTensor
	 * file is torn, so that an earlier state may lie before it. */
	int (*read)(const struct tmt_format_input *input, struct tmt_error *err);
};

extern const struct tmt_format tmt_format_zt2, tmt_format_zt1, tmt_format_safetensors,
	tmt_format_gguf, tmt_format_npy, tmt_format_hdf5, tmt_format_zip, tmt_format_torch,
	tmt_format_idx, tmt_format_onnx;

/* Recognises a file by its content. Returns -ENOEXEC, and says what the file seems to be instead,
 * if it is of no format that we read. */
int tmt_format_detect(struct tmt_source *source, const struct tmt_format **out,
		      struct tmt_error *err);

/* The first format whose probe takes a file of `size` bytes that starts with `head`, or NULL. */
const struct tmt_format *tmt_format_probe(struct tmt_span head, uint64_t size);

/* The format whose files are usually called so, in any letter case, or NULL. */
const struct tmt_format *tmt_format_of_name(const char *name);

static inline bool tmt_format_is_usual_name(const char *name)
{
	return tmt_format_of_name(name);
}

/* Reads the first `size` bytes of a source as a container. */
int tmt_format_read(const struct tmt_format *format, struct tmt_runtime *runtime,
		    struct tmt_source *source, uint64_t size, struct tmt_model **out,
		    struct tmt_error *err);

/* For formats: these refuse, with -EFBIG, what is over the limit. */
int tmt_format_check_header_size(uint64_t size, struct tmt_error *err);
int tmt_format_check_rank(uint64_t rank, struct tmt_error *err);

/* For formats: reads a header into the model's arena, if it is within the limit. */
int tmt_format_load(const struct tmt_format_input *input, uint64_t offset, uint64_t len,
		    struct tmt_span *out, struct tmt_error *err);

/* For formats: reads JSON as a CBOR item in the model's arena. */
int tmt_format_load_json(const struct tmt_format_input *input, uint64_t offset, uint64_t len,
			 struct tmt_span *out, struct tmt_error *err);

/* For formats: gives the model a copy of a CBOR map as its attributes. */
int tmt_format_set_attributes(const struct tmt_format_input *input, const struct tmt_buffer *map,
			      struct tmt_error *err);

/* For formats: lets a failure cost only the entry `name`, if it is -EBADMSG for one that is damaged
 * or -ENOTSUP for one that we do not serve. Returns any other `rc` as it is. */
int tmt_format_skip(struct tmt_model *model, struct tmt_span name, int rc, struct tmt_error *err);

/* For formats: the failure for a file of `size` bytes that should have `expected`. */
int tmt_format_cut_short(uint64_t size, uint64_t expected, struct tmt_error *err);
