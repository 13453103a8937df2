// Calls into hipSPARSE or cuSPARSE, whose names differ only in their prefix:
//
//   const VendorSparseHandle handle(queue);
//   CW_SPARSE_CALL(Sgtsv2, handle, m, n, lower, diagonal, upper, b, ldb, buffer);
#pragma once

#include <memory>
#include <mutex>

#include "platform/host/last_error.hpp"
#include "platform/host/vendor_sparse.hpp"

#if defined(CW_BACKEND_CUDA)
#include <cusparse.h>
#define CW_SPARSE(name) cusparse##name
#define CW_SPARSE_CONSTANT(name) CUSPARSE_##name
#else
#include <hipsparse/hipsparse.h>
#define CW_SPARSE(name) hipsparse##name
#define CW_SPARSE_CONSTANT(name) HIPSPARSE_##name
#endif

// The function, with the type that the vendor's header gives it. Each use looks it up once.
#define CW_SPARSE_FUNCTION(name)                                                                                       \
    [] {                                                                                                               \
        static void* const symbol = cw::platform::vendor_sparse_symbol(#name);                                         \
        return reinterpret_cast<decltype(&CW_SPARSE(name))>(symbol);                                                   \
    }()

#define CW_SPARSE_CALL(name, ...) cw::platform::check_vendor_sparse(CW_SPARSE_FUNCTION(name)(__VA_ARGS__), #name)

namespace cw::platform {

#if defined(CW_BACKEND_CUDA)
using VendorComplex64 = cuComplex;
using VendorComplex128 = cuDoubleComplex;
#else
using VendorComplex64 = hipComplex;
using VendorComplex128 = hipDoubleComplex;
#endif

// `name` has no prefix. Fails with CW_UNSUPPORTED if the library or the function is missing.
void* vendor_sparse_symbol(const char* name);
void check_vendor_sparse(CW_SPARSE(Status_t) status, const char* name);

// The vendor's handle for a queue, which is this thread's alone while the object lives. The queue's device must be
// the current one, as it is in an instance's launcher. Scalars are read from the host.
class VendorSparseHandle {
  public:
    explicit VendorSparseHandle(const Queue& queue);

    operator CW_SPARSE(Handle_t)() const;

    struct Slot;

  private:
    std::shared_ptr<Slot> slot_;
    std::unique_lock<std::mutex> lock_;
};

} // namespace cw::platform
