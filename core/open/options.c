#include "open/options.h"

#include "base/substitution.h"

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

static int check_rename(const char *text, struct tmt_error *err)
{
	TMT_CLEANUP(tmt_substitution_free) struct tmt_substitution substitution = { 0 };
	int rc = tmt_substitution_parse(text, &substitution, err);
	return rc < 0 ? tmt_fail_in(err, rc, "rename=%s", text) : 0;
}

int tmt_options_settle(struct tmt_options *options, bool for_mount, struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(&options->transform.adapters, err));
	TMT_TRY(tmt_buffer_check(&options->transform.renames, err));
	TMT_TRY(tmt_buffer_check(&options->transform.only, err));
	TMT_TRY(tmt_buffer_check(&options->transform.except, err));
	TMT_FOR_ITEMS(const char *, text, &options->transform.renames)
		TMT_TRY(check_rename(*text, err));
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
	if (options->overlay || options->weights || options->files ||
	    options->transform.adapters.len > 0 || options->transform.renames.len > 0)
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
