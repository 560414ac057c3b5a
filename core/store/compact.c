#include "store/compact.h"

#include "base/disk.h"
#include "base/log.h"
#include "model/delta.h"
#include "source/file.h"
#include "store/blob_list.h"
#include "store/compact_plan.h"
#include "store/manifest.h"
#include "store/new_file.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#define PLAN(name, ...)                                                                            \
	TMT_CLEANUP(tmt_compact_plan_free) struct tmt_compact_plan name = { __VA_ARGS__ }

static int add_state(struct tmt_compact_plan *plan, const struct tmt_history *history,
		     const struct tmt_state *state, struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	TMT_TRY(tmt_state_read(plan->file, state, history->size, &model, err));
	int rc = tmt_compact_plan_add(plan, model, err);
	return rc < 0 ? tmt_fail_in(err, rc, "state '%s'", TMT_SHOW(state->name)) : 0;
}

/* States are read one at a time, here and again when they are written. */
static int make_plan(struct tmt_compact_plan *plan, const struct tmt_model *model,
		     const struct tmt_history *history, struct tmt_error *err)
{
	TMT_TRY(tmt_compact_plan_add(plan, model, err));
	TMT_FOR_STATES(state, history) {
		int rc = tmt_state_is_automatic(state->name) ? 0 :
							       add_state(plan, history, state, err);
		if (rc != -EBADMSG || !plan->is_estimate)
			TMT_TRY(rc);
	}
	return tmt_compact_plan_finish(plan, err);
}

int tmt_compact_estimate(const struct tmt_model *model, const struct tmt_history *history,
			 uint64_t *out, struct tmt_error *err)
{
	PLAN(plan, .file = model->zt, .is_estimate = true);
	TMT_TRY(make_plan(&plan, model, history, err));
	uint64_t end = plan.data_end;
	TMT_FOR_STATES(state, history)
		end += tmt_state_is_automatic(state->name) ? 0 : state->manifest.length;
	/* The current manifest is about as long as before. */
	uint64_t before =
		model->zt->size - model->zt->manifest.len - model->zt->version->footer_size;
	*out = before - tmt_min(before, tmt_round_up(end, plan.alignment));
	return 0;
}

/* The new file has no reserved room. The records are not made anew from the tensors, since those of
 * an overlay are also for tensors of its base. */
static int keep_status(struct tmt_status_table *table, struct tmt_zt_status status,
		       struct tmt_error *err)
{
	if (!status.records.bytes)
		return 0;
	TMT_TRY(tmt_status_table_load(table, &status, err));
	TMT_FOR_ITEMS(struct tmt_zt_record, record, &table->records)
		tmt_zt_record_drop_reserved(record);
	return 0;
}

/* `link` is the manifest's history, or absent. */
static int encode_manifest(struct tmt_model *model, const struct tmt_compact_plan *plan,
			   struct tmt_span link, struct tmt_buffer *out, struct tmt_error *err)
{
	TMT_AUTOMANIFEST struct tmt_manifest *manifest = NULL;
	TMT_TRY(tmt_manifest_new(model->zt, &manifest, err));
	struct tmt_status_table *status = tmt_manifest_status(manifest);
	TMT_TRY(keep_status(status, model->zt->status, err));
	TMT_FOR_TENSORS(tensor, model) {
		struct tmt_zt_record before = tmt_zt_record_of(tensor);
		TMT_FOR_PARTS(part, tensor) {
			part->reserved = 0;
			if (part->shard)
				continue;
			part->offset = tmt_compact_plan_offset(plan, part);
			TMT_TRY(tmt_part_move_bases(part, tmt_compact_plan_offset, plan,
						    &model->arena, err));
		}
		/* The fingerprint of a tensor without digests depends on where it lies. */
		if (status->is_in_use)
			TMT_TRY(tmt_status_table_replace(status, before, tmt_zt_record_of(tensor),
							 err));
		TMT_TRY(tmt_manifest_remove(manifest, tensor->key, err));
		TMT_TRY(tmt_manifest_add(manifest, tensor, err));
	}
	TMT_TRY(tmt_manifest_set_history(manifest, link, err));
	return tmt_manifest_encode(manifest, NULL, out, err);
}

