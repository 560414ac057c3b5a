#include "open/ollama.h"

#include "base/json.h"
#include "base/log.h"
#include "base/path.h"
#include "model/side_file.h"
#include "open/component.h"
#include "open/load.h"
#include "source/environment.h"
#include "source/file.h"
#include "source/url.h"

#include <dirent.h>

#define SCHEME "ollama://"
#define LAYER_TYPE "application/vnd.ollama.image."

/* A manifest's path below manifests/ is these, in this order. */
enum { HOST, NAMESPACE, MODEL, TAG, LEVELS };
enum { DIGEST_DIGITS = 64, MAX_LISTED_BYTES = 300 };

struct search {
	struct tmt_span wanted[LEVELS];	  /* an absent host matches any */
	struct tmt_buffer manifest, root; /* of the one that was found */
	struct tmt_buffer others;	  /* the names of the store's models */
};

static void search_free(struct search *search)
{
	tmt_buffer_free(&search->manifest);
	tmt_buffer_free(&search->root);
	tmt_buffer_free(&search->others);
}

bool tmt_is_ollama_url(const char *source)
{
	return strncasecmp(source, SCHEME, strlen(SCHEME)) == 0;
}

static int parse_name(const char *name, struct tmt_span wanted[static LEVELS],
		      struct tmt_error *err)
{
	const char *end = strchrnul(tmt_path_file_name(name), ':');
	wanted[TAG] = tmt_span_of(*end ? end + 1 : "latest");
	wanted[NAMESPACE] = TMT_SPAN("library");
	for (int level = MODEL; level >= HOST; level--) {
		const char *slash = memrchr(name, '/', (size_t)(end - name)),
			   *start = slash ? slash + 1 : name;
		wanted[level] = (struct tmt_span){ start, (size_t)(end - start) };
		if (!slash && wanted[MODEL].len > 0)
			return 0;
		end = slash ?: name;
	}
	return tmt_fail(err, EINVAL, "a model's name is [[HOST/]NAMESPACE/]MODEL[:TAG]");
}

/* Ollama takes a name in any letter case. Of several hosts, its own wins. */
static void consider(struct search *search, const char *root, const char *path,
		     const char *const *names)
{
	bool matches = true, is_own_host = strstr(names[HOST], "ollama");
	for (int level = HOST; level < LEVELS; level++) {
		struct tmt_span wanted = search->wanted[level];
		matches &=
			!wanted.bytes || (strlen(names[level]) == wanted.len &&
					  strncasecmp(names[level], wanted.bytes, wanted.len) == 0);
	}
	bool is_library = strcmp(names[NAMESPACE], "library") == 0;
	if (search->others.len < MAX_LISTED_BYTES)
		tmt_buffer_printf(&search->others, "%s%s%s%s:%s", search->others.len ? ", " : "",
				  is_library ? "" : names[NAMESPACE], is_library ? "" : "/",
				  names[MODEL], names[TAG]);
	if (!matches || (search->manifest.len > 0 && !is_own_host))
		return;
	search->manifest.len = search->root.len = 0;
	tmt_buffer_add_string(&search->manifest, path);
	tmt_buffer_add_string(&search->root, root);
}

static void walk(struct search *search, const char *root, const char *path, const char **names,
		 int level)
{
	if (level == LEVELS) {
		consider(search, root, path, names);
		return;
	}
	TMT_AUTOFREE struct dirent **entries = NULL;
	int count = scandir(path, &entries, NULL, versionsort);
	for (int i = 0; i < count; i++) {
		TMT_BUFFER(below);
		names[level] = entries[i]->d_name;
		tmt_buffer_printf(&below, "%s/%s", path, names[level]);
		if (names[level][0] != '.')
			walk(search, root, tmt_buffer_string(&below), names, level + 1);
		free(entries[i]);
	}
}

