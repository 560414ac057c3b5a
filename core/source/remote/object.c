/* A remote file as a source. Every answer is compared with the pinned version before a byte of it
 * is taken, so a read gives the old bytes or fails, and no failure needs to be remembered. */
#include "base/disk.h"
#include "base/path.h"
#include "source/remote/internal.h"

/* Formats that end in a footer have their index just before it. */
#define TAIL (192 * TMT_KIB)
/* If a reply starts before the range that was asked for, at most this much of it is skipped. */
#define MAX_SKIP (16 * TMT_MIB)
enum { MAX_REFUSALS = 2 };
/* A fetch that stalls while it has the claim holds up the others for this long at most. */
enum { CLAIM_WAIT_MS = 3000, POLL_MS = 2 };

struct object {
	struct tmt_source source;
	struct tmt_fetched_file file;
	struct tmt_remote *remote;
	const char *path; /* the end of the name */
	struct tmt_pin pin;

	/* Following the redirects may cost quota, so the URL where they end is kept. While it is
	 * unknown, one fetch claims the job of finding it, and the others wait. */
	pthread_mutex_t lock; /* for these two */
	char *known_url;      /* or NULL; it counts against the fetcher's memory */
	bool is_claimed;
	char name[];
};

struct fetch {
	struct object *object;
	struct tmt_delivery *delivery;
	bool has_claim;	     /* to resolve the redirects */
	uint64_t skip, left; /* of the answer's body */
};

/* A known URL is not replaced: `url` may be an older one that has expired since. */
static void keep_url(struct object *object, struct tmt_span url)
{
	TMT_LOCKED(&object->lock);
	if (object->known_url || url.len == 0)
		return;
	TMT_AUTOFREE char *copy = strndup(url.bytes, url.len);
	if (copy && tmt_fetcher_reserve(object->remote->fetcher, strlen(copy) + 1))
		object->known_url = TMT_TAKE(copy);
}

/* Drops a URL, unless another has replaced it already. */
static void forget_url(struct object *object, const char *url)
{
	TMT_LOCKED(&object->lock);
	if (!object->known_url || strcmp(object->known_url, url) != 0)
		return;
	tmt_fetcher_release(object->remote->fetcher, strlen(url) + 1);
	free(TMT_TAKE(object->known_url));
}

/* Adds the known URL, or else takes the claim. False if another fetch has that. */
static bool get_url_or_claim(struct fetch *fetch, struct tmt_buffer *out)
{
	struct object *object = fetch->object;
	TMT_LOCKED(&object->lock);
	if (object->known_url)
		tmt_buffer_add_string(out, object->known_url);
	else if (!object->is_claimed)
		object->is_claimed = fetch->has_claim = true;
	return object->known_url || fetch->has_claim;
}

static void release_claim(struct fetch *fetch)
{
	TMT_LOCKED(&fetch->object->lock);
	fetch->object->is_claimed &= !fetch->has_claim;
	fetch->has_claim = false;
}

static int begin(void *context, const struct tmt_reply *reply, struct tmt_error *err)
{
	struct fetch *fetch = context;
	const struct tmt_version *pinned = &fetch->object->pin.version;
	uint64_t offset = fetch->delivery->offset + fetch->delivery->filled;
	struct tmt_served_range answer;
	TMT_TRY(tmt_served_range_read(reply, offset, &answer, err));
	if (answer.version.size == TMT_UNKNOWN_SIZE &&
	    tmt_within(answer.offset, answer.len, pinned->size))
		answer.version.size = pinned->size;
	/* The hub's servers each have ETags of their own. */
	if (fetch->object->remote->service->is_immutable ?
		    answer.version.size != pinned->size :
		    !tmt_version_equal(pinned, &answer.version))
		return tmt_fail(err, EIO, "it has changed since it was opened; mount it again");
	if (reply->status == 416)
		return tmt_fail(err, EIO, "the server refuses a range within it (HTTP 416)");
	keep_url(fetch->object, tmt_buffer_span(&reply->url));
	release_claim(fetch);
	fetch->skip = offset - answer.offset;
	if (fetch->skip > MAX_SKIP)
		return tmt_fail(err, EAGAIN, "the server has stopped heeding ranges");
	fetch->left =
		tmt_min(answer.len - fetch->skip, fetch->delivery->len - fetch->delivery->filled);
	return 0;
}