/* Writes a state's manifest at `*end`, moves that on, and adds the state to `link`. */
static int write_state(const struct tmt_compact_plan *plan, const struct tmt_history *history,
		       struct tmt_state state, int fd, uint64_t *end, struct tmt_zt_link *link,
		       struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	TMT_BUFFER(manifest);
	TMT_TRY(tmt_state_read(plan->file, &state, history->size, &model, err));
	TMT_TRY(encode_manifest(model, plan, TMT_NO_SPAN, &manifest, err));
	TMT_TRY(tmt_disk_write(fd, manifest.bytes, manifest.len, *end, err));
	state.manifest = tmt_zt_pointer_to(tmt_buffer_span(&manifest), *end);
	tmt_buffer_add(&link->states, &state, sizeof(state));
	*end += manifest.len;
	return 0;
}

static int write_file(const struct tmt_compact_plan *plan, struct tmt_model *model,
		      const struct tmt_history *history, struct tmt_new_file *file,
		      struct tmt_error *err)
{
	const uint64_t *target = TMT_ITEMS(&plan->targets, uint64_t);
	TMT_FOR_ITEMS(const struct tmt_blob, range, &plan->ranges)
		TMT_TRY(tmt_disk_copy(plan->file->source->fd, range->offset, file->fd, *target++,
				      range->length, err));
	TMT_ZT_LINK(link);
	uint64_t end = plan->data_end;
	TMT_FOR_STATES(state, history)
		if (!tmt_state_is_automatic(state->name))
			TMT_TRY(write_state(plan, history, *state, file->fd, &end, &link, err));

	TMT_BUFFER(encoded);
	TMT_BUFFER(manifest);
	tmt_zt_link_encode(&link, &encoded);
	TMT_TRY(tmt_buffer_check(&encoded, err));
	TMT_TRY(encode_manifest(model, plan,
				link.states.len > 0 ? tmt_buffer_span(&encoded) : TMT_NO_SPAN,
				&manifest, err));
	return tmt_new_file_frame(file, plan->file->version, tmt_buffer_span(&manifest),
				  tmt_round_up(end, plan->alignment), err);
}

/* Copies the file's owner, group, xattrs and mode, as far as we are allowed to. */
static void copy_ownership(const struct tmt_source *source, int to)
{
	static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	struct stat status;
	if (fstat(source->fd, &status) < 0)
		return;
	if (status.st_nlink > 1)
		tmt_log(TMT_WARNING, "%s: its other hard links keep the old file", source->name);
	bool keeps_group = fchown(to, (uid_t)-1, status.st_gid) == 0;
	if (fchown(to, status.st_uid, (gid_t)-1) < 0 || !keeps_group)
		tmt_log(TMT_WARNING, "%s: its owner and group cannot be kept", source->name);
	/* The new file may have inherited an ACL from the directory. */
	fremovexattr(to, "system.posix_acl_access");
	ssize_t len = flistxattr(source->fd, names, sizeof(names));
	for (char *name = names; name < names + len; name += strlen(name) + 1) {
		ssize_t size = fgetxattr(source->fd, name, value, sizeof(value));
		if (size >= 0)
			fsetxattr(to, name, value, (size_t)size, 0);
	}
	/* If the group has changed, it gets only the rights that others had. */
	mode_t group_bits = keeps_group ? S_IRWXG | S_ISGID : (status.st_mode & S_IRWXO) << 3;
	fchmod(to, status.st_mode & (S_ISUID | S_ISVTX | S_IRWXU | group_bits | S_IRWXO));
}

int tmt_compact(struct tmt_runtime *runtime, struct tmt_source *source, struct tmt_model *model,
		uint64_t *new_size, struct tmt_error *err)
{
	/* If it is a link, the link stays and the file that it leads to is replaced. */
	TMT_AUTOFREE char *path = realpath(source->name, NULL);
	if (!path)
		return tmt_fail_errno(err, "cannot resolve the path");
	TMT_HISTORY(history);
	TMT_TRY(tmt_history_of_file(model->zt, &history, err));
	if (history.is_damaged && !runtime->ignores_checksums)
		return tmt_malformed(
			err,
			"its history is damaged, and may hide named states; '-o noverify' drops those");
	tmt_history_warn_of_losses(&history, source->name);
	PLAN(plan, .file = model->zt);
	TMT_TRY(make_plan(&plan, model, &history, err));

	TMT_NEW_FILE(file);
	TMT_TRY(tmt_new_file_open(&file, path, err));
	copy_ownership(source, file.fd);
	TMT_TRY(write_file(&plan, model, &history, &file, err));
	TMT_TRY(tmt_new_file_read_back(&file, model->zt->version->format, runtime,
				       tmt_model_count(model), new_size, err));
	if (tmt_file_stat_has_changed(source) || tmt_source_check(source, err) < 0)
		return tmt_fail(err, EBUSY, "another program changed it meanwhile");
	return tmt_new_file_publish(&file, path, true, err);
}
