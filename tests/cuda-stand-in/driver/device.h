#pragma once

#include "status.h"

namespace stand_in {

// Whether this thread has made a context current, as most of the driver's functions demand.
bool has_context();

}  // namespace stand_in