static int take(void *context, struct tmt_span bytes, struct tmt_error *err)
{
	struct fetch *fetch = context;
	*fetch->object->remote->bytes_fetched += bytes.len;
	size_t skipped = tmt_min(fetch->skip, bytes.len),
	       len = tmt_min(bytes.len - skipped, fetch->left);
	fetch->skip -= skipped;
	fetch->left -= len;
	tmt_delivery_add(fetch->delivery, (struct tmt_span){ bytes.bytes + skipped, len });
	return skipped + len < bytes.len ? TMT_HTTP_ENOUGH : 0;
}

static int fetch_range(struct object *object, struct tmt_delivery *delivery, struct tmt_error *err)
{
	struct tmt_service *service = object->remote->service;
	struct fetch fetch = { .object = object, .delivery = delivery };
	unsigned refusals = 0; /* of known addresses, in a row */
	for (struct tmt_retries retries = { 0 }; delivery->filled < delivery->len;) {
		TMT_BUFFER(own);
		TMT_BUFFER(known);
		TMT_REPLY(reply);
		service->type->add_url(service, object->path, &own);
		TMT_TRY(tmt_buffer_check(&own, err));
		uint64_t deadline = tmt_now_ms() + CLAIM_WAIT_MS;
		/* Some addresses are good for one request only, and so cannot be shared. */
		while (refusals < MAX_REFUSALS && !get_url_or_claim(&fetch, &known) &&
		       tmt_now_ms() < deadline)
			TMT_TRY(tmt_pause(POLL_MS, &delivery->cancelled, err));
		TMT_TRY(tmt_buffer_check(&known, err));
		size_t before = delivery->filled;
		struct tmt_request request = {
			.url = tmt_buffer_string(known.len ? &known : &own),
			.is_resolved = known.len > 0,
			.offset = delivery->offset + before,
			.len = delivery->len - before,
			.cancelled = &delivery->cancelled,
			.begin = begin,
			.take = take,
			.context = &fetch,
		};
		int rc = tmt_service_get(service, &request, &reply, err);
		release_claim(&fetch);
		if (rc == 0 && fetch.left > 0)
			rc = tmt_fail(err, EAGAIN, "the server's answer is cut short");
		if (rc == -EINTR)
			return rc;
		if (rc == 0 || delivery->filled - before >= TMT_REMOTE_BLOCK) {
			retries = (struct tmt_retries){ 0 };
			refusals = 0;
		}
		if (rc == 0 || delivery->filled == delivery->len)
			continue;
		bool is_redirected = strcmp(request.url, tmt_buffer_string(&own)) != 0;
		/* Signed addresses expire in the normal course of things. */
		if (is_redirected &&
		    (rc != -EAGAIN || reply.status == 401 || reply.status == 403)) {
			forget_url(object, request.url);
			refusals++;
			continue;
		}
		if (rc != -EAGAIN)
			return rc;
		/* Keep the known URL after one failure, since finding it may cost quota. */
		bool has_failed_before = retries.after_failure > 0;
		rc = tmt_http_back_off(service->http, &retries, &request, &reply, err);
		if (is_redirected && (has_failed_before || rc == -EIO))
			forget_url(object, request.url);
		TMT_TRY(rc);
	}
	return 0;
}

static int object_fetch(struct tmt_fetched_file *file, struct tmt_delivery *delivery,
			struct tmt_error *err)
{
	struct object *object = TMT_CONTAINER_OF(file, struct object, file);
	int rc = fetch_range(object, delivery, err);
	/* Whoever reports the failure names the source, but not its shards. */
	if (rc < 0 && strcmp(object->name, object->remote->directory.name) != 0)
		tmt_error_prefix(err, "%s", tmt_path_file_name(object->name));
	return rc;
}

static int object_read(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	struct object *object = (struct object *)source;
	struct tmt_remote *remote = object->remote;
	if (!tmt_within(offset, len, source->size))
		return tmt_malformed(err, "it ends before byte %" PRIu64, offset + len);
	if (object->pin.local_copy)
		return tmt_source_read(object->pin.local_copy, out, len, offset, err);
	if (source->fd >= 0)
		return tmt_disk_read(source->fd, out, len, offset, err);
	if (len > 0 && len < TAIL && offset + len == source->size)
		tmt_fetcher_prefetch(remote->fetcher, &object->file,
				     source->size - tmt_min(source->size, TAIL), source->size);
	int rc = tmt_fetcher_read(remote->fetcher, &object->file, out, len, offset, err);
	/* The read-ahead has probably failed too, so its readers start afresh. */
	if (rc == -EIO)
		tmt_readahead_forget(&remote->readahead, &object->file);
	return rc;
}

