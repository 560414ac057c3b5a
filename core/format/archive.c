#include "format/archive.h"

#include "format/hdf5/hdf5.h"
#include "format/unread.h"
#include "model/verify.h"

#define KERAS_WEIGHTS "model.weights.h5"

/* PyTorch puts all its members into one folder, of any name. */
static struct tmt_span below_folder(struct tmt_span name)
{
	const char *slash = name.len ? memchr(name.bytes, '/', name.len) : NULL;
	return slash ? tmt_span_after(name, (size_t)(slash + 1 - name.bytes)) : TMT_SPAN("");
}

static bool is_torch_pickle(struct tmt_span name)
{
	return tmt_span_is(below_folder(name), "data.pkl");
}

static int read_keras(const struct tmt_zip *zip, const struct tmt_zip_member *weights,
		      struct tmt_error *err)
{
	struct tmt_model *model = zip->input->model;
	struct tmt_part part;
	TMT_TRY(tmt_zip_part(zip, weights, true, &part, err));
	int rc = tmt_hdf5_read_part(zip->input, &part, err);
	/* A CRC that is wrong explains a failure better than libhdf5 can. */
	if (rc == -EBADMSG)
		TMT_TRY(tmt_verify_part(zip->input->runtime, &part, err));
	TMT_TRY(rc);
	/* Tensors with another source lie in a copy of the member, checked as it was made. */
	for (size_t i = 0; i < tmt_model_count(model); i++)
		if (tmt_model_at(model, i)->parts->source == part.source)
			tmt_model_at(model, i)->parts->member = part.member;
	for (const struct tmt_zip_member *member = zip->members; member < zip->members + zip->count;
	     member++)
		if (member != weights && !tmt_span_is(member->name, "config.json") &&
		    !tmt_span_is(member->name, "metadata.json"))
			TMT_TRY(tmt_unread_member(zip, member, err));
	return 0;
}

/* Says what an archive with this member is, if that is a format which we know and do not read. */
static const char *unread_format_of(struct tmt_span name)
{
	if (tmt_span_ends(name, ".zarray") || tmt_span_ends(name, "zarr.json"))
		return "a Zarr store";
	if (tmt_span_is(below_folder(name), "archive_format") ||
	    tmt_span_ends(name, "serialized_exported_program.json"))
		return "a program that torch.export saved";
	if (tmt_span_is(below_folder(name), ".data/extern_modules"))
		return "a package that torch.package saved";
	if (tmt_span_is(name, "model.weights.json") || tmt_span_is(name, "model.weights.npz"))
		return "a Keras archive whose weights are not one HDF5 file";
	return NULL;
}

int tmt_archive_read(const struct tmt_zip *zip, struct tmt_error *err)
{
	const char *other = NULL;
	bool has_arrays = zip->count == 0;
	for (const struct tmt_zip_member *member = zip->members; member < zip->members + zip->count;
	     member++) {
		if (is_torch_pickle(member->name))
			return tmt_torch_read_zip(zip, member, err);
		if (tmt_span_is(member->name, KERAS_WEIGHTS))
			return read_keras(zip, member, err);
		other = other ?: unread_format_of(member->name);
		has_arrays |= tmt_span_ends(member->name, ".npy");
	}
	if (other)
		return tmt_fail(err, ENOEXEC, "it is %s, which tensormount does not read", other);
	if (!has_arrays)
		return tmt_fail(err, ENOEXEC,
				"it is a zip archive with no data.pkl, .npy or " KERAS_WEIGHTS
				" where torch.save, NumPy or Keras puts them; unpack it first");
	return tmt_npz_read(zip, err);
}

/* Other archives, such as Python's wheels, can have a data.pkl or arrays among their files. */
static bool lists_tensors(const struct tmt_zip *zip)
{
	bool has_pickle = false, has_version = false, has_only_arrays = zip->count > 0;
	for (size_t i = 0; i < zip->count; i++) {
		struct tmt_span name = zip->members[i].name;
		bool is_array = tmt_span_ends(name, ".npy");
		if (tmt_span_is(name, KERAS_WEIGHTS) || (is_array && !tmt_span_has(name, '/')))
			return true;
		has_only_arrays &= is_array;
		has_pickle |= is_torch_pickle(name);
		has_version |= tmt_span_is(below_folder(name), "version") ||
			       tmt_span_is(below_folder(name), ".data/version") ||
			       tmt_span_is(below_folder(name), "data/0");
	}
	return has_only_arrays || (has_pickle && has_version);
}

/* Goes by the members' own headers, as far as they lie within `head`. */
static bool starts_with_tensors(struct tmt_span head)
{
	enum { STORED_SIZE_AT = 18, LENGTHS_AT = 26, NAME_AT = 30 };
	while (head.len >= NAME_AT && tmt_span_starts(head, "PK\3\4")) {
		uint32_t lengths = tmt_load_le32(head.bytes + LENGTHS_AT);
		struct tmt_span name = { head.bytes + NAME_AT,
					 tmt_min(lengths & 0xffff, head.len - NAME_AT) };
		if (is_torch_pickle(name) || tmt_span_is(below_folder(name), "data/0") ||
		    tmt_span_ends(name, ".npy") || tmt_span_is(name, KERAS_WEIGHTS))
			return true;
		uint64_t len = (uint64_t)tmt_load_le32(head.bytes + STORED_SIZE_AT) + NAME_AT +
			       name.len + (lengths >> 16);
		head = tmt_span_after(head, tmt_min(len, head.len));
	}
	return false;
}

int tmt_archive_holds_tensors(struct tmt_runtime *runtime, struct tmt_source *source,
			      struct tmt_span head, struct tmt_error *err)
{
	if (!source)
		return starts_with_tensors(head);
	TMT_AUTOMODEL struct tmt_model *model = tmt_model_new();
	if (!model)
		return tmt_fail_memory(err);
	struct tmt_format_input input = { runtime, source, source->size, model };
	struct tmt_zip zip;
	int rc = tmt_zip_open(&input, &zip, err);
	if (rc == -EBADMSG || rc == -EFBIG)
		return starts_with_tensors(head);
	return rc < 0 ? rc : lists_tensors(&zip);
}
