#include "open/weights.h"

#include "format/format_hint.h"
#include "open/load.h"
#include "source/fileset.h"

enum { MAX_NAMED = 8 };

/* The standard names, best first. A variant such as "fp16" goes between the two parts of one. */
static const char *const standard_names[][2] = {
	{ "model", ".safetensors" },
	{ "model.safetensors.index", ".json" },
	{ "model.safetensors", ".index.json" },
	{ "diffusion_pytorch_model.safetensors.index", ".json" },
	{ "diffusion_pytorch_model.safetensors", ".index.json" },
	{ "diffusion_pytorch_model", ".safetensors" },
	{ "pytorch_model", ".bin" },
	{ "pytorch_model.bin.index", ".json" },
	{ "diffusion_pytorch_model.bin.index", ".json" },
	{ "diffusion_pytorch_model", ".bin" },
	{ "adapter_model", ".safetensors" },
	{ "adapter_model", ".bin" },
};

/* What a Trainer saves beside the weights. */
static const char *const training_state[] = {
	"optimizer.pt",	       "optimizer.bin",	    "scheduler.pt",
	"scheduler.bin",       "scaler.pt",	    "rng_state*.pth",
	"random_states_*.pkl", "training_args.bin", NULL
};

static const char *const shard_names[] = { "*[0-9]-of-[0-9]*.safetensors", "*[0-9]-of-[0-9]*.bin",
					   NULL };

enum { NOT_STANDARD = 3 * TMT_COUNT(standard_names) };

/* Lower is better: no variant, then fp16, then any other. */
static size_t rank_of(const char *name)
{
	struct tmt_span whole = tmt_span_of(name);
	for (size_t i = 0; i < TMT_COUNT(standard_names) && !tmt_name_matches(name, shard_names);
	     i++) {
		size_t start = strlen(standard_names[i][0]), end = strlen(standard_names[i][1]);
		if (whole.len < start + end ||
		    strncasecmp(name, standard_names[i][0], start) != 0 ||
		    strcasecmp(name + whole.len - end, standard_names[i][1]) != 0)
			continue;
		struct tmt_span variant = { name + start, whole.len - start - end };
		if (variant.len == 0)
			return i;
		if (variant.bytes[0] == '.' && !tmt_span_has(tmt_span_after(variant, 1), '.'))
			return (tmt_span_is(variant, ".fp16") ? 1 : 2) * TMT_COUNT(standard_names) +
			       i;
	}
	return NOT_STANDARD;
}

/* NULL unless one entry has a better standard name than all others. */
static const struct tmt_directory_entry *best_standard(const struct tmt_folder_listing *folder)
{
	const struct tmt_directory_entry *best = NULL;
	size_t best_rank = NOT_STANDARD;
	TMT_FOR_ENTRIES(entry, folder)
	{
		size_t rank =
			entry->kind == TMT_ENTRY_CONTAINER ? rank_of(entry->name) : NOT_STANDARD;
		if (rank <= best_rank)
			best = rank < best_rank ? entry : NULL;
		best_rank = tmt_min(rank, best_rank);
	}
	return best;
}

bool tmt_model_uses_file(const struct tmt_model *model, const char *path)
{
	TMT_FOR_ITEMS(struct tmt_source *, source, &model->sources)
		if (tmt_fileset_of(*source) ? tmt_fileset_has_seen(tmt_fileset_of(*source), path) :
					      strcmp((*source)->name, path) == 0)
			return true;
	return false;
}

/* Whether it is a pickle of weights that are there as safetensors too. */
static bool has_safetensors_twin(const struct tmt_folder_listing *folder, const char *name)
{
	if (!tmt_name_matches(name, TMT_WORDS("*.bin", "*.pt", "*.pth", "*.ckpt")))
		return false;
	TMT_BUFFER(twin);
	tmt_buffer_printf(&twin, "%.*s.safetensors", (int)(strrchr(name, '.') - name), name);
	return tmt_folder_entry(folder, tmt_buffer_string(&twin));
}

