/* A service turns the paths of its files into requests. To add one, write a file that defines its
 * tmt_service_type and give that a row in service.c. */
#pragma once

#include "base/arena.h"
#include "source/remote.h"
#include "source/remote/cache/disk_cache.h"
#include "source/remote/http/http.h"

struct tmt_service;

struct tmt_listing_entry {
	const char *name; /* may be anything, even what no file can be called */
	bool is_directory;
	uint64_t size;
	struct timespec mtime;
};

/* A directory's entries as a service reports them. */
struct tmt_listing {
	struct tmt_buffer entries; /* struct tmt_listing_entry */
	struct tmt_arena arena;
};

struct tmt_service_type {
	const char *scheme;
	size_t size; /* of its struct, which starts with a tmt_service */
	/* Optional. Whether it takes a URL of another scheme, too. */
	bool (*claims)(const char *url);
	/* Fills in the service, and makes its `http`. */
	int (*start)(struct tmt_service *service, const char *url, struct tmt_error *err);
	void (*add_url)(const struct tmt_service *service, const char *path,
			struct tmt_buffer *out);
	/* NULL if it has no directories. `path` is "" at the top. -ENOENT if it is missing. */
	int (*list)(struct tmt_service *service, const char *path, struct tmt_listing *out,
		    struct tmt_error *err);
	/* Makes a request to the service's own origin, as tmt_http_get() does, but with the
	 * service's credentials and its words for a refusal. */
	int (*get)(struct tmt_service *service, const struct tmt_request *request,
		   struct tmt_reply *reply, struct tmt_error *err);
	/* Optional. Adds the local path at which another program may have left the same file. */
	void (*add_local_copy)(const struct tmt_service *service, const char *path,
			       struct tmt_buffer *out);
	/* Optional. Frees what `start` has made, even in part. */
	void (*stop)(struct tmt_service *service);
};

extern const struct tmt_service_type tmt_service_http, tmt_service_https, tmt_service_s3,
	tmt_service_hub;

struct tmt_service {
	const struct tmt_service_type *type;
	struct tmt_http *http;
	struct tmt_disk_cache *cache;
	const char *_Atomic origin; /* the only one that gets credentials */
	const char *user;	    /* if the server may give each user other files; else NULL */
	const char *prefix;	    /* followed by a path, it names a file in messages */
	const char *path;	    /* of what the URL names, with no slash at its end */
	bool names_directory;	    /* for certain; otherwise a file is tried first */
	bool is_immutable;	    /* whether a file's URL alone stands for its content */
	struct timespec mtime;	    /* for files and directories that have none */
	bool is_offline;	    /* then every request fails */
	struct tmt_arena arena;	    /* not thread-safe */
};

/* `cache` must outlive the service. */
int tmt_service_new(const char *url, struct tmt_disk_cache *cache, struct tmt_service **out,
		    struct tmt_error *err);
void tmt_service_free(struct tmt_service *service); /* takes NULL too */

/* One attempt at a request, which follows redirects. Fails as tmt_http_get() does. */
int tmt_service_get(struct tmt_service *service, const struct tmt_request *request,
		    struct tmt_reply *reply, struct tmt_error *err);

/* Repeats a request while its failures are transient. `add_url` supplies the URL before each
 * attempt, since a bucket may have turned out to be in another region. */
typedef void tmt_url_maker(void *context, struct tmt_buffer *out);
int tmt_service_get_with_retries(struct tmt_service *service, tmt_url_maker *add_url, void *context,
				 struct tmt_request *request, struct tmt_reply *reply,
				 struct tmt_error *err);

/* The rest is for the services themselves. */

/* A copy of a buffer's text that lasts as long as the service. */
int tmt_service_keep(struct tmt_service *service, const struct tmt_buffer *text, const char **out,
		     struct tmt_error *err);

/* Checks the address of an endpoint, and keeps it without a slash at its end. */
int tmt_service_keep_endpoint(struct tmt_service *service, const char *given, const char **out,
			      struct tmt_error *err);

/* Makes `http`, and sets `origin` to that of `url`. */
int tmt_service_connect(struct tmt_service *service, const char *url, const char *ca_bundle,
			struct tmt_error *err);

/* Sets `path`, and `names_directory` if the path is empty or ends in a slash. */
int tmt_service_set_path(struct tmt_service *service, const char *path, struct tmt_error *err);

/* Gets a whole document of at most 64 MiB, with retries. */
int tmt_service_get_document(struct tmt_service *service, tmt_url_maker *add_url, void *context,
			     struct tmt_buffer *body, struct tmt_reply *reply,
			     struct tmt_error *err);

/* Adds an entry under a copy of `name`. Refuses a listing of more than a million. */
int tmt_listing_add(struct tmt_listing *listing, struct tmt_span name,
		    struct tmt_listing_entry entry, struct tmt_error *err);
void tmt_listing_free(struct tmt_listing *listing);

enum { TMT_MAX_LISTING_PAGES = 10000 };
