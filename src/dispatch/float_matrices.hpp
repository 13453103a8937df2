// Checked arguments as the row kernels take them.
#pragma once

#include "dispatch/arguments.hpp"
#include "tile/rows/row_runs.hpp"

namespace cw {

inline FloatMatrix matrix_of(const Argument& argument) {
    return {argument.data(), argument.dtype(), argument.stride(0), argument.stride(1)};
}

} // namespace cw
