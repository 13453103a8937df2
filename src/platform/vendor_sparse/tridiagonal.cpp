#include "platform/host/error.hpp"
#include "platform/host/vendor_tridiagonal.hpp"
#include "platform/vendor_sparse/library.hpp"

namespace cw::platform {
namespace {

// The solver and its size query differ only in their last parameter.
template <class T, class Sides, class Last>
void call(CW_SPARSE(Status_t) (*function)(CW_SPARSE(Handle_t), int, int, const T*, const T*, const T*, Sides*, int,
                                          Last),
          const Queue& queue, const VendorTridiagonal& system, Last last) {
    const VendorSparseHandle handle(queue);
    check_vendor_sparse(function(handle, system.rows, system.columns, static_cast<const T*>(system.lower),
                                 static_cast<const T*>(system.diagonal), static_cast<const T*>(system.upper),
                                 static_cast<Sides*>(system.sides), system.column_stride, last),
                        "Xgtsv2");
}

} // namespace

size_t vendor_tridiagonal_buffer_bytes(const Queue& queue, const VendorTridiagonal& system) {
    // hipSPARSE's query refuses null pointers, though it follows none.
    VendorTridiagonal sizes = system;
    sizes.lower = sizes.diagonal = sizes.upper = sizes.sides = reinterpret_cast<void*>(CW_WORKSPACE_ALIGNMENT);
    size_t bytes = 0;
    switch (system.dtype) {
    case CW_F32: call(CW_SPARSE_FUNCTION(Sgtsv2_bufferSizeExt), queue, sizes, &bytes); break;
    case CW_F64: call(CW_SPARSE_FUNCTION(Dgtsv2_bufferSizeExt), queue, sizes, &bytes); break;
    case CW_C64: call(CW_SPARSE_FUNCTION(Cgtsv2_bufferSizeExt), queue, sizes, &bytes); break;
    default: call(CW_SPARSE_FUNCTION(Zgtsv2_bufferSizeExt), queue, sizes, &bytes);
    }
    return bytes;
}

void vendor_tridiagonal_solve(const Queue& queue, const VendorTridiagonal& system, void* buffer) {
    switch (system.dtype) {
    case CW_F32: return call(CW_SPARSE_FUNCTION(Sgtsv2), queue, system, buffer);
    case CW_F64: return call(CW_SPARSE_FUNCTION(Dgtsv2), queue, system, buffer);
    case CW_C64: return call(CW_SPARSE_FUNCTION(Cgtsv2), queue, system, buffer);
    default: return call(CW_SPARSE_FUNCTION(Zgtsv2), queue, system, buffer);
    }
}

} // namespace cw::platform
