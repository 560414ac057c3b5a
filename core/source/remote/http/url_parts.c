/* Takes http and https URLs apart. */
#include "source/remote/http/http.h"
#include "source/remote/http/libcurl.h"

/* `*out` stays NULL if the URL has no such part. Returns false without memory. */
static bool get(CURLU *url, CURLUPart part, char **out)
{
	return tmt_curl.url_get(url, part, out, CURLU_NO_DEFAULT_PORT) != CURLUE_OUT_OF_MEMORY;
}

static bool take_apart(CURLU *url, struct tmt_url_parts *out)
{
	static const CURLUPart beyond_origin[] = { CURLUPART_USER, CURLUPART_PASSWORD,
						   CURLUPART_PATH, CURLUPART_QUERY,
						   CURLUPART_FRAGMENT };
	if (!get(url, CURLUPART_PATH, &out->path) || !get(url, CURLUPART_QUERY, &out->query) ||
	    !get(url, CURLUPART_USER, &out->user))
		return false;
	TMT_FOR_ARRAY(part, beyond_origin)
		tmt_curl.url_set(url, *part, NULL, 0);
	if (!get(url, CURLUPART_URL, &out->origin) || !out->origin || !out->path)
		return false;
	*strrchr(out->origin, '/') = '\0';
	return true;
}

int tmt_url_parse(const char *url, struct tmt_url_parts *out, struct tmt_error *err)
{
	TMT_TRY(tmt_curl_load(err));
	CURLU *parsed = tmt_curl.url();
	if (!parsed)
		return tmt_fail_memory(err);
	int rc = 0;
	if ((strncasecmp(url, "http://", 7) != 0 && strncasecmp(url, "https://", 8) != 0) ||
	    tmt_curl.url_set(parsed, CURLUPART_URL, url, CURLU_PATH_AS_IS | CURLU_ALLOW_SPACE) !=
		    CURLUE_OK)
		rc = tmt_fail(err, EINVAL, "it is not a valid http or https address");
	else if (!take_apart(parsed, out))
		rc = tmt_fail_memory(err);
	tmt_curl.url_cleanup(parsed);
	return rc;
}

void tmt_url_parts_free(struct tmt_url_parts *parts)
{
	char *all[] = { parts->origin, parts->path, parts->query, parts->user };
	TMT_FOR_ARRAY(part, all)
		if (*part)
			tmt_curl.free(*part);
}
