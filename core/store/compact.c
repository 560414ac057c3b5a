#include "store/compact.h"

#include "base/disk.h"
#include "base/log.h"
#include "model/verify.h"
#include "source/file.h"
#include "store/blob_list.h"
#include "store/manifest.h"
#include "store/new_file.h"

#include <linux/limits.h>
#include <sys/xattr.h>

struct placement {
	struct tmt_buffer *blobs;   /* tmt_blob, in the old file */
	struct tmt_buffer *targets; /* uint64_t: where each goes */
	uint64_t alignment, data_end;
};

/* Refuses a damaged tensor, unless checksums are ignored: the dead bytes may hold its last good
 * copy. */
static int check_blobs(struct tmt_runtime *runtime, const struct tmt_model *model,
		       struct tmt_error *err)
{
	TMT_FOR_TENSORS(tensor, model)
		TMT_FOR_PARTS(part, tensor) {
			int rc = part->shard || part->fault.bytes ?
					 0 :
					 tmt_verify_part(runtime, part, err);
			if (rc < 0)
				return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tensor->key));
		}
	return 0;
}

static int place_blobs(const struct tmt_model *model, struct placement *placement,
		       struct tmt_error *err)
{
	TMT_FOR_TENSORS(tensor, model)
		tmt_blob_list_add(placement->blobs, tensor);
	tmt_blob_list_merge(placement->blobs);
	placement->alignment =
		tmt_blob_list_alignment(placement->blobs, model->zt->version->alignment);
	placement->data_end = TMT_ZT_MAGIC_SIZE;
	TMT_FOR_ITEMS(const struct tmt_blob, blob, placement->blobs) {
		/* A blob that a 1.2 file has misaligned must not become readable by moving. */
		uint64_t target = tmt_round_up(placement->data_end, placement->alignment) +
				  blob->offset % placement->alignment;
		tmt_buffer_add(placement->targets, &target, sizeof(target));
		placement->data_end = target + blob->length;
	}
	TMT_TRY(tmt_buffer_check(placement->blobs, err));
	return tmt_buffer_check(placement->targets, err);
}

static int compare_to_blob(const void *key, const void *item)
{
	uint64_t offset = *(const uint64_t *)key;
	const struct tmt_blob *blob = item;
	return offset < blob->offset ? -1 : offset - blob->offset >= blob->length;
}

static uint64_t new_offset(const struct placement *placement, const struct tmt_part *part)
{
	const struct tmt_blob *blobs = TMT_ITEMS(placement->blobs, struct tmt_blob);
	if (part->stored_size == 0 || !blobs)
		return placement->alignment;
	const struct tmt_blob *blob =
		bsearch(&part->offset, blobs, TMT_ITEM_COUNT(placement->blobs, struct tmt_blob),
			sizeof(*blobs), compare_to_blob);
	return TMT_ITEMS(placement->targets, uint64_t)[blob - blobs] +
	       (part->offset - blob->offset);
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

static int encode_manifest(struct tmt_model *model, const struct placement *placement,
			   struct tmt_buffer *out, struct tmt_error *err)
{
	TMT_AUTOMANIFEST struct tmt_manifest *manifest = NULL;
	TMT_TRY(tmt_manifest_new(model->zt, &manifest, err));
	struct tmt_status_table *status = tmt_manifest_status(manifest);
	TMT_TRY(keep_status(status, model->zt->status, err));
	TMT_FOR_TENSORS(tensor, model) {
		struct tmt_zt_record before = tmt_zt_record_of(tensor);
		TMT_FOR_PARTS(part, tensor) {
			part->reserved = 0;
			if (!part->shard)
				part->offset = new_offset(placement, part);
		}
		/* The fingerprint of a tensor without digests depends on where it lies. */
		if (status->is_in_use)
			TMT_TRY(tmt_status_table_replace(status, before, tmt_zt_record_of(tensor),
							 err));
		TMT_TRY(tmt_manifest_remove(manifest, tensor->key, err));
		TMT_TRY(tmt_manifest_add(manifest, tensor, err));
	}
	return tmt_manifest_encode(manifest, NULL, out, err);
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
	TMT_BUFFER(blobs);
	TMT_BUFFER(targets);
	struct placement placement = { .blobs = &blobs, .targets = &targets };
	TMT_BUFFER(manifest);
	TMT_TRY(check_blobs(runtime, model, err));
	TMT_TRY(place_blobs(model, &placement, err));
	TMT_TRY(encode_manifest(model, &placement, &manifest, err));

	TMT_NEW_FILE(file);
	TMT_TRY(tmt_new_file_open(&file, path, err));
	copy_ownership(source, file.fd);
	const uint64_t *target = TMT_ITEMS(&targets, uint64_t);
	TMT_FOR_ITEMS(const struct tmt_blob, blob, &blobs)
		TMT_TRY(tmt_disk_copy(source->fd, blob->offset, file.fd, *target++, blob->length,
				      err));
	TMT_TRY(tmt_new_file_frame(&file, model->zt->version, tmt_buffer_span(&manifest),
				   tmt_round_up(placement.data_end, placement.alignment), err));
	TMT_TRY(tmt_new_file_read_back(&file, model->zt->version->format, runtime,
				       tmt_model_count(model), new_size, err));
	if (tmt_file_stat_has_changed(source) || tmt_source_check(source, err) < 0)
		return tmt_fail(err, EBUSY, "another program changed it meanwhile");
	return tmt_new_file_publish(&file, path, true, err);
}
