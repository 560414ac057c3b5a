#include "cli/secrets.h"

#include "source/url.h"

#include <ctype.h>

/* The URL may be an option's value, and is then taken to reach to the end of the argument. */
static void hide_secrets(char *argument)
{
	char *url = strstr(argument, "://");
	if (!url)
		return;
	while (url > argument && isalnum((unsigned char)url[-1]))
		url--;
	TMT_BUFFER(shown);
	strncpy(url, tmt_url_add_public(&shown, url), strlen(url));
}

char **secrets_hide_arguments(int argc, char **argv, struct tmt_arena *arena)
{
	char **copy = tmt_arena_alloc(arena, (size_t)argc + 1, sizeof(*copy));
	for (int i = 0; copy && i < argc; i++) {
		copy[i] = (char *)tmt_arena_copy(arena, tmt_span_of(argv[i])).bytes;
		if (!copy[i])
			return NULL;
		hide_secrets(argv[i]);
	}
	return copy;
}
