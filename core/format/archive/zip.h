/* Zip archives, which PyTorch, NumPy and Keras all use. Read by hand, because the libraries hide
 * where a member's bytes lie. */
#pragma once

#include "format/reader.h"

struct tmt_zip_member {
	struct tmt_span name; /* lives as long as the model */
	uint64_t header_offset, stored_size, size;
	uint32_t crc;
	unsigned method;
	bool is_encrypted;
};

struct tmt_zip {
	const struct tmt_format_input *input;
	const struct tmt_zip_member *members; /* in the archive's order */
	size_t count;
	const struct tmt_zip_member **by_name;
	struct tmt_member *covered; /* for each member, the range and CRC that its parts refer to */
	uint64_t end;		    /* any bytes from here on are not part of the archive */
};

#define TMT_FOR_ZIP_MEMBERS(member, zip) TMT_FOR_EACH(member, (zip)->members, (zip)->count)

bool tmt_zip_probe(struct tmt_span head, uint64_t size);

/* Reads the directory, into the model's arena. */
int tmt_zip_open(const struct tmt_format_input *input, struct tmt_zip *out, struct tmt_error *err);

/* NULL if there is no such member. Of several, the last. */
const struct tmt_zip_member *tmt_zip_find(const struct tmt_zip *zip, struct tmt_span name);

/* A part of a member's bytes; with `check_crc`, reading it checks the CRC, if there is one.
 * -EBADMSG if its entry is damaged, -ENOTSUP if it is encrypted or packed in another way. */
int tmt_zip_part(const struct tmt_zip *zip, const struct tmt_zip_member *member, bool check_crc,
		 struct tmt_part *out, struct tmt_error *err);

/* A member's name without its first folder; empty if it is in none. */
struct tmt_span tmt_zip_below_folder(struct tmt_span name);

/* For an archive whose directory cannot be read: takes the name from the member's header that
 * `head` starts with, and moves `head` to the next one. False if there is none. */
bool tmt_zip_take_local_name(struct tmt_span *head, struct tmt_span *name);

/* Skips a member that no tensor is read from, unless it is empty; see tmt_unread_range(). */
int tmt_unread_member(const struct tmt_zip *zip, const struct tmt_zip_member *member,
		      struct tmt_error *err);

/* What a member's name says about the format of its archive. */
enum tmt_zip_evidence {
	TMT_ZIP_FOREIGN,
	TMT_ZIP_TYPICAL,  /* the format has such members, but one alone cannot be read */
	TMT_ZIP_READABLE, /* enough to read the archive, if no other format claims it */
	TMT_ZIP_DECISIVE,
};

/* tmt_format_zip asks each format that has this as `in_zip` whether the members are its own. */
struct tmt_zip_format {
	enum tmt_zip_evidence (*judge_member)(struct tmt_span name);
	/* A stricter test for the files of a directory, where other archives are common. */
	bool (*confirm)(const struct tmt_zip *zip);
	/* `member` is the first with the best evidence. */
	int (*read)(const struct tmt_zip *zip, const struct tmt_zip_member *member,
		    struct tmt_error *err);
	bool may_be_empty; /* it reads an archive without members, and gets NULL for `member` */
};
