/* Opens a zip archive, finds out which format it holds, and has that format read it. */
#include "format/archive/folder.h"
#include "format/archive/zip.h"

/* Enough for a member's header, its name, and the header of an array behind it. */
enum { PREFETCH_BYTES = 512 };

/* The format with the best evidence so far, and the member that gave it. */
struct claim {
	enum tmt_zip_evidence evidence;
	const struct tmt_format *format;
	const struct tmt_zip_member *member;
};

static void ask_formats(struct claim *best, const struct tmt_zip_member *member)
{
	TMT_FOR_FORMATS(format) {
		enum tmt_zip_evidence evidence =
			format->in_zip ? format->in_zip->judge_member(member->name) :
					 TMT_ZIP_FOREIGN;
		if (evidence > best->evidence)
			*best = (struct claim){ evidence, format, member };
	}
}

/* Says what an archive with this member is, if that is a format which we know and do not read. */
static const char *unread_format_of(struct tmt_span name)
{
	if (tmt_span_is(tmt_zip_below_folder(name), ".data/extern_modules"))
		return "a package that torch.package saved";
	if (tmt_span_is(name, "model.weights.json") || tmt_span_is(name, "model.weights.npz"))
		return "a Keras archive whose weights are not one HDF5 file";
	return NULL;
}

static bool suggests_model(const struct tmt_zip *zip, bool is_strict)
{
	TMT_FOR_ZIP_MEMBERS(member, zip)
		if (tmt_archive_name_suggests_model(member->name, is_strict))
			return true;
	return false;
}

static int read_as_folder(const struct tmt_zip *zip, struct tmt_error *err)
{
	TMT_BUFFER(members);
	TMT_FOR_ZIP_MEMBERS(zipped, zip) {
		struct tmt_archive_member member = { zipped->name, zipped->size,
						     .zip_member = zipped };
		if (!tmt_span_ends(member.name, "/"))
			tmt_buffer_add(&members, &member, sizeof(member));
	}
	return tmt_archive_folder_add(zip->input, zip, &members, err);
}

/* Leaves `best` without a format if the archive is to be read as a folder. */
static int choose_format(const struct tmt_zip *zip, struct claim *best, struct tmt_error *err)
{
	TMT_FOR_FORMATS(format) {
		if (zip->count == 0 && format->in_zip && format->in_zip->may_be_empty)
			*best = (struct claim){ TMT_ZIP_READABLE, format, NULL };
	}
	const char *other = NULL;
	TMT_FOR_ZIP_MEMBERS(member, zip) {
		ask_formats(best, member);
		if (best->evidence == TMT_ZIP_DECISIVE)
			return 0;
		other = other ?: unread_format_of(member->name);
	}
	if (!other && best->evidence < TMT_ZIP_READABLE && suggests_model(zip, false)) {
		best->format = NULL;
		return 0;
	}
	if (other)
		return tmt_fail(err, ENOEXEC, "it is %s, which tensormount does not read", other);
	if (best->evidence < TMT_ZIP_READABLE)
		return tmt_fail(err, ENOEXEC,
				"it is a zip archive with no data.pkl, .npy or model.weights.h5"
				" where torch.save, NumPy or Keras puts them; unpack it first");
	return 0;
}

static int zip_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	struct tmt_zip zip;
	struct claim best = { 0 };
	TMT_TRY(tmt_zip_open(input, &zip, err));
	TMT_TRY(choose_format(&zip, &best, err));
	if (!best.format)
		return read_as_folder(&zip, err);
	/* Each member's own header is read next, which from a server is best done all at once. */
	for (size_t i = 0; i < zip.count; i++)
		tmt_source_expect(input->source, zip.members[i].header_offset, PREFETCH_BYTES);
	input->model->format = best.format->name;
	TMT_TRY(best.format->in_zip->read(&zip, best.member, err));
	return tmt_unread_range(input, zip.end, input->size - zip.end, err);
}

/* For an archive that is compressed or cut short: judges the members that start within `head`. */
static bool starts_with_tensors(struct tmt_span head)
{
	struct claim best = { 0 };
	for (struct tmt_zip_member member; tmt_zip_take_local_name(&head, &member.name);)
		ask_formats(&best, &member);
	return best.evidence != TMT_ZIP_FOREIGN;
}

static int zip_confirm(struct tmt_runtime *runtime, struct tmt_source *source, struct tmt_span head,
		       struct tmt_error *err)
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
	TMT_TRY(rc);
	TMT_FOR_FORMATS(format) {
		if (format->in_zip && format->in_zip->confirm(&zip))
			return 1;
	}
	return suggests_model(&zip, true);
}

const struct tmt_format tmt_format_zip = {
	.name = "zip",
	.file_names = { "*.zarr.zip" },
	.probe = tmt_zip_probe,
	.confirm = zip_confirm,
	.read = zip_read,
};
