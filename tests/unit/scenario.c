#include "scenario.h"

#include "batch/commit_model.h"
#include "faults.h"
#include "fixture.h"
#include "model/index.h"
#include "model/verify.h"
#include "open/load.h"
#include "open/revert.h"
#include "store/recover.h"
#include "tree/node.h"

#include <fcntl.h>
#include <stdio.h>

struct step {
	enum { WRITE, TRUNCATE, SET, RENAME, LINK, REMOVE, MKDIR, RMDIR, IMPORT, SYNC } action;
	const char *path;
	const char *other; /* a path, or an xattr's name */
	const char *value; /* NULL for `len` bytes of text */
	uint64_t offset, len;
	int flags;
};

#define NEW (O_CREAT | O_TRUNC)

static const struct step writing_steps[] = {
	{ WRITE, "a", .len = 6000, .flags = NEW },
	{ SET, "a", .other = "user.tensor.dtype", .value = "f32" },
	{ SET, "a", .other = "user.tensor.shape", .value = "-1,3" },
	{ .action = SYNC },
	{ WRITE, "streamed", .len = 600 * TMT_KIB, .flags = NEW },
	{ WRITE, "a", .offset = TMT_APPEND, .len = 1200 },
	{ WRITE, "a", .offset = TMT_APPEND, .len = 12000 },
	{ LINK, "a", .other = "b" },
	{ WRITE, "a", .offset = TMT_APPEND, .len = 12 },
	{ WRITE, "streamed", .offset = 1000, .len = 5000 },
	{ .action = SYNC },
	{ WRITE, "temporary", .len = 3000, .flags = NEW },
	{ RENAME, "temporary", .other = "old" },
	/* This outgrows the manifests' slots. */
	{ SET, "", .other = "user.long", .len = 20000 },
	{ .action = MKDIR, .path = "m" },
	{ WRITE, "m/x", .len = 100, .flags = NEW },
	{ WRITE, "m/y", .len = 0, .flags = NEW },
	{ SET, "m", .other = "user.tensor.shape", .value = "5,5" },
	{ SET, "m", .other = "user.tensor.layout", .value = "test.pair/1" },
	{ RENAME, "m", .other = "n" },
	{ .action = SYNC },
	{ TRUNCATE, "streamed", .len = 300 * TMT_KIB },
	{ .action = REMOVE, .path = "kept" },
	{ .action = REMOVE, .path = "n/y" },
	/* This outgrows the room for data. */
	{ WRITE, "far", .offset = 17 * TMT_MIB, .len = 100, .flags = NEW },
	{ .action = REMOVE, .path = "far" },
	{ .action = SYNC },
	{ WRITE, "b", .len = 48, .flags = O_TRUNC },
	{ SET, "b", .other = "user.tensor.shape", .value = "4,3" },
	{ SET, "b", .other = "user.note", .value = "last" },
	{ WRITE, "a", .offset = TMT_APPEND, .len = 2400 },
};

static const struct step history_steps[] = {
	{ WRITE, "a", .len = 1200, .flags = NEW },
	{ SET, "a", .other = "user.tensor.shape", .value = "-1,3" },
	{ .action = MKDIR, .path = ".history/first" },
	{ WRITE, "a", .offset = TMT_APPEND, .len = 1200 },
	/* The log has grown since, so this has to copy. */
	{ LINK, ".history/first/a", .other = "a then" },
	{ .action = REMOVE, .path = "kept" },
	{ .action = SYNC },
	{ WRITE, "dropped", .len = 5000, .flags = NEW },
	{ .action = MKDIR, .path = ".history/second" },
	{ .action = REMOVE, .path = "dropped" },
	{ LINK, ".history/2/kept", .other = "kept again" },
	{ .action = RMDIR, .path = ".history/first" },
	{ .action = SYNC },
	{ WRITE, "wiped", .len = 5000, .flags = NEW },
	{ IMPORT, ".import/step.safetensors", .len = 5000, .flags = NEW },
	{ .action = REMOVE, .path = "wiped" },
	{ WRITE, "a", .offset = TMT_APPEND, .len = 1200 },
};

static const struct step *steps = writing_steps;
static size_t step_count = TMT_COUNT(writing_steps);