static bool is_candidate(const struct tmt_folder_listing *folder,
			 const struct tmt_directory_entry *entry)
{
	return entry->kind == TMT_ENTRY_CONTAINER &&
	       !tmt_name_matches(entry->name, training_state) &&
	       !has_safetensors_twin(folder, entry->name);
}

static int refuse_several(const struct tmt_folder_listing *folder,
			  const struct tmt_container *first, struct tmt_error *err)
{
	TMT_BUFFER(names);
	size_t count = 0;
	TMT_FOR_ENTRIES(entry, folder)
	{
		bool is_its_shard = tmt_model_uses_file(first->model, entry->path) &&
				    strcmp(entry->path, first->source->name) != 0;
		if (is_candidate(folder, entry) && !is_its_shard && count++ < MAX_NAMED)
			tmt_buffer_printf(&names, "%s%s", names.len ? ", " : "",
					  TMT_SHOW(tmt_span_of(entry->name)));
	}
	if (count > MAX_NAMED)
		tmt_buffer_printf(&names, " and %zu more", count - MAX_NAMED);
	return tmt_fail(err, ENOMEDIUM,
			"it holds several models: %s; name one, or choose it with -o weights=FILE",
			tmt_buffer_string(&names));
}

static bool is_empty(const struct tmt_model *model)
{
	bool has_arrays = tmt_model_count(model) > 0;
	TMT_FOR_SKIPPED(entry, model)
		has_arrays |= entry->kind != TMT_SKIP_OBJECT;
	return !has_arrays;
}

/* Keeps the entry in `*found` if it is the first with tensors. */
static int consider(const struct tmt_container *root, const struct tmt_folder_listing *folder,
		    const struct tmt_directory_entry *entry, struct tmt_container **found,
		    struct tmt_error *err)
{
	if (*found && tmt_model_uses_file((*found)->model, entry->path))
		return 0;
	if (tmt_name_matches(entry->name, shard_names) &&
	    !tmt_name_matches(entry->name, TMT_WORDS("*0001-of-00001.*")))
		return tmt_fail(
			err, ENOENT,
			"%s is one shard of a model whose index is missing; -o weights=FILE takes it alone",
			TMT_SHOW(tmt_span_of(entry->name)));
	TMT_AUTOUNLOAD struct tmt_container *loaded = NULL;
	TMT_TRY(tmt_container_load_within(root, entry->path, &loaded, err));
	if (is_empty(loaded->model))
		return 0;
	if (*found)
		return refuse_several(folder, *found, err);
	*found = TMT_TAKE(loaded);
	return 0;
}

int tmt_weights_load(const struct tmt_container *root, const struct tmt_folder_listing *folder,
		     tmt_marks *format, struct tmt_container **out, struct tmt_error *err)
{
	*format = tmt_marks_listing(folder->marks, true);
	TMT_TRY(tmt_checkpoint_load(root, folder->path, NULL, format, out, err));
	if (*format)
		return 0;
	const struct tmt_directory_entry *standard = best_standard(folder);
	if (standard)
		return tmt_container_load_within(root, standard->path, out, err);
	*format = tmt_marks_listing(folder->marks, false);
	TMT_TRY(tmt_checkpoint_load(root, folder->path, NULL, format, out, err));
	if (*format)
		return 0;
	TMT_AUTOUNLOAD struct tmt_container *found = NULL;
	/* Indexes come first, so that their shards are not taken for models. */
	for (int takes_indexes = 1; takes_indexes >= 0; takes_indexes--)
		TMT_FOR_ENTRIES(entry, folder)
	if (is_candidate(folder, entry) &&
	    tmt_name_matches(entry->name, TMT_WORDS("*.json", "*.json.*")) == takes_indexes)
		TMT_TRY(consider(root, folder, entry, &found, err));
	*out = TMT_TAKE(found);
	return 0;
}
