#include "source/remote/http/http.h"

#include "base/digest.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "source/environment.h"
#include "source/remote/http/libcurl.h"

enum {
	MAX_IDLE_CONNECTIONS = 32,
	MAX_HEADERS = 256 * 1024,
	MAX_ERROR_BODY = 8 * 1024,
	RECEIVE_BUFFER = 128 * 1024,
	/* A server that sends less than this in a timeout has stalled. */
	LEAST_PROGRESS = 1024,

	DEFAULT_TIMEOUT_S = 20,
	DEFAULT_RETRIES = 5,
	FIRST_PAUSE_MS = 250,
	MAX_DOUBLINGS = 5,
	MAX_CORRECTIONS = 3,
	/* The hub's quotas are reset every 5 minutes. */
	MAX_WAIT_S = 10 * 60,
	LONG_WAIT_S = 5,
};

/* A multi handle keeps the sockets open, and lets a transfer be abandoned at any moment. */
struct connection {
	CURLM *multi;
	CURL *easy;
};

struct tmt_http {
	char *ca_file, *ca_directory;
	unsigned timeout_s, retries;
	_Atomic uint64_t not_before;
	_Atomic uint64_t announced_until; /* the end of the last wait that was logged */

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
	char curl_message[CURL_ERROR_SIZE];
};

TMT_DEFINE_CLEANUP(tmt_http_free, struct tmt_http)

