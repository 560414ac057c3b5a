/* The table of file formats. To add one, define its tmt_format in a file or folder of its own,
 * declare it below, and list it in format.c. reader.h and writer.h have what formats share. */
#pragma once

#include "model/model.h"

enum { TMT_PROBE_BYTES = 1024 };

struct tmt_concat;
struct tmt_fileset;
struct tmt_zip_format;

struct tmt_format_input {
	struct tmt_runtime *runtime;
	struct tmt_source *source;
	uint64_t size; /* of the container: the source's, unless repair is trying a shorter one */
	struct tmt_model *model;
};

struct tmt_folder_input {
	struct tmt_runtime *runtime;
	struct tmt_fileset *files;
	struct tmt_model *model;
	const char *chosen; /* the entry that -o weights names, or NULL */
};

/* How a format is recognised and read as a folder, which may also lie in a zip or tar archive.
 * Lists end with NULL. */
struct tmt_folder_format {
	/* Shell patterns; a folder that has such an entry is given to `read`. With `lists_tensors`
	 * they are plain names, so that they are found without listing the folder. */
	const char *markers[8];
	/* Patterns for the entries that belong to the checkpoint, and so are no side files. With
	 * "*" first it has none, and the folder is not listed for them. */
	const char *own_entries[12];
	/* Whether a mirror lists the tensors in place of the folder's entries, and a command takes
	 * the folder for one container. Such a format comes before any weight file in the folder;
	 * any other comes after the standard names, and is served only as the folder's model. */
	bool lists_tensors;
	/* As a format's `read`. -ENOMEDIUM, with nothing added, says that the folder is not such a
	 * checkpoint after all. */
	int (*read)(const struct tmt_folder_input *input, struct tmt_error *err);
};

/* Only `name` is required. Lists end with NULL, and `head` is the start of the file. */
struct tmt_format {
	const char *name;	   /* as user.tensor.format shows it */
	const char *file_names[8]; /* shell patterns for the usual ones */
	/* The attributes that describe the whole model, if they are not the usual ones of
	 * safetensors and GGUF. A key that ends in a dot stands for all that start with it. */
	const char *const *global_attributes;

	/* A file is recognised by the first of these three that matches for any format. */
	const char *magics[3];
	bool (*probe)(struct tmt_span head, uint64_t size);
	bool (*search)(struct tmt_source *source,
		       struct tmt_span head); /* may read beyond `head` */

	/* If other files can pass `probe`, then in a directory it must also have a usual name, or
	 * `confirm` must return 1 rather than 0. That gets no `source` for a compressed file. */
	bool needs_usual_name;
	int (*confirm)(struct tmt_runtime *runtime, struct tmt_source *source, struct tmt_span head,
		       struct tmt_error *err);

	/* Fills the model from the headers. A problem with one tensor makes it skipped or gives
	 * it a fault; a failure refuses the whole file. -EUCLEAN says that the end of a zTensor
	 * file is torn, so that an earlier state may lie before it. */
	int (*read)(const struct tmt_format_input *input, struct tmt_error *err);
	/* How it is recognised and read as a zip archive; see archive/zip.h. */
	const struct tmt_zip_format *in_zip;
	const struct tmt_folder_format *in_folder;

	/* For a format that is written as one stream: fills in the file's header, and a piece for
	 * each tensor. Fails with -ENOTSUP for what the format cannot hold. */
	int (*lay_out)(const struct tmt_model *model, struct tmt_concat *file,
		       struct tmt_error *err);
	const char *extension; /* of the files written, with its dot */
};

extern const struct tmt_format tmt_format_zt2, tmt_format_zt1, tmt_format_safetensors,
	tmt_format_gguf, tmt_format_torch, tmt_format_npy, tmt_format_npz, tmt_format_hdf5,
	tmt_format_keras, tmt_format_idx, tmt_format_onnx;

extern const struct tmt_format tmt_format_zarr, tmt_format_orbax, tmt_format_orbax_step,
	tmt_format_tensorflow;

extern const struct tmt_format tmt_format_dcp, tmt_format_dcp_shards, tmt_format_torch_ranks,
	tmt_format_deepspeed, tmt_format_pt2;

/* These hold other formats, and give the model the name of the format that they find. */
extern const struct tmt_format tmt_format_zip, tmt_format_tar, tmt_format_shard_index;

/* The table, which ends with NULL. */
extern const struct tmt_format *const tmt_formats[];

#define TMT_FOR_FORMATS(format)                                                                    \
	for (const struct tmt_format *const *row_ = tmt_formats, *(format); ((format) = *row_);    \
	     row_++)

/* Counts through the formats that have `lay_out`; NULL after the last. */
const struct tmt_format *tmt_format_writable(size_t index);

/* The `global_attributes` of the format of this name, or the usual ones. */
const char *const *tmt_format_global_attributes(const char *name);

/* Recognises a tensor file by its content. Returns -ENOEXEC, and says what the file seems to be
 * instead, if it is of no format that we read or is a shard index. */
int tmt_format_detect(struct tmt_source *source, const struct tmt_format **out,
		      struct tmt_error *err);

/* The steps of that: by `magics` and `probe`, and by `search`. NULL if no format matches. */
const struct tmt_format *tmt_format_probe(struct tmt_span head, uint64_t size);
const struct tmt_format *tmt_format_search(struct tmt_source *source, struct tmt_span head);

/* The format whose files are usually called so, in any letter case, or NULL. */
const struct tmt_format *tmt_format_of_name(const char *name);

static inline bool tmt_format_is_usual_name(const char *name)
{
	return tmt_format_of_name(name);
}

/* Recognises and reads a tensor file or a shard index. */
int tmt_format_open(struct tmt_runtime *runtime, struct tmt_source *source, struct tmt_model **out,
		    struct tmt_error *err);

/* Seals the sets of files that a model holds, once it has been read; see source/fileset.h. */
void tmt_format_seal(const struct tmt_model *model);

/* Reads the first `size` bytes of a source as a container. */
int tmt_format_read(const struct tmt_format *format, struct tmt_runtime *runtime,
		    struct tmt_source *source, uint64_t size, struct tmt_model **out,
		    struct tmt_error *err);
