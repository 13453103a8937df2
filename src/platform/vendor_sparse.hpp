// hipSPARSE or cuSPARSE, loaded when it is first needed: the library does not link it, and works without it.
//
// A routine is a plain function in a file of vendor_sparse/, written with vendor_sparse/library.hpp. That folder is
// compiled only if `has_vendor_sparse`, so a table adds its row under `if constexpr` or `#if CW_HAS_VENDOR_SPARSE`.
#pragma once

#include "platform/build_configuration.hpp"

#if CROSSWAVE_VENDOR_SPARSE && !defined(CW_BACKEND_EMU)
#define CW_HAS_VENDOR_SPARSE 1
#else
#define CW_HAS_VENDOR_SPARSE 0
#endif

namespace cw::platform {

constexpr bool has_vendor_sparse = CW_HAS_VENDOR_SPARSE != 0;

// As instances are named.
#if defined(CW_BACKEND_CUDA)
constexpr const char* vendor_sparse_name = "cusparse";
#else
constexpr const char* vendor_sparse_name = "hipsparse";
#endif

// Whether the library is installed. The first call loads it, which is slow: ask only if the instance is wanted.
bool vendor_sparse_loads();

} // namespace cw::platform
