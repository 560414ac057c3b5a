/* The first request for a file, which settles the version that all later ones must agree with.
 *
 * It asks for the first block. The disk cache remembers the outcome, so that the next mount can
 * ask whether that still holds, and for an immutable file need not ask at all. A file whose changes
 * would not show in the server's answers is downloaded in one piece. */
#include "base/digest.h"
#include "base/disk.h"
#include "base/log.h"
#include "base/units.h"
#include "source/file.h"
#include "source/remote/internal.h"
#include "source/url.h"

#include <sys/random.h>

#define BLOCK TMT_REMOTE_BLOCK
/* The length of a range that goes to the end of any file. */
#define TO_THE_END ((uint64_t)1 << 62)
enum { MAX_REPEATS = 8, MAX_MEASURING_STEPS = 10000 };

/* What the disk cache remembers of a URL. */
struct record {
	struct tmt_version version;
	struct tmt_cached_file cached;
	uint64_t is_whole;
};

struct probe {
	struct tmt_remote *remote;
	const char *path, *name;
	struct tmt_pin *pin;
	struct tmt_cached_file record_file;
	struct record record;
	bool has_record;
	bool has_warned, has_waited;
	uint64_t len; /* of the range to ask for */
	/* For a server that does not state the size. */
	bool is_measured;
	struct tmt_version measured;

	/* Of the current attempt. */
	struct tmt_request request;
	enum { ACCEPT, REPEAT, WAIT_AND_REPEAT, MEASURE_AND_REPEAT } next_step;
	bool is_downloading;
	uint64_t received;
};

static void add_user_and_url(const struct probe *probe, struct tmt_buffer *out)
{
	const struct tmt_service *service = probe->remote->service;
	if (service->user)
		tmt_buffer_add_string(out, service->user);
	tmt_buffer_add_byte(out, '\n');
	service->type->add_url(service, probe->path, out);
}

static int find_record_file(struct probe *probe, struct tmt_error *err)
{
	TMT_BUFFER(key_material);
	tmt_buffer_add_string(&key_material, "record\n");
	add_user_and_url(probe, &key_material);
	return tmt_cached_file_init(&probe->record_file, &key_material, sizeof(struct record), err);
}

/* The record of a file that was downloaded whole counts only if the download is still cached. */
static int load_record(struct probe *probe, struct tmt_error *err)
{
	struct tmt_disk_cache *cache = probe->remote->cache;
	struct record *record = &probe->record;
	TMT_TRY(find_record_file(probe, err));
	probe->has_record = tmt_disk_cache_read(cache, &probe->record_file, record, sizeof(*record),
						0) == sizeof(*record);
	if (probe->has_record && record->is_whole) {
		probe->pin->whole_fd = tmt_disk_cache_open_whole(cache, &record->cached);
		probe->has_record = probe->pin->whole_fd >= 0;
	}
	return 0;
}

static int store_record(struct probe *probe, struct tmt_error *err)
{
	const struct tmt_pin *pin = probe->pin;
	struct record record;
	memset(&record, 0, sizeof(record));
	record.version = pin->version;
	record.cached = pin->cached;
	record.is_whole = pin->whole_fd >= 0;
	TMT_TRY(find_record_file(probe, err));
	tmt_disk_cache_write(probe->remote->cache, &probe->record_file,
			     (struct tmt_span){ (const char *)&record, sizeof(record) }, 0);
	return 0;
}

static int derive_key(struct probe *probe, const struct tmt_reply *reply, struct tmt_error *err)
{
	struct tmt_pin *pin = probe->pin;
	TMT_BUFFER(key_material);
	add_user_and_url(probe, &key_material);
	if (!pin->is_shared) {
		uint64_t nonce[2];
		if (getrandom(nonce, sizeof(nonce), 0) < 0)
			return tmt_fail_errno(err, "cannot get random bytes");
		tmt_buffer_add(&key_material, nonce, sizeof(nonce));
	} else if (!probe->remote->service->is_immutable) {
		/* An ETag is unique only within one URL. The query is left out, since it may be a
		 * signature that changes. */
		struct tmt_span address = tmt_buffer_span(&reply->url);
		const char *query = memchr(address.bytes, '?', address.len);
		tmt_buffer_printf(&key_material, "\n%.*s\n%s\n%" PRId64,
				  (int)(query ? (size_t)(query - address.bytes) : address.len),
				  address.bytes, pin->version.etag, pin->version.modified);
	}
	return tmt_cached_file_init(&pin->cached, &key_material, pin->version.size, err);
}