static int find_manifest(const char *name, struct search *search, struct tmt_error *err)
{
	/* The user's own store, then those of the system's service. */
	static const char *const usual[] = { "~/.ollama/models", "/usr/share/ollama/.ollama/models",
					     "/var/lib/ollama/models", NULL };
	const char *const given[] = { TMT_VARIABLE("OLLAMA_MODELS"), NULL };
	const char *const *roots = *given ? given : usual;
	TMT_TRY(parse_name(name, search->wanted, err));
	for (const char *const *spelled = roots; *spelled && search->manifest.len == 0; spelled++) {
		TMT_BUFFER(root);
		TMT_BUFFER(manifests);
		tmt_add_user_path(&root, *spelled);
		tmt_buffer_printf(&manifests, "%s/manifests", tmt_buffer_string(&root));
		walk(search, tmt_buffer_string(&root), tmt_buffer_string(&manifests),
		     (const char *[LEVELS]){ 0 }, 0);
	}
	if (search->manifest.len > 0)
		return tmt_buffer_check(&search->root, err);
	if (search->others.len == 0)
		return tmt_fail(
			err, ENOENT,
			"there are no models of Ollama in %s; OLLAMA_MODELS names another store",
			*roots);
	return tmt_fail(err, ENOENT,
			"Ollama has no such model; run 'ollama pull', or choose from %s",
			tmt_buffer_string(&search->others));
}

struct layer {
	struct tmt_span kind; /* the end of its media type */
	struct tmt_span name; /* absent if it has none */
	struct tmt_buffer path;
};

static void layer_free(struct layer *layer)
{
	tmt_buffer_free(&layer->path);
}

static int read_layer(const char *root, struct tmt_span item, struct layer *out,
		      struct tmt_error *err)
{
	struct tmt_span type, digest;
	uint64_t size;
	if (tmt_cbor_kind(item) != TMT_CBOR_MAP ||
	    !tmt_cbor_text(tmt_cbor_get(item, "mediaType"), &type) ||
	    !tmt_cbor_text(tmt_cbor_get(item, "digest"), &digest) ||
	    !tmt_cbor_uint(tmt_cbor_get(item, "size"), &size))
		return tmt_malformed(err, "a layer of its manifest lacks its type, digest or size");
	out->kind =
		tmt_span_after(type, tmt_span_starts(type, LAYER_TYPE) ? strlen(LAYER_TYPE) : 0);
	tmt_cbor_text(tmt_cbor_get(item, "name"), &out->name);
	bool is_digest = digest.len == strlen("sha256:") + DIGEST_DIGITS &&
			 tmt_span_starts(digest, "sha256:");
	const char *digits = is_digest ? digest.bytes + strlen("sha256:") : "";
	tmt_buffer_printf(&out->path, "%s/blobs/sha256-%.*s", root, DIGEST_DIGITS, digits);
	TMT_TRY(tmt_buffer_check(&out->path, err));
	const char *path = tmt_buffer_string(&out->path);
	if (strspn(strrchr(path, '-') + 1, "0123456789abcdefABCDEF") != DIGEST_DIGITS || !is_digest)
		return tmt_malformed(err, "its manifest has the digest '%s', which names no blob",
				     TMT_SHOW(digest));
	struct stat status;
	if (stat(path, &status) < 0)
		return tmt_fail_errno(err, "its %s layer, %s", TMT_SHOW(out->kind), path);
	if ((uint64_t)status.st_size != size)
		return tmt_malformed(err,
				     "its %s layer has %" PRIu64 " bytes instead of %" PRIu64
				     "; run 'ollama pull' again",
				     TMT_SHOW(out->kind), (uint64_t)status.st_size, size);
	return 0;
}

/* A newer model has a safetensors file for each tensor, in which that may be called "data". */
static int add_weights(struct tmt_container *whole, const struct layer *layer, const char *path,
		       struct tmt_error *err)
{
	TMT_AUTOUNLOAD struct tmt_container *part = NULL;
	TMT_TRY(tmt_container_load_within(whole, path, &part, err));
	part->model->weight_files.len = 0;
	TMT_FOR_TENSORS(tensor, part->model)
		if (layer->name.bytes && tmt_span_is(tensor->key, "data") &&
		    !(tensor->key = tmt_arena_copy(&part->model->arena, layer->name)).bytes)
			return tmt_fail_memory(err);
	return tmt_component_add(whole, part, TMT_SPAN(""), err);
}