int tmt_http_new(const char *ca_bundle, struct tmt_http **out, struct tmt_error *err)
{
	TMT_CLEANUP(tmt_http_free_at) struct tmt_http *http = calloc(1, sizeof(*http));
	if (!http)
		return tmt_fail_memory(err);
	http->timeout_s = DEFAULT_TIMEOUT_S;
	http->retries = DEFAULT_RETRIES;
	pthread_mutex_init(&http->lock, NULL);
	TMT_TRY(tmt_variable_number("TENSORMOUNT_TIMEOUT", 1, 3600, &http->timeout_s, err));
	TMT_TRY(tmt_variable_number("TENSORMOUNT_RETRIES", 0, 1000, &http->retries, err));
	if (!ca_bundle)
		ca_bundle = TMT_VARIABLE("CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE");
	/* The daemon leaves its working directory. */
	if (ca_bundle && !(http->ca_file = realpath(ca_bundle, NULL)))
		return tmt_fail_errno(err, "cannot find the certificates in %s", ca_bundle);
	/* This may be a list of directories, which realpath() rejects and OpenSSL splits. */
	const char *directory = TMT_VARIABLE("SSL_CERT_DIR");
	if (directory)
		http->ca_directory = realpath(directory, NULL) ?: strdup(directory);
	TMT_TRY(tmt_curl_load(err));
	*out = TMT_TAKE(http);
	return 0;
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
	free(http->ca_file);
	free(http->ca_directory);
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
	/* A line that starts with white space continues the header above it. */
	if (len > 0 && (*line == ' ' || *line == '\t'))
		headers->len = tmt_span_trim(tmt_buffer_span(headers)).len;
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
	struct tmt_buffer *error_body = &transfer->reply->error_body;
	begin(transfer);
	transfer->received += len;
	if (!is_for_caller(transfer->reply->status)) {
		tmt_buffer_add(error_body, bytes, tmt_min(len, MAX_ERROR_BODY - error_body->len));
		transfer->verdict = error_body->len == MAX_ERROR_BODY ? TMT_HTTP_ENOUGH : 0;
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
	TMT_AUTOFREE char *lines = strdup(credentials->headers ?: "");
	bool is_ready = lines;
	for (char *rest = lines; is_ready && rest && *rest;)
		is_ready = add_header(transfer, strsep(&rest, "\n"), "");
	return is_ready && (!credentials->may_use_netrc || SET(NETRC, (long)CURL_NETRC_OPTIONAL)) &&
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
	/* Otherwise abandoning a transfer waits for its DNS lookup. An older library declines. */
	(void)SET(QUICK_EXIT, 1L);
#endif
	return !range.failed && (request->len == 0 || SET(RANGE, tmt_buffer_string(&range))) &&
	       SET(URL, tmt_buffer_string(&transfer->reply->url)) && SET(PATH_AS_IS, 1L) &&
	       SET(NOSIGNAL, 1L) && SET(TCP_KEEPALIVE, 1L) && SET(USERAGENT, "tensormount") &&
	       SET(BUFFERSIZE, (long)RECEIVE_BUFFER) && SET(ERRORBUFFER, transfer->curl_message) &&
	       /* Each connection carries one request at a time, so HTTP/2 would only cost. */
	       SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
	       SET(HEADERFUNCTION, receive_header) && SET(HEADERDATA, transfer) &&
	       SET(WRITEFUNCTION, receive_body) && SET(WRITEDATA, transfer) &&
	       (!http->ca_file || SET(CAINFO, http->ca_file)) &&
	       (!http->ca_directory || SET(CAPATH, http->ca_directory)) &&
	       add_header(transfer, "Accept-Encoding: ", "identity") &&
	       (!request->if_none_match ||
		add_header(transfer, "If-None-Match: ", request->if_none_match)) &&
	       SET(HTTPHEADER, transfer->headers);
}

static int check_cancelled(const atomic_bool *cancelled, struct tmt_error *err)
{
	return cancelled && *cancelled ? tmt_fail(err, EINTR, "cancelled") :
					 tmt_interrupt_check(err);
}

static int wait_until(uint64_t moment, const atomic_bool *cancelled, struct tmt_error *err)
{
	for (uint64_t now; (now = tmt_now_ms()) < moment;) {
		TMT_TRY(check_cancelled(cancelled, err));
		tmt_sleep_ms(tmt_min(moment - now, TMT_INTERRUPT_POLL_MS));
	}
	return check_cancelled(cancelled, err);
}

int tmt_pause(uint64_t ms, const atomic_bool *cancelled, struct tmt_error *err)
{
	return wait_until(tmt_now_ms() + ms, cancelled, err);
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
		TMT_TRY(check_cancelled(transfer->request->cancelled, transfer->err));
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

static bool is_transient(CURLcode result)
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
	/* libcurl's own words may repeat a URL, such as a proxy's, with its password or query. */
	bool has_message = *transfer->curl_message && !strpbrk(transfer->curl_message, "@?");
	tmt_error_set(transfer->err, "%s",
		      has_message ? transfer->curl_message : tmt_curl.easy_strerror(result));
	return is_transient(result) ? -EAGAIN : -EIO;
}

static int exchange(struct transfer *transfer, const struct tmt_credentials *credentials)
{
	struct tmt_reply *reply = transfer->reply;
	bool is_ready = set_credentials(transfer, credentials) && set_options(transfer);
	int rc = is_ready ? perform(transfer) :
			    tmt_fail(transfer->err, ENOTSUP, "libcurl refuses one of our options");
	char *location = NULL;
	if (rc == 0 && !is_for_caller(reply->status))
		tmt_curl.easy_getinfo(transfer->connection.easy, CURLINFO_REDIRECT_URL, &location);
	if (location)
		tmt_buffer_add_string(&reply->location, location);
	tmt_curl.easy_reset(transfer->connection.easy);
	tmt_curl.slist_free_all(transfer->headers);
	return rc < 0 ? rc : tmt_buffer_check(&reply->location, transfer->err);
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
	return status == 408 || status == 429 || (status >= 500 && status != 501 && status != 505) ?
		       -EAGAIN :
		       -EIO;
}

int tmt_http_get(struct tmt_http *http, const struct tmt_credentials *credentials,
		 const struct tmt_request *request, struct tmt_reply *reply, struct tmt_error *err)
{
	reply->status = 0;
	reply->url.len = reply->headers.len = reply->location.len = reply->error_body.len = 0;
	tmt_buffer_add_string(&reply->url, request->url);
	TMT_TRY(tmt_buffer_check(&reply->url, err));
	struct connection connection = take_connection(http);
	struct transfer transfer = { .http = http,
				     .request = request,
				     .reply = reply,
				     .err = err,
				     .connection = connection };
	int rc = connection.multi && connection.easy ? exchange(&transfer, credentials) :
						       tmt_fail_memory(err);
	if (!keep_connection(http, connection))
		disconnect(connection);
	return rc < 0 || reply->location.len > 0 ? rc : judge_status(reply->status, err);
}

int tmt_http_await_retry_after(struct tmt_http *http, const struct tmt_request *request,
			       struct tmt_error *err)
{
	return wait_until(http->not_before, request->cancelled, err);
}

/* Requests that are refused together get one line in the log. */
static void announce_wait(struct tmt_http *http, uint64_t seconds, const struct tmt_reply *reply)
{
	uint64_t until = tmt_now_ms() + seconds * 1000;
	if (seconds >= LONG_WAIT_S &&
	    atomic_exchange(&http->announced_until, until) + LONG_WAIT_S * 1000 <= until)
		tmt_log(TMT_WARNING, "the server %s (HTTP %ld); waiting %" PRIu64 " s, as it asks",
			reply->status == 429 ? "has a rate limit, which is reached" : "is busy",
			reply->status, seconds);
}

int tmt_http_back_off(struct tmt_http *http, struct tmt_retries *retries,
		      const struct tmt_request *request, const struct tmt_reply *reply,
		      struct tmt_error *err)
{
	if (reply->is_corrected)
		return retries->after_correction++ < MAX_CORRECTIONS ? 0 : -EIO;
	/* A quota covers one kind of request, so the others are not held back. */
	uint64_t reset = reply->status == 429 ? tmt_reply_quota_reset(reply) : 0;
	uint64_t hold = tmt_reply_retry_after(reply), asked = tmt_max(reset, hold),
		 now = tmt_now_ms();
	if (asked > MAX_WAIT_S)
		return tmt_fail_in(err, -EIO, "told to come back in %" PRIu64 " s", asked);
	if (hold > 0)
		http->not_before = tmt_max(http->not_before, now + hold * 1000);
	unsigned failures = retries->after_failure++;
	if (failures == http->retries)
		return failures ?
			       tmt_fail_in(err, -EIO, "gave up after %u attempts", failures + 1) :
			       -EIO;
	announce_wait(http, asked, reply);
	/* Jitter of up to half, so that requests that failed together do not retry together. */
	uint64_t pause = FIRST_PAUSE_MS << tmt_min(failures, MAX_DOUBLINGS);
	pause -= tmt_hash(&now, sizeof(now), (uintptr_t)retries) % (pause / 2);
	return wait_until(now + tmt_max(pause, asked * 1000), request->cancelled, err);
}
