#include "open/options.h"

#include "base/units.h"
#include "source/url.h"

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
	tmt_buffer_free(&options->transform.only);
	tmt_buffer_free(&options->transform.except);
}

static bool set_compress(struct tmt_options *options, const char *value)
{
	options->compress = true;
	if (!value)
		return true;
	char *end;
	long level = strtol(value, &end, 10);
	options->compress_level = (int)level;
	return !*end && level != 0 && level >= ZSTD_minCLevel() && level <= ZSTD_maxCLevel();
}

static bool set_version(struct tmt_options *options, const char *value)
{
	options->new_version = value && strcmp(value, tmt_zt12.name) == 0 ? &tmt_zt12 : &tmt_zt2;
	return value && strcmp(value, options->new_version->name) == 0;
}

static bool set_subdir(struct tmt_options *options, const char *value)
{
	options->transform.subdir = value;
	return value;
}

static bool set_overlay(struct tmt_options *options, const char *value)
{
	options->overlay = value;
	return value && *value && !tmt_is_url(value);
}

static bool set_dtype(struct tmt_options *options, const char *value)
{
	const struct tmt_dtype *dtype = value ? tmt_dtype_parse(tmt_span_of(value)) : NULL;
	options->transform.dtype = dtype;
	return dtype && (tmt_dtype_is(dtype, "f32") || tmt_dtype_is(dtype, "f16") ||
			 tmt_dtype_is(dtype, "bf16"));
}

static bool set_cache_dir(struct tmt_options *options, const char *value)
{
	options->cache_dir = value;
	return value && *value && !tmt_is_url(value);
}

static bool set_cache_dir_size(struct tmt_options *options, const char *value)
{
	return value && tmt_size_parse(value, &options->cache_dir_size) &&
	       options->cache_dir_size > 0;
}

static bool set_cache(struct tmt_options *options, const char *value)
{
	return value && tmt_size_parse(value, &options->cache_size);
}

static bool set_io(struct tmt_options *options, const char *value)
{
	static const char *const modes[] = {
		[TMT_IO_AUTO] = "auto",
		[TMT_IO_DIRECT] = "direct",
		[TMT_IO_CACHED] = "cached",
	};
	for (size_t i = 0; value && i < TMT_COUNT(modes); i++)
		if (strcmp(value, modes[i]) == 0) {
			options->io = (enum tmt_io_mode)i;
			return true;
		}
	return false;
}

static bool parse_number(const char *value, int base, unsigned long most, unsigned *out)
{
	char *end = NULL;
	unsigned long number = value && *value ? strtoul(value, &end, base) : 0;
	*out = (unsigned)number;
	return end && !*end && number <= most;
}

static bool set_uid(struct tmt_options *options, const char *value)
{
	options->has_uid = true;
	return parse_number(value, 10, UINT32_MAX - 1, &options->uid);
}

static bool set_gid(struct tmt_options *options, const char *value)
{
	options->has_gid = true;
	return parse_number(value, 10, UINT32_MAX - 1, &options->gid);
}

static bool set_umask(struct tmt_options *options, const char *value)
{
	options->has_umask = true;
	return parse_number(value, 8, 0777, &options->umask);
}

static bool set_read_only(struct tmt_options *options, const char *value)
{
	options->access = TMT_READ_ONLY;
	options->wants_read_only = true;
	return !value;
}

static bool set_writable(struct tmt_options *options, const char *value)
{
	options->wants_read_only = false;
	if (options->access == TMT_READ_ONLY)
		options->access = TMT_WRITE_IF_POSSIBLE;
	return !value;
}

static bool set_create(struct tmt_options *options, const char *value)
{
	options->create = true;
	return set_writable(options, value);
}

static bool set_only(struct tmt_options *options, const char *value)
{
	tmt_buffer_add(&options->transform.only, &value, sizeof(value));
	return value && *value;
}