int scenario_choose(int number)
{
	bool has_states = number & SCENARIO_STATES;
	steps = has_states ? history_steps : writing_steps;
	step_count = has_states ? TMT_COUNT(history_steps) : TMT_COUNT(writing_steps);
	return number & ~SCENARIO_STATES;
}

size_t scenario_steps(void)
{
	return step_count;
}

bool scenario_step_syncs(size_t step)
{
	return steps[step].action == SYNC;
}

/* Nodes that the tests look up are never forgotten; they go with the tree. */
static struct tmt_node *node_at(struct tmt_tree *tree, const char *path)
{
	struct tmt_entry entry;
	return tmt_tree_resolve(tree, path, &entry) == 0 ? entry.node : NULL;
}

static struct tmt_place place_of(struct tmt_tree *tree, const char *path)
{
	const char *slash = strchr(path, '/');
	char directory[16] = "";
	if (slash)
		memcpy(directory, path, (size_t)(slash - path));
	return (struct tmt_place){ node_at(tree, directory), slash ? slash + 1 : path };
}

static int write_file(struct tmt_tree *tree, const struct step *step, struct tmt_span bytes)
{
	struct tmt_place place = place_of(tree, step->path);
	struct tmt_handle *handle;
	struct tmt_entry entry;
	int flags = O_WRONLY | step->flags, rc = 0;
	TMT_TRY(flags & O_CREAT ? tmt_tree_create((struct tmt_place){ place.directory, place.name },
						  (struct tmt_permissions){ .mode = 0644 }, flags,
						  &entry, &handle, &err) :
				  tmt_tree_open(node_at(tree, step->path), flags, &handle, &err));
	/* As a shell does. */
	MUST(tmt_handle_flush(handle, &err));
	for (size_t done = 0, len; rc == 0 && done < bytes.len; done += len) {
		len = tmt_min(bytes.len - done, 200 * TMT_KIB);
		rc = tmt_handle_write(handle, (struct tmt_span){ bytes.bytes + done, len },
				      step->offset == TMT_APPEND ? TMT_APPEND : step->offset + done,
				      &err);
	}
	int closed = tmt_handle_flush(handle, &err);
	ENSURE(rc == 0 || closed < 0, "a close succeeded after a write had failed");
	ENSURE(closed == 0 || tmt_handle_flush(handle, &err) < 0, "only one close failed");
	int released = tmt_handle_release(handle);
	return closed < 0 ? closed : released;
}

/* A safetensors file with a tensor that a prepared container has, and one of `len` bytes. */
static void add_checkpoint(struct tmt_buffer *out, size_t len, uint64_t seed)
{
	enum { HEADER = 256 };
	char *header = tmt_buffer_extend(out, sizeof(uint64_t) + HEADER);
	ck_assert_ptr_nonnull(header);
	tmt_store_le64(header, HEADER);
	header += sizeof(uint64_t);
	int used =
		snprintf(header, HEADER,
			 "{\"kept\":{\"dtype\":\"U8\",\"shape\":[9000],\"data_offsets\":[0,9000]},"
			 "\"w\":{\"dtype\":\"U8\",\"shape\":[%zu],\"data_offsets\":[9000,%zu]}}",
			 len, 9000 + len);
	memset(header + used, ' ', HEADER - (size_t)used);
	fixture_add_data(out, 9000, 102);
	fixture_add_data(out, len, seed);
}

static int run(struct tmt_tree *tree, const struct step *step, uint64_t seed)
{
	TMT_BUFFER(data);
	faults_pause(true);
	(step->action == IMPORT ? add_checkpoint : fixture_add_data)(&data, step->len, seed);
	faults_pause(false);
	struct tmt_span bytes = step->value ? tmt_span_of(step->value) : tmt_buffer_span(&data);
	struct tmt_node *root = tmt_tree_root(tree);
	struct tmt_entry entry;
	err.text[0] = '\0';

	switch (step->action) {
	case WRITE:
	case IMPORT:
		return write_file(tree, step, bytes);
	case TRUNCATE:
		return tmt_tree_truncate(node_at(tree, step->path), NULL, step->len, &err);
	case SET:
		return tmt_xattr_set(node_at(tree, step->path), step->other, bytes, 0, &err);
	case RENAME:
		return tmt_tree_rename(place_of(tree, step->path), place_of(tree, step->other), 0,
				       &err);
	case LINK:
		TMT_TRY(tmt_tree_resolve(tree, step->path, &entry));
		return tmt_tree_link(entry.node, (struct tmt_place){ root, step->other }, &entry,
				     &err);
	case REMOVE:
	case RMDIR:
		return tmt_tree_remove(place_of(tree, step->path), step->action == RMDIR, &err);
	case MKDIR:
		return tmt_tree_mkdir(place_of(tree, step->path),
				      (struct tmt_permissions){ .mode = 0755 }, &entry, &err);
	default:
		return tmt_tree_sync(tree, &err);
	}
}

