/* A tar or zip archive that holds a model's folder, as a directory source. Reading such an archive
 * gives a model with nothing but that source; open/archive.h then opens the model within. */
#pragma once

#include "format/format.h"

struct tmt_archive_member {
	struct tmt_span name;
	uint64_t size;
	uint64_t offset;	  /* of its bytes in a tar */
	const void *zip_member;	  /* or its entry in a zip */
	struct tmt_span link;	  /* of a link: the name of the member that has its bytes */
	const char *why_unusable; /* or NULL */
	size_t position;	  /* set when the members are sorted */
};

/* Gives the model the directory. `members` holds tmt_archive_member, and is taken over, as is the
 * model's arena, which all that they point to must lie in. `zip` is NULL for a tar. Of members with
 * one name, the last counts. */
struct tmt_zip;
int tmt_archive_folder_add(const struct tmt_format_input *input, const struct tmt_zip *zip,
			   struct tmt_buffer *members, struct tmt_error *err);
/* The directory that a model of such an archive has, or NULL for any other model. */
struct tmt_source *tmt_archive_folder_of(const struct tmt_model *model);

/* Whether a member of this name may be weights, or the marker of a checkpoint. With `is_strict`,
 * only for names that an archive of samples would not have. */
bool tmt_archive_name_suggests_model(struct tmt_span name, bool is_strict);
