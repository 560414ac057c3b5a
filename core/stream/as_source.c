#include "stream/as_source.h"

#include "base/path.h"
#include "source/directory.h"

struct inner {
	struct tmt_source source;
	struct tmt_stream *stream;
	struct tmt_source *within, *directory;
	char name[];
};

static int inner_read(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		      struct tmt_error *err)
{
	if (!tmt_within(offset, len, source->size))
		return tmt_malformed(err, "it ends before byte %" PRIu64, offset + len);
	return tmt_stream_read(((struct inner *)source)->stream, out, len, offset, err);
}

static int inner_check(struct tmt_source *source, struct tmt_error *err)
{
	return tmt_source_check(((struct inner *)source)->within, err);
}

static void inner_set_idle(struct tmt_source *source, bool is_idle)
{
	tmt_source_set_idle(((struct inner *)source)->within, is_idle);
}

static int open_sibling(struct tmt_source *source, const char *relative, struct tmt_source **out,
			struct tmt_error *err)
{
	struct tmt_source *directory = ((struct inner *)source)->directory;
	if (!directory)
		return tmt_fail(err, ENOENT, "there is no file beside it");
	TMT_BUFFER(path);
	tmt_path_beside(&path, source->name, relative);
	TMT_TRY(tmt_buffer_check(&path, err));
	return tmt_source_open_entry(directory, tmt_buffer_string(&path), out, err);
}

static void inner_destroy(struct tmt_source *source)
{
	tmt_stream_unref(((struct inner *)source)->stream);
	tmt_source_unref(((struct inner *)source)->within);
	tmt_source_unref(((struct inner *)source)->directory);
	free(source);
}

int tmt_stream_as_source(struct tmt_stream *stream, struct tmt_source *within, const char *name,
			 struct tmt_source *directory, struct tmt_source **out,
			 struct tmt_error *err)
{
	static const struct tmt_source_ops ops = { .read = inner_read,
						   .open_sibling = open_sibling,
						   .destroy = inner_destroy,
						   .check = inner_check,
						   .set_idle = inner_set_idle };
	size_t size = strlen(name) + 1;
	struct inner *inner = malloc(sizeof(*inner) + size);
	if (!inner)
		return tmt_fail_memory(err);
	tmt_source_init(&inner->source, &ops, memcpy(inner->name, name, size), stream->size);
	inner->source.mtime = within->mtime;
	inner->source.is_remote = within->is_remote;
	inner->source.audience = (within->outer ?: within)->audience;
	inner->source.stamp = (within->outer ?: within)->stamp;
	inner->stream = tmt_stream_ref(stream);
	inner->within = tmt_source_ref(within);
	inner->directory = directory ? tmt_source_ref(directory) : NULL;
	*out = &inner->source;
	return 0;
}