int scenario_run_step(struct tmt_tree *tree, size_t step)
{
	return run(tree, &steps[step], step);
}

int scenario_add_one_more(struct tmt_tree *tree)
{
	return run(tree, &(struct step){ WRITE, "one more", .len = 5000, .flags = NEW }, 1);
}

static int mount_with(const char *path, const struct tmt_options *options, struct mounted *out)
{
	*out = (struct mounted){ 0 };
	TMT_TRY(tmt_container_open(path, options, &out->container, &err));
	int rc = tmt_tree_new(out->container, &out->tree, &err);
	if (rc < 0)
		scenario_free(out);
	return rc;
}

int scenario_mount(const char *path, int variant, struct mounted *out)
{
	struct tmt_options options = tmt_options_default();
	options.access = TMT_WRITE_OR_FAIL;
	options.create = true;
	options.compress = variant & 1;
	options.compress_level = 1;
	options.new_version = variant & 2 ? &tmt_zt12 : &tmt_zt2;
	TMT_TRY(mount_with(path, &options, out));
	if (variant & SCENARIO_RECORDS)
		tmt_store_record_above(out->container->store, 0);
	return 0;
}

void scenario_free(struct mounted *mounted)
{
	tmt_tree_free(TMT_TAKE(mounted->tree));
	tmt_container_free(TMT_TAKE(mounted->container));
}

void scenario_prepare(const char *path, int variant)
{
	struct mounted mounted;
	unlink(path);
	MUST(scenario_mount(path, variant, &mounted));
	MUST(run(mounted.tree, &(struct step){ WRITE, "old", .len = 3000, .flags = NEW }, 101));
	MUST(run(mounted.tree, &(struct step){ WRITE, "kept", .len = 9000, .flags = NEW }, 102));
	MUST(tmt_tree_finish(mounted.tree, false, &err));
	scenario_free(&mounted);
}

static void describe(const struct tmt_tensor *tensor, struct tmt_buffer *text,
		     struct tmt_buffer *paths)
{
	tmt_buffer_add_span(text, tensor->key);
	tmt_buffer_add_span(text, tensor->layout);
	/* An empty map is not stored. */
	if (tmt_cbor_count(tensor->attributes) > 0)
		tmt_buffer_add_span(text, tensor->attributes);
	tmt_buffer_add_span(text, tmt_index_type_of(tensor));
	tmt_tensor_add_shape(text, tensor);
	for (size_t i = 0; i < tensor->part_count; i++) {
		tmt_buffer_add_span(paths, tensor->path);
		if (!tmt_tensor_is_file(tensor))
			tmt_buffer_printf(paths, "/%s", TMT_SHOW(tensor->parts[i].name));
		tmt_buffer_add_byte(paths, '\0');
	}
}

static uint64_t hash_file(struct tmt_tree *tree, const char *path, uint64_t hash)
{
	struct tmt_handle *handle;
	TMT_BUFFER(bytes);
	MUST(tmt_tree_open(node_at(tree, path), O_RDONLY, &handle, &err));
	for (uint64_t offset = 0; offset == 0 || bytes.len == TMT_MIB; offset += TMT_MIB) {
		TMT_READ_RESULT(reading);
		MUST(tmt_handle_read(handle, TMT_MIB, offset, &reading, &err));
		MUST(tmt_read_result_to_memory(&reading, &err));
		bytes.len = 0;
		for (size_t i = 0; i < reading.count; i++)
			tmt_buffer_add(&bytes, reading.slices[i].bytes, reading.slices[i].len);
		hash = tmt_hash(bytes.bytes, bytes.len, hash);
	}
	tmt_handle_release(handle);
	return hash;
}

