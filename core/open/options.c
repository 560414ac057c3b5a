#include "open/options.h"

#include <zstd.h>

struct tmt_options tmt_options_default(void)
{
	return (struct tmt_options){
		.new_version = &tmt_zt2,
		.compress_level = ZSTD_CLEVEL_DEFAULT,
		.cache_size = 256 * TMT_MIB,
		.uid = getuid(),
		.gid = getgid(),
		.umask = 022,
	};
}

void tmt_options_free(struct tmt_options *options)
{
	tmt_buffer_free(&options->transform.adapters);
	tmt_buffer_free(&options->transform.renames);
	tmt_buffer_free(&options->transform.only);
	tmt_buffer_free(&options->transform.except);
}

int tmt_options_settle(struct tmt_options *options, bool for_mount, struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(&options->transform.adapters, err));
	TMT_TRY(tmt_buffer_check(&options->transform.renames, err));
	TMT_TRY(tmt_buffer_check(&options->transform.only, err));
	TMT_TRY(tmt_buffer_check(&options->transform.except, err));
	if (options->verify && options->noverify)
		return tmt_fail(err, EINVAL,
				"options 'verify' and 'noverify' contradict each other");
	if (options->rebase && !options->overlay)
		return tmt_fail(err, EINVAL, "option 'rebase' needs 'overlay'");
	if (options->follow && (options->overlay || options->files))
		return tmt_fail(err, EINVAL, "option 'follow' cannot be combined with '%s'",
				options->overlay ? "overlay" : "files");
	if (options->follow && options->state)
		return tmt_fail(err, EINVAL, "option 'follow' cannot be combined with 'state'");
	if (options->delta && options->new_version != &tmt_zt2)
		return tmt_fail(err, EINVAL, "option 'delta' needs zTensor 2");
	if (options->planes && !options->compress)
		return tmt_fail(err, EINVAL, "option 'planes' needs 'compress'");
	if (options->planes && options->new_version != &tmt_zt2)
		return tmt_fail(err, EINVAL, "option 'planes' needs zTensor 2");
	if (options->overlay || options->weights || options->files)
		options->folder = TMT_FOLDER_AS_MODEL;
	const char *read_only_option = options->read_only_option;
	if (read_only_option && (options->access == TMT_WRITE_OR_FAIL || options->create))
		return tmt_fail(err, EINVAL, "a mount with option '%s' cannot be written",
				read_only_option);
	if (read_only_option)
		options->access = TMT_READ_ONLY;
	else if (for_mount && options->overlay && !options->wants_read_only &&
		 options->access == TMT_READ_ONLY)
		options->access = TMT_WRITE_IF_POSSIBLE;
	return 0;
}
