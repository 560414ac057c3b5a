/* See model/canonical.h. */
#pragma once

#include "model/canonical.h"