static int add_layer(struct tmt_container *whole, const char *url, struct tmt_span item,
		     struct tmt_error *err)
{
	TMT_CLEANUP(layer_free) struct layer layer = { 0 };
	TMT_TRY(read_layer(whole->directory, item, &layer, err));
	const char *path = tmt_buffer_string(&layer.path);
	if (tmt_span_is(layer.kind, "model") || tmt_span_is(layer.kind, "tensor"))
		return add_weights(whole, &layer, path, err);
	if (tmt_span_is(layer.kind, "projector") || tmt_span_is(layer.kind, "adapter")) {
		tmt_log(TMT_WARNING, "%s: its %s is left out; that is the file %s", url,
			TMT_SHOW(layer.kind), path);
		return 0;
	}
	TMT_BUFFER(name);
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	size_t earlier = 0;
	tmt_buffer_add_span(&name, layer.name.bytes ? layer.name : layer.kind);
	/* A model may have several licences. */
	TMT_FOR_TENSORS(file, whole->model)
		earlier += !layer.name.bytes && tmt_tensor_is_side_file(file) &&
			   tmt_span_starts(tmt_span_after(file->key, strlen(TMT_SIDE_FILE_PREFIX)),
					   tmt_buffer_string(&name));
	if (earlier > 0)
		tmt_buffer_printf(&name, "-%zu", earlier + 1);
	TMT_TRY(tmt_buffer_check(&name, err));
	TMT_TRY(tmt_file_open(path, &source, err));
	return tmt_side_file_add(whole->model, tmt_buffer_span(&name), source, err);
}

static int load(const char *url, const struct tmt_options *options, struct tmt_container **out,
		struct tmt_error *err)
{
	TMT_CLEANUP(search_free) struct search search = { 0 };
	TMT_BUFFER(text);
	TMT_BUFFER(manifest);
	TMT_TRY(find_manifest(url + strlen(SCHEME), &search, err));
	TMT_TRY(tmt_read_settings(tmt_buffer_string(&search.manifest), &text, err));
	if (options->access == TMT_WRITE_OR_FAIL && !options->overlay)
		return tmt_fail(
			err, EROFS,
			"Ollama's store must not change; keep the changes in an overlay (-o overlay=FILE.zt)");

	/* The store is opened as a directory source, in which the blobs are files. */
	TMT_AUTOUNLOAD struct tmt_container *whole = NULL;
	struct tmt_options own = *options;
	own.folder = TMT_FOLDER_AS_MODEL;
	TMT_TRY(tmt_container_load(tmt_buffer_string(&search.root), &own, NULL, &whole, err));
	if (options->before_parsing)
		options->before_parsing(whole);
	if (tmt_json_parse(tmt_span_trim_text(tmt_buffer_span(&text)), &manifest, err) < 0)
		return tmt_fail_in(err, -EBADMSG, "%s", search.manifest.bytes);
	whole->mtime = (struct timespec){ 0 };
	if (tmt_cbor_kind(tmt_buffer_span(&manifest)) == TMT_CBOR_MAP)
		TMT_FOR_CBOR_ITEMS(item, tmt_cbor_get(tmt_buffer_span(&manifest), "layers"))
			TMT_TRY(add_layer(whole, url, item, err));
	if (whole->model->sources.len == 0)
		return tmt_fail(err, ENOENT,
				"its manifest lists no weights; a cloud model has none here");
	TMT_TRY(tmt_component_finish(whole, url, err));
	*out = TMT_TAKE(whole);
	return 0;
}

int tmt_ollama_load(const char *url, const struct tmt_options *options, struct tmt_container **out,
		    struct tmt_error *err)
{
	TMT_BUFFER(name);
	int rc = load(url, options, out, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", tmt_url_add_public(&name, url)) : 0;
}
