/* Who may read a file besides its owner, so that what is made from it can be kept as private. */
#pragma once

#include <sys/stat.h>

/* A zeroed one is everybody. */
struct tmt_audience {
	enum { TMT_AUDIENCE_ALL, TMT_AUDIENCE_GROUP, TMT_AUDIENCE_OWNER } reach;
	gid_t group; /* for TMT_AUDIENCE_GROUP */
};

static inline struct tmt_audience tmt_audience_of(mode_t mode, gid_t group)
{
	if (!(mode & S_IRGRP))
		return (struct tmt_audience){ .reach = TMT_AUDIENCE_OWNER };
	return (struct tmt_audience){ mode & S_IROTH ? TMT_AUDIENCE_ALL : TMT_AUDIENCE_GROUP,
				      group };
}

/* Those who belong to both. */
static inline struct tmt_audience tmt_audience_common(struct tmt_audience a, struct tmt_audience b)
{
	if (a.reach == TMT_AUDIENCE_GROUP && b.reach == TMT_AUDIENCE_GROUP && a.group != b.group)
		return (struct tmt_audience){ .reach = TMT_AUDIENCE_OWNER };
	return a.reach > b.reach ? a : b;
}
