#pragma once

#include "base/permissions.h"

static inline struct tmt_audience tmt_audience_of(mode_t mode, gid_t group)
{
	if (!(mode & S_IRGRP))
		return (struct tmt_audience){ .reach = TMT_AUDIENCE_OWNER };
	return (struct tmt_audience){ mode & S_IROTH ? TMT_AUDIENCE_ALL : TMT_AUDIENCE_GROUP,
				      group };
}
