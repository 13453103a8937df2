// The counters that calls get when they bring none, and the error that one raises when it has moved.
//
// They lie in host memory that kernels reach. So looking at them waits for nothing and launches nothing, and a captured
// graph keeps counting.
#pragma once

#include "tables.hpp"

namespace cw::python {

cw_tensor watched_counter(const Function& function, int device);

// Raises BadIndexError for what the work that has finished has counted since the last look.
void raise_bad_indices();

// The same, after waiting for every device that has a counter.
void wait_and_raise_bad_indices();

} // namespace cw::python
