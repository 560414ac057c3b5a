#include "source/remote/http.h"

#include "base/digest.h"
#include "base/interrupt.h"
#include "source/remote/environment.h"
#include "source/remote/libraries.h"

enum {
	MAX_REDIRECTS = 10,
	MAX_IDLE_CONNECTIONS = 32,
	MAX_HEADERS = 256 * 1024,
	MAX_EXCUSE = 8 * 1024,
	RECEIVE_BUFFER = 128 * 1024,
	/* A server that sends less than this in a timeout has stalled. */
	LEAST_PROGRESS = 1024,

	DEFAULT_TIMEOUT_S = 20,
	DEFAULT_RETRIES = 5,
	FIRST_PAUSE_MS = 250,
	MAX_DOUBLINGS = 5,
	MAX_RETRY_AFTER_S = 120,
};

/* The SHA-256 of nothing, which is the body of every request. */
#define EMPTY_PAYLOAD "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

/* A multi handle keeps the sockets open, and lets a transfer be left at any moment. */
struct connection {
	CURLM *multi;
	CURL *easy;
};

struct tmt_http {
	char *authority_file, *authority_directory;
	unsigned timeout_s, retries;
	_Atomic uint64_t not_before;

	pthread_mutex_t lock; /* for the rest */
	size_t idle_count;
	struct connection idle[MAX_IDLE_CONNECTIONS];
};

struct transfer {
	struct tmt_http *http;
	const struct tmt_request *request;
	struct tmt_reply *reply;
	struct tmt_error *err;
	struct connection connection;
	struct curl_slist *headers;
	bool has_begun;
	int verdict; /* of the request's callbacks */
	uint64_t received;
	char curl_words[CURL_ERROR_SIZE];
};

void tmt_reply_free(struct tmt_reply *reply)
{
	tmt_buffer_free(&reply->url);
	tmt_buffer_free(&reply->headers);
	tmt_buffer_free(&reply->excuse);
}

struct tmt_span tmt_reply_header(const struct tmt_reply *reply, const char *name)
{
	size_t name_len = strlen(name);
	struct tmt_span rest = tmt_buffer_span(&reply->headers);
	for (const char *end; (end = memchr(rest.bytes, '\n', rest.len));) {
		struct tmt_span line = { rest.bytes, (size_t)(end - rest.bytes) };
		if (line.len > name_len && line.bytes[name_len] == ':' &&
		    strncasecmp(line.bytes, name, name_len) == 0)
			return tmt_span_trim(tmt_span_after(line, name_len + 1));
		rest = tmt_span_after(rest, line.len + 1);
	}
	return TMT_NO_SPAN;
}

time_t tmt_reply_time(const struct tmt_reply *reply, const char *name)
{
	struct tmt_span value = tmt_reply_header(reply, name);
	struct tm parts = { 0 };
	return value.bytes && strptime(TMT_SHOW(value), "%a, %d %b %Y %T GMT", &parts) ?
		       timegm(&parts) :
		       0;
}

/* The daemon leaves its working directory. */
static int resolve_path(const char *path, char **out, struct tmt_error *err)
{
	if (path && !(*out = realpath(path, NULL)))
		return tmt_fail_errno(err, "cannot find the certificates in %s", path);
	return 0;
}

static int configure(struct tmt_http *http, const char *authorities, struct tmt_error *err)
{
	TMT_TRY(tmt_variable_number("TENSORMOUNT_TIMEOUT", 1, 3600, &http->timeout_s, err));
	TMT_TRY(tmt_variable_number("TENSORMOUNT_RETRIES", 0, 1000, &http->retries, err));
	TMT_TRY(resolve_path(
		authorities ?:
			      TMT_VARIABLE("CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"),
		&http->authority_file, err));
	/* This one may be a list, which only OpenSSL takes apart. */
	const char *directory = TMT_VARIABLE("SSL_CERT_DIR");
	if (directory)
		http->authority_directory = realpath(directory, NULL) ?: strdup(directory);
	return tmt_curl_load(err);
}

