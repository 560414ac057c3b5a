/* The little of XML that S3's answers need, through libexpat. */
#pragma once

#include "base/error.h"
#include "base/span.h"

/* Called at the end of each element, with a path like "/Error/Code" and its trailing text. */
typedef int tmt_xml_visitor(void *context, const char *path, struct tmt_span text,
			    struct tmt_error *err);

/* Stops visiting at the first failure. -EIO if the document is not XML. */
int tmt_xml_walk(struct tmt_span document, tmt_xml_visitor *visit, void *context,
		 struct tmt_error *err);
