#include "open/adapter_files.h"

#include "source/file.h"
#include "source/remote.h"
#include "source/url.h"

#include <strings.h>
#include <sys/stat.h>

#define CONFIG_NAME "adapter_config.json"

/* HTTP has no directories, so the config stands for its folder there. */
static void add_url(struct tmt_buffer *out, const char *url)
{
	const char *host = tmt_url_host(url), *query = host + strcspn(host, "?#");
	struct tmt_span path = { url, (size_t)(query - url) };
	tmt_buffer_add_span(out, path);
	if (strncasecmp(url, "http", strlen("http")) == 0 && !tmt_span_ends(path, ".json") &&
	    !tmt_span_ends(path, ".safetensors") && !tmt_span_ends(path, ".bin"))
		tmt_buffer_add_string(out,
				      tmt_span_ends(path, "/") ? CONFIG_NAME : "/" CONFIG_NAME);
	tmt_buffer_add_string(out, query);
}

static int open_location(struct tmt_adapter_files *files, const struct tmt_options *options,
			 struct tmt_source **out, struct tmt_error *err)
{
	const char *location = files->option->location;
	if (!tmt_is_url(location)) {
		struct stat status;
		TMT_TRY(tmt_file_check_outside(location, err));
		return stat(location, &status) == 0 && S_ISDIR(status.st_mode) ?
			       tmt_local_directory_open(location, out, err) :
			       tmt_file_open(location, out, err);
	}
	TMT_BUFFER(url);
	add_url(&url, location);
	TMT_TRY(tmt_buffer_check(&url, err));
	struct tmt_remote_setup setup = { .cache_dir = options->cache_dir,
					  .cache_dir_size = options->cache_dir_size,
					  .memory = tmt_remote_memory(0),
					  .bytes_fetched = &files->bytes_fetched };
	return tmt_remote_connect(tmt_buffer_string(&url), &setup, &files->remote, out, err);
}

static int open_weights(struct tmt_source *beside, struct tmt_source **out, struct tmt_error *err)
{
	static const char usual[] = "adapter_model.safetensors";
	struct tmt_error ignored;
	int rc = tmt_source_open_sibling(beside, usual, out, err);
	if (rc == -ENOENT &&
	    tmt_source_open_sibling(beside, "adapter_model.bin", out, &ignored) == 0)
		return 0;
	return rc < 0 ? tmt_fail_in(err, rc, "%s", usual) : 0;
}

/* The location is a folder, or either of the two files in it. */
static int open_files(struct tmt_adapter_files *files, const struct tmt_options *options,
		      struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *named = NULL;
	TMT_TRY(open_location(files, options, &named, err));
	bool is_folder = tmt_source_is_directory(named);
	TMT_AUTOSOURCE struct tmt_source *beside =
		is_folder ? tmt_source_of_folder(named, named->name) : tmt_source_ref(named);
	if (!beside)
		return tmt_fail_memory(err);
	if (!is_folder && tmt_span_ends(tmt_span_of(named->name), ".json"))
		files->config = tmt_source_ref(named);
	else if (!is_folder)
		files->weights = tmt_source_ref(named);
	int rc = files->config ? 0 :
				 tmt_source_open_sibling(beside, CONFIG_NAME, &files->config, err);
	if (rc == -ENOENT)
		return tmt_fail(err, ENOENT,
				"it is no PEFT adapter: there is no " CONFIG_NAME " %s it",
				is_folder ? "in" : "beside");
	if (rc < 0)
		return tmt_fail_in(err, rc, CONFIG_NAME);
	return files->weights ? 0 : open_weights(beside, &files->weights, err);
}

int tmt_adapter_files_open(struct tmt_options *options, struct tmt_adapter_files **out,
			   struct tmt_error *err)
{
	if (options->adapter_files)
		return 0;
	TMT_AUTOADAPTERS struct tmt_adapter_files *first = NULL;
	struct tmt_adapter_files **end = &first;
	TMT_FOR_ITEMS(const struct tmt_adapter_option, option, &options->transform.adapters) {
		struct tmt_adapter_files *files = *end = calloc(1, sizeof(*files));
		if (!files)
			return tmt_fail_memory(err);
		end = &files->next;
		files->option = option;
		TMT_BUFFER(shown);
		int rc = open_files(files, options, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "lora=%s",
					   tmt_url_add_public(&shown, option->location));
		options->other_remote = options->other_remote ?: files->remote;
	}
	options->adapter_files = *out = TMT_TAKE(first);
	return 0;
}

void tmt_adapter_files_stop(struct tmt_adapter_files *files)
{
	for (; files; files = files->next)
		tmt_remote_stop(files->remote);
}

void tmt_adapter_files_free(struct tmt_adapter_files *files)
{
	tmt_adapter_files_stop(files);
	while (files) {
		TMT_AUTOFREE struct tmt_adapter_files *freed = files;
		files = freed->next;
		tmt_source_unref(freed->config);
		tmt_source_unref(freed->weights);
		tmt_remote_free(freed->remote);
	}
}
