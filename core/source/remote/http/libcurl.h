/* libcurl, loaded when a URL first needs it. Linking it would bring some thirty libraries into
 * every command, and triple the processor time that a local mount takes to start. */
#pragma once

#include "base/error.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#define TMT_CURL_FUNCTIONS(X)                                                                      \
	X(easy_cleanup)                                                                            \
	X(easy_getinfo)                                                                            \
	X(easy_init)                                                                               \
	X(easy_reset)                                                                              \
	X(easy_setopt)                                                                             \
	X(easy_strerror)                                                                           \
	X(free)                                                                                    \
	X(getdate)                                                                                 \
	X(global_init)                                                                             \
	X(multi_add_handle)                                                                        \
	X(multi_cleanup)                                                                           \
	X(multi_info_read)                                                                         \
	X(multi_init)                                                                              \
	X(multi_perform)                                                                           \
	X(multi_poll)                                                                              \
	X(multi_remove_handle)                                                                     \
	X(slist_append)                                                                            \
	X(slist_free_all)                                                                          \
	X(url)                                                                                     \
	X(url_cleanup)                                                                             \
	X(url_get)                                                                                 \
	X(url_set)

#define TMT_CURL_MEMBER(name) __typeof__(curl_##name) *(name);

extern struct tmt_curl {
	TMT_CURL_FUNCTIONS(TMT_CURL_MEMBER)
} tmt_curl;

/* Fills the table, once. Thread-safe. */
int tmt_curl_load(struct tmt_error *err);
