/* Tells the user what a container holds that is not served. */
#include "base/log.h"
#include "open/load.h"

/* The first losses get a line and a reason each. The rest are only named, many to a line. */
enum { MAX_EXPLAINED = 20, NAMES_PER_LINE_BYTES = 400 };

typedef void logger(enum tmt_severity severity, const char *format, ...) TMT_PRINTF(2, 3);

struct losses {
	logger *say;
	const char *path;
	size_t count;
	struct tmt_buffer names;
};

static void flush_names(struct losses *losses)
{
	if (losses->names.len > 0)
		losses->say(TMT_WARNING, "%s: also skipped or unreadable: %s", losses->path,
			    tmt_buffer_string(&losses->names));
	tmt_buffer_free(&losses->names);
}

static void add_loss(struct losses *losses, struct tmt_span name, bool is_skipped,
		     struct tmt_span why)
{
	if (++losses->count <= MAX_EXPLAINED) {
		losses->say(TMT_WARNING, "%s: %s'%s' %s: %.*s", losses->path,
			    is_skipped ? "" : "tensor ", TMT_SHOW(name),
			    is_skipped ? "is skipped" : "cannot be read", (int)why.len, why.bytes);
		return;
	}
	tmt_buffer_printf(&losses->names, "%s'%s'", losses->names.len ? ", " : "", TMT_SHOW(name));
	if (losses->names.len > NAMES_PER_LINE_BYTES)
		flush_names(losses);
}

static void warn_of_objects(const struct tmt_model *model, const char *path, logger *say)
{
	const struct tmt_skipped *first = NULL;
	size_t count = 0;
	TMT_FOR_SKIPPED(entry, model)
		if (entry->kind == TMT_SKIP_OBJECT && count++ == 0)
			first = entry;
	if (count == 1)
		say(TMT_WARNING, "%s: '%s' is skipped: %s", path, TMT_SHOW(first->name),
		    first->why);
	else if (count > 1)
		say(TMT_WARNING,
		    "%s: '%s' is skipped, with %zu more; none is an array of numbers, and "
		    "'tensormount ls --json' names all",
		    path, TMT_SHOW(first->name), count - 1);
}

static void warn(const struct tmt_model *model, const char *path, logger *say)
{
	warn_of_objects(model, path, say);
	struct losses losses = { .say = say, .path = path };
	TMT_FOR_SKIPPED(entry, model)
		if (entry->kind != TMT_SKIP_OBJECT)
			add_loss(&losses, entry->name, true, tmt_span_of(entry->why));
	TMT_FOR_TENSORS(tensor, model) {
		struct tmt_span fault = tmt_tensor_fault(tensor);
		if (fault.bytes)
			add_loss(&losses, tensor->key, false, fault);
	}
	flush_names(&losses);
}

void tmt_warn_of_problems(const struct tmt_model *model, const char *path)
{
	warn(model, path, tmt_log);
}

void tmt_warn_of_new_problems(const struct tmt_model *model, const char *path)
{
	warn(model, path, tmt_log_once);
}
