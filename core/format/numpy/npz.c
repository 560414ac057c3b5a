/* NumPy's .npz: a zip archive of .npy files. */
#include "format/archive/zip.h"
#include "format/numpy/npy.h"

static enum tmt_zip_evidence judge_member(struct tmt_span name)
{
	return tmt_span_ends(name, ".npy") ? TMT_ZIP_READABLE : TMT_ZIP_FOREIGN;
}

/* Other archives, such as Python's wheels, can have arrays in folders among their files. */
static bool npz_confirm(const struct tmt_zip *zip)
{
	bool has_only_arrays = zip->count > 0;
	TMT_FOR_ZIP_MEMBERS(member, zip) {
		bool is_array = tmt_span_ends(member->name, ".npy");
		if (is_array && !tmt_span_has(member->name, '/'))
			return true;
		has_only_arrays &= is_array;
	}
	return has_only_arrays;
}

static int add_member(const struct tmt_zip *zip, const struct tmt_zip_member *member,
		      struct tmt_error *err)
{
	struct tmt_span name = member->name;
	struct tmt_part part;
	uint64_t end = 0;
	bool is_named_as_array = tmt_span_ends(name, ".npy");
	name.len -= is_named_as_array ? strlen(".npy") : 0;
	int rc = tmt_zip_part(zip, member, true, &part, err);
	if (rc == 0)
		rc = tmt_npy_add_array(zip->input, name, part, &end, err);
	if (rc == -ENOEXEC && is_named_as_array && member->size == 0)
		rc = tmt_malformed(err, "it is empty");
	if (rc == -ENOEXEC)
		return tmt_unread_member(zip, member, err);
	if (rc == 0 && end < member->size)
		return tmt_model_skip(zip->input->model, member->name,
				      "it has more data after its first array", err);
	return tmt_format_skip(zip->input->model, name, rc, err);
}

static int npz_read(const struct tmt_zip *zip, const struct tmt_zip_member *first,
		    struct tmt_error *err)
{
	/* Of members with one name NumPy loads the last, so that one gets the plain path. */
	for (size_t i = zip->count; i-- > 0;)
		TMT_TRY(add_member(zip, zip->by_name[i], err));
	return 0;
}

const struct tmt_format tmt_format_npz = {
	.name = "npz",
	.file_names = { "*.npz" },
	.in_zip = &(const struct tmt_zip_format){ judge_member, npz_confirm, npz_read,
						  .may_be_empty = true },
};