int tmt_http_new(const char *authorities, struct tmt_http **out, struct tmt_error *err)
{
	struct tmt_http *http = calloc(1, sizeof(*http));
	if (!http)
		return tmt_fail_memory(err);
	http->timeout_s = DEFAULT_TIMEOUT_S;
	http->retries = DEFAULT_RETRIES;
	pthread_mutex_init(&http->lock, NULL);
	int rc = configure(http, authorities, err);
	if (rc < 0)
		tmt_http_free(http);
	else
		*out = http;
	return rc;
}

static void disconnect(struct connection connection)
{
	tmt_curl.easy_cleanup(connection.easy);
	tmt_curl.multi_cleanup(connection.multi);
}

void tmt_http_free(struct tmt_http *http)
{
	if (!http)
		return;
	while (http->idle_count > 0)
		disconnect(http->idle[--http->idle_count]);
	free(http->authority_file);
	free(http->authority_directory);
	free(http);
}

static struct connection take_connection(struct tmt_http *http)
{
	TMT_LOCKED(&http->lock);
	if (http->idle_count > 0)
		return http->idle[--http->idle_count];
	return (struct connection){ tmt_curl.multi_init(), tmt_curl.easy_init() };
}

static bool keep_connection(struct tmt_http *http, struct connection connection)
{
	TMT_LOCKED(&http->lock);
	if (!connection.multi || !connection.easy || http->idle_count == MAX_IDLE_CONNECTIONS)
		return false;
	http->idle[http->idle_count++] = connection;
	return true;
}

static bool add_url_part(struct tmt_buffer *out, CURLU *url, CURLUPart part, const char *suffix)
{
	char *text;
	if (tmt_curl.url_get(url, part, &text, CURLU_DEFAULT_PORT) != CURLUE_OK)
		return false;
	tmt_buffer_printf(out, "%s%s", text, suffix);
	tmt_curl.free(text);
	return true;
}

int tmt_http_add_origin(struct tmt_buffer *out, const char *url, struct tmt_error *err)
{
	TMT_TRY(tmt_curl_load(err));
	CURLU *parsed = tmt_curl.url();
	if (!parsed)
		return tmt_fail_memory(err);
	bool is_valid =
		(strncasecmp(url, "http://", 7) == 0 || strncasecmp(url, "https://", 8) == 0) &&
		tmt_curl.url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
		add_url_part(out, parsed, CURLUPART_SCHEME, "://") &&
		add_url_part(out, parsed, CURLUPART_HOST, ":") &&
		add_url_part(out, parsed, CURLUPART_PORT, "");
	tmt_curl.url_cleanup(parsed);
	return is_valid ? tmt_buffer_check(out, err) :
			  tmt_fail(err, EINVAL, "it is not a valid http or https address");
}

static bool is_for_caller(long status)
{
	return status / 100 == 2 || status == 304 || status == 416;
}

static size_t receive_header(char *line, size_t one, size_t len, void *context)
{
	struct transfer *transfer = context;
	struct tmt_buffer *headers = &transfer->reply->headers;
	if (transfer->has_begun)
		return len;
	/* Each status line starts afresh: a proxy's, or that of an interim answer, comes first. */
	if (tmt_span_starts((struct tmt_span){ line, len }, "HTTP/"))
		headers->len = 0;
	tmt_buffer_add(headers, line, len);
	return headers->failed || headers->len > MAX_HEADERS ? 0 : len;
}

static void begin(struct transfer *transfer)
{
	const struct tmt_request *request = transfer->request;
	struct tmt_reply *reply = transfer->reply;
	if (transfer->has_begun)
		return;
	transfer->has_begun = true;
	tmt_curl.easy_getinfo(transfer->connection.easy, CURLINFO_RESPONSE_CODE, &reply->status);
	if (is_for_caller(reply->status) && request->begin)
		transfer->verdict = request->begin(request->context, reply, transfer->err);
}

