/* libcurl and libexpat, loaded when first needed. Linking libcurl brings some thirty libraries
 * with it, and would cost every command milliseconds. */
#pragma once

#include "base/error.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <expat.h>

#define TMT_CURL_FUNCTIONS(X)                                                                      \
	X(easy_cleanup)                                                                            \
	X(easy_getinfo)                                                                            \
	X(easy_init)                                                                               \
	X(easy_reset)                                                                              \
	X(easy_setopt)                                                                             \
	X(easy_strerror)                                                                           \
	X(free)                                                                                    \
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

#define TMT_EXPAT_FUNCTIONS(X)                                                                     \
	X(Parse)                                                                                   \
	X(ParserCreate)                                                                            \
	X(ParserFree)                                                                              \
	X(SetCharacterDataHandler)                                                                 \
	X(SetElementHandler)                                                                       \
	X(SetUserData)

#define TMT_CURL_MEMBER(name) __typeof__(curl_##name) *(name);
#define TMT_EXPAT_MEMBER(name) __typeof__(XML_##name) *(name);

extern struct tmt_curl {
	TMT_CURL_FUNCTIONS(TMT_CURL_MEMBER)
} tmt_curl;

extern struct tmt_expat {
	TMT_EXPAT_FUNCTIONS(TMT_EXPAT_MEMBER)
} tmt_expat;

/* Each fills its table, once. Thread-safe. */
int tmt_curl_load(struct tmt_error *err);
int tmt_expat_load(struct tmt_error *err);