static bool set_except(struct tmt_options *options, const char *value)
{
	tmt_buffer_add(&options->transform.except, &value, sizeof(value));
	return value && *value;
}

/* An option that takes no value, and only turns on the bool of its name. */
#define SWITCH(field)                                                                              \
	{                                                                                          \
#field, NULL, "no value", offsetof(struct tmt_options, field)                      \
	}

static const struct known_option {
	const char *name;
	bool (*set)(struct tmt_options *options, const char *value); /* NULL for a switch */
	const char *takes;
	size_t switch_offset;
} known[] = {
	SWITCH(planes),
	SWITCH(tree),
	SWITCH(verify),
	SWITCH(noverify),
	SWITCH(outside_links),
	SWITCH(rebase),
	{ "ro", set_read_only, "no value", 0 },
	{ "rw", set_writable, "no value", 0 },
	{ "create", set_create, "no value", 0 },
	{ "compress", set_compress, "a zstd level from 1 to 22, or a negative one for speed", 0 },
	{ "zt", set_version, "2 or 1.2", 0 },
	{ "subdir", set_subdir, "a path", 0 },
	{ "overlay", set_overlay, "the name of a local zTensor file", 0 },
	{ "dtype", set_dtype, "f32, f16 or bf16", 0 },
	{ "cache_dir", set_cache_dir, "a local directory", 0 },
	{ "cache_dir_size", set_cache_dir_size, "a size, such as 20G", 0 },
	{ "cache", set_cache, "a size, such as 256M", 0 },
	{ "io", set_io, "auto, direct or cached", 0 },
	{ "uid", set_uid, "a number", 0 },
	{ "gid", set_gid, "a number", 0 },
	{ "umask", set_umask, "an octal number, such as 027", 0 },
	{ "only", set_only, "a glob", 0 },
	{ "except", set_except, "a glob", 0 },
};

static bool set_option(struct tmt_options *options, const struct known_option *option,
		       const char *value)
{
	if (option->set)
		return option->set(options, value);
	*(bool *)((char *)options + option->switch_offset) = true;
	return !value;
}

int tmt_options_set(struct tmt_options *options, const char *name, const char *value,
		    struct tmt_error *err)
{
	for (size_t i = 0; i < TMT_COUNT(known); i++)
		if (strcmp(name, known[i].name) == 0)
			return set_option(options, &known[i], value) ?
				       0 :
				       tmt_fail(err, EINVAL, "option '%s' takes %s", name,
						known[i].takes);
	return tmt_fail(err, ENOENT, "unknown option '%s'", TMT_SHOW(tmt_span_of(name)));
}

void tmt_options_guess(struct tmt_guess *guess)
{
	for (size_t i = 0; i < TMT_COUNT(known); i++)
		tmt_guess_consider(guess, known[i].name);
}

/* The name of an option that is set and makes a mount read-only, or NULL. */
static const char *read_only_option_of(const struct tmt_options *options)
{
	if (options->transform.dtype)
		return "dtype";
	if (options->transform.only.len > 0)
		return "only";
	return options->transform.except.len > 0 ? "except" : NULL;
}

int tmt_options_settle(struct tmt_options *options, bool for_mount, struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(&options->transform.only, err));
	TMT_TRY(tmt_buffer_check(&options->transform.except, err));
	if (options->verify && options->noverify)
		return tmt_fail(err, EINVAL,
				"options 'verify' and 'noverify' contradict each other");
	if (options->rebase && !options->overlay)
		return tmt_fail(err, EINVAL, "option 'rebase' needs 'overlay'");
	if (options->planes && !options->compress)
		return tmt_fail(err, EINVAL, "option 'planes' needs 'compress'");
	if (options->planes && options->new_version != &tmt_zt2)
		return tmt_fail(err, EINVAL, "option 'planes' needs zTensor 2");
	const char *read_only_option = read_only_option_of(options);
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
