// What the cuSPARSE and hipSPARSE peers share. The two libraries differ only in their prefix.
#pragma once

#include "bench/peer.hpp"
#include "platform/vendor_sparse/library.hpp"

namespace bench::vendor_sparse {

#if defined(CW_BACKEND_CUDA)
#define CW_SPARSE_PEER "cusparse"
constexpr auto f32 = CUDA_R_32F, c64 = CUDA_C_32F;
constexpr auto by_columns = CUSPARSE_ORDER_COL;
#else
#define CW_SPARSE_PEER "hipsparse"
constexpr auto f32 = HIP_R_32F, c64 = HIP_C_32F;
constexpr auto by_columns = static_cast<hipsparseOrder_t>(1 - HIPSPARSE_ORDER_ROW); // its name differs by release
#endif

using Library = std::shared_ptr<std::remove_pointer_t<CW_SPARSE(Handle_t)>>;

inline bool succeeds(CW_SPARSE(Status_t) status) { return status == CW_SPARSE_CONSTANT(STATUS_SUCCESS); }

inline void check(CW_SPARSE(Status_t) status) {
    if (!succeeds(status)) throw problems::BadInput(CW_SPARSE_PEER " failed with status " + std::to_string(status));
}

// Takes one of the library's objects from its create function.
template <class Object, class... Parameters, class Destroy, class... Values>
std::shared_ptr<Object> make(CW_SPARSE(Status_t) (*create)(Object**, Parameters...), Destroy destroy,
                             Values... values) {
    Object* object = nullptr;
    check(create(&object, values...));
    return {object, destroy};
}

inline Library open_library() { return make(CW_SPARSE(Create), CW_SPARSE(Destroy)); }

inline void use_stream(const Library& library, cw_stream stream) {
    check(CW_SPARSE(SetStream)(library.get(), static_cast<hipStream_t>(stream)));
}

} // namespace bench::vendor_sparse