static int object_check(struct tmt_source *source, struct tmt_error *err)
{
	struct tmt_source *local_copy = ((struct object *)source)->pin.local_copy;
	return local_copy ? tmt_source_check(local_copy, err) : 0;
}

static bool is_on_disk(const struct object *object)
{
	return object->pin.local_copy || object->pin.whole_fd >= 0;
}

static void object_expect(struct tmt_source *source, uint64_t offset, uint64_t len)
{
	struct object *object = (struct object *)source;
	if (!is_on_disk(object))
		tmt_fetcher_prefetch(object->remote->fetcher, &object->file, offset,
				     offset + tmt_min(len, object->remote->readahead.memory / 4));
}

static void object_follow(struct tmt_source *source, struct tmt_read_hint visit)
{
	struct object *object = (struct object *)source;
	if (!is_on_disk(object))
		tmt_readahead_follow(&object->remote->readahead, &object->file, visit);
}

static bool object_is_cached(struct tmt_source *source, uint64_t offset, uint64_t len)
{
	struct object *object = (struct object *)source;
	return is_on_disk(object) || len == 0 ||
	       tmt_fetcher_has(object->remote->fetcher, &object->file, offset, offset + len);
}

static int object_open_sibling(struct tmt_source *source, const char *relative,
			       struct tmt_source **out, struct tmt_error *err)
{
	struct object *object = (struct object *)source;
	TMT_BUFFER(path);
	tmt_path_beside(&path, object->path, "");
	/* A server may take "./a" and "a//b" for other names. */
	for (size_t len; *(relative += strspn(relative, "/")); relative += len) {
		len = strcspn(relative, "/");
		if (len != 1 || *relative != '.')
			tmt_buffer_add(&path, relative, len + (relative[len] == '/'));
	}
	TMT_TRY(tmt_buffer_check(&path, err));
	return tmt_object_open(object->remote, tmt_buffer_string(&path), out, err);
}

static void object_destroy(struct tmt_source *source)
{
	struct object *object = (struct object *)source;
	struct tmt_remote *remote = object->remote;
	tmt_readahead_forget(&remote->readahead, &object->file);
	tmt_fetcher_forget(remote->fetcher, &object->file);
	if (!object->pin.is_shared)
		tmt_disk_cache_drop(remote->cache, &object->file.cached);
	tmt_pin_free(&object->pin);
	forget_url(object, object->known_url);
	tmt_fetcher_release(remote->fetcher, sizeof(*object) + strlen(object->name) + 1);
	free(object);
}

static const struct tmt_source_ops object_ops = {
	.read = object_read,
	.check = object_check,
	.open_sibling = object_open_sibling,
	.destroy = object_destroy,
	.expect = object_expect,
	.follow = object_follow,
	.is_cached = object_is_cached,
};

int tmt_object_open(struct tmt_remote *remote, const char *path, struct tmt_source **out,
		    struct tmt_error *err)
{
	const struct tmt_service *service = remote->service;
	size_t size = sizeof(struct object) + strlen(service->prefix) + strlen(path) + 1;
	TMT_AUTOFREE struct object *object = calloc(1, size);
	if (!object)
		return tmt_fail_memory(err);
	char *path_in_name = stpcpy(object->name, service->prefix);
	stpcpy(path_in_name, path);
	struct tmt_pin *pin = &object->pin;
	int rc = tmt_pin_file(remote, path, object->name, pin, err);
	if (rc == 0 && !tmt_fetcher_reserve(remote->fetcher, size))
		rc = tmt_fail(err, EMFILE,
			      "too many remote files are open for the memory; raise -o cache");
	if (rc < 0) {
		tmt_pin_free(pin);
		return rc;
	}

	object->remote = remote;
	object->path = path_in_name;
	object->file = (struct tmt_fetched_file){ pin->cached, object_fetch };
	pthread_mutex_init(&object->lock, NULL);
	keep_url(object, tmt_buffer_span(&pin->final_url));
	tmt_source_init(&object->source, &object_ops, object->name, pin->version.size);
	object->source.is_remote = true;
	object->source.stamp = pin->stamp;
	object->source.fd = pin->local_copy ? pin->local_copy->fd : pin->whole_fd;
	object->source.mtime = pin->version.modified && !service->is_immutable ?
				       (struct timespec){ .tv_sec = pin->version.modified } :
				       service->mtime;
	if (pin->start.len > 0)
		tmt_fetcher_add_first_block(remote->fetcher, &object->file,
					    tmt_buffer_span(&pin->start));
	tmt_buffer_free(&pin->start);
	tmt_buffer_free(&pin->final_url);
	*out = &TMT_TAKE(object)->source;
	return 0;
}