static void adopt_record(struct probe *probe)
{
	probe->pin->version = probe->record.version;
	probe->pin->cached = probe->record.cached;
	probe->pin->is_shared = true;
}

static int ask_again(struct probe *probe, int next_step)
{
	probe->next_step = next_step;
	return TMT_HTTP_ENOUGH;
}

/* After HTTP 304. The redirects may now end at another server, so the key must still match. */
static int confirm_record(struct probe *probe, const struct tmt_reply *reply, struct tmt_error *err)
{
	if (!probe->has_record)
		return tmt_fail(err, EIO, "the server answers HTTP 304 unasked");
	adopt_record(probe);
	TMT_TRY(derive_key(probe, reply, err));
	probe->has_record = strcmp(probe->pin->cached.key, probe->record.cached.key) == 0;
	return probe->has_record ? 0 : ask_again(probe, REPEAT);
}

static int begin_download(struct probe *probe, const char *why, struct tmt_error *err)
{
	struct tmt_pin *pin = probe->pin;
	struct tmt_disk_cache *cache = probe->remote->cache;
	uint64_t size = pin->version.size;
	if (pin->is_shared && (pin->whole_fd = tmt_disk_cache_open_whole(cache, &pin->cached)) >= 0)
		return TMT_HTTP_ENOUGH;
	pin->whole_fd = tmt_disk_cache_begin_whole(cache, size == TMT_UNKNOWN_SIZE ? 0 : size, err);
	TMT_TRY(pin->whole_fd);
	probe->is_downloading = true;
	if (!probe->has_warned && size > BLOCK)
		tmt_log(TMT_WARNING, "%s: %s, so all of it is downloaded (%s)", probe->name, why,
			size == TMT_UNKNOWN_SIZE ? "size unknown" : TMT_SHOW_SIZE(size));
	probe->has_warned = true;
	return 0;
}