/* Every state must be whole, but only the named ones count, since compacting drops the rest. */
static uint64_t hash_states(const struct tmt_container *container, uint64_t hash)
{
	TMT_HISTORY(history);
	MUST(tmt_states_list(container, &history, &err));
	ENSURE(!history.is_cut_off && history.gone.len == 0, "states are gone");
	TMT_FOR_STATES(state, &history) {
		TMT_AUTOMODEL struct tmt_model *model = NULL;
		uint64_t sum = 0;
		MUST(tmt_state_read(tmt_states_file(container), state, history.size, &model, &err));
		TMT_FOR_TENSORS(tensor, model) {
			MUST(tmt_verify_tensor(container->runtime, tensor, &err));
			sum += tmt_tensor_fingerprint(tensor);
		}
		if (!tmt_state_is_automatic(state->name))
			hash = tmt_hash(state->name.bytes, state->name.len, hash + sum);
	}
	return hash;
}

uint64_t scenario_tree_state(struct tmt_tree *tree)
{
	struct tmt_buffer found[2] = { { 0 } }; /* descriptions, and the paths of files */
	faults_pause(true);
	TMT_AUTOMODEL struct tmt_model *model = tmt_live_model_snapshot(&tree->model);
	TMT_BUFFER(sorted);
	ck_assert(model);
	tmt_index_sort(&sorted, model);
	for (size_t i = 0; i < tmt_model_count(model); i++)
		describe(TMT_ITEMS(&sorted, struct tmt_tensor *)[i], &found[0], &found[1]);
	tmt_xattr_get(tmt_tree_root(tree), "user.long", &found[0]);
	uint64_t state = tmt_hash(found[0].bytes, found[0].len, 0);
	for (size_t at = 0; at < found[1].len; at += strlen(found[1].bytes + at) + 1)
		state = hash_file(tree, found[1].bytes + at, state);
	state = hash_states(tree->container, state);
	tmt_buffer_free(&found[0]);
	tmt_buffer_free(&found[1]);
	faults_pause(false);
	return state;
}

int scenario_file_state(const char *path, uint64_t *state)
{
	struct tmt_options options = tmt_options_default();
	struct mounted mounted;
	options.verify = true;
	faults_pause(true);
	int rc = mount_with(path, &options, &mounted);
	if (rc == 0)
		*state = scenario_tree_state(mounted.tree);
	scenario_free(&mounted);
	faults_pause(false);
	return rc;
}

int scenario_revert(const char *path, const char *name)
{
	struct tmt_options options = tmt_options_default();
	TMT_AUTOUNLOAD struct tmt_container *container = NULL;
	TMT_BUFFER(chosen);
	bool has_changed;
	options.access = TMT_WRITE_OR_FAIL;
	TMT_TRY(tmt_container_load(path, &options, NULL, &container, &err));
	return tmt_revert(container, name, &chosen, &has_changed, &err);
}

static void do_nothing(void)
{
}

int scenario_commit(const char *path, const char *name)
{
	static const atomic_int never;
	struct tmt_options options = tmt_options_default();
	struct tmt_progress progress = { 0 };
	struct tmt_commit_report report;
	TMT_BUFFER(checkpoint);
	faults_pause(true);
	add_checkpoint(&checkpoint, 7000, 7);
	fixture_write_file("checkpoint.safetensors", tmt_buffer_span(&checkpoint));
	faults_pause(false);
	return tmt_commit_model(&(struct tmt_commit){ .path = path,
						      .source = "checkpoint.safetensors",
						      .name = name,
						      .options = &options,
						      .progress = &progress,
						      .before_changing = do_nothing,
						      .stop = &never },
				&report, &err);
}

int scenario_repair(const char *path)
{
	struct tmt_runtime *runtime = tmt_runtime_new(0);
	struct tmt_repair_report report = { 0 };
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	int rc = runtime ? tmt_container_lock(path, &source, &err) : -ENOMEM;
	if (rc == 0)
		rc = tmt_repair(runtime, source, &report, &err);
	if (report.cut_path)
		unlink(report.cut_path);
	free(report.cut_path);
	tmt_runtime_free(runtime);
	return rc;
}
