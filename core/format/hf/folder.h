/* A model as the folder that transformers, diffusers and vLLM load: its side files, and for each
 * component its weights as safetensors, in shards with an index if there are several.
 *
 * A safetensors file that the model was read from is part of the folder as it is, for as long as
 * the model has exactly its tensors and attributes. */
#pragma once

#include "model/model.h"

struct tmt_hf_settings {
	uint64_t shard_size; /* for weights that have to be cut; 0 for the default */
	bool cuts_anew;	     /* even those that are in safetensors files already */
	bool verify;	     /* as for tmt_export_open() */
};

struct tmt_hf_file {
	const char *path;
	uint64_t size;
	const char *failure; /* NULL, or why safetensors cannot hold what belongs in it */
	/* Its bytes are those of exactly one of these. */
	const struct tmt_tensor *side_file;
	struct tmt_source *original;
	struct tmt_model *shard;
	struct tmt_span text;
};

struct tmt_hf_folder {
	atomic_uint references;
	struct tmt_runtime *runtime;
	struct tmt_model *model;
	struct tmt_hf_settings settings;
	struct tmt_buffer files; /* struct tmt_hf_file */
	struct tmt_arena arena;
};

#define TMT_FOR_HF_FILES(file, folder)                                                             \
	TMT_FOR_ITEMS(const struct tmt_hf_file, file, &(folder)->files)

/* Reads only headers and configs. The folder keeps a reference to the model. */
int tmt_hf_folder_new(struct tmt_runtime *runtime, struct tmt_model *model,
		      struct tmt_hf_settings settings, struct tmt_hf_folder **out,
		      struct tmt_error *err);

struct tmt_hf_folder *tmt_hf_folder_ref(struct tmt_hf_folder *folder);
void tmt_hf_folder_unref(struct tmt_hf_folder *folder); /* takes NULL too */
TMT_DEFINE_CLEANUP(tmt_hf_folder_unref, struct tmt_hf_folder)
#define TMT_AUTOHFFOLDER TMT_CLEANUP(tmt_hf_folder_unref_at)

/* Thread-safe. The folder must outlive the stream. -ENOTSUP for a file with a `failure`. */
int tmt_hf_file_open(const struct tmt_hf_folder *folder, const struct tmt_hf_file *file,
		     struct tmt_stream **out, struct tmt_error *err);
