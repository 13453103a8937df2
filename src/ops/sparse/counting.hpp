// Launches that only count bad data, for products whose kernels cannot. Without a counter they do nothing.
#pragma once

#include "ops/sparse/problem.hpp"

namespace cw::sparse {

// For one matrix in row order, with no padding.
void count_bad_data(const Queue& queue, const Matrix& a);

// Launches nothing for a sound plan.
void count_planned(const Queue& queue, const PlanCount& count);

} // namespace cw::sparse
