#include "source/source.h"

#include "base/lock_order.h"
#include "base/span.h"

void tmt_source_init(struct tmt_source *source, const struct tmt_source_ops *ops, const char *name,
		     uint64_t size)
{
	static _Atomic uint64_t last_id;
	*source = (struct tmt_source){
		.ops = ops, .id = ++last_id, .name = name, .size = size, .fd = -1, .references = 1
	};
}

struct tmt_source *tmt_source_ref(struct tmt_source *source)
{
	source->references++;
	return source;
}

void tmt_source_unref(struct tmt_source *source)
{
	if (!source || --source->references > 0)
		return;
	if (source->ops->destroy)
		source->ops->destroy(source);
	else
		free(source);
}

int tmt_source_read(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		    struct tmt_error *err)
{
	assert(!tmt_lock_is_held(TMT_RANK_TREE));
	return source->ops->read(source, out, len, offset, err);
}

void tmt_source_expect(struct tmt_source *source, uint64_t offset, uint64_t len)
{
	if (source->ops->expect && offset < source->size)
		source->ops->expect(source, offset, tmt_min(len, source->size - offset));
}

void tmt_source_follow(struct tmt_source *source, struct tmt_read_hint visit)
{
	if (source->ops->follow && visit.len > 0 && visit.end <= source->size)
		source->ops->follow(source, visit);
}

bool tmt_source_is_cached(struct tmt_source *source, uint64_t offset, uint64_t len)
{
	return source->ops->is_cached ? source->ops->is_cached(source, offset, len) :
					!source->is_remote;
}

void tmt_source_set_idle(struct tmt_source *source, bool is_idle)
{
	source = source->outer ?: source;
	if (source->ops->set_idle)
		source->ops->set_idle(source, is_idle);
}

int tmt_source_check(struct tmt_source *source, struct tmt_error *err)
{
	return source->ops->check ? source->ops->check(source, err) : 0;
}

int tmt_source_open_sibling(struct tmt_source *source, const char *relative,
			    struct tmt_source **out, struct tmt_error *err)
{
	struct tmt_span name = tmt_span_of(relative);
	if (name.len == 0 || relative[0] == '/' || tmt_span_is(name, "..") ||
	    tmt_span_starts(name, "../") || tmt_span_ends(name, "/..") || strstr(relative, "/../"))
		return tmt_fail(err, EPERM,
				"it does not lie beside or below the file that names it");
	return source->ops->open_sibling(source, relative, out, err);
}