/* Without a validator, only the bytes of a single reply are sure to be of one version. */
static int begin_snapshot(struct probe *probe, const struct tmt_served_range *answer,
			  struct tmt_error *err)
{
	static const char why[] = "the server gives no ETag or time that would show a change";
	uint64_t size = answer->version.size;
	if (answer->is_whole || answer->len == size)
		return begin_download(probe, why, err);
	if (probe->len >= size)
		return tmt_fail(err, EIO, "%s, and does not send all of it at once", why);
	/* With a byte to spare, a file that has grown since it was measured shows it. */
	probe->len = size + probe->is_measured;
	int rc = tmt_disk_cache_check_fits(probe->remote->cache, size, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", why) : ask_again(probe, REPEAT);
}

static int begin(void *context, const struct tmt_reply *reply, struct tmt_error *err)
{
	struct probe *probe = context;
	struct tmt_pin *pin = probe->pin;
	if (reply->status == 304)
		return confirm_record(probe, reply, err);
	probe->has_record = false;
	tmt_close_at(&(int){ tmt_take_fd(&pin->whole_fd) });

	struct tmt_served_range answer;
	TMT_TRY(tmt_served_range_read(reply, 0, &answer, err));
	if (!answer.is_whole && answer.version.size == TMT_UNKNOWN_SIZE) {
		answer.version.size = probe->measured.size;
		if (!probe->is_measured || answer.len > answer.version.size ||
		    !tmt_version_equal(&answer.version, &probe->measured))
			return ask_again(probe, MEASURE_AND_REPEAT);
	}
	pin->version = answer.version;
	if (reply->status == 416 && pin->version.size > 0) {
		probe->len = tmt_min(pin->version.size, probe->len);
		return ask_again(probe, REPEAT);
	}
	bool is_immutable = probe->remote->service->is_immutable;
	if (!probe->has_waited && !is_immutable && tmt_version_is_unsettled(&pin->version, reply))
		return ask_again(probe, WAIT_AND_REPEAT);
	/* Without a size, a body that is cut short may pass for the whole. */
	pin->is_shared = pin->version.size != TMT_UNKNOWN_SIZE &&
			 (is_immutable || tmt_version_is_unique(&pin->version, reply));
	TMT_TRY(derive_key(probe, reply, err));
	if (pin->version.size == 0)
		return TMT_HTTP_ENOUGH;
	if (answer.is_whole && pin->version.size > probe->len)
		return begin_download(probe, "the server ignores ranges", err);
	if (!is_immutable && !tmt_version_shows_changes(&pin->version, reply))
		return begin_snapshot(probe, &answer, err);
	return 0;
}

static int take(void *context, struct tmt_span bytes, struct tmt_error *err)
{
	struct probe *probe = context;
	struct tmt_pin *pin = probe->pin;
	*probe->remote->bytes_fetched += bytes.len;
	if (!probe->is_downloading) {
		size_t room = tmt_min(BLOCK, pin->version.size) - pin->start.len;
		tmt_buffer_add(&pin->start, bytes.bytes, tmt_min(bytes.len, room));
		TMT_TRY(tmt_buffer_check(&pin->start, err));
		return bytes.len > room ? TMT_HTTP_ENOUGH : 0;
	}
	TMT_TRY(tmt_disk_cache_check_fits(probe->remote->cache, probe->received + bytes.len, err));
	int rc = tmt_disk_write(pin->whole_fd, bytes.bytes, bytes.len, probe->received, err);
	probe->received += bytes.len;
	return rc < 0 ? tmt_fail_in(err, rc, "the cache cannot hold the download") : 0;
}

static void prepare_attempt(void *context, struct tmt_buffer *url)
{
	struct probe *probe = context;
	const struct tmt_service *service = probe->remote->service;
	service->type->add_url(service, probe->path, url);
	if (!probe->has_record)
		probe->request.if_none_match = NULL;
	probe->next_step = ACCEPT;
	probe->is_downloading = false;
	probe->received = probe->pin->start.len = 0;
}

static int get(struct probe *probe, struct tmt_request request, struct tmt_reply *reply,
	       struct tmt_error *err)
{
	probe->request = request;
	return tmt_service_get_with_retries(probe->remote->service, prepare_attempt, probe,
					    &probe->request, reply, err);
}

static int skip_body(void *context, const struct tmt_reply *reply, struct tmt_error *err)
{
	return TMT_HTTP_ENOUGH;
}

/* Finds the size when the server does not state it. Asks for everything from the last known byte
 * on, until a reply holds only that byte, since a server may send less than it has. Reads only
 * headers. */
static int measure(struct probe *probe, struct tmt_error *err)
{
	struct tmt_request request = { .len = TO_THE_END, .begin = skip_body };
	for (int step = 0; step < MAX_MEASURING_STEPS; step++) {
		TMT_REPLY(reply);
		struct tmt_served_range answer;
		TMT_TRY(get(probe, request, &reply, err));
		if (tmt_served_range_read(&reply, request.offset, &answer, err) < 0)
			return -EIO;
		probe->measured = answer.version;
		uint64_t end = answer.offset + answer.len;
		if (answer.version.size == TMT_UNKNOWN_SIZE && end == request.offset + 1)
			probe->measured.size = end;
		probe->is_measured = probe->measured.size != TMT_UNKNOWN_SIZE;
		if (probe->is_measured)
			return 0;
		if (answer.is_whole)
			break;
		request.offset = end - 1;
	}
	return tmt_fail(err, EIO, "the server does not say how large it is");
}

static int ask(struct probe *probe, struct tmt_reply *reply, struct tmt_error *err)
{
	const char *etag = probe->record.version.etag;
	probe->has_record &= *etag == '"';
	for (int repeats = 0; repeats <= MAX_REPEATS; repeats++) {
		struct tmt_request request = { .len = probe->len,
					       .if_none_match = etag,
					       .begin = begin,
					       .take = take,
					       .context = probe };
		TMT_TRY(get(probe, request, reply, err));
		if (probe->next_step == ACCEPT)
			return 0;
		if (probe->next_step == WAIT_AND_REPEAT) {
			probe->has_waited = true;
			TMT_TRY(tmt_pause(1000, NULL, err));
		} else if (probe->next_step == MEASURE_AND_REPEAT) {
			TMT_TRY(measure(probe, err));
		}
	}
	return tmt_fail(err, EIO,
			"it keeps changing, or the server's answers contradict each other");
}

/* Overlays store the stamp, so its recipe is fixed. Unlike the key, it leaves out what differs when
 * a URL is signed anew or a redirect leads to another mirror. */
static int derive_stamp(struct probe *probe, const char *address, struct tmt_error *err)
{
	const struct tmt_service *service = probe->remote->service;
	struct tmt_pin *pin = probe->pin;
	TMT_BUFFER(url);
	TMT_BUFFER(key_material);
	service->type->add_url(service, probe->path, &url);
	tmt_url_add_public(&key_material, tmt_buffer_string(&url));
	tmt_buffer_printf(&key_material, "\n%" PRIu64, pin->version.size);
	if (!service->is_immutable) {
		const char *path = strchrnul(tmt_url_host(address), '/'), *etag = pin->version.etag;
		tmt_buffer_printf(&key_material, "\n%.*s\n%s\n%" PRId64, (int)strcspn(path, "?#"),
				  path, etag, *etag == '"' ? 0 : pin->version.modified);
	}
	if (url.failed || key_material.failed)
		return tmt_fail_memory(err);
	pin->stamp = pin->is_shared ? tmt_hash(key_material.bytes, key_material.len, 0) | 1 : 0;
	return 0;
}

static int finish_download(struct probe *probe, struct tmt_error *err)
{
	struct tmt_pin *pin = probe->pin;
	if (pin->version.size == TMT_UNKNOWN_SIZE)
		pin->version.size = pin->cached.size = probe->received;
	if (probe->received != pin->version.size)
		return tmt_fail(err, EIO,
				"the server sends %" PRIu64 " bytes after announcing %" PRIu64,
				probe->received, pin->version.size);
	if (pin->is_shared)
		tmt_disk_cache_keep_whole(probe->remote->cache, &pin->cached, pin->whole_fd);
	return 0;
}

static bool open_local_copy(const struct tmt_service *service, const char *path,
			    struct tmt_pin *pin)
{
	TMT_BUFFER(local);
	struct tmt_error ignored;
	if (service->type->add_local_copy)
		service->type->add_local_copy(service, path, &local);
	if (local.len == 0 ||
	    tmt_file_open(tmt_buffer_string(&local), &pin->local_copy, &ignored) < 0)
		return false;
	pin->version.size = pin->local_copy->size;
	pin->is_shared = true;
	return true;
}

int tmt_pin_file(struct tmt_remote *remote, const char *path, const char *name, struct tmt_pin *pin,
		 struct tmt_error *err)
{
	*pin = (struct tmt_pin){ .whole_fd = -1 };
	struct probe probe = {
		.remote = remote, .path = path, .name = name, .pin = pin, .len = BLOCK
	};
	if (open_local_copy(remote->service, path, pin))
		return derive_stamp(&probe, NULL, err);
	TMT_TRY(load_record(&probe, err));
	if (probe.has_record && remote->service->is_immutable) {
		adopt_record(&probe);
		return derive_stamp(&probe, NULL, err);
	}

	TMT_REPLY(reply);
	TMT_TRY(ask(&probe, &reply, err));
	if (probe.is_downloading)
		TMT_TRY(finish_download(&probe, err));
	if (pin->start.len < tmt_min(BLOCK, pin->version.size))
		pin->start.len = 0;
	TMT_TRY(derive_stamp(&probe, tmt_buffer_string(&reply.url), err));
	tmt_buffer_add_span(&pin->final_url, tmt_buffer_span(&reply.url));
	return pin->is_shared && !probe.has_record ? store_record(&probe, err) : 0;
}

void tmt_pin_free(struct tmt_pin *pin)
{
	tmt_close_at(&pin->whole_fd);
	tmt_source_unref(TMT_TAKE(pin->local_copy));
	tmt_buffer_free(&pin->start);
	tmt_buffer_free(&pin->final_url);
}
