#include "open/folder_listing.h"

#include "format/format_hint.h"
#include "format/recognize.h"
#include "open/directory.h"

/* Copying these along as side files would store the model several times over. */
static const char *const other_weights[] = {
	"*.msgpack",	"*.ot",	       "*.tflite",	 "*.mlmodel",	"*.mlpackage",
	"*.onnx_data*", "*.onnx.data", "openvino_*.bin", "ggml-*.bin",	"*.pdparams",
	"*.pdiparams",	"*.engine",    "*.nemo",	 "*-of-*.gguf", NULL,
};

struct lister {
	const struct tmt_container *root;
	struct tmt_folder_listing *listing;
	struct stat overlay;
};

void tmt_folder_listing_free(struct tmt_folder_listing *listing)
{
	tmt_buffer_free(&listing->entries);
	tmt_arena_free(&listing->arena);
}

/* A server's files are told by name, but a vocabulary may be called *.bin too. */
static int look_into(const struct tmt_container *root, struct tmt_directory_entry *entry,
		     struct tmt_error *err)
{
	if (!tmt_name_matches(entry->name, TMT_WORDS("*.bin", "*.idx")) ||
	    tmt_name_matches(entry->name, TMT_WORDS("*model*", "*weight*", "training_args.bin")))
		return 0;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_TRY(tmt_source_open_entry(root->source, entry->path, &source, err));
	int rc = tmt_source_holds_tensors(root->runtime, source, err);
	if (rc == 0)
		entry->kind = TMT_ENTRY_PLAIN;
	return rc;
}

static int add_entry(void *context, const struct tmt_directory_entry *found, struct tmt_error *err)
{
	struct lister *lister = context;
	struct tmt_directory_entry entry = *found;
	bool is_overlay = entry.status.is_known && lister->overlay.st_ino &&
			  entry.status.inode == lister->overlay.st_ino &&
			  entry.status.device == lister->overlay.st_dev;
	if (entry.kind != TMT_ENTRY_DIRECTORY)
		lister->listing->marks |= tmt_marks_of_name(entry.name);
	if (entry.name[0] == '.' || tmt_name_is_leftover(entry.name) || is_overlay)
		return 0;
	if (entry.kind == TMT_ENTRY_CONTAINER && !entry.status.is_known) {
		int rc = look_into(lister->root, &entry, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "%s", entry.name);
	}
	if ((entry.kind != TMT_ENTRY_CONTAINER ||
	     tmt_name_matches(entry.name, TMT_WORDS("*.bin", "*.ot"))) &&
	    (tmt_name_matches(entry.name, other_weights) || tmt_format_hint_of_name(entry.name)))
		entry.kind = TMT_ENTRY_UNUSABLE;
	if (!(entry.path = tmt_arena_copy(&lister->listing->arena, tmt_span_of(entry.path)).bytes))
		return tmt_fail_memory(err);
	entry.name = strrchr(entry.path, '/') + 1;
	tmt_buffer_add(&lister->listing->entries, &entry, sizeof(entry));
	return tmt_buffer_check(&lister->listing->entries, err);
}

int tmt_folder_list(const struct tmt_container *root, const char *path,
		    struct tmt_folder_listing *out, struct tmt_error *err)
{
	struct lister lister = { .root = root, .listing = out };
	struct tmt_directory_entry self = { .path = path };
	if (root->options.overlay)
		stat(root->options.overlay, &lister.overlay);
	TMT_TRY(tmt_source_examine(root->source, &self, err));
	out->path = path;
	out->stamp = self.status.stamp;
	if (self.status.is_known)
		TMT_TRY(tmt_marks_of_folder(root, path, &out->marks, err));
	if (tmt_marks_own(out->marks, NULL))
		return 0;
	return tmt_directory_read(root, path, add_entry, &lister, err);
}

const struct tmt_directory_entry *tmt_folder_entry(const struct tmt_folder_listing *listing,
						   const char *name)
{
	TMT_FOR_ENTRIES(entry, listing)
	if (strcmp(entry->name, name) == 0)
		return entry;
	return NULL;
}
