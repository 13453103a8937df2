// NumPy's .npy files, versions 1 to 3: either byte order, C or Fortran order. Failures are BadInput.
#pragma once

#include "problems/array.hpp"
#include "problems/io/input_file.hpp"

namespace problems {

Array read_npy(InputFile& file);

// Floating-point types narrower than f32 are saved as f32. The file appears whole or not at all.
void write_npy(const std::string& path, const Array& array);

} // namespace problems
