/* The options that say how a source is read and written. fs/cli/options.c has their spellings. */
#pragma once

#include "format/zt/zt.h"
#include "model/transform/transform.h"

struct tmt_adapter_files;
struct tmt_container;
struct tmt_runtime;
struct tmt_remote;

enum tmt_access {
	TMT_READ_ONLY,
	TMT_WRITE_IF_POSSIBLE, /* -o rw */
	TMT_WRITE_OR_FAIL,     /* -w */
};

enum tmt_io_mode { TMT_IO_AUTO, TMT_IO_DIRECT, TMT_IO_CACHED };

struct tmt_options {
	enum tmt_access access;
	bool wants_read_only; /* -o ro, as opposed to saying nothing */
	const char
		*read_only_option; /* the name of a given option that rules writing out, or NULL */
	bool create;
	const struct tmt_zt_version *new_version;
	bool compress;
	int compress_level;
	bool planes;
	bool delta;	     /* a commit may store a tensor as its difference from an earlier one */
	const char *state;   /* the earlier state to read; NULL for the current one */
	const char *overlay; /* NULL for none */
	/* Whether a directory source stands for the one model in it, rather than for all its files.
	 */
	enum {
		TMT_FOLDER_AS_FILES,
		TMT_FOLDER_AS_MODEL,
		TMT_FOLDER_AS_ANY_MODEL, /* which may also lie in its only subfolder with tensors */
	} folder;
	const char *weights; /* the file that holds a folder's model; NULL to choose one */
	const char *files;   /* the directory or URL to take side files from, or NULL */
	bool no_side_files;  /* a folder's are not looked for */
	uint64_t shard_size; /* 0 for the default */
	struct tmt_transform_options transform;
	bool follow, nopassthrough;
	bool tree;
	bool verify;	    /* check a tensor before its first byte is served */
	bool noverify;	    /* check no digest or CRC */
	bool outside_links; /* follow links out of a model's folder to raw data */
	bool rebase;	    /* move the overlay onto this base, whichever it was made for */
	uint64_t cache_size;
	const char *cache_dir;	 /* NULL for the usual one */
	uint64_t cache_dir_size; /* 0 for the default */
	enum tmt_io_mode io;
	/* The owner and modes of the files that a mount starts with. */
	uid_t uid;
	gid_t gid;
	mode_t umask;
	bool has_uid, has_gid, has_umask;      /* given, rather than the default */
	bool needs_directory;		       /* a file is refused before it is parsed */
	const struct tmt_remote *other_remote; /* of `files` or an adapter, for confining */
	const struct tmt_adapter_files
		*adapter_files;		    /* borrowed; opened with the source if NULL */
	struct tmt_runtime *shared_runtime; /* if set, used in place of one of its own */
	bool may_lack_subdir;		    /* as a later state of a followed file may */
	/* If set, called when the source is open and before any of its bytes are parsed, so that
	 * the process can give up its privileges. It may be called again. */
	void (*before_parsing)(const struct tmt_container *container);
};

struct tmt_options tmt_options_default(void);

/* Frees the transforms' lists. Copies of the options borrow those, and must not be freed. */
void tmt_options_free(struct tmt_options *options);

/* Refuses options that contradict each other with -EINVAL, and sets the `access` that the others
 * imply: a mount with an overlay is writable by default. */
int tmt_options_settle(struct tmt_options *options, bool for_mount, struct tmt_error *err);
