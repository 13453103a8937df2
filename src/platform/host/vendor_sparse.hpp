// hipSPARSE or cuSPARSE, loaded when it is first needed: the library does not link it, and works without it.
//
// A routine is a plain function in a file of vendor_sparse/, written with vendor_sparse/library.hpp. That folder is
// left out of some builds. A row that calls one has `vendor_sparse_targets` for its trait, and so is left out too.
#pragma once

#include "platform/chips/build_configuration.hpp"
#include "platform/host/device.hpp"

namespace cw::platform {

#if CROSSWAVE_VENDOR_SPARSE && !defined(CW_BACKEND_EMU)
constexpr TargetSet vendor_sparse_targets = all_targets;
#else
constexpr TargetSet vendor_sparse_targets = 0;
#endif

// The name is the instances'. hipSPARSE is not dependable: it allocates in its calls, which ends a capture, and it does
// not check its launches, so it reports success on a chip that it has no code for. Selection knows no stream and may
// run nothing, so it must not choose such a library.
#if defined(CW_BACKEND_CUDA)
constexpr const char* vendor_sparse_name = "cusparse";
constexpr bool vendor_sparse_is_dependable = true;
#else
constexpr const char* vendor_sparse_name = "hipsparse";
constexpr bool vendor_sparse_is_dependable = false;
#endif

// Whether the library is installed. The first call loads it, which is slow: ask only if the instance is wanted.
bool vendor_sparse_loads();

// For a launcher, before it writes anything. Fails with CW_UNSUPPORTED if the library cannot run on the queue. To find
// that out, the first call on a device may wait for the stream.
void require_vendor_sparse(const Queue& queue);

} // namespace cw::platform
