/* Keras 3: a zip archive with the weights as one HDF5 file, and JSON that describes the model. */
#include "format/archive/zip.h"
#include "format/hdf5/hdf5.h"
#include "model/verify.h"

#define WEIGHTS "model.weights.h5"

static enum tmt_zip_evidence judge_member(struct tmt_span name)
{
	return tmt_span_is(name, WEIGHTS) ? TMT_ZIP_DECISIVE : TMT_ZIP_FOREIGN;
}

static bool has_weights(const struct tmt_zip *zip)
{
	return tmt_zip_find(zip, TMT_SPAN(WEIGHTS));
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
	TMT_FOR_TENSORS(tensor, model)
		if (tensor->parts->source == part.source)
			tensor->parts->member = part.member;
	TMT_FOR_ZIP_MEMBERS(member, zip) {
		if (member != weights && !tmt_span_is(member->name, "config.json") &&
		    !tmt_span_is(member->name, "metadata.json"))
			TMT_TRY(tmt_unread_member(zip, member, err));
	}
	return 0;
}

const struct tmt_format tmt_format_keras = {
	.name = "hdf5",
	.file_names = { "*.keras" },
	.in_zip = &(const struct tmt_zip_format){ judge_member, has_weights, .read = read_keras },
};
