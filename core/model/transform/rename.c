/* -o rename: gives tensors other names, as sed would. */
#include "model/transform/transform.h"

static int apply(const struct tmt_transform_input *input, void *state, struct tmt_error *err)
{
	return input->options->renames.len ? tmt_fail(err, ENOSYS, "rename is not built yet") : 0;
}

const struct tmt_transform tmt_transform_rename = { .apply = apply };
