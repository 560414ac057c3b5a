#include "source/remote/s3/xml.h"

#include "base/buffer.h"

#include <expat.h>
#include <limits.h>

struct walk {
	tmt_xml_visitor *visit;
	void *context;
	struct tmt_error *err;
	int rc;
	struct tmt_buffer path, text;
};

static void enter(void *context, const char *name, const char **attributes)
{
	struct walk *walk = context;
	tmt_buffer_printf(&walk->path, "/%s", name);
	walk->text.len = 0;
}

static void add_text(void *context, const char *text, int len)
{
	tmt_buffer_add(&((struct walk *)context)->text, text, (size_t)len);
}

static void leave(void *context, const char *name)
{
	struct walk *walk = context;
	if (walk->rc == 0 && (walk->path.failed || walk->text.failed))
		walk->rc = tmt_fail_memory(walk->err);
	if (walk->rc < 0)
		return;
	walk->rc = walk->visit(walk->context, tmt_buffer_string(&walk->path),
			       tmt_buffer_span(&walk->text), walk->err);
	walk->path.len -= strlen(name) + 1;
	walk->text.len = 0;
}

int tmt_xml_walk(struct tmt_span document, tmt_xml_visitor *visit, void *context,
		 struct tmt_error *err)
{
	assert(document.len <= INT_MAX);
	XML_Parser parser = XML_ParserCreate(NULL);
	if (!parser)
		return tmt_fail_memory(err);
	struct walk walk = { .visit = visit, .context = context, .err = err };
	XML_SetUserData(parser, &walk);
	XML_SetElementHandler(parser, enter, leave);
	XML_SetCharacterDataHandler(parser, add_text);
	if (XML_Parse(parser, document.bytes, (int)document.len, true) != XML_STATUS_OK &&
	    walk.rc == 0)
		walk.rc = tmt_fail(err, EIO, "the server's answer is not XML");
	XML_ParserFree(parser);
	tmt_buffer_free(&walk.path);
	tmt_buffer_free(&walk.text);
	return walk.rc;
}
