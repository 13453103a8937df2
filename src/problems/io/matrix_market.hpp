// Matrix Market files: coordinate and array; real, integer, unsigned-integer, pattern and complex; general, symmetric,
// skew-symmetric and Hermitian. Failures are BadInput, and name the line.
#pragma once

#include <string_view>

#include "problems/array.hpp"
#include "problems/io/input_file.hpp"

namespace problems {

// By its first bytes, or else by its name.
bool is_matrix_market(InputFile& file, const std::string& path);

// An array file gives the dense matrix NAME. A coordinate file gives NAME.shape, NAME.rows, NAME.columns and
// NAME.values: zero-based, in the file's order, each mirrored entry after its original. Values are f64 or c128.
Files parse_matrix_market(std::string_view text, const std::string& name);
Files read_matrix_market(const std::string& path, const std::string& name);

} // namespace problems
