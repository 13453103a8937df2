#include "platform/host/vendor_products.hpp"

#include "platform/vendor_sparse/library.hpp"

namespace cw::platform {
namespace {

#if defined(CW_BACKEND_CUDA)
constexpr cudaDataType value_types[] = {CUDA_R_32F, CUDA_R_64F, CUDA_C_32F, CUDA_C_64F};
constexpr auto column_major = CUSPARSE_ORDER_COL;
#else
constexpr hipDataType value_types[] = {HIP_R_32F, HIP_R_64F, HIP_C_32F, HIP_C_64F};
#if hipsparseVersionMajor >= 3
constexpr auto column_major = HIPSPARSE_ORDER_COL;
#else
constexpr auto column_major = HIPSPARSE_ORDER_COLUMN;
#endif
#endif

constexpr auto as_it_is = CW_SPARSE_CONSTANT(OPERATION_NON_TRANSPOSE);

auto type_of(const VendorMatrix& a) { return value_types[a.dtype - CW_F32]; }

auto operation_of(const VendorProduct& product) {
    return product.transposed ? CW_SPARSE_CONSTANT(OPERATION_TRANSPOSE) : as_it_is;
}

// Owns one of the vendor's descriptors.
template <class Descriptor, class Destroy>
auto owned(Descriptor descriptor, Destroy destroy) {
    return std::unique_ptr<std::remove_pointer_t<Descriptor>, Destroy>(descriptor, destroy);
}

auto describe(const VendorMatrix& a) {
    const auto index_type = a.wide_indices ? CW_SPARSE_CONSTANT(INDEX_64I) : CW_SPARSE_CONSTANT(INDEX_32I);
    const auto base = CW_SPARSE_CONSTANT(INDEX_BASE_ZERO);
    CW_SPARSE(SpMatDescr_t) descriptor = nullptr;
    if (a.compressed) {
        CW_SPARSE_CALL(CreateCsr, &descriptor, a.row_count, a.column_count, a.entries, a.rows, a.columns, a.values,
                       index_type, index_type, base, type_of(a));
    } else {
        CW_SPARSE_CALL(CreateCoo, &descriptor, a.row_count, a.column_count, a.entries, a.rows, a.columns, a.values,
                       index_type, base, type_of(a));
    }
    return owned(descriptor, CW_SPARSE_FUNCTION(DestroySpMat));
}

auto describe_vector(const VendorDense& vector, const VendorMatrix& a) {
    CW_SPARSE(DnVecDescr_t) descriptor = nullptr;
    CW_SPARSE_CALL(CreateDnVec, &descriptor, vector.rows, vector.data, type_of(a));
    return owned(descriptor, CW_SPARSE_FUNCTION(DestroyDnVec));
}

auto describe_dense(const VendorDense& dense, const VendorMatrix& a) {
    CW_SPARSE(DnMatDescr_t) descriptor = nullptr;
    CW_SPARSE_CALL(CreateDnMat, &descriptor, dense.rows, dense.columns, dense.leading_size, dense.data, type_of(a),
                   dense.row_major ? CW_SPARSE_CONSTANT(ORDER_ROW) : column_major);
    return owned(descriptor, CW_SPARSE_FUNCTION(DestroyDnMat));
}

void check_buffer(size_t needed, size_t bound) {
    if (needed > bound)
        fail(CW_UNSUPPORTED, "%s needs a buffer of %zu bytes, not %zu", vendor_sparse_name, needed, bound);
}

} // namespace

void vendor_spmv(const Queue& queue, const VendorProduct& product, void* buffer) {
    const VendorSparseHandle handle(queue);
    const auto a = describe(product.a);
    const auto x = describe_vector(product.b, product.a);
    const auto y = describe_vector(product.c, product.a);
    const auto algorithm = CW_SPARSE_CONSTANT(SPMV_ALG_DEFAULT);
    size_t bytes = 0;
    CW_SPARSE_CALL(SpMV_bufferSize, handle, operation_of(product), product.alpha, a.get(), x.get(), product.beta,
                   y.get(), type_of(product.a), algorithm, &bytes);
    check_buffer(bytes, vendor_buffer_bytes(product.a, 1));
    CW_SPARSE_CALL(SpMV, handle, operation_of(product), product.alpha, a.get(), x.get(), product.beta, y.get(),
                   type_of(product.a), algorithm, buffer);
}

void vendor_spmm(const Queue& queue, const VendorProduct& product, void* buffer) {
    const VendorSparseHandle handle(queue);
    const auto a = describe(product.a);
    const auto b = describe_dense(product.b, product.a);
    const auto c = describe_dense(product.c, product.a);
    const auto algorithm = CW_SPARSE_CONSTANT(SPMM_ALG_DEFAULT);
    size_t bytes = 0;
    CW_SPARSE_CALL(SpMM_bufferSize, handle, operation_of(product), as_it_is, product.alpha, a.get(), b.get(),
                   product.beta, c.get(), type_of(product.a), algorithm, &bytes);
    check_buffer(bytes, vendor_buffer_bytes(product.a, product.c.columns));
    CW_SPARSE_CALL(SpMM, handle, operation_of(product), as_it_is, product.alpha, a.get(), b.get(), product.beta,
                   c.get(), type_of(product.a), algorithm, buffer);
}

void vendor_to_dense(const Queue& queue, const VendorMatrix& a, const VendorDense& dense, void* buffer) {
    const VendorSparseHandle handle(queue);
    const auto from = describe(a);
    const auto to = describe_dense(dense, a);
    const auto algorithm = CW_SPARSE_CONSTANT(SPARSETODENSE_ALG_DEFAULT);
    size_t bytes = 0;
    CW_SPARSE_CALL(SparseToDense_bufferSize, handle, from.get(), to.get(), algorithm, &bytes);
    check_buffer(bytes, vendor_buffer_bytes(a, 0));
    CW_SPARSE_CALL(SparseToDense, handle, from.get(), to.get(), algorithm, buffer);
}

} // namespace cw::platform
