#include "open/options.h"

#include "base/units.h"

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
	options->subdir = value;
	return value;
}

static bool set_overlay(struct tmt_options *options, const char *value)
{
	options->overlay = value;
	return value && *value;
}

static bool set_dtype(struct tmt_options *options, const char *value)
{
	const struct tmt_dtype *dtype = value ? tmt_dtype_parse(tmt_span_of(value)) : NULL;
	options->dtype = dtype;
	return dtype && (tmt_dtype_is(dtype, "f32") || tmt_dtype_is(dtype, "f16") ||
			 tmt_dtype_is(dtype, "bf16"));
}

static bool set_cache_dir(struct tmt_options *options, const char *value)
{
	options->cache_dir = value;
	return value && *value;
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
	return parse_number(value, 10, UINT32_MAX - 1, &options->uid);
}

static bool set_gid(struct tmt_options *options, const char *value)
{
	return parse_number(value, 10, UINT32_MAX - 1, &options->gid);
}

static bool set_umask(struct tmt_options *options, const char *value)
{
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

static bool set_planes(struct tmt_options *options, const char *value)
{
	options->planes = true;
	return !value;
}

static bool set_tree(struct tmt_options *options, const char *value)
{
	options->tree = true;
	return !value;
}

static bool set_verify(struct tmt_options *options, const char *value)
{
	options->verify = true;
	return !value;
}

static const struct {
	const char *name;
	bool (*set)(struct tmt_options *options, const char *value);
	const char *takes;
} known[] = {
	{ "ro", set_read_only, "no value" },
	{ "rw", set_writable, "no value" },
	{ "create", set_create, "no value" },
	{ "planes", set_planes, "no value" },
	{ "tree", set_tree, "no value" },
	{ "verify", set_verify, "no value" },
	{ "compress", set_compress, "a zstd level from 1 to 22, or a negative one for speed" },
	{ "zt", set_version, "2 or 1.2" },
	{ "subdir", set_subdir, "a path" },
	{ "overlay", set_overlay, "the name of a zTensor file" },
	{ "dtype", set_dtype, "f32, f16 or bf16" },
	{ "cache_dir", set_cache_dir, "a directory" },
	{ "cache_dir_size", set_cache_dir_size, "a size, such as 20G" },
	{ "cache", set_cache, "a size, such as 256M" },
	{ "io", set_io, "auto, direct or cached" },
	{ "uid", set_uid, "a number" },
	{ "gid", set_gid, "a number" },
	{ "umask", set_umask, "an octal number, such as 027" },
};

int tmt_options_set(struct tmt_options *options, const char *name, const char *value,
		    struct tmt_error *err)
{
	for (size_t i = 0; i < TMT_COUNT(known); i++)
		if (strcmp(name, known[i].name) == 0)
			return known[i].set(options, value) ?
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

int tmt_options_settle(struct tmt_options *options, bool for_mount, struct tmt_error *err)
{
	if (options->planes && !options->compress)
		return tmt_fail(err, EINVAL, "option 'planes' needs 'compress'");
	if (options->planes && options->new_version != &tmt_zt2)
		return tmt_fail(err, EINVAL, "option 'planes' needs zTensor 2");
	if (options->dtype && (options->access == TMT_WRITE_OR_FAIL || options->create))
		return tmt_fail(err, EINVAL, "a mount with option 'dtype' cannot be written");
	if (options->dtype)
		options->access = TMT_READ_ONLY;
	else if (for_mount && options->overlay && !options->wants_read_only &&
		 options->access == TMT_READ_ONLY)
		options->access = TMT_WRITE_IF_POSSIBLE;
	return 0;
}
