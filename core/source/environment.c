#include "source/environment.h"

#include <fcntl.h>
#include <pwd.h>

#define MAX_SETTINGS (16 * TMT_MIB)

const char *tmt_first_variable(const char *const *names)
{
	for (; *names; names++) {
		const char *value = getenv(*names);
		if (value && *value)
			return value;
	}
	return NULL;
}

int tmt_variable_number(const char *name, unsigned least, unsigned most, unsigned *value,
			struct tmt_error *err)
{
	const char *text = TMT_VARIABLE(name);
	uint64_t number;
	if (!text)
		return 0;
	if (!tmt_span_to_u64(tmt_span_of(text), &number) || number < least || number > most)
		return tmt_fail(err, EINVAL, "%s must be a number from %u to %u", name, least,
				most);
	*value = number;
	return 0;
}

void tmt_add_user_path(struct tmt_buffer *out, const char *path)
{
	if (strncmp(path, "~/", 2) == 0) {
		/* A mount from fstab has no HOME. */
		const char *home = TMT_VARIABLE("HOME");
		const struct passwd *user = home ? NULL : getpwuid(geteuid());
		tmt_buffer_add_string(out, home ? home : user ? user->pw_dir : "/nonexistent");
		path++;
	}
	tmt_buffer_add_string(out, path);
}

void tmt_add_cache_path(struct tmt_buffer *out, const char *relative)
{
	const char *given = TMT_VARIABLE("XDG_CACHE_HOME");
	tmt_add_user_path(out, given && *given == '/' ? given : "~/.cache");
	tmt_buffer_printf(out, "/%s", relative);
}

int tmt_read_settings(const char *path, struct tmt_buffer *out, struct tmt_error *err)
{
	TMT_BUFFER(expanded);
	tmt_add_user_path(&expanded, path);
	TMT_TRY(tmt_buffer_check(&expanded, err));
	TMT_AUTOCLOSE int fd = open(tmt_buffer_string(&expanded), O_RDONLY | O_CLOEXEC);
	if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
		return 0;
	char piece[4096];
	ssize_t got = -1;
	while (fd >= 0 && out->len <= MAX_SETTINGS && (got = read(fd, piece, sizeof(piece))) > 0)
		tmt_buffer_add(out, piece, (size_t)got);
	if (got < 0)
		return tmt_fail_errno(err, "cannot read %s", path);
	return got > 0 ? tmt_fail(err, EFBIG, "%s is too large", path) : tmt_buffer_check(out, err);
}
