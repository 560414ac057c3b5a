#pragma once

#include "batch/value_range.h"
