/* What the zTensor versions share, and what the store needs to know to append to each. */
#pragma once

#include "format/reader.h"
#include "format/zt/status.h"

enum { TMT_ZT_MAGIC_SIZE = 8, TMT_ZT_FOOTER_MAX = 40 };

/* A version of zTensor that can be written. */
struct tmt_zt_version {
	const char *name; /* as -o zt= takes it */
	const struct tmt_format *format;
	const char *magic; /* starts the file and ends the footer */
	size_t footer_size;
	uint64_t alignment; /* of blobs */
	uint64_t manifest_alignment;
	bool manifest_meets_footer; /* no gap may lie between them */
	size_t max_name;	    /* of tensors, parts and attributes */
	enum tmt_digest_kind digest;
	bool digest_is_of_stored;
	const struct tmt_encoding *compressed;
	struct tmt_span empty_manifest;

	/* Fills the model from the `manifest` of its tmt_zt_file, which is unchecked. */
	int (*parse)(const struct tmt_format_input *input, struct tmt_error *err);
	/* Adds a tensor's entry in the manifest, without its name. */
	void (*add_object)(struct tmt_buffer *out, const struct tmt_tensor *tensor);
	/* The footer, to go at `footer_offset`, for a manifest at `offset`. */
	void (*make_footer)(uint8_t *out, uint64_t footer_offset, struct tmt_span manifest,
			    uint64_t offset);
};

extern const struct tmt_zt_version tmt_zt2, tmt_zt12;

/* A manifest written during a mount has this under TMT_ZT_JOURNAL_KEY; the last one, written when
 * the mount ends, does not. tensormount-store(5) gives the encoding. */
struct tmt_zt_journal {
	uint64_t session;	/* random, the same throughout a mount */
	uint64_t generation;	/* rises with each commit */
	uint64_t data_end;	/* no commit has used a byte from here on */
	uint64_t unsynced_from; /* blobs from here on may not have reached the disk */
	/* These two are only for writing. */
	uint64_t checksum;
	bool has_records; /* they may follow the manifest; see records.h */
};

#define TMT_ZT_JOURNAL_KEY "tensormount.journal"
/* Where a manifest must meet its footer, a last byte string under this key spans the gap. */
#define TMT_ZT_PADDING_KEY "tensormount.padding"

/* Adds a journal as a byte string whose checksum is still to be set. */
void tmt_zt_journal_add(struct tmt_buffer *out, const struct tmt_zt_journal *journal);

/* Sets the checksum of the journal that ends at `journal_end`. It covers all of `manifest`,
 * which must not have its padding yet. */
void tmt_zt_journal_seal(struct tmt_buffer *manifest, size_t journal_end);

/* A zTensor file as it was read. */
struct tmt_zt_file {
	const struct tmt_zt_version *version; /* NULL before 1.1 */
	const char *why_read_only;	      /* NULL if it can be appended to */
	struct tmt_runtime *runtime;
	struct tmt_source *source;
	uint64_t size;
	int64_t mtime;
	struct tmt_span manifest;
	uint64_t manifest_offset;
	bool manifest_is_normalized; /* so its bytes are not those in the file */
	uint64_t blobs_end;	     /* of the last blob in this file itself */
	bool has_journal;
	struct tmt_zt_journal journal;
	/* The records that follow the manifest, whose changes `manifest` and `journal` include. */
	struct {
		size_t count;
		bool are_overtaken;	/* if there were any, another program has dropped them */
		uint64_t end, checksum; /* of the last; `end` is 0 if none can follow */
		struct tmt_span stored_manifest;
	} records;
	struct tmt_zt_status status;
	const struct tmt_model *model; /* that was read from it */
	struct tmt_shard *shards;      /* sorted by the length of their names, then the names */
	size_t shard_count;
};

/* The manifest without the changes of records. */
static inline struct tmt_span tmt_zt_stored_manifest(const struct tmt_zt_file *file)
{
	return file->records.count > 0 ? file->records.stored_manifest : file->manifest;
}

/* The model of another manifest of the same file, which is copied. It lies at `offset`, and its
 * blobs within `size`. Tensors without a recorded time get `mtime`. */
int tmt_zt_parse(const struct tmt_zt_file *file, struct tmt_span manifest, uint64_t offset,
		 uint64_t size, int64_t mtime, struct tmt_model **out, struct tmt_error *err);

/* Adds a manifest with a key of its root set to `value`, or removed if that is absent. */
void tmt_zt_add_manifest_with(struct tmt_buffer *out, struct tmt_span manifest, const char *key,
			      struct tmt_span value);

/* The rest is for the readers and writers of the versions. */

/* Gives the model its tmt_zt_file. */
int tmt_zt_file_new(const struct tmt_format_input *input, struct tmt_zt_file **out,
		    struct tmt_error *err);

/* Reads the last `len` bytes of a file, which must have at least `least_size`. */
int tmt_zt_read_footer(const struct tmt_format_input *input, void *out, size_t len,
		       size_t least_size, struct tmt_error *err);

/* Sets the file's `manifest` and `manifest_offset`, if it is within the limits. */
int tmt_zt_load_manifest(const struct tmt_format_input *input, uint64_t offset, uint64_t len,
			 struct tmt_error *err);

/* Takes the journal, if the manifest has one. -EBADMSG if its checksum is wrong. */
int tmt_zt_journal_read(struct tmt_zt_file *file, struct tmt_span journal, struct tmt_span padding,
			struct tmt_error *err);

/* Sets a part's type from its plain type and, if present, the name of a logical one. */
void tmt_zt_set_type(struct tmt_part *part, const struct tmt_dtype *plain, struct tmt_span logical);

/* Adds a pair, unless the text is absent. */
void tmt_zt_add_text(struct tmt_cbor_map *map, const char *key, struct tmt_span text);

/* Adds "dtype" and, unless the type is plain, "type". */
void tmt_zt_add_type(struct tmt_cbor_map *map, const struct tmt_part *part);

/* How a version spells a tensor's entry. */
struct tmt_zt_object_keys {
	const char *const *of_object, *const *of_part; /* all that it defines, and a NULL */
	const char *layout;
	const char *parts;
	/* Adds a part's type, place and encoding. */
	void (*add_part)(struct tmt_cbor_map *map, const struct tmt_part *part);
};

/* Adds a tensor's entry. Its layout is spelled as it was read, or else as `layout`, or if that is
 * absent as zTensor 2 spells it. */
void tmt_zt_add_object(struct tmt_buffer *out, const struct tmt_tensor *tensor,
		       const struct tmt_zt_object_keys *keys, struct tmt_span layout);