static size_t receive_body(char *bytes, size_t one, size_t len, void *context)
{
	struct transfer *transfer = context;
	const struct tmt_request *request = transfer->request;
	struct tmt_buffer *excuse = &transfer->reply->excuse;
	begin(transfer);
	transfer->received += len;
	if (!is_for_caller(transfer->reply->status)) {
		tmt_buffer_add(excuse, bytes, tmt_min(len, MAX_EXCUSE - excuse->len));
		transfer->verdict = excuse->len == MAX_EXCUSE ? TMT_HTTP_ENOUGH : 0;
	} else if (transfer->verdict == 0) {
		transfer->verdict = request->take(request->context, (struct tmt_span){ bytes, len },
						  transfer->err);
	}
	return transfer->verdict == 0 ? len : 0;
}

#define SET(option, value)                                                                         \
	(tmt_curl.easy_setopt(transfer->connection.easy, CURLOPT_##option, (value)) == CURLE_OK)

static bool add_header(struct transfer *transfer, const char *start, const char *rest)
{
	TMT_BUFFER(line);
	tmt_buffer_printf(&line, "%s%s", start, rest);
	struct curl_slist *longer =
		line.failed ? NULL :
			      tmt_curl.slist_append(transfer->headers, tmt_buffer_string(&line));
	transfer->headers = longer ?: transfer->headers;
	return longer;
}

static bool set_credentials(struct transfer *transfer, const struct tmt_credentials *credentials)
{
	TMT_BUFFER(scope);
	if (credentials->signing_region) {
		tmt_buffer_printf(&scope, "aws:amz:%s:s3", credentials->signing_region);
		if (scope.failed || !SET(AWS_SIGV4, tmt_buffer_string(&scope)) ||
		    !add_header(transfer, "x-amz-content-sha256: ", EMPTY_PAYLOAD))
			return false;
	}
	return (!credentials->header || add_header(transfer, credentials->header, "")) &&
	       (!credentials->may_use_netrc || SET(NETRC, (long)CURL_NETRC_OPTIONAL)) &&
	       (!credentials->user ||
		(SET(USERNAME, credentials->user) && SET(PASSWORD, credentials->password)));
}

static bool set_options(struct transfer *transfer)
{
	const struct tmt_request *request = transfer->request;
	const struct tmt_http *http = transfer->http;
	TMT_BUFFER(range);
	if (request->len > 0)
		tmt_buffer_printf(&range, "%" PRIu64 "-%" PRIu64, request->offset,
				  request->offset + request->len - 1);
#if LIBCURL_VERSION_NUM >= 0x075700
	/* Otherwise leaving a transfer waits for its name lookup. An older library declines. */
	(void)SET(QUICK_EXIT, 1L);
#endif
	return !range.failed && (request->len == 0 || SET(RANGE, tmt_buffer_string(&range))) &&
	       SET(URL, tmt_buffer_string(&transfer->reply->url)) && SET(PATH_AS_IS, 1L) &&
	       SET(NOSIGNAL, 1L) && SET(TCP_KEEPALIVE, 1L) && SET(USERAGENT, "tensormount") &&
	       SET(BUFFERSIZE, (long)RECEIVE_BUFFER) && SET(ERRORBUFFER, transfer->curl_words) &&
	       /* Each connection carries one request at a time, so HTTP/2 would only cost. */
	       SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
	       SET(HEADERFUNCTION, receive_header) && SET(HEADERDATA, transfer) &&
	       SET(WRITEFUNCTION, receive_body) && SET(WRITEDATA, transfer) &&
	       (!http->authority_file || SET(CAINFO, http->authority_file)) &&
	       (!http->authority_directory || SET(CAPATH, http->authority_directory)) &&
	       add_header(transfer, "Accept-Encoding: ", "identity") &&
	       (!request->unless_etag ||
		add_header(transfer, "If-None-Match: ", request->unless_etag)) &&
	       SET(HTTPHEADER, transfer->headers);
}

static int check_wanted(const struct tmt_request *request, struct tmt_error *err)
{
	return request->cancelled && *request->cancelled ? tmt_fail(err, EINTR, "cancelled") :
							   tmt_interrupt_check(err);
}

static int wait_until(uint64_t moment, const struct tmt_request *request, struct tmt_error *err)
{
	for (uint64_t now; (now = tmt_now_ms()) < moment;) {
		TMT_TRY(check_wanted(request, err));
		tmt_sleep_ms(tmt_min(moment - now, TMT_INTERRUPT_POLL_MS));
	}
	return check_wanted(request, err);
}

/* Returns libcurl's result, or a negative errno. */
static int drive(struct transfer *transfer)
{
	CURLM *multi = transfer->connection.multi;
	uint64_t progress = 0, progress_at = tmt_now_ms();
	for (int running, left;;) {
		if (tmt_curl.multi_perform(multi, &running) != CURLM_OK)
			return CURLE_OUT_OF_MEMORY;
		const CURLMsg *done = tmt_curl.multi_info_read(multi, &left);
		if (done)
			return (int)done->data.result;
		TMT_TRY(check_wanted(transfer->request, transfer->err));
		if (transfer->received >= progress + LEAST_PROGRESS) {
			progress = transfer->received;
			progress_at = tmt_now_ms();
		} else if (tmt_now_ms() - progress_at > transfer->http->timeout_s * 1000) {
			return tmt_fail(transfer->err, EAGAIN, "the server has stalled for %u s",
					transfer->http->timeout_s);
		}
		tmt_curl.multi_poll(multi, NULL, 0, TMT_INTERRUPT_POLL_MS, NULL);
	}
}

static bool may_pass(CURLcode result)
{
	return result != CURLE_PEER_FAILED_VERIFICATION && result != CURLE_SSL_CACERT_BADFILE &&
	       result != CURLE_UNSUPPORTED_PROTOCOL && result != CURLE_URL_MALFORMAT &&
	       result != CURLE_OUT_OF_MEMORY && result != CURLE_WRITE_ERROR;
}

static int perform(struct transfer *transfer)
{
	struct connection connection = transfer->connection;
	if (tmt_curl.multi_add_handle(connection.multi, connection.easy) != CURLM_OK)
		return tmt_fail_memory(transfer->err);
	int result = drive(transfer);
	tmt_curl.multi_remove_handle(connection.multi, connection.easy);
	TMT_TRY(result);
	if (result == CURLE_OK)
		begin(transfer);
	TMT_TRY(transfer->verdict);
	if (result == CURLE_OK || transfer->verdict == TMT_HTTP_ENOUGH)
		return 0;
	/* libcurl's own words about a bad proxy repeat its URL, password included. */
	bool has_words = *transfer->curl_words && !strchr(transfer->curl_words, '@');
	tmt_error_set(transfer->err, "%s",
		      has_words ? transfer->curl_words : tmt_curl.easy_strerror(result));
	return may_pass(result) ? -EAGAIN : -EIO;
}

/* Asks for reply->url. After a redirect, `next` holds where to. */
static int exchange(struct transfer *transfer, const struct tmt_credentials *credentials,
		    struct tmt_buffer *next)
{
	struct tmt_reply *reply = transfer->reply;
	reply->status = 0;
	reply->headers.len = reply->excuse.len = 0;
	bool is_ready = (reply->is_from_elsewhere || set_credentials(transfer, credentials)) &&
			set_options(transfer);
	int rc = is_ready ? perform(transfer) :
			    tmt_fail(transfer->err, ENOTSUP, "libcurl refuses one of our options");
	char *location = NULL;
	if (rc == 0 && !is_for_caller(reply->status))
		tmt_curl.easy_getinfo(transfer->connection.easy, CURLINFO_REDIRECT_URL, &location);
	if (location)
		tmt_buffer_add_string(next, location);
	tmt_curl.easy_reset(transfer->connection.easy);
	tmt_curl.slist_free_all(transfer->headers);
	return rc < 0 ? rc : tmt_buffer_check(next, transfer->err);
}

static int judge_status(long status, struct tmt_error *err)
{
	if (is_for_caller(status))
		return 0;
	if (status == 404 || status == 410)
		return tmt_fail(err, ENOENT, "there is no such file (HTTP %ld)", status);
	if (status == 401 || status == 403)
		return tmt_fail(err, EACCES, "access is denied (HTTP %ld)", status);
	tmt_error_set(err, "the server answers HTTP %ld", status);
	return status == 408 || status == 429 || (status >= 500 && status != 501) ? -EAGAIN : -EIO;
}

static int follow(const struct transfer *blank, const struct tmt_credentials *credentials)
{
	struct tmt_reply *reply = blank->reply;
	struct tmt_error *err = blank->err;
	bool was_secure = false;
	for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
		TMT_BUFFER(origin);
		TMT_BUFFER(next);
		if (tmt_http_add_origin(&origin, tmt_buffer_string(&reply->url), err) < 0)
			return tmt_fail_in(err, -EIO, "%s", redirects ? "a redirect" : "a request");
		bool is_secure = tmt_span_starts(tmt_buffer_span(&origin), "https:");
		if (was_secure && !is_secure)
			return tmt_fail(err, EIO,
					"it redirects from https to %s, which is not secure",
					tmt_buffer_string(&origin));
		was_secure = is_secure;
		reply->is_from_elsewhere =
			strcasecmp(tmt_buffer_string(&origin), credentials->origin) != 0;

		struct transfer transfer = *blank;
		TMT_TRY(exchange(&transfer, credentials, &next));
		if (next.len == 0)
			return judge_status(reply->status, err);
		reply->url.len = 0;
		tmt_buffer_add_span(&reply->url, tmt_buffer_span(&next));
	}
	return tmt_fail(err, EIO, "it redirects more than %d times", MAX_REDIRECTS);
}

int tmt_http_get(struct tmt_http *http, const struct tmt_credentials *credentials,
		 const struct tmt_request *request, struct tmt_reply *reply, struct tmt_error *err)
{
	reply->status = 0;
	reply->url.len = reply->headers.len = 0;
	tmt_buffer_add_string(&reply->url, request->url);
	TMT_TRY(wait_until(http->not_before, request, err));
	struct transfer blank = { .http = http, .request = request, .reply = reply, .err = err };
	blank.connection = take_connection(http);
	int rc = blank.connection.multi && blank.connection.easy ? follow(&blank, credentials) :
								   tmt_fail_memory(err);
	if (!keep_connection(http, blank.connection))
		disconnect(blank.connection);
	return rc;
}

static uint64_t seconds_asked_for(const struct tmt_reply *reply)
{
	uint64_t seconds;
	if (tmt_span_to_u64(tmt_reply_header(reply, "Retry-After"), &seconds))
		return seconds;
	time_t then = tmt_reply_time(reply, "Retry-After");
	time_t now = tmt_reply_time(reply, "Date") ?: time(NULL);
	return then > now ? (uint64_t)(then - now) : 0;
}

int tmt_http_back_off(struct tmt_http *http, unsigned *failures, const struct tmt_request *request,
		      const struct tmt_reply *reply, struct tmt_error *err)
{
	uint64_t asked = seconds_asked_for(reply), now = tmt_now_ms();
	if (asked > MAX_RETRY_AFTER_S)
		return tmt_fail_in(err, -EIO, "told to come back in %" PRIu64 " s", asked);
	if (asked > 0)
		http->not_before = tmt_max(http->not_before, now + asked * 1000);
	if (*failures == http->retries)
		return *failures ?
			       tmt_fail_in(err, -EIO, "gave up after %u attempts", *failures + 1) :
			       -EIO;
	/* Up to half is taken off, so that requests that failed together come back apart. */
	uint64_t pause = FIRST_PAUSE_MS << tmt_min((*failures)++, MAX_DOUBLINGS);
	pause -= tmt_hash(&now, sizeof(now), (uintptr_t)failures) % (pause / 2);
	return wait_until(now + pause, request, err);
}
