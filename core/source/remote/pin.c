#include "source/remote/pin.h"

#include "base/disk.h"
#include "base/log.h"
#include "base/units.h"

#include <sys/random.h>

#define BLOCK TMT_REMOTE_BLOCK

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

	/* Of the attempt. */
	bool is_void, is_downloading;
	uint64_t received;
};

static void add_place(const struct probe *probe, struct tmt_buffer *out)
{
	const struct tmt_service *service = probe->remote->service;
	/* A web server may give each user another file. */
	if (service->credentials.user && !service->credentials.signing_region)
		tmt_buffer_add_string(out, service->credentials.user);
	tmt_buffer_add_byte(out, '\n');
	service->type->add_url(service, probe->path, out);
}

static int find_record_file(struct probe *probe, struct tmt_error *err)
{
	TMT_BUFFER(identity);
	tmt_buffer_add_string(&identity, "record\n");
	add_place(probe, &identity);
	return tmt_cached_file_init(&probe->record_file, &identity, sizeof(struct record), err);
}

/* A record of a download is of use only with the download. */
static int recall(struct probe *probe, struct tmt_error *err)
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

static int remember(struct probe *probe, struct tmt_error *err)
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
	TMT_BUFFER(identity);
	add_place(probe, &identity);
	if (!pin->is_shared) {
		uint64_t chance[2];
		if (getrandom(chance, sizeof(chance), 0) < 0)
			return tmt_fail_errno(err, "cannot get random bytes");
		tmt_buffer_add(&identity, chance, sizeof(chance));
	} else if (!probe->remote->service->is_immutable) {
		/* An ETag tells apart only the versions at one address, signature aside. */
		struct tmt_span address = tmt_buffer_span(&reply->url);
		const char *query = memchr(address.bytes, '?', address.len);
		tmt_buffer_printf(&identity, "\n%.*s\n%s\n%" PRId64,
				  (int)(query ? (size_t)(query - address.bytes) : address.len),
				  address.bytes, pin->version.etag, pin->version.modified);
	}
	return tmt_cached_file_init(&pin->cached, &identity, pin->version.size, err);
}

static void adopt_record(struct probe *probe)
{
	probe->pin->version = probe->record.version;
	probe->pin->cached = probe->record.cached;
	probe->pin->is_shared = true;
}

static int ask_again(struct probe *probe)
{
	probe->is_void = true;
	return TMT_HTTP_ENOUGH;
}

/* A server that says "not modified" may be another one, to which the redirects now lead. */
static int confirm_record(struct probe *probe, const struct tmt_reply *reply, struct tmt_error *err)
{
	if (!probe->has_record)
		return tmt_fail(err, EIO, "the server answers HTTP 304 unasked");
	adopt_record(probe);
	TMT_TRY(derive_key(probe, reply, err));
	probe->has_record = strcmp(probe->pin->cached.key, probe->record.cached.key) == 0;
	return probe->has_record ? 0 : ask_again(probe);
}

static int begin_download(struct probe *probe, struct tmt_error *err)
{
	struct tmt_pin *pin = probe->pin;
	struct tmt_disk_cache *cache = probe->remote->cache;
	uint64_t size = pin->version.size;
	if (pin->is_shared && (pin->whole_fd = tmt_disk_cache_open_whole(cache, &pin->cached)) >= 0)
		return TMT_HTTP_ENOUGH;
	pin->whole_fd = tmt_disk_cache_begin_whole(cache, size == TMT_UNKNOWN_SIZE ? 0 : size, err);
	TMT_TRY(pin->whole_fd);
	probe->is_downloading = true;
	if (!probe->has_warned)
		tmt_log(TMT_WARNING,
			"%s: the server ignores ranges, so all of it is downloaded (%s)",
			probe->name,
			size == TMT_UNKNOWN_SIZE ? "size unknown" : TMT_SHOW_SIZE(size));
	probe->has_warned = true;
	return 0;
}

static int begin(void *context, const struct tmt_reply *reply, struct tmt_error *err)
{
	struct probe *probe = context;
	struct tmt_pin *pin = probe->pin;
	if (reply->status == 304)
		return confirm_record(probe, reply, err);
	probe->has_record = false;
	tmt_close_at(&(int){ tmt_take_fd(&pin->whole_fd) });

	struct tmt_answer answer;
	TMT_TRY(tmt_answer_read(reply, 0, &answer, err));
	pin->version = answer.version;
	if (!probe->has_waited && !probe->remote->service->is_immutable &&
	    tmt_version_is_unsettled(&pin->version, reply)) {
		probe->has_waited = true;
		tmt_sleep_ms(1000);
		return ask_again(probe);
	}
	/* Without a size, a body that is cut short may pass for the whole. */
	pin->is_shared = pin->version.size != TMT_UNKNOWN_SIZE &&
			 (probe->remote->service->is_immutable ||
			  tmt_version_is_unique(&pin->version, reply));
	TMT_TRY(derive_key(probe, reply, err));
	if (answer.is_whole && pin->version.size > BLOCK)
		return begin_download(probe, err);
	return pin->version.size == 0 ? TMT_HTTP_ENOUGH : 0;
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

static int ask(struct probe *probe, struct tmt_reply *reply, struct tmt_error *err)
{
	struct tmt_service *service = probe->remote->service;
	const char *etag = probe->record.version.etag;
	for (unsigned failures = 0;;) {
		TMT_BUFFER(url);
		service->type->add_url(service, probe->path, &url);
		TMT_TRY(tmt_buffer_check(&url, err));
		struct tmt_request request = {
			.url = tmt_buffer_string(&url),
			.len = BLOCK,
			.unless_etag = probe->has_record && *etag == '"' ? etag : NULL,
			.begin = begin,
			.take = take,
			.context = probe,
		};
		probe->has_record = request.unless_etag;
		probe->is_void = probe->is_downloading = false;
		probe->received = probe->pin->start.len = 0;
		int rc = tmt_service_get(service, &request, reply, err);
		if (rc == -EAGAIN)
			TMT_TRY(tmt_http_back_off(service->http, &failures, &request, reply, err));
		else if (rc < 0 || !probe->is_void)
			return rc;
	}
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

int tmt_pin_file(struct tmt_remote *remote, const char *path, const char *name, struct tmt_pin *pin,
		 struct tmt_error *err)
{
	*pin = (struct tmt_pin){ .whole_fd = -1 };
	struct probe probe = { .remote = remote, .path = path, .name = name, .pin = pin };
	TMT_TRY(recall(&probe, err));
	if (probe.has_record && remote->service->is_immutable) {
		adopt_record(&probe);
		return 0;
	}

	TMT_REPLY(reply);
	TMT_TRY(ask(&probe, &reply, err));
	if (probe.is_downloading)
		TMT_TRY(finish_download(&probe, err));
	if (pin->start.len < tmt_min(BLOCK, pin->version.size))
		pin->start.len = 0;
	if (!pin->is_shared && !*pin->version.etag && !pin->version.modified && pin->whole_fd < 0 &&
	    pin->start.len < pin->version.size)
		tmt_log(TMT_WARNING,
			"%s: the server gives no ETag and no time, so a change that keeps the size "
			"would go unnoticed",
			name);
	tmt_buffer_add_span(&pin->address, tmt_buffer_span(&reply.url));
	return pin->is_shared && !probe.has_record ? remember(&probe, err) : 0;
}

void tmt_pin_free(struct tmt_pin *pin)
{
	tmt_close_at(&pin->whole_fd);
	tmt_buffer_free(&pin->start);
	tmt_buffer_free(&pin->address);
}
